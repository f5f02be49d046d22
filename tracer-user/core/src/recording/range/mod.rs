//! A part of a trace, as though only that part had been traced.
//!
//! [`Cutter`] turns the updates of the whole trace into those of the time range, so whatever reads a trace reads a
//! time range too.

mod peaks;

use anyhow::Result;

use self::peaks::Peaks;
use crate::error::problem;
use crate::model::fields::Counters;
use crate::model::{
    Copies, Ending, Exhaustion, Exit, GraphSummary, Id, Inspection, Mapping, Notice, ProcessCounters, ProcessId,
    ProcessInfo, Site, SiteCounters, SiteId, Snapshot, TraceInfo, Update,
};

/// Times since the trace began. Each end stands for the last update at or before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeRange {
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
}

#[derive(Default)]
pub struct Cutter {
    time_range: TimeRange,
    whole: Snapshot,
    /// The last time at which the site figures of `whole` were up to date.
    sites_time_ns: u64,
    inside: Option<Inside>,
    /// The time of the first update past the time range.
    beyond_ns: Option<u64>,
}

/// The state from the first update of the time range on. Its tables are indexed by the ids of the whole trace.
#[derive(Default)]
struct Inside {
    start_ns: u64,
    end_ns: u64,
    sites_start_ns: u64,
    lost_at_start: u64,
    lost_events: u64,
    /// `None` for a process that had exited before the time range.
    processes: Vec<Option<Member>>,
    process_count: usize,
    sites_at_start: Vec<SiteCounters>,
    /// A site joins the time range when it first has something to show.
    site_ids: Vec<Option<SiteId>>,
    site_count: usize,
    peaks: Peaks,
}

struct Member {
    id: ProcessId,
    start: ProcessCounters,
    start_ns: u64,
    /// The most by which its live bytes have been seen above the start.
    highest: u64,
}

impl Cutter {
    pub fn new(time_range: TimeRange) -> Self {
        Self { time_range, ..Self::default() }
    }

    /// The time in the whole trace from which the times of the time range count.
    pub fn start_ns(&self) -> u64 {
        self.inside.as_ref().map_or(0, |inside| inside.start_ns)
    }

    /// Whether later updates can no longer matter.
    pub fn is_done(&self) -> bool {
        self.beyond_ns.is_some() && self.inside.as_ref().is_none_or(|inside| self.sites_time_ns >= inside.end_ns)
    }

    /// Takes the next update of the whole trace, and gives those of the time range that follow from it.
    /// `sites_current` is false if the update holds back site figures for a later one.
    pub fn take(&mut self, update: &Update, sites_current: bool) -> Vec<Update> {
        if self.time_range.to_ns.is_some_and(|to| update.time_ns > to) {
            self.beyond_ns.get_or_insert(update.time_ns);
        }
        if self.is_done() {
            return Vec::new();
        }
        let mut updates = Vec::new();
        if self.inside.is_none() && self.time_range.from_ns.is_none_or(|from| from == 0 || update.time_ns > from) {
            let (inside, opening) = Inside::open(&self.whole, self.sites_time_ns);
            self.inside = Some(inside);
            updates.push(opening);
        }
        self.whole.apply(update);
        if sites_current {
            self.sites_time_ns = update.time_ns;
        }
        if let Some(inside) = &mut self.inside {
            let mut cut = if self.beyond_ns.is_none() { inside.processes_of(update) } else { inside.blank() };
            inside.add_sites(update, &self.whole, &mut cut);
            updates.push(cut);
        }
        updates
    }

    /// The last update of the time range, or why it is empty.
    pub fn finish(self) -> Result<Update> {
        let Some(mut inside) = self.inside else {
            let last = seconds(self.whole.time_ns);
            let (why, remedy) = match self.beyond_ns.map(seconds) {
                Some(next) => {
                    (format!("nothing was recorded between {last} and {next}"), "Move --from and --to further apart.")
                }
                None => (format!("the recording ends at {last}"), "Give an earlier --from."),
            };
            return Err(problem(format!("the time range is empty: {why}"), remedy));
        };
        let mut last = inside.blank();
        for (id, peak_bytes) in inside.peaks.of_sites(&self.whole, &inside.sites_at_start) {
            inside.add_site(id, peak_bytes, &self.whole, &mut last);
        }
        let text = inside.describe(self.sites_time_ns);
        last.notices.push(Notice { time_ns: last.time_ns, text });
        last.ending = self.beyond_ns.map(|_| Ending::RangeEnded);
        Ok(last)
    }
}

impl Inside {
    fn open(whole: &Snapshot, sites_start_ns: u64) -> (Self, Update) {
        let mut inside = Self {
            start_ns: whole.time_ns,
            end_ns: whole.time_ns,
            sites_start_ns,
            lost_at_start: whole.lost_events,
            sites_at_start: whole.sites.rows().iter().map(|(_, counters)| *counters).collect(),
            ..Self::default()
        };
        let mut opening = Update {
            trace: Some(inside.trace(&whole.trace)),
            modules: whole.stacks.modules.rows().to_vec(),
            locations: whole.stacks.locations.rows().to_vec(),
            stacks: whole.stacks.nodes.rows().to_vec(),
            notices: whole.notices.iter().map(|notice| Notice { time_ns: 0, ..notice.clone() }).collect(),
            ..Update::default()
        };
        for (_, process) in whole.processes.iter() {
            if process.info.exit.is_some() {
                inside.processes.push(None);
                continue;
            }
            let member = inside.admit(process.counters.clone());
            let id = member.id;
            opening.process_counters.push((id, member.counters(&process.counters)));
            opening.processes.push((id, inside.info(&process.info)));
            opening.mappings.extend(process.mappings.iter().map(|mapping| (id, inside.mapping(mapping))));
            opening.inspections.extend(process.inspections.all().last().map(|last| (id, inside.inspection(last))));
            opening.graphs.extend(process.graphs.all().last().map(|last| (id, inside.graph(last))));
        }
        (inside, opening)
    }

    fn admit(&mut self, start: ProcessCounters) -> &mut Member {
        let id = ProcessId::new(self.process_count);
        self.process_count += 1;
        self.processes.push_mut(None).insert(Member { id, start, start_ns: self.start_ns, highest: 0 })
    }

    fn id(&self, process: ProcessId) -> Option<ProcessId> {
        Some(self.processes.get(process.index())?.as_ref()?.id)
    }

    fn time(&self, time_ns: u64) -> u64 {
        time_ns.saturating_sub(self.start_ns)
    }

    fn trace(&self, trace: &TraceInfo) -> TraceInfo {
        TraceInfo { started_unix_ns: trace.started_unix_ns.saturating_add(self.start_ns), ..trace.clone() }
    }

    fn info(&self, info: &ProcessInfo) -> ProcessInfo {
        ProcessInfo {
            parent: info.parent.and_then(|parent| self.id(parent)),
            started_ns: self.time(info.started_ns),
            exit: info.exit.map(|exit| Exit { time_ns: self.time(exit.time_ns), ..exit }),
            ..info.clone()
        }
    }

    fn mapping(&self, mapping: &Mapping) -> Mapping {
        Mapping { time_ns: self.time(mapping.time_ns), ..mapping.clone() }
    }

    fn inspection(&self, inspection: &Inspection) -> Inspection {
        let copies = inspection.copies.iter().filter_map(|it| Some(Copies { original: self.id(it.original)?, ..*it }));
        Inspection { time_ns: self.time(inspection.time_ns), copies: copies.collect(), ..inspection.clone() }
    }

    fn graph(&self, graph: &GraphSummary) -> GraphSummary {
        GraphSummary { time_ns: self.time(graph.time_ns), ..graph.clone() }
    }

    fn blank(&self) -> Update {
        Update { time_ns: self.time(self.end_ns), lost_events: self.lost_events, ..Update::default() }
    }

    /// All of an update but its stacks and sites.
    fn processes_of(&mut self, update: &Update) -> Update {
        self.end_ns = update.time_ns;
        self.lost_events = update.lost_events.saturating_sub(self.lost_at_start);
        let mut cut = self.blank();
        cut.trace = update.trace.as_ref().map(|trace| self.trace(trace));
        cut.ending = update.ending;
        for (id, info) in &update.processes {
            if id.index() == self.processes.len() {
                self.admit(ProcessCounters::default());
            }
            cut.processes.extend(self.id(*id).map(|id| (id, self.info(info))));
        }
        for (id, mapping) in &update.mappings {
            cut.mappings.extend(self.id(*id).map(|id| (id, self.mapping(mapping))));
        }
        for (id, counters) in &update.process_counters {
            let member = self.processes[id.index()].as_mut();
            cut.process_counters.extend(member.map(|member| (member.id, member.counters(counters))));
        }
        for (id, inspection) in &update.inspections {
            cut.inspections.extend(self.id(*id).map(|id| (id, self.inspection(inspection))));
        }
        for (id, graph) in &update.graphs {
            cut.graphs.extend(self.id(*id).map(|id| (id, self.graph(graph))));
        }
        for notice in &update.notices {
            cut.notices.push(Notice { time_ns: self.time(notice.time_ns), ..notice.clone() });
        }
        cut
    }

    fn add_sites(&mut self, update: &Update, whole: &Snapshot, cut: &mut Update) {
        cut.modules.clone_from(&update.modules);
        cut.locations.clone_from(&update.locations);
        cut.names.clone_from(&update.names);
        cut.stacks.clone_from(&update.stacks);
        self.sites_at_start.resize(whole.sites.len(), SiteCounters::default());
        self.site_ids.resize(whole.sites.len(), None);
        for (id, _) in &update.site_counters {
            self.add_site(*id, 0, whole, cut);
        }
        self.peaks.watch(update, whole, &self.sites_at_start);
    }

    fn add_site(&mut self, id: SiteId, peak_bytes: u64, whole: &Snapshot, cut: &mut Update) {
        let (site, now) = &whole.sites[id];
        let Some(process) = self.id(site.process) else { return };
        let counters = SiteCounters { peak_bytes, ..now.since(&self.sites_at_start[id.index()]) };
        let known = &mut self.site_ids[id.index()];
        if known.is_none() && counters != (SiteCounters { exact: counters.exact, ..SiteCounters::default() }) {
            *known = Some(SiteId::new(self.site_count));
            self.site_count += 1;
            cut.sites.push(Site { process, ..*site });
        }
        cut.site_counters.extend(known.map(|id| (id, counters)));
    }

    fn describe(&self, sites_end_ns: u64) -> String {
        let (start, end) = (seconds(self.start_ns), seconds(self.end_ns));
        let mut text = format!("This is the time range from {start} to {end} of the recording: ");
        text += "counts and live figures are their rise in that time.";
        if (self.sites_start_ns, sites_end_ns) != (self.start_ns, self.end_ns) {
            let (start, end) = (seconds(self.sites_start_ns), seconds(sites_end_ns));
            text += &format!(" Sites were stored less often, so their figures cover {start} to {end}.");
        }
        if self.processes.iter().flatten().any(|member| member.start.calls.is_some()) {
            text += " A peak below an earlier one is the highest stored reading; a brief spike may have been higher.";
        }
        text
    }
}

impl Member {
    fn counters(&mut self, now: &ProcessCounters) -> ProcessCounters {
        let mut counters = now.since(&self.start);
        counters.surveyed_ns = now.surveyed_ns.map(|time_ns| time_ns.saturating_sub(self.start_ns));
        for device in &mut counters.devices {
            let later = device.exhaustion.filter(|it| it.time_ns >= self.start_ns);
            device.exhaustion = later.map(|it| Exhaustion { time_ns: it.time_ns - self.start_ns, ..it });
        }
        if let Some((top, start)) = counters.heap_top.as_mut().zip(self.start.heap_top) {
            // An exec gives the process a new heap, whose first address is then the one to show.
            if top.first == start.first {
                top.first = start.last;
            }
        }
        if let Some((calls, start)) = counters.calls.as_mut().zip(self.start.calls) {
            if calls.peak_live_bytes > start.peak_live_bytes {
                self.highest = calls.peak_live_bytes.saturating_sub(start.live_bytes);
            }
            self.highest = self.highest.max(calls.live_bytes);
            calls.peak_live_bytes = self.highest;
        }
        counters
    }
}

fn seconds(time_ns: u64) -> String {
    format!("{:.1} s", time_ns as f64 / 1e9)
}

#[cfg(test)]
mod tests;
