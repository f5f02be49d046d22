//! Which file's code lies at which address in one process.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use alloctop_core::model::ModuleId;

use crate::binary::MappedCode;

#[derive(Clone, Copy)]
struct Region {
    start: u64,
    end: u64,
    bias: u64,
    module: ModuleId,
}

pub struct CodeMap {
    /// In order of address. Forked workers share it until one of them maps something.
    regions: Arc<Vec<Region>>,
    identity: u64,
}

impl Default for CodeMap {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { regions: Arc::default(), identity: NEXT.fetch_add(1, Relaxed) }
    }
}

impl CodeMap {
    pub fn forked(&self) -> Self {
        Self { regions: self.regions.clone(), ..Self::default() }
    }

    /// Differs for each address space.
    pub(super) fn identity(&self) -> u64 {
        self.identity
    }

    pub(super) fn insert(&mut self, code: &MappedCode, module: ModuleId) {
        self.remove(code.start, code.end);
        let index = self.regions.partition_point(|region| region.start < code.start);
        let region = Region { start: code.start, end: code.end, bias: code.bias, module };
        Arc::make_mut(&mut self.regions).insert(index, region);
    }

    /// Whatever comes to lie there next must not get the old code's names.
    pub fn remove(&mut self, start: u64, end: u64) {
        let first = self.regions.partition_point(|region| region.end <= start);
        let last = self.regions.partition_point(|region| region.start < end);
        if first < last {
            let ends = [Region { end: start, ..self.regions[first] }, Region { start: end, ..self.regions[last - 1] }];
            Arc::make_mut(&mut self.regions).splice(first..last, ends.into_iter().filter(|rest| rest.start < rest.end));
        }
    }

    pub(super) fn modules(&self) -> impl Iterator<Item = (ModuleId, u64)> {
        self.regions.iter().map(|region| (region.module, region.bias))
    }

    /// The module, and the address as its file knows it.
    #[inline]
    pub(super) fn find(&self, address: u64) -> Option<(ModuleId, u64)> {
        let region = self.regions.get(self.regions.partition_point(|region| region.end <= address))?;
        (region.start <= address).then(|| (region.module, address.wrapping_sub(region.bias)))
    }
}
