//! The map that tells the eBPF side where each address space's interpreter is.

use std::collections::BTreeMap;

use alloctop_ebpf::python::PythonLayout;
use alloctop_ebpf::state::tuning;
use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData};

use super::object::{Plain, duplicate, take};

pub struct PythonMap {
    layouts: HashMap<MapData, u32, Plain<PythonLayout>>,
    /// Until the first interpreter has been announced there.
    tuning: Option<Array<MapData, u64>>,
    /// By image: those that the map had no room for.
    waiting: BTreeMap<u32, PythonLayout>,
    pub was_full: bool,
}

impl PythonMap {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let (layouts, tuning) = (take(ebpf, "PYTHONS")?, Some(duplicate(ebpf, "TUNING")?));
        Ok(Self { layouts, tuning, waiting: BTreeMap::new(), was_full: false })
    }

    pub fn insert(&mut self, image: u32, layout: PythonLayout) {
        if let Some(mut tuning) = self.tuning.take() {
            let _ = tuning.set(tuning::ANY_PYTHON, 1, 0);
        }
        self.waiting.remove(&image);
        if self.layouts.insert(image, Plain(layout), 0).is_err() {
            self.waiting.insert(image, layout);
            self.was_full = true;
        }
    }

    pub fn remove(&mut self, image: u32) {
        self.waiting.remove(&image);
        let _ = self.layouts.remove(&image);
    }

    pub fn retry_waiting(&mut self) {
        self.waiting.retain(|&image, &mut layout| self.layouts.insert(image, Plain(layout), 0).is_err());
    }
}
