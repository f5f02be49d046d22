//! What an inspection says about a heap's free memory.

use std::cmp::Reverse;
use std::hash::Hash;

use indexmap::IndexMap;
use itertools::Itertools;

use crate::model::{Arena, Inspection, Pins, Process, ProcessId, Snapshot, StackId};

/// The pins of a heap summed by `line`, which may leave a stack out. Each has the stack that pins most; most come first.
pub fn pins_by_line<L: Eq + Hash>(heap: &Inspection, line: impl Fn(StackId) -> Option<L>) -> Vec<(StackId, Pins)> {
    let mut lines: IndexMap<L, (StackId, Pins)> = IndexMap::new();
    for &(stack, pins) in &heap.pins_by_stack {
        let Some(line) = line(stack) else { continue };
        let (_, sum) = lines.entry(line).or_insert((stack, Pins::default()));
        sum.blocks = sum.blocks.saturating_add(pins.blocks);
        sum.bytes = sum.bytes.saturating_add(pins.bytes);
        sum.pinned = sum.pinned.saturating_add(pins.pinned);
    }
    lines.into_values().sorted_by_key(|(_, pins)| Reverse(pins.pinned)).collect()
}

/// A size, summed over a heap's arenas.
pub fn sum(heap: &Inspection, size: impl Fn(&Arena) -> u64) -> u64 {
    heap.arenas.iter().map(size).fold(0, u64::saturating_add)
}

/// Of some processes, the one whose heap holds most that is free. Those that run come first.
pub fn most_free<'a>(snapshot: &'a Snapshot, ids: &[ProcessId]) -> Option<(ProcessId, &'a Inspection)> {
    let heaps = ids.iter().filter_map(|&id| {
        let inspections = snapshot.processes.get(id)?.inspections.all();
        Some((id, inspections.iter().rfind(|inspection| !inspection.arenas.is_empty())?))
    });
    heaps.max_by_key(|(id, heap)| (snapshot.processes[*id].is_running(), sum(heap, |arena| arena.resident_free)))
}

/// The largest heap that is older than the trace. Forked processes share most of theirs, so a sum would mislead.
#[derive(Clone, Copy, Debug)]
pub struct OlderHeap {
    pub bytes: u64,
    pub pid: u32,
    /// How many processes have one.
    pub among: usize,
}

impl OlderHeap {
    pub fn of<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Option<Self> {
        let heaps: Vec<_> = processes.into_iter().filter_map(|it| Some((it.older_heap()?, it.info.pid))).collect();
        heaps.iter().max().map(|&(bytes, pid)| Self { bytes, pid, among: heaps.len() })
    }
}
