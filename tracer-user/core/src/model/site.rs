//! Allocation sites, and the metrics by which they are weighed.

use strum::IntoStaticStr;

use super::counters::SiteCounters;
use super::device::Device;
use super::ids::{ProcessId, StackId};

/// A stack that takes memory in one process. Stacks are told apart by address, so several sites may show the same frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub process: ProcessId,
    pub kind: SiteKind,
    pub role: SiteRole,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SiteKind {
    Malloc,
    Mmap,
    Brk,
    Fault,
    Cow,
    Device(Device),
}

impl SiteKind {
    pub fn device(self) -> Option<Device> {
        if let Self::Device(device) = self { Some(device) } else { None }
    }

    pub fn name(self) -> &'static str {
        self.into()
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
    /// Address space of an allocator that fills it later, and with any line's blocks.
    Reserve,
}

impl SiteRole {
    pub fn allocator_owned(self) -> bool {
        matches!(self, Self::Allocator | Self::ThreadArena | Self::Reserve)
    }
}

impl Site {
    /// Whether it belongs in a sum of the program's memory, where each byte must count once.
    pub fn counts_as_allocation(&self) -> bool {
        self.kind == SiteKind::Malloc || (self.kind == SiteKind::Mmap && !self.role.allocator_owned())
    }
}

/// What a stack is weighed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Metric {
    /// Bytes live at the end
    #[default]
    Live,
    /// Bytes live when their process held most
    Peak,
    /// Bytes allocated in total
    Allocated,
    /// Number of allocations
    Count,
    /// Bytes by which brk and thread arenas grew
    HeapGrowth,
    /// Bytes made resident by first touch
    Faults,
    /// Bytes copied on write
    Cow,
    /// Bytes live on GPUs and other devices at the end
    Device,
    /// Bytes live on a device when their process had most there
    DevicePeak,
}

impl Metric {
    pub const ALL: [Self; 9] = [
        Self::Live,
        Self::Peak,
        Self::Allocated,
        Self::Count,
        Self::HeapGrowth,
        Self::Faults,
        Self::Cow,
        Self::Device,
        Self::DevicePeak,
    ];

    /// With its unit, as an identifier.
    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live_bytes",
            Self::Peak => "peak_bytes",
            Self::Allocated => "allocated_bytes",
            Self::Count => "allocation_count",
            Self::HeapGrowth => "heap_growth_bytes",
            Self::Faults => "fault_bytes",
            Self::Cow => "cow_bytes",
            Self::Device => "device_live_bytes",
            Self::DevicePeak => "device_peak_bytes",
        }
    }

    pub fn is_of_devices(self) -> bool {
        matches!(self, Self::Device | Self::DevicePeak)
    }

    /// The site's weight; 0 if it does not count towards this metric.
    pub fn weigh(self, site: &Site, counters: &SiteCounters) -> u64 {
        let (counts, weight) = match self {
            Self::Live => (site.counts_as_allocation(), counters.live_bytes),
            Self::Peak => (site.counts_as_allocation(), counters.peak_bytes),
            Self::Allocated => (site.counts_as_allocation(), counters.allocated_bytes),
            Self::Count => (site.counts_as_allocation(), counters.allocations),
            Self::HeapGrowth => {
                (site.kind == SiteKind::Brk || site.role == SiteRole::ThreadArena, counters.allocated_bytes)
            }
            Self::Faults => (site.kind == SiteKind::Fault, counters.allocated_bytes),
            Self::Cow => (site.kind == SiteKind::Cow, counters.allocated_bytes),
            Self::Device => (site.kind.device().is_some(), counters.live_bytes),
            Self::DevicePeak => (site.kind.device().is_some(), counters.peak_bytes),
        };
        if counts { weight } else { 0 }
    }
}
