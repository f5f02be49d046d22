//! What is known about a trace at one moment.

use super::checkpoints::{self, Checkpoints};
use super::counters::SiteCounters;
use super::ids::{ProcessId, SiteId};
use super::process::{Process, ProcessInfo};
use super::rank::{Rank, SlurmTasks};
use super::site::Site;
use super::stack::Stacks;
use super::table::{Id, Table};
use super::update::{Ending, Notice, TraceInfo, Update};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub trace: TraceInfo,
    /// Nanoseconds since the trace began, like every time in this module.
    pub time_ns: u64,
    pub lost_events: u64,
    pub stacks: Stacks,
    pub processes: Table<ProcessId, Process>,
    pub slurm_tasks: SlurmTasks,
    pub sites: Table<SiteId, (Site, SiteCounters)>,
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
        self.stacks.modules.extend(update.modules.iter().cloned());
        self.stacks.locations.extend(update.locations.iter().cloned());
        for (location, frames) in &update.names {
            self.stacks.locations[*location].frames.clone_from(frames);
        }
        self.stacks.nodes.extend(update.stacks.iter().copied());
        for (id, info) in &update.processes {
            self.slurm_tasks.note(info.rank_variables);
            if *id == self.processes.next_id() {
                self.processes.push(Process::default());
            }
            self.processes[*id].info = info.clone();
        }
        for (id, mapping) in &update.mappings {
            self.processes[*id].mappings.push(mapping.clone());
        }
        for (id, counters) in &update.process_counters {
            let (processes, process) = (self.processes.len(), &mut self.processes[*id]);
            process.counters = counters.clone();
            process.history.push(update.time_ns, counters, processes);
        }
        for (id, inspection) in &update.inspections {
            self.processes[*id].inspections.push(inspection.clone());
        }
        for (id, graph) in &update.graphs {
            self.processes[*id].graphs.push(graph.clone());
        }
        self.sites.extend(update.sites.iter().map(|site| (*site, SiteCounters::default())));
        for (id, counters) in &update.site_counters {
            self.sites[*id].1 = *counters;
        }
        self.notices.extend_from_slice(&update.notices);
        self.ending = update.ending.or(self.ending);
    }

    pub fn running(&self) -> impl Iterator<Item = &Process> + Clone {
        self.processes.rows().iter().filter(|process| process.is_running())
    }

    pub fn rank(&self, process: &ProcessInfo) -> Option<Rank> {
        self.slurm_tasks.rank(process.rank_variables)
    }

    /// The rank that each process works for. A launcher may have a number of its own, and is none of its ranks.
    pub fn working_ranks(&self) -> Vec<Option<Rank>> {
        let labels: Vec<_> = self.processes.rows().iter().map(|process| self.rank(&process.info)).collect();
        let mut launches = vec![false; labels.len()];
        let parent_of = |id: ProcessId| self.processes[id].info.parent;
        for (id, _) in self.processes.iter().rev() {
            let Some(parent) = parent_of(id) else { continue };
            let is_other = labels[id.index()].is_some() && labels[id.index()] != labels[parent.index()];
            launches[parent.index()] |= is_other || launches[id.index()];
        }
        // What a launcher starts for itself keeps its variables.
        for (id, process) in self.processes.iter() {
            let launcher = parent_of(id).filter(|parent| launches[parent.index()]).map(|it| &self.processes[it].info);
            launches[id.index()] |= launcher.is_some_and(|it| it.rank_variables == process.info.rank_variables);
        }
        labels.into_iter().zip(launches).map(|(rank, launches)| rank.filter(|_| !launches)).collect()
    }
}
