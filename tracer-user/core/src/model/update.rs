//! One step of a trace: what is new and what has changed since the step before.

use super::allocator::Allocator;
use super::inspection::Inspection;
use super::rank::RankVariables;
use super::table::id_type;
use super::{Frame, Location, LocationId, Module, ModuleId, ProcessFigures, SiteFigures, StackId, StackNode};

id_type!(
    /// A traced process. Unlike a pid it is never reused.
    ProcessId
);
id_type!(SiteId);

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
    pub process_figures: Vec<(ProcessId, ProcessFigures)>,
    pub inspections: Vec<(ProcessId, Inspection)>,
    pub sites: Vec<Site>,
    pub site_figures: Vec<(SiteId, SiteFigures)>,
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
    pub reach: Reach,
}

/// Which processes were asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// Some that were named or started, and their descendants.
    #[default]
    Trees,
    /// Those in this directory of a cgroup hierarchy, and below it.
    Cgroup(String),
    /// All that were visible, which are not one job.
    Everyone,
}

/// How allocator calls are traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Exact,
    Auto,
    Light,
}

/// What the user can change while tracing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steering {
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
    StretchEnded,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessInfo {
    /// As alloctop's own pid namespace sees it.
    pub pid: u32,
    pub ppid: u32,
    /// The process that forked it, if that one is traced too. Always a lower id.
    pub parent: Option<ProcessId>,
    /// The kernel's short name for it. Like `command`, the target controls this text.
    pub name: String,
    pub command: String,
    /// 0 for a process that is older than the trace. For one that joined it later, the time of that.
    pub started_ns: u64,
    pub exit: Option<Exit>,
    /// Those that it has mapped, with the one that serves `malloc` first. Empty if none was recognised.
    pub allocators: Vec<Allocator>,
    /// Older recordings have none. [`Snapshot::rank`](super::Snapshot::rank) says what they come to.
    pub rank_variables: RankVariables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub time_ns: u64,
    /// As `wait` reports it; `None` if the exit itself went unseen.
    pub status: Option<i32>,
    pub oom_killed: bool,
}

impl Exit {
    /// The status of a process that left the traced cgroup and runs on. To `wait` it means "continued".
    pub const LEFT: i32 = 0xffff;

    pub fn has_only_left(self) -> bool {
        self.status == Some(Self::LEFT)
    }
}

/// Code of a module in a process's address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub time_ns: u64,
    pub module: ModuleId,
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
}

/// Something that the user must know to read the figures rightly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub time_ns: u64,
    pub text: String,
}

/// A place that takes memory. Stacks are told apart by address, so several sites may show the same frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub process: ProcessId,
    pub kind: SiteKind,
    pub role: SiteRole,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SiteKind {
    Malloc,
    Mmap,
    Brk,
    Fault,
    Cow,
}

impl SiteKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Mmap => "mmap",
            Self::Brk => "brk",
            Self::Fault => "fault",
            Self::Cow => "cow",
        }
    }
}

/// For whom the memory was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SiteRole {
    Program,
    /// A traced allocator took it for itself; its blocks are counted at their own sites.
    Allocator,
    /// Like `Allocator`, and it extends a thread's heap.
    ThreadArena,
    /// An arena of Python's small objects, which never reach malloc.
    PythonObjects,
}

impl SiteRole {
    pub fn allocator_owned(self) -> bool {
        matches!(self, Self::Allocator | Self::ThreadArena)
    }
}

impl Site {
    /// Whether it belongs in a sum of the program's memory, where each byte must count once.
    pub fn counts_as_allocation(&self) -> bool {
        self.kind == SiteKind::Malloc || (self.kind == SiteKind::Mmap && !self.role.allocator_owned())
    }
}
