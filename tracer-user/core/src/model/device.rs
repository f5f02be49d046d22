//! The memory of GPUs and other devices. It is never added to the host's.

use std::fmt;

use super::ids::StackId;

/// As PyTorch numbers it: its type, and its index among those that the process sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device {
    pub kind: u8,
    pub index: u8,
}

impl Device {
    pub const CUDA: Self = Self { kind: 1, index: 0 };
    /// All of a process's OpenCL contexts together.
    pub const OPENCL: Self = Self { kind: 4, index: 0 };
    const META_KIND: u8 = 14;

    /// From the two bytes of a `c10::Device`. An index of -1 means the current one.
    pub fn from_bits(bits: u16) -> Self {
        let [kind, index] = bits.to_le_bytes();
        Self { kind, index: if index == u8::MAX { 0 } else { index } }
    }

    pub fn bits(self) -> u16 {
        u16::from_le_bytes([self.kind, self.index])
    }

    /// PyTorch's `meta` tensors have sizes, and take no memory anywhere.
    pub fn has_memory(self) -> bool {
        self.kind != Self::META_KIND
    }
}

/// `cuda:0`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            1 => "cuda",
            4 => "opencl",
            6 => "hip",
            9 => "xla",
            12 => "xpu",
            Self::META_KIND => "meta",
            15 => "hpu",
            19 => "mtia",
            20 => "privateuseone",
            _ => "device",
        };
        write!(f, "{kind}:{}", self.index)
    }
}

/// What one process has on one device. PyTorch reports its totals, which have older tensors in them. OpenCL's are of the
/// buffers that were seen to be made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceCounters {
    pub device: Device,
    pub live_bytes: u64,
    /// With what its allocator or its pools keep for later.
    pub reserved_bytes: u64,
    pub peak_live_bytes: u64,
    /// The least that was live since the update before, which is what outlasts a step. `None` between windows.
    pub lowest_bytes: Option<u64>,
    /// Every call has been seen, so the figures are those of this moment and no peak was missed.
    pub exact: bool,
    /// The last one.
    pub exhaustion: Option<Exhaustion>,
}

/// An out-of-memory error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exhaustion {
    pub time_ns: u64,
    /// How many there have been.
    pub count: u64,
    pub requested_bytes: u64,
    pub live_bytes: u64,
    pub reserved_bytes: u64,
    pub stack: Option<StackId>,
}
