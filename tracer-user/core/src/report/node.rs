//! What is kept of one recording.

use std::collections::BTreeSet;

use crate::analysis::Outlook;
use crate::analysis::devices::{self, DeviceUse};
use crate::model::{Ending, Rank, Snapshot, TraceInfo};

pub struct Node {
    /// Safe to print, and no other node's.
    pub name: String,
    pub trace: TraceInfo,
    pub duration_ns: u64,
    pub ending: Option<Ending>,
    pub lost_events: u64,
    pub processes: usize,
    pub ranks: BTreeSet<Rank>,
    pub outlook: Outlook,
    /// The part of its growth that no finding accounts for, in bytes a second.
    pub unexplained: f64,
    pub devices: Vec<DeviceUse>,
}

impl Node {
    pub(super) fn new(
        name: &str,
        snapshot: &Snapshot,
        (outlook, unexplained): (Outlook, f64),
        ranks: &[Option<Rank>],
    ) -> Self {
        Self {
            name: name.into(),
            trace: snapshot.trace.clone(),
            duration_ns: snapshot.time_ns,
            ending: snapshot.ending,
            lost_events: snapshot.lost_events,
            processes: snapshot.processes.len(),
            ranks: ranks.iter().flatten().copied().collect(),
            outlook,
            unexplained,
            devices: devices::uses(snapshot),
        }
    }

    /// Its start and its end, in Unix time.
    pub fn span_ns(&self) -> (u64, u64) {
        (self.trace.started_unix_ns, self.trace.started_unix_ns.saturating_add(self.duration_ns))
    }
}

/// Whether there was a moment at which all of some recordings ran, each given by its start and its end.
pub fn ran_together(spans: impl IntoIterator<Item = (u64, u64)>) -> bool {
    let common = spans.into_iter().reduce(|common, span| (common.0.max(span.0), common.1.min(span.1)));
    common.is_none_or(|(start, end)| start <= end)
}
