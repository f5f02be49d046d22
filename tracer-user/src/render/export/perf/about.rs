//! What a perf.data file says about itself, after its records.

use alloctop_core::format::{listed, safe};
use alloctop_core::model::{Metric, Numbered};

use super::file::{self, Bytes, Feature};
use super::{Event, Records};
use crate::render::export::estimate_mark;

const MAX_NAMED: usize = 3;

#[derive(Default)]
pub struct About {
    build_ids: Numbered<Vec<u8>>,
    hosts: Numbered<String>,
    kernels: Numbered<String>,
    is_estimated: bool,
    /// Of the first and the last sample.
    times: Option<[u64; 2]>,
}

impl About {
    pub(super) fn add(&mut self, records: &Records) {
        let snapshot = records.profile.snapshot;
        let modules = snapshot.stacks.modules.rows().iter().filter(|module| !module.build_id.is_empty());
        self.build_ids.extend(modules.map(|module| file::build_id_entry(&safe(&module.path), module)));
        self.hosts.insert(safe(&snapshot.trace.host).into());
        self.kernels.insert(safe(&snapshot.trace.kernel).into());
        self.is_estimated |= records.profile.is_estimated();
        for (time_ns, ..) in records.events.iter().filter(|(.., event)| matches!(event, Event::Sample(..))) {
            let time_ns = records.time(*time_ns);
            let [first, last] = self.times.unwrap_or([time_ns; 2]);
            self.times = Some([first.min(time_ns), last.max(time_ns)]);
        }
    }

    pub fn features(&self, metric: Metric) -> Vec<(Feature, Bytes)> {
        let string = |text: &str| Bytes::default().string(text);
        let version = format!("alloctop {}{}", env!("CARGO_PKG_VERSION"), estimate_mark(self.is_estimated));
        let mut features = vec![
            (Feature::BuildIds, Bytes(self.build_ids.iter().flatten().copied().collect())),
            (Feature::Host, string(&listed(&self.hosts, MAX_NAMED))),
            (Feature::Kernel, string(&listed(&self.kernels, MAX_NAMED))),
            (Feature::Version, string(&version)),
            (Feature::Architecture, string(std::env::consts::ARCH)),
            (Feature::Cpus, Bytes::default().u32s(&[1, 1])),
            (Feature::Events, file::event_description(&format!("alloctop:{}", metric.name()))),
            (Feature::SampleTimes, Bytes::default().u64s(&self.times.unwrap_or_default())),
        ];
        features.retain(|(_, bytes)| !bytes.0.is_empty());
        features
    }
}
