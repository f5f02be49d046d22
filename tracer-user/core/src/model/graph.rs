//! What one read of a process's object graph found. Every text is made of names in the program, and holds no data.

use super::device::Device;
use super::ids::StackId;
use super::readings::Timed;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GraphSummary {
    /// The middle of the read; 0 if that was before the time range.
    pub time_ns: u64,
    /// The graph did not fit, so every figure is scaled up from a sample.
    pub is_sampled: bool,
    /// All that the roots lead to, and the part of it that no other process maps.
    pub bytes: u64,
    pub private_bytes: u64,
    /// Each comes before those inside it.
    pub holders: Vec<Holder>,
    /// No holder that is left out has more than this.
    pub floor: u64,
    /// The largest first.
    pub types: Vec<TypeTotal>,
    /// `None` unless two reads in a row saw all of the memory.
    pub lost: Option<Lost>,
    /// The largest first; `None` unless this read saw all of the memory.
    pub cycles: Option<Vec<Cycle>>,
    /// The one that has most of its holders' device bytes.
    pub device: Option<Device>,
    /// Of OpenCL's buffers that only a pool has.
    pub pooled_bytes: u64,
}

/// The objects at one path. Sizes are of resident memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holder {
    pub path: String,
    /// The index of the holder that it is inside.
    pub parent: Option<usize>,
    pub type_name: String,
    /// More than one only behind an element, or in a function that many threads run.
    pub count: u64,
    /// The sum of their lengths.
    pub length: Option<u64>,
    /// The length that it will not exceed, if it is a bounded cache or queue.
    pub capacity: Option<u64>,
    /// Its retained size: what would be freed with it.
    pub bytes: u64,
    /// That, and the shared memory that is counted here.
    pub counted_bytes: u64,
    /// The part of `counted_bytes` that no other process maps.
    pub private_bytes: u64,
    /// What it holds together with others, wherever that is counted.
    pub shared_bytes: u64,
    pub shared_with: Vec<String>,
    /// Of tensors and buffers that are not in host memory.
    pub device_bytes: u64,
    /// Its memory is mostly buffers that small views keep alive, and the views show this much of them.
    pub viewed_bytes: Option<u64>,
    /// Its tensors keep autograd graphs.
    pub has_autograd: bool,
    /// It is a local of a running function.
    pub is_local: bool,
    /// Much of it is buffers outside malloc, whose sizes are taken from the words beside their pointers.
    pub is_estimate: bool,
    /// By type, the largest first. A native block counts towards the type of its Python owner.
    pub contents: Vec<TypeTotal>,
    pub uses: Option<Uses>,
    pub origins: Vec<Origin>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TypeTotal {
    pub name: String,
    pub count: u64,
    pub bytes: u64,
}

/// The last name of a path that the user's code has, and the files and lines that have it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Uses {
    pub name: String,
    pub lines: Vec<(String, u32)>,
}

/// A stack whose sampled blocks were found here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub stack: StackId,
    /// The samples that lie here, and those that lie anywhere in the graph.
    pub samples: u64,
    pub all_samples: u64,
    /// Of the blocks that lie here.
    pub bytes: u64,
}

/// What no root led to in two reads in a row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lost {
    /// How long before this read the first of the two was.
    pub age_ns: u64,
    pub bytes: u64,
    /// Most of it hangs on Python objects whose reference counts nothing accounts for.
    pub is_python: bool,
    pub contents: Vec<TypeTotal>,
    pub origins: Vec<Origin>,
}

/// Garbage that waits for Python's collector, with all that it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cycle {
    /// From an object of this type, round the cycle.
    pub path: String,
    pub type_name: String,
    pub count: u64,
    pub bytes: u64,
    pub device_bytes: u64,
}

impl Timed for GraphSummary {
    fn time_ns(&self) -> u64 {
        self.time_ns
    }
}
