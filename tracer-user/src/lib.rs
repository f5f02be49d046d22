//! alloctop's command line, and all that shows a trace: the terminal, files and sockets.

pub mod cli;
pub mod http;
pub mod input;
pub mod launch;
pub mod output;
pub mod recorder;
pub mod render;
pub mod tui;
