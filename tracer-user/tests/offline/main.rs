//! Recordings and the commands that read them, from scripted traces. None of this needs root.

mod bad_files;
mod busy;
mod commands;
mod corpus;
mod exports;
mod fixtures;
mod holders;
mod html;
mod nodes;
mod perf;
mod round_trip;
mod support;
