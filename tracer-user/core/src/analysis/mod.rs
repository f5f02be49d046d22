//! Everything that is worked out from a snapshot, once, for the diagnosis and for every view.

pub mod calls;
pub mod columns;
pub mod diff;
pub mod families;
pub mod frames;
pub mod gains;
pub mod growth;
pub mod heap;
pub mod lines;
pub mod members;
pub mod paths;
pub mod process_table;
pub mod profile;
pub mod ranking;
pub mod series;
pub mod sites;
pub mod steps;
pub mod thresholds;
pub mod timeline;
pub mod tree;
pub mod trend;
pub mod warnings;
