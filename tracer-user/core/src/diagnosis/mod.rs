//! Says why memory grows: pure rules over a snapshot, so that better rules improve old recordings too.
//!
//! Each rule looks at one process at a time, and what it sees at the same line in several becomes one finding.
//! `thresholds` holds every number that decides a verdict.

mod activity;
mod allocators;
mod backed;
mod blame;
mod copy_on_write;
mod cycles;
mod devices;
mod drain;
mod duplicated;
#[cfg(test)]
mod estimate_tests;
mod finding;
mod first_touchers;
mod focus;
mod fragmentation;
mod free;
mod growers;
mod holders;
mod huge_pages;
mod kinds;
mod leak;
mod notes;
mod observations;
mod origins;
#[cfg(test)]
mod queue_tests;
mod retention;
mod rules;
mod sources;
mod split;
mod subject;
#[cfg(test)]
mod tests;
mod thresholds;
mod unexplained;
mod verdict;

pub use finding::{
    Activity, Blocks, Cause, Claim, Doubt, Evidence, Finding, Focus, Gain, Keeper, OnDevice, Panel, Remedy, Role,
    Severity,
};
pub use rules::{Diagnosis, diagnose};
pub use verdict::{Mostly, Verdict};
