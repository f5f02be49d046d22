//! The data of a trace.
//!
//! A live session and a recording both yield a stream of [`Update`]s. Folding them gives a [`Snapshot`], and all else
//! is made from that, so the report of a recording equals the report of the run that made it.

mod allocator;
mod breakdown;
pub mod checkpoints;
mod counters;
mod device;
pub mod fields;
mod graph;
mod history;
mod ids;
mod inspection;
mod limit;
mod process;
mod rank;
mod readings;
pub mod script;
mod site;
mod snapshot;
mod stack;
mod survey;
mod table;
mod update;

pub use allocator::{Allocator, Heap, HeapFigures};
pub use breakdown::{Breakdown, Category, Part};
pub use checkpoints::Levels;
pub use counters::{
    Bounds, CallCounters, CensusCounters, Frees, HeapTop, LIFETIME_BOUNDS_NS, Memory, ProcessCounters, Resident,
    SIZE_BOUNDS, SiteCounters, Tallies,
};
pub use device::{Device, DeviceCounters, Exhaustion};
pub use graph::{Cycle, GraphSummary, Holder, Lost, Origin, TypeTotal, Uses};
pub use history::{History, Point};
pub use ids::{LocationId, ModuleId, ProcessId, SiteId, StackId};
pub use inspection::{Arena, Cell, Copies, Inspection, Mapped, Pins};
pub use limit::{Limit, LimitKind};
pub use process::{Exit, Mapping, Process, ProcessInfo};
pub use rank::{Rank, RankVariables};
pub use site::{Metric, Site, SiteKind, SiteRole};
pub use snapshot::Snapshot;
pub use stack::{Frame, FrameKind, Location, Module, StackNode, Stacks};
pub use survey::{Blocks, Census, Cost, NoCensus, SizeClass, Survey, VmCounters};
pub use table::{Id, Numbered, Table};
pub use update::{Control, Ending, Mode, Notice, Targets, TraceInfo, Update};
