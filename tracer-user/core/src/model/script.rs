//! Writes a trace by hand, for testing and benchmarking whatever reads one.

use std::collections::HashMap;

use super::allocator::Allocator;
use super::counters::{ProcessCounters, SiteCounters};
use super::fields::Counters;
use super::graph::{GraphSummary, Holder, Lost, TypeTotal};
use super::ids::{LocationId, ModuleId, ProcessId, SiteId, StackId};
use super::process::{Exit, Mapping, ProcessInfo};
use super::rank::RankVariables;
use super::site::{Site, SiteKind, SiteRole};
use super::snapshot::Snapshot;
use super::stack::{Frame, FrameKind, Location, Module, StackNode};
use super::table::Id;
use super::update::{Targets, TraceInfo, Update};

pub const SECOND: u64 = 1_000_000_000;
pub const MIB: u64 = 1 << 20;

/// A frame as a script names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call<'a> {
    /// Function, file and line.
    Python(&'a str, &'a str, u32),
    /// Function and the path of its module. A module whose path holds "python3" is an interpreter.
    Native(&'a str, &'a str),
    Cut(&'a str),
}

#[derive(Default)]
pub struct Script {
    /// The update under way, for whatever the methods do not cover.
    pub next: Update,
    /// The updates that are finished, and what they add up to.
    pub updates: Vec<Update>,
    pub snapshot: Snapshot,
    processes: Vec<ProcessInfo>,
    modules: HashMap<String, ModuleId>,
    locations: HashMap<(Option<ModuleId>, Frame), LocationId>,
    nodes: HashMap<StackNode, StackId>,
}

impl Script {
    pub fn new() -> Self {
        let trace = TraceInfo {
            targets: Targets::Trees,
            started_unix_ns: 1_700_000_000_000_000_000,
            host: "node1".into(),
            kernel: "6.1.0".into(),
            ..TraceInfo::default()
        };
        Self { next: Update { trace: Some(trace), ..Update::default() }, ..Self::default() }
    }

    /// With one process, which has pid 1.
    pub fn with_process(command: &str) -> (Self, ProcessId) {
        let mut script = Self::new();
        let process = script.process(1, None, command);
        (script, process)
    }

    pub fn process(&mut self, pid: u32, parent: Option<ProcessId>, command: &str) -> ProcessId {
        let id = ProcessId::new(self.processes.len());
        let info = ProcessInfo {
            pid,
            ppid: parent.map_or(1, |parent| self.processes[parent.index()].pid),
            parent,
            name: command.split(' ').next().unwrap_or(command).into(),
            command: command.into(),
            started_ns: self.snapshot.time_ns,
            exit: None,
            allocators: vec![Allocator::Glibc],
            rank_variables: parent.map(|parent| self.processes[parent.index()].rank_variables).unwrap_or_default(),
        };
        self.processes.push(info.clone());
        self.next.processes.push((id, info));
        id
    }

    pub fn exit(&mut self, process: ProcessId, exit: Exit) {
        let info = &mut self.processes[process.index()];
        info.exit = Some(exit);
        self.next.processes.push((process, info.clone()));
    }

    /// Those that it forks from now on inherit them.
    pub fn rank(&mut self, process: ProcessId, variables: RankVariables) {
        let info = &mut self.processes[process.index()];
        info.rank_variables = variables;
        self.next.processes.push((process, info.clone()));
    }

    pub fn counters(&mut self, process: ProcessId, counters: ProcessCounters) {
        self.next.process_counters.push((process, counters));
    }

    /// Adds a site whose calls are given innermost first.
    pub fn site(&mut self, process: ProcessId, kind: SiteKind, role: SiteRole, calls: &[Call]) -> SiteId {
        let mut caller = None;
        for call in calls.iter().rev() {
            let node = StackNode { caller, location: self.location(process, *call) };
            let next = StackId::new(self.nodes.len());
            caller = Some(*self.nodes.entry(node).or_insert_with(|| {
                self.next.stacks.push(node);
                next
            }));
        }
        self.next.sites.push(Site { process, kind, role, stack: caller.expect("a stack has a frame") });
        SiteId::new(self.snapshot.sites.len() + self.next.sites.len() - 1)
    }

    /// Adds a site of the program's own calls of malloc.
    pub fn malloc_site(&mut self, process: ProcessId, calls: &[Call]) -> SiteId {
        self.site(process, SiteKind::Malloc, SiteRole::Program, calls)
    }

    /// Adds such a site with its figures.
    pub fn allocate(&mut self, process: ProcessId, calls: &[Call], counters: SiteCounters) {
        let site = self.malloc_site(process, calls);
        self.site_counters(site, counters);
    }

    pub fn site_counters(&mut self, site: SiteId, counters: SiteCounters) {
        self.next.site_counters.push((site, counters));
    }

    /// Adds a read of an object graph, made just after the last update. Each holder is a list of items of 1 KiB with
    /// these bytes, inside the last one whose path begins its own.
    pub fn graph(&mut self, process: ProcessId, sizes: &[(&str, u64)]) -> &mut GraphSummary {
        let items = |bytes: u64| vec![TypeTotal { name: "bytes".into(), count: bytes / 1024, bytes }];
        let holder = |(index, &(path, bytes)): (usize, &(&str, u64))| Holder {
            path: path.into(),
            parent: sizes[..index].iter().rposition(|(outer, _)| path.starts_with(outer)),
            type_name: "list".into(),
            count: 1,
            length: Some(bytes / 1024),
            bytes,
            counted_bytes: bytes,
            private_bytes: bytes,
            contents: items(bytes),
            ..Holder::default()
        };
        let holders: Vec<_> = sizes.iter().enumerate().map(holder).collect();
        let bytes = holders.iter().filter(|it| it.parent.is_none()).map(|it| it.bytes).fold(0, u64::saturating_add);
        let graph = GraphSummary {
            time_ns: self.snapshot.time_ns.saturating_add(1),
            is_sampled: false,
            bytes,
            private_bytes: bytes,
            holders,
            floor: 1024,
            types: items(bytes),
            lost: Some(Lost::default()),
            cycles: Some(Vec::new()),
            device: None,
            pooled_bytes: 0,
        };
        &mut self.next.graphs.push_mut((process, graph)).1
    }

    /// Finishes the update under way.
    pub fn tick(&mut self, time_ns: u64) -> &Snapshot {
        let following = Update { lost_events: self.next.lost_events, ..Update::default() };
        let update = Update { time_ns, ..std::mem::replace(&mut self.next, following) };
        self.snapshot.apply(&update);
        self.updates.push(update);
        &self.snapshot
    }

    fn location(&mut self, process: ProcessId, call: Call) -> LocationId {
        let frame = |kind, function: &str| Frame { kind, function: function.into(), file: None, line: None };
        let (module, frame) = match call {
            Call::Python(function, file, line) => {
                (None, Frame { file: Some(file.into()), line: Some(line), ..frame(FrameKind::Python, function) })
            }
            Call::Native(function, path) => (Some(self.module(process, path)), frame(FrameKind::Native, function)),
            Call::Cut(reason) => (None, frame(FrameKind::Cut, reason)),
        };
        let next = LocationId::new(self.locations.len());
        *self.locations.entry((module, frame.clone())).or_insert_with(|| {
            let offset = module.map_or(0, |_| 0x1000 + u64::from(next.0) * 16);
            self.next.locations.push(Location { module, offset, frames: vec![frame] });
            next
        })
    }

    fn module(&mut self, process: ProcessId, path: &str) -> ModuleId {
        let next = ModuleId::new(self.modules.len());
        *self.modules.entry(path.into()).or_insert_with(|| {
            let module = Module { path: path.into(), build_id: Vec::new(), interpreter: path.contains("python3") };
            self.next.modules.push(module);
            let start = 0x7f00_0000_0000 + (u64::from(next.0) << 28);
            let mapping = Mapping { time_ns: 0, module: next, start, end: start + (1 << 28), file_offset: 0 };
            self.next.mappings.push((process, mapping));
            next
        })
    }
}

/// A recording can hold any number.
pub fn all_at_most<T: Counters>() -> T {
    let mut counters = T::default();
    T::fields().iter().for_each(|field| field.set(&mut counters, u64::MAX));
    counters
}
