//! Makes inspections of the surveys' details: puts stacks to their addresses, and compares contents between processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use alloctop_core::model::{Copies, Inspection, Mapped, Pins, ProcessId, SizeClass};
use foldhash::HashMap;
use itertools::Itertools;

use crate::ledger::Ledger;
use crate::survey::{Content, Details, Pin};

const MAX_DRAWN_ARENAS: usize = 8;
const MAX_PIN_ROWS: usize = 24;
const MAX_ORIGINALS: usize = 4;
/// From a chunk to the pointer that malloc returned.
const CHUNK_HEADER: u64 = 16;
/// Two blocks are copies if this share of their samples is the same. A shifted copy misses a few.
const SHARE_ALIKE: f64 = 0.7;
/// A process's inspections are an eighth of its age apart, up to this, which keeps recordings small.
const LONGEST_INTERVAL_NS: u64 = 300_000_000_000;

#[derive(Default)]
pub struct Inspector {
    inspected: BTreeMap<ProcessId, Inspected>,
    /// The oldest process that has each digest, and where the block starts and ends there.
    originals: HashMap<u64, (ProcessId, u64, u64)>,
}

struct Inspected {
    first_ns: u64,
    due_ns: u64,
    contents: Vec<Content>,
}

impl Inspector {
    pub fn forget(&mut self, process: ProcessId) {
        if self.inspected.remove(&process).is_some_and(|gone| !gone.contents.is_empty()) {
            self.originals.retain(|_, (holder, ..)| *holder != process);
        }
    }

    /// `None` if the last one is recent enough, and this is not the `last` of the trace.
    pub fn inspect(
        &mut self,
        ledger: &Ledger,
        (process, time_ns): (ProcessId, u64),
        Details { layout, backed, contents, .. }: Details,
        last: bool,
    ) -> Option<Inspection> {
        let copies = self.compare(ledger, process, &contents);
        let inspected =
            self.inspected.entry(process).or_insert(Inspected { first_ns: time_ns, due_ns: 0, contents: Vec::new() });
        inspected.contents = contents;
        if time_ns < inspected.due_ns && !last {
            return None;
        }
        inspected.due_ns = time_ns + (time_ns.saturating_sub(inspected.first_ns) / 8).min(LONGEST_INTERVAL_NS);

        let mut arenas = layout.arenas;
        arenas.sort_by_key(|arena| (!arena.main, Reverse(arena.in_use + arena.resident_free)));
        arenas.iter_mut().skip(MAX_DRAWN_ARENAS).for_each(|arena| arena.cells = Vec::new());
        let stack_of = |pin: &Pin| ledger.block_at(process, pin.address + CHUNK_HEADER, pin.size);
        let mapped = backed.groups.into_iter().map(|group| {
            let stacks = group.sampled.iter().filter_map(|range| ledger.mapping_at(process, range.start));
            Mapped { stack: most_common(stacks), ..group.mapped }
        });
        Some(Inspection {
            time_ns,
            arenas,
            pins_by_size: rank_pins(&layout.pins, |pin| Some((SizeClass::of_chunk(pin.size), 1))),
            pins_by_stack: rank_pins(&layout.pins, stack_of),
            mapped: mapped.collect(),
            copies,
            ..Inspection::default()
        })
    }

    fn compare(&mut self, ledger: &Ledger, process: ProcessId, contents: &[Content]) -> Vec<Copies> {
        let before = self.inspected.get(&process).map_or(&[][..], |inspected| &inspected.contents);
        for digest in before.iter().flat_map(|content| &content.digests) {
            if self.originals.get(digest).is_some_and(|(holder, ..)| *holder == process) {
                self.originals.remove(digest);
            }
        }
        let stack = |process, start: u64, end: u64| {
            let block = ledger.block_at(process, start + CHUNK_HEADER, end - start);
            block.map(|(stack, _)| stack).or_else(|| ledger.mapping_at(process, start))
        };
        let mut copies: BTreeMap<ProcessId, Copies> = BTreeMap::new();
        // The largest block comes first, and so gives the stacks.
        for Content { range, private_bytes, digests } in contents {
            let older = digests.iter().filter_map(|digest| self.originals.get(digest)).filter(|it| it.0 < process);
            let (samples, matches) = (digests.len() as u64, older.clone().count() as u64);
            let is_copy = matches >= 2 && matches as f64 >= samples as f64 * SHARE_ALIKE && *private_bytes > 0;
            if let Some(&(original, start, end)) = most_common(older).filter(|_| is_copy) {
                let sum = copies.entry(original).or_insert_with(|| {
                    let (stack, original_stack) = (stack(process, range.start, range.end), stack(original, start, end));
                    Copies { original, blocks: 0, bytes: 0, samples: 0, matches: 0, stack, original_stack }
                });
                (sum.blocks, sum.bytes) = (sum.blocks + 1, sum.bytes + private_bytes);
                (sum.samples, sum.matches) = (sum.samples + samples, sum.matches + matches);
            }
            for digest in digests {
                let holder = self.originals.entry(*digest).or_insert((process, range.start, range.end));
                *holder = (*holder).min((process, range.start, range.end));
            }
        }
        copies.into_values().sorted_by_key(|copies| Reverse(copies.bytes)).take(MAX_ORIGINALS).collect()
    }
}

/// Of equally common ones, the greatest.
fn most_common<T: Copy + Ord + Hash>(items: impl Iterator<Item = T>) -> Option<T> {
    items.counts().into_iter().max_by_key(|&(item, count)| (count, item)).map(|(item, _)| item)
}

/// `key` gives what a pin is summed under, and how many it stands for there.
fn rank_pins<K: Copy + Ord + Hash>(pins: &[Pin], key: impl Fn(&Pin) -> Option<(K, u32)>) -> Vec<(K, Pins)> {
    let mut sums: HashMap<K, Pins> = HashMap::default();
    for (pin, (key, weight)) in pins.iter().filter_map(|pin| Some((pin, key(pin)?))) {
        let (sum, times) = (sums.entry(key).or_default(), u64::from(pin.weight) * u64::from(weight));
        sum.blocks += times;
        sum.bytes += pin.size * times;
        sum.pinned += (pin.pinned * times as f64) as u64;
    }
    sums.into_iter().sorted_by_key(|&(key, pins)| (Reverse(pins.pinned), key)).take(MAX_PIN_ROWS).collect()
}
