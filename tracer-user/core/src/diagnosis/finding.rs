//! A finding, as data. [`wording`](crate::wording) makes its sentences. Sizes are bytes, and rates are bytes a second.

use std::ops::Range;

use strum::IntoStaticStr;

use crate::analysis::Weighing;
use crate::analysis::thresholds::AGREEMENT;
use crate::model::{
    Allocator, Category, Copies, Cycle, Device, DeviceCounters, Exhaustion, Frees, Heap, HeapFigures, Holder, Lost,
    Mapped, Mode, Pins, ProcessId, SizeClass, StackId,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub claim: Claim,
    pub severity: Severity,
    /// The one that it concerns most comes first, and the evidence is of that one.
    pub processes: Vec<ProcessId>,
    /// That of the first process.
    pub pid: u32,
    /// The memory that it accounts for; 0 for churn.
    pub bytes: u64,
    /// Of all its processes together, if it is growing.
    pub bytes_per_second: Option<f64>,
    /// The time that the evidence is from.
    pub during_ns: Range<u64>,
    /// The stack to blame.
    pub stack: Option<StackId>,
    pub keeper: Option<Keeper>,
    pub evidence: Vec<Evidence>,
    /// Other stacks that have a part in it.
    pub related: Vec<(StackId, Role)>,
    /// The most promising first.
    pub remedies: Vec<Remedy>,
    /// Where the evidence is thin.
    pub doubts: Vec<Doubt>,
    pub focus: Focus,
}

impl Finding {
    /// Nothing shows whether its line keeps what it put in the new pages.
    pub fn is_by_pages_alone(&self) -> bool {
        self.doubts.iter().any(|it| matches!(it, Doubt::OnlyPages(_) | Doubt::SmallObjects))
    }

    /// The part of the breakdown that grew most.
    pub fn main_category(&self) -> Option<Category> {
        self.evidence.iter().find_map(|it| if let Evidence::Categories(all) = it { Some(all.first()?.0) } else { None })
    }

    pub fn cause(&self) -> Cause {
        match self.claim {
            Claim::Leak { .. } | Claim::LeakWithoutLine(_) | Claim::Backlog(_) | Claim::Threads { .. } => Cause::Leak,
            Claim::BoundedCache { .. } => Cause::BoundedCache,
            Claim::SparseHugePages => Cause::HugePages,
            Claim::Pinned { .. } | Claim::Kept(_) => Cause::Fragmentation,
            Claim::CopyOnWrite | Claim::CopiedEarlier => Cause::CopyOnWrite,
            Claim::Duplicated { .. } => Cause::Duplicated,
            Claim::Garbage { .. } | Claim::Cycles => Cause::GcCycles,
            Claim::SegmentsPileUp(_) | Claim::Abandoned(_) => Cause::SharedMemory,
            Claim::Unexplained(_) => Cause::Unexplained,
            Claim::Retained(_) => Cause::Retained,
            Claim::FillingBlock | Claim::FillingSegment(_) => Cause::FirstTouch,
            Claim::FileCache(_) => Cause::FileCache,
            Claim::Churn { .. } => Cause::Churn,
            Claim::Device(_, OnDevice::Leak { .. }) => Cause::Leak,
            Claim::Device(_, OnDevice::Garbage) => Cause::GcCycles,
            Claim::Device(_, OnDevice::Cache) => Cause::Fragmentation,
            Claim::Device(_, OnDevice::Exhausted(_)) => Cause::OutOfMemory,
            Claim::PinnedMemory => Cause::PinnedMemory,
            Claim::DriverMappings => Cause::Retained,
        }
    }

    /// Its bytes are on this one, and not the host's.
    pub fn device(&self) -> Option<Device> {
        if let Claim::Device(device, _) = self.claim { Some(device) } else { None }
    }

    pub fn is_problem(&self) -> bool {
        self.severity == Severity::Problem
    }

    /// Corrects its rate, and the figures that follow from that.
    pub fn scale(&mut self, factor: f64) {
        self.bytes_per_second = self.bytes_per_second.map(|rate| rate * factor);
        if self.cause() == Cause::Leak {
            self.bytes = (self.bytes as f64 * factor) as u64;
        }
        for evidence in &mut self.evidence {
            match evidence {
                Evidence::ProcessGrew { share, .. } => *share = (*share * factor).min(1.0),
                Evidence::LineGained { by: Gain::Blocks { is_partly_seen, .. }, .. } => {
                    *is_partly_seen |= factor > AGREEMENT
                }
                Evidence::LineGained { bytes, .. } => *bytes *= factor,
                _ => {}
            }
        }
    }

    /// How fast its keeper grew in the first process.
    pub fn keeper_rate(&self) -> Option<f64> {
        self.evidence.iter().find_map(|it| if let Evidence::KeeperGrew { rate, .. } = it { Some(*rate) } else { None })
    }

    /// The one to blame, and then the related ones.
    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        self.stack.into_iter().chain(self.related.iter().map(|(stack, _)| *stack))
    }

    /// For when its stacks move to another table.
    pub fn map_stacks(&mut self, mut moved: impl FnMut(StackId) -> StackId) {
        let others =
            self.related.iter_mut().map(|(stack, _)| stack).chain(self.focus.site.as_mut().map(|it| &mut it.0));
        self.stack.iter_mut().chain(others).for_each(|stack| *stack = moved(*stack));
    }
}

/// What keeps the memory, as the object graph shows it.
#[derive(Clone, Debug, PartialEq)]
pub enum Keeper {
    Holder(Box<Holder>),
    Cycle(Cycle),
    Nothing(Box<Lost>),
}

impl Keeper {
    /// Without what refers to the stacks and the other holders of its recording.
    pub fn of(holder: &Holder) -> Self {
        Self::Holder(Holder { origins: Vec::new(), parent: None, ..holder.clone() }.into())
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Holder(holder) => &holder.path,
            Self::Cycle(cycle) => &cycle.path,
            Self::Nothing(_) => crate::analysis::holders::LOST,
        }
    }
}

/// What is said to happen. Names are as the target gave them.
#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    /// `is_live` is false where the memory may be an allocator's, and `is_spread` true where other lines share it.
    Leak {
        is_live: bool,
        is_spread: bool,
        activity: Activity,
        library: Option<String>,
    },
    LeakWithoutLine(Option<Category>),
    /// By the path of the queue or the pool.
    Backlog(String),
    Threads {
        count: u64,
    },
    /// Its keeper will stop at `full_bytes` in each process, and there is room for that if it `fits`.
    BoundedCache {
        capacity: u64,
        full_bytes: f64,
        fits: bool,
    },
    SparseHugePages,
    /// The pages were copied before the trace began.
    CopiedEarlier,
    /// Files of this name that exited workers have left in `/dev/shm`.
    Abandoned(String),
    /// Small blocks, mostly of this size, keep glibc's free memory resident.
    Pinned {
        in_threads: bool,
        block_bytes: Option<u64>,
    },
    /// The program has freed it, and another allocator keeps it.
    Kept(Heap),
    CopyOnWrite,
    /// The finding's last process has the original.
    Duplicated {
        bytes_each: f64,
        original_pid: u32,
        is_unpickled: bool,
        is_users_line: bool,
    },
    Garbage {
        block_bytes: u64,
        lifetime_ns: u64,
    },
    /// The object graph shows garbage that piles up, or that is much of the process.
    Cycles,
    SegmentsPileUp(String),
    Unexplained(Option<Category>),
    Retained(Option<Blocks>),
    FillingBlock,
    FillingSegment(String),
    FileCache(String),
    Churn {
        calls_per_second: f64,
        is_lower_bound: bool,
    },
    Device(Device, OnDevice),
    /// Host memory that a GPU's driver has locked, for copies.
    PinnedMemory,
    DriverMappings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnDevice {
    Leak {
        is_spread: bool,
    },
    Garbage,
    /// Its allocator or its pools have more than the program has ever needed.
    Cache,
    Exhausted(Exhaustion),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocks {
    pub count: f64,
    pub bytes_each: f64,
}

/// What a growing stack was doing, as far as the names in it tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Profiling,
    Compiling,
    KeepingGraphs,
    Python,
    Native,
}

/// A `share` is between 0 and 1. `LineRose` is a rise that the process's own size does not show, `Categories` are what
/// the surveys put the growth in, and the share of `ProcessGrew` is of the process's growth.
#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    ProcessGrew {
        share: f64,
        size: f64,
        in_steps: bool,
    },
    TotalGrew {
        size: f64,
    },
    LineRose(f64),
    Categories(Vec<(Category, f64)>),
    LineGained {
        bytes: f64,
        by: Gain,
    },
    KeeperGrew {
        rate: f64,
        during_ns: Range<u64>,
    },
    AlsoGrows(Keeper, f64),
    NewThreads {
        first: u64,
        last: u64,
    },
    EmptyHugePages(u64),
    LeftFiles(Mapped),
    LongExited,
    LiveBytesLag {
        rate: f64,
    },
    NothingAllocated {
        untouched: Option<f64>,
    },
    Heap {
        time_ns: u64,
        in_use: u64,
        resident_free: u64,
        arenas: usize,
        pinned_share: f64,
    },
    HeapFigures(HeapFigures),
    LinePins(Pins),
    PinsBySize(Vec<(SizeClass, Pins)>),
    LineCopied {
        bytes: f64,
        tree_bytes: f64,
    },
    Sharing {
        private: u64,
        shared: u64,
    },
    SameContent {
        copies: Copies,
        original_pid: u32,
    },
    CopiesInTree {
        tree_bytes: f64,
    },
    Collected {
        collected: Frees,
        share: f64,
    },
    ShareOfMeanSize {
        share: f64,
        mean_size: f64,
    },
    Segments(Mapped),
    NewSegments(f64),
    MappedFile {
        bytes: u64,
        share: f64,
    },
    NotGrowing {
        share: f64,
    },
    Device(DeviceCounters),
    /// At the time of a read.
    DeviceHolders(u64, Vec<(String, u64)>),
    InSmallObjects(f64),
    ShareOfCalls {
        share: f64,
        bytes_each: f64,
    },
}

/// How a line's growth was seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gain {
    Blocks { blocks: Blocks, mostly_untouched: bool, is_partly_seen: bool },
    Allocations,
    PythonArenas,
    Faults,
}

/// What a related stack did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Grows { rate: f64 },
    AllocatedTheBlock,
    AllocatedIt,
    AllocatedCopiedPages(f64),
    MadeTheCopy,
    Pins(Pins),
    RaisedHeapTop(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// For a leak, by what its stack was doing.
    Stop(Activity),
    BoundContainers,
    BoundHolder,
    CopyViews,
    EndThreads,
    SlowProducer {
        is_pool: bool,
    },
    LowerLimit {
        fits: bool,
    },
    AvoidHugePages,
    UnlinkFiles,
    DropReference,
    Free,
    ReplaceWorkers,
    /// Have the allocator return empty pages.
    Purge(Allocator),
    ReleaseArrowPool,
    CopySurvivors,
    PreallocateSurvivors,
    LowerMmapThreshold {
        hole_bytes: u64,
        to_bytes: u64,
    },
    Trim {
        bytes: u64,
    },
    OneArena,
    FreezeCollector,
    AvoidRefcounts,
    AvoidWrites,
    ShareBeforePickling,
    LoadOnce,
    MapFile,
    BreakCycle,
    SaveGarbage,
    CollectOften,
    EnableCollector,
    CloneTensors,
    UnlinkSegments,
    /// `is_sure` is false if the block may be an allocator's reserve.
    ShrinkBlock {
        is_sure: bool,
    },
    ShrinkSegment,
    DropReadPages,
    PackObjects,
    Stream,
    ReuseBuffer,
    InspectLines,
    ExpandSegments,
    NeedLess,
    EmptyPool,
    PinLess,
    FewerContexts,
}

/// The mode is that of the trace, and tells how to get more evidence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    NoLine(Mode),
    /// The line keeps blocks, and its page faults say how much.
    ShareFromFaults(Mode),
    OnlyPages(Mode),
    /// Python's small objects bypass malloc.
    SmallObjects,
    MayBeCache,
    MaySettle,
    EndsOnceCopied,
    MayBeFreed(Allocator, Mode),
    /// By the allocator that serves `malloc`, or else by a library's own.
    MayBeReserved(Option<Allocator>, Mode),
    OpaqueHeap(Allocator),
    PinsUnseen,
    FewSurveys,
    CopyUnseen,
    WritesUnseen,
    RateMayBeHigher,
}

/// Where a view shows a finding best.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Focus {
    /// One of its stacks, and the ranking in which that stands out.
    pub site: Option<(StackId, Weighing)>,
    pub panel: Panel,
    /// Its evidence is in an inspection: the heap map, the mapped files or the copies.
    pub is_inspected: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Panel {
    #[default]
    Timeline,
    Sites,
    Heap,
    Holders,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Problem,
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Leak,
    Fragmentation,
    CopyOnWrite,
    Duplicated,
    GcCycles,
    SharedMemory,
    HugePages,
    BoundedCache,
    Unexplained,
    Retained,
    FirstTouch,
    FileCache,
    Churn,
    OutOfMemory,
    PinnedMemory,
}

impl Cause {
    /// As the JSON report and the metrics have it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
