//! CPython 3.9 to 3.14. The eBPF side walks its frames, with the offsets that are found here.

mod code;
mod instances;
mod interpreter;
mod lines;
pub(crate) mod objects;

pub(crate) use code::{CodeObjects, PythonText};
pub(crate) use instances::{Instances, is_named_like_python};
pub use interpreter::{Interpreter, static_text};
pub use objects::ObjectLayout;
