//! Surveys real processes, and holds the figures against what glibc, CPython and the kernel say themselves.

mod breakdown;
mod census;
#[expect(dead_code, reason = "these tests need only part of it")]
#[path = "../../../tests/src/job.rs"]
mod job;
mod lifetime;
mod target;

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);
