//! Gives processes their labels, from a stock that is bounded however many come and go.
//!
//! A slot is a name, a rank and a number. A process takes the lowest free slot, and the slot's counters go on
//! from where its last process left them. Those that get no slot share one.

use std::cmp::Reverse;

use alloctop_core::format::safe;
use alloctop_core::model::{Id, Process, ProcessId, ProcessInfo, Rank, Snapshot, Update};

use super::series::COUNTERS;
use super::text::labels;

/// Any process may open one of the first few slots. The others are kept for large ones, since none is ever closed.
pub const SLOTS_FOR_ANY: usize = 32;
pub const MAX_SLOTS: usize = 128;
pub const LARGE_BYTES: u64 = 64 << 20;
/// A newborn waits this long, since many exec or exit at once.
const MIN_AGE_NS: u64 = 500_000_000;
const MAX_NAME_CHARACTERS: usize = 32;
const SHARED: usize = 0;

#[derive(Default)]
pub struct Slot {
    pub labels: String,
    /// The labels but for the number.
    kind: String,
    /// Those that run. Only the shared slot has several.
    pub processes: Vec<ProcessId>,
    /// For each of `COUNTERS`, over all that ever had this slot.
    pub counts: [Option<u64>; COUNTERS.len()],
    /// Some of the calls in `counts` were scaled up or lost.
    pub has_estimates: bool,
}

#[derive(Clone, Default)]
struct Assignment {
    slot: usize,
    /// How much of each of its counts has been added to some slot.
    counted: [u64; COUNTERS.len()],
}

pub struct Slots {
    slots: Vec<Slot>,
    /// By process id.
    assignments: Vec<Assignment>,
    running: Vec<ProcessId>,
}

impl Slots {
    pub fn new() -> Self {
        let shared = Slot { labels: labels([("process", "(other)"), ("slot", "other")]), ..Slot::default() };
        Self { slots: vec![shared], assignments: Vec::new(), running: Vec::new() }
    }

    /// Those that anyone has had.
    pub fn used(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| !slot.processes.is_empty() || slot.counts.iter().any(Option::is_some))
    }

    /// `snapshot` has taken `update` in.
    pub fn take(&mut self, snapshot: &Snapshot, update: &Update) {
        let processes = &snapshot.processes;
        self.running.extend((self.assignments.len()..processes.len()).map(ProcessId::new));
        self.assignments.resize(processes.len(), Assignment::default());
        self.running.retain(|&id| processes[id].info.exit.is_none());
        for &id in &self.running {
            let assignment = &mut self.assignments[id.index()];
            if assignment.slot != SHARED && self.slots[assignment.slot].kind != kind(snapshot, &processes[id].info) {
                assignment.slot = SHARED;
            }
        }

        let is_newborn =
            |info: &ProcessInfo| info.started_ns > 0 && snapshot.time_ns.saturating_sub(info.started_ns) < MIN_AGE_NS;
        let mut grown: Vec<_> = self.running.iter().copied().filter(|&id| !is_newborn(&processes[id].info)).collect();
        // Those with a slot keep it, and of the others the largest choose first.
        grown.sort_by_key(|&id| {
            (self.assignments[id.index()].slot == SHARED, Reverse(processes[id].counters.memory.rss))
        });
        self.slots.iter_mut().for_each(|slot| slot.processes.clear());
        for &id in &grown {
            if self.assignments[id.index()].slot == SHARED {
                self.assignments[id.index()].slot = self.free_slot(snapshot, &processes[id]).unwrap_or(SHARED);
            }
            self.slots[self.assignments[id.index()].slot].processes.push(id);
        }

        let told = update.processes.iter().map(|(id, _)| *id).chain(update.process_counters.iter().map(|(id, _)| *id));
        for id in told.filter(|&id| processes[id].info.exit.is_some()).chain(grown) {
            self.count(id, &processes[id]);
        }
    }

    fn free_slot(&mut self, snapshot: &Snapshot, process: &Process) -> Option<usize> {
        let kind = kind(snapshot, &process.info);
        let alike = || self.slots.iter().enumerate().filter(|(_, slot)| slot.kind == kind);
        if let Some((index, _)) = alike().find(|(_, slot)| slot.processes.is_empty()) {
            return Some(index);
        }
        let most = if process.counters.memory.rss >= Some(LARGE_BYTES) { MAX_SLOTS } else { SLOTS_FOR_ANY };
        let (index, number) = (self.slots.len(), alike().count());
        (index <= most).then(|| {
            self.slots.push(Slot { labels: format!(r#"{kind},slot="{number}""#), kind, ..Slot::default() });
            index
        })
    }

    /// An estimate that is revised downwards adds nothing until it has passed its old height.
    fn count(&mut self, id: ProcessId, Process { counters, .. }: &Process) {
        let Assignment { slot, counted } = &mut self.assignments[id.index()];
        let slot = &mut self.slots[*slot];
        slot.has_estimates |= counters.calls.is_some() && !counters.exact;
        for ((counter, sum), counted) in COUNTERS.iter().zip(&mut slot.counts).zip(counted) {
            let Some(now) = (counter.of)(counters) else { continue };
            *sum = Some(sum.unwrap_or(0).saturating_add(now.saturating_sub(*counted)));
            *counted = now.max(*counted);
        }
    }
}

/// A pool's workers often number themselves, as in `worker-17`, and that number is left off.
fn kind(snapshot: &Snapshot, info: &ProcessInfo) -> String {
    let stem = info.name.trim_end_matches(|c: char| c.is_ascii_digit());
    let stem = stem.strip_suffix(['-', '_', ':', '/', ' ']).filter(|stem| !stem.is_empty());
    let name: String = safe(stem.unwrap_or(&info.name)).chars().take(MAX_NAME_CHARACTERS).collect();
    let named = labels([("process", &*name)]);
    match snapshot.rank(info) {
        Some(Rank::Global(number)) => format!(r#"{named},rank="{number}""#),
        Some(Rank::Local(number)) => format!(r#"{named},local_rank="{number}""#),
        None => named,
    }
}
