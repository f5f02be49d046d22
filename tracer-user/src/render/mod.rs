//! Lays a [`Report`](alloctop_core::report::Report) out as text, JSON or HTML, and writes the exports.

pub mod diff;
pub mod export;
pub mod html;
pub mod json;
#[cfg(test)]
pub mod sample;
mod spark;
#[cfg(test)]
mod tests;
pub mod text;

pub use spark::{device_sparkline, sparkline};
