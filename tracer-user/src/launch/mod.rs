//! Starting the command of `alloctop -- COMMAND`, so that it runs as it would have without alloctop.

mod child;
mod invoker;
mod program;

pub use child::{Child, Streams};
pub use program::{Program, Unrunnable};
