//! One step of a trace: what is new and what has changed since the step before.

use serde::Serialize;
use strum::IntoStaticStr;

use super::counters::{ProcessCounters, SiteCounters};
use super::graph::GraphSummary;
use super::ids::{LocationId, ProcessId, SiteId};
use super::inspection::Inspection;
use super::process::{Mapping, ProcessInfo};
use super::site::Site;
use super::stack::{Frame, Location, Module, StackNode};

/// New rows take the next ids of their table, in order. Figures are absolute, and listed only when they changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    /// In the first update, and again when the mode changes.
    pub trace: Option<TraceInfo>,
    pub time_ns: u64,
    /// Since the trace began.
    pub lost_events: u64,
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    /// Symbols are looked up in the background, so a location's frames may come in a later update than it did.
    pub names: Vec<(LocationId, Vec<Frame>)>,
    pub stacks: Vec<StackNode>,
    /// New processes, in the order of their ids, and known ones whose description has changed.
    pub processes: Vec<(ProcessId, ProcessInfo)>,
    pub mappings: Vec<(ProcessId, Mapping)>,
    pub process_counters: Vec<(ProcessId, ProcessCounters)>,
    pub inspections: Vec<(ProcessId, Inspection)>,
    pub graphs: Vec<(ProcessId, GraphSummary)>,
    pub sites: Vec<Site>,
    pub site_counters: Vec<(SiteId, SiteCounters)>,
    pub notices: Vec<Notice>,
    /// In the last update only.
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceInfo {
    pub started_unix_ns: u64,
    pub host: String,
    pub kernel: String,
    pub mode: Mode,
    pub targets: Targets,
}

/// Which processes were asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Targets {
    /// Some that were named or started, and their descendants.
    #[default]
    Trees,
    /// Those in this directory of a cgroup hierarchy, and below it.
    Cgroup(String),
    /// All that were visible, which are not one job.
    Everyone,
}

/// How allocator calls are traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, clap::ValueEnum)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    /// Every call while that fits the budget, and calls in windows when it does not
    Auto,
    /// Every call, whatever it costs
    #[default]
    Exact,
    /// No probe inside the target: system calls, page faults and the heap census only
    Light,
}

impl Mode {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What the user can change while tracing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Mode(Mode),
    /// Starts or stops tracing the allocator calls of one process and its descendants.
    Calls {
        pid: u32,
        on: bool,
    },
}

/// Why tracing ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    AllExited,
    DurationReached,
    Signal(i32),
    /// The user left the TUI.
    Quit,
    /// Tracing went on, but `--to` leaves the rest out.
    RangeEnded,
}

/// Something that the user must know to read the figures rightly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Notice {
    pub time_ns: u64,
    pub text: String,
}
