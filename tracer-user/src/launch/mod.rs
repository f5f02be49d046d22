//! Starting the command of `alloctop -- COMMAND`, so that it runs as it would have without alloctop.

mod account;
mod capabilities;
mod child;
mod console;
pub mod elevated;
mod invoker;
mod program;
pub mod relay;
pub mod signal_mask;
pub mod signals;

pub use child::{Child, State, Streams};
pub use console::Console;
pub use invoker::{Invoker, viewer};
pub use program::{Program, Unrunnable};
