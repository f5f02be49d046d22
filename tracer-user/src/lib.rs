//! alloctop's command line, and all that shows a trace: the terminal, files and sockets.

pub mod cli;
pub mod export;
pub mod launch;
pub mod listen;
pub mod offline;
pub mod output;
pub mod recorder;
pub mod views;
