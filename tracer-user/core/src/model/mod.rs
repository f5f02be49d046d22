//! The data of a trace.
//!
//! A live session and a recording both yield a stream of [`Update`]s. Folding them gives a [`Snapshot`], and all else
//! is made from that, so the report of a recording equals the report of the run that made it.

mod allocator;
mod breakdown;
pub mod checkpoints;
pub mod fields;
mod figures;
mod history;
mod ids;
pub mod inspection;
mod limit;
mod process;
pub mod rank;
pub mod script;
mod site;
mod snapshot;
mod stack;
pub mod survey;
mod table;
mod update;

pub use allocator::Allocator;
pub use figures::{
    Bounds, CallFigures, CensusFigures, Frees, HeapTop, LIFETIME_BOUNDS_NS, Memory, ProcessFigures, Resident,
    SIZE_BOUNDS, SiteFigures, Tallies,
};
pub use history::{History, Point};
pub use ids::{LocationId, ModuleId, ProcessId, SiteId, StackId};
pub use process::{Exit, Mapping, Process, ProcessInfo};
pub use site::{Metric, Site, SiteKind, SiteRole};
pub use snapshot::Snapshot;
pub use stack::{Frame, FrameKind, Location, Module, StackNode, Stacks};
pub use table::{Id, Numbered, Table};
pub use update::{Ending, Mode, Notice, Reach, Steering, TraceInfo, Update};
