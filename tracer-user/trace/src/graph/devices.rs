//! Memory on devices, by the nodes that hold it: PyTorch's storages, and whatever has the handle of an OpenCL buffer.

use alloctop_core::model::Device;
use foldhash::HashMap;
use itertools::Itertools;

use super::nodes::{Flags, NodeId};
use super::walk::Walk;

/// The driver's own lists have every handle too, so the best of those that have one is taken for its owner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Other,
    Pool,
    PythonObject,
}

#[derive(Default)]
pub struct Handles(HashMap<u64, (u64, Option<(Owner, NodeId)>)>);

#[derive(Default)]
pub struct OnDevices {
    pub by_node: HashMap<NodeId, u64>,
    by_device: HashMap<Device, u64>,
    /// Of OpenCL's buffers that only a pool has.
    pub pooled_bytes: u64,
}

impl Handles {
    /// Each with the size of its buffer.
    pub fn new(buffers: &[(u64, u64)]) -> Self {
        Self(buffers.iter().map(|&(handle, bytes)| (handle, (bytes, None))).collect())
    }
}

impl OnDevices {
    pub fn add(&mut self, node: NodeId, device: Device, bytes: u64) {
        for sum in [self.by_node.entry(node).or_default(), self.by_device.entry(device).or_default()] {
            *sum = sum.saturating_add(bytes);
        }
    }

    /// The one that has most.
    pub fn device(&self) -> Option<Device> {
        self.by_device.iter().max_by_key(|&(device, bytes)| (bytes, device)).map(|(&device, _)| device)
    }
}

impl Walk<'_> {
    #[inline]
    pub fn note_handle(&mut self, from: NodeId, word: u64) {
        let Some((_, best)) = (!self.handles.0.is_empty()).then(|| self.handles.0.get_mut(&word)).flatten() else {
            return;
        };
        let node = &self.graph[from];
        let class = self.python.as_ref().and_then(|python| python.type_names.get_index(node.class.into()));
        let owner = match class {
            Some(class) if class.starts_with("pyopencl.") && class.ends_with("Pool") => Owner::Pool,
            _ if node.flags.contains(Flags::PYTHON) => Owner::PythonObject,
            _ => Owner::Other,
        };
        *best = best.filter(|best| best.0 >= owner).or(Some((owner, from)));
    }

    /// Once everything has been read.
    pub fn charge_handles(&mut self) {
        let owned = self.handles.0.drain().filter_map(|(_, (bytes, best))| Some((bytes, best?)));
        for (bytes, (owner, node)) in owned.collect_vec() {
            self.graph.on_devices.add(node, Device::OPENCL, bytes);
            self.graph.on_devices.pooled_bytes += if owner == Owner::Pool { bytes } else { 0 };
        }
    }
}
