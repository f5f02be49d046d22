//! What is known about a trace at one moment.
//!
//! A live session and a recording both yield a stream of [`Update`]s. Folding them gives a [`Snapshot`], and every
//! view reads only that, so the report of a recording equals the report of the run that made it.

mod allocator;
mod breakdown;
pub mod checkpoints;
mod family;
pub mod fields;
mod figures;
pub mod growth;
mod history;
pub mod inspection;
pub mod members;
mod origin;
pub mod query;
pub mod rank;
pub mod retell;
pub mod script;
pub mod sieve;
mod stack;
pub mod stretch;
pub mod survey;
mod table;
pub mod totals;
mod update;
pub mod warnings;

pub use allocator::Allocator;
use checkpoints::Checkpoints;
pub use figures::{
    Bounds, CallFigures, CensusFigures, Frees, HeapTop, LIFETIME_BOUNDS_NS, Memory, Metric, ProcessFigures, Resident,
    SIZE_BOUNDS, SiteFigures, Tallies,
};
pub use history::{History, Point};
use inspection::Inspections;
pub use origin::{Folding, Origin, ShownFrame, ShownStack, short_path};
use rank::SlurmTasks;
pub use stack::{Frame, FrameKind, Location, LocationId, Module, ModuleId, StackId, StackNode, Stacks};
pub use table::{Id, Numbered, Table};
pub use update::{
    Ending, Exit, Mapping, Mode, Notice, ProcessId, ProcessInfo, Reach, Site, SiteId, SiteKind, SiteRole, Steering,
    TraceInfo, Update,
};

/// One traced process, living or not.
#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub info: ProcessInfo,
    pub figures: ProcessFigures,
    /// Every file of code that it has mapped, in the order of mapping.
    pub mappings: Vec<Mapping>,
    pub history: History,
    pub inspections: Inspections,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub trace: TraceInfo,
    /// Nanoseconds since the trace began, like every time in this module.
    pub time_ns: u64,
    pub lost_events: u64,
    pub stacks: Stacks,
    pub processes: Table<ProcessId, Process>,
    pub slurm_tasks: SlurmTasks,
    pub sites: Table<SiteId, (Site, SiteFigures)>,
    pub checkpoints: Checkpoints,
    pub notices: Vec<Notice>,
    /// `None` while tracing goes on.
    pub ending: Option<Ending>,
}

impl Snapshot {
    /// Takes in the next update.
    ///
    /// # Panics
    /// If it names an id that no update has introduced. A reader of outside data checks that first.
    pub fn apply(&mut self, update: &Update) {
        if let Some(trace) = &update.trace {
            self.trace = trace.clone();
        }
        if let Some(time_ns) = checkpoints::between(self.time_ns, update.time_ns) {
            self.checkpoints.take(time_ns, self.sites.rows());
        }
        self.time_ns = update.time_ns;
        self.lost_events = update.lost_events;
        self.stacks.apply(update);
        for (id, info) in &update.processes {
            self.describe_process(*id, info.clone());
        }
        for (id, mapping) in &update.mappings {
            self.processes[*id].mappings.push(mapping.clone());
        }
        for (id, figures) in &update.process_figures {
            let (processes, process) = (self.processes.len(), &mut self.processes[*id]);
            process.figures = figures.clone();
            process.history.push(update.time_ns, figures, processes);
        }
        for (id, inspection) in &update.inspections {
            self.processes[*id].inspections.push(inspection.clone());
        }
        for site in &update.sites {
            self.sites.push((*site, SiteFigures::default()));
        }
        for (id, figures) in &update.site_figures {
            self.sites[*id].1 = *figures;
        }
        self.notices.extend_from_slice(&update.notices);
        self.ending = update.ending.or(self.ending);
    }

    fn describe_process(&mut self, id: ProcessId, info: ProcessInfo) {
        self.slurm_tasks.note(info.rank_variables);
        if id == self.processes.next_id() {
            let (figures, mappings, history, inspections) = Default::default();
            self.processes.push(Process { info, figures, mappings, history, inspections });
        } else {
            self.processes[id].info = info;
        }
    }
}
