//! The live figures of a process whose calls are seen only in windows.
//!
//! They cannot be scaled up: what outlives a window may be a leak, or merely in flight. So the census says how much
//! each size has grown, and the blocks that outlived their windows say only whose that growth is.

use alloctop_core::model::{self, CallCounters, SiteId, SizeClass};
use foldhash::HashMap;

use super::address_space::AddressSpace;
use super::calls::{Calls, MAX_UNKNOWN_BLOCKS};
use super::class_growth::{Attribution, ClassGrowth};
use super::credits::credits;
use super::phases::{Phase, Phases};
use super::sites::Sites;
use super::survivors::{Survivors, Windowed};
use super::tally::Tally;

const CHUNK_HEADER_BYTES: u64 = 8;

/// All the blocks in a process's heaps.
#[derive(Clone, Copy)]
pub struct Census<'a> {
    pub sizes: &'a [model::Blocks],
    /// The class that a block is counted in, by its address and the size that was asked for.
    pub class_of: &'a dyn Fn(u64, u64) -> SizeClass,
}

impl<'a> Census<'a> {
    pub fn of_glibc(sizes: &'a [model::Blocks]) -> Self {
        Self { sizes, class_of: &|_, size| SizeClass::of_request(size) }
    }
}

/// What the probes and hooks have seen of a process.
pub struct Seen<'a> {
    pub space: &'a AddressSpace,
    pub calls: &'a Calls,
    pub sites: &'a Sites,
    /// Allocations for each one that was seen.
    pub calls_per_seen: f64,
    pub traced_ns: u64,
    pub unprobed_ns: u64,
}

#[derive(Default)]
pub struct Windows {
    pub any_closed: bool,
    /// Probes have been taken from it since its last exec, and not just been late.
    pub was_detached: bool,
    /// It has blocks in a heap that the census cannot read.
    pub beyond_census: bool,
    /// Estimated live blocks besides the known ones: at malloc sites, and counted as mappings.
    pub carried: Tally,
    pub mapped: Tally,
    /// Blocks of each size that are older than the trace.
    older: Option<HashMap<SizeClass, u64>>,
    /// How the newer ones piled up, until the census in this epoch.
    growths: HashMap<SizeClass, ClassGrowth>,
    phases: Phases,
    census_epoch: u32,
    unprobed_ns: u64,
    /// How long it had been traced at that census.
    traced_ns: u64,
    /// The most blocks of each size that a census has found.
    most: HashMap<SizeClass, u64>,
}

#[derive(Default)]
struct Class {
    known: u64,
    unknown: u64,
    mapped: Tally,
    survivors: HashMap<Phase, Survivors>,
}

impl Windows {
    /// With the blocks that the census has found besides the known ones.
    pub fn live(&self, seen: &CallCounters) -> Tally {
        let mut live = Tally { count: seen.live_blocks, bytes: seen.live_bytes };
        live += self.carried;
        live += self.mapped;
        live
    }

    pub fn knows_older_blocks(&self) -> bool {
        self.older.is_some()
    }

    /// How many blocks that are older than the trace have gone, at least.
    pub fn older_gone(&self, census: &[model::Blocks]) -> u64 {
        let Some(older) = &self.older else { return 0 };
        let left = census.iter().map(|blocks| blocks.count.min(older.get(&blocks.class).copied().unwrap_or(0)));
        older.values().sum::<u64>().saturating_sub(left.sum())
    }

    pub fn start_empty_heap(&mut self) {
        (self.carried, self.mapped, self.older) = (Tally::default(), Tally::default(), Some(HashMap::default()));
        (self.was_detached, self.beyond_census) = (false, false);
        self.growths.clear();
        self.most.clear();
        self.phases = Phases::default();
    }

    /// Nothing tells how many of such blocks came or went between windows.
    pub fn can_estimate(&self) -> bool {
        !(self.beyond_census && self.was_detached)
    }

    /// While every call is seen, one census is enough: it tells what was there before.
    pub fn wants_census(&self) -> bool {
        self.any_closed || !self.knows_older_blocks()
    }

    /// A census is weighed against every remembered block, so in a long trace with many, some censuses are passed over.
    pub fn is_due(&self, traced_ns: u64, remembered: u64) -> bool {
        const INTERVAL_FOR_A_BLOCK_NS: u64 = 12_000_000;
        const AGE_OVER_INTERVAL: u64 = 256;
        let interval_ns =
            (remembered.min(MAX_UNKNOWN_BLOCKS) * INTERVAL_FOR_A_BLOCK_NS).min(traced_ns / AGE_OVER_INTERVAL);
        !self.knows_older_blocks() || self.traced_ns == 0 || traced_ns.saturating_sub(self.traced_ns) >= interval_ns
    }

    /// `None` while every call is seen.
    pub fn reconcile_with_census(
        &mut self,
        Census { sizes: census, class_of }: Census,
        seen: &Seen,
    ) -> Option<Attribution> {
        if self.beyond_census {
            (self.carried, self.mapped) = Default::default();
            return Some(Attribution::default());
        }
        self.traced_ns = seen.traced_ns;
        let mut classes = by_class(seen, class_of, &self.phases);
        let older = self.older.get_or_insert_with(|| {
            let newer = |class| classes.get(class).map_or(0, |it: &Class| it.known + it.unknown + it.mapped.count);
            census.iter().map(|blocks| (blocks.class, blocks.count.saturating_sub(newer(&blocks.class)))).collect()
        });
        if !self.any_closed {
            return None;
        }
        let mut attribution = Attribution::default();
        (self.carried, self.mapped) = Default::default();
        let epochs = [std::mem::replace(&mut self.census_epoch, seen.calls.epoch), seen.calls.epoch];
        if self.phases.note_census(left_since(&classes, epochs[0]), epochs[0], seen.calls.turnover.probed_ns) {
            classes = by_class(seen, class_of, &self.phases);
        }
        let calls_per_seen = seen.calls_per_seen;
        let windowed = Windowed {
            epoch: seen.calls.epoch,
            calls_per_seen,
            // Sizes that dwindle hide as much growth of the others.
            gained: seen.calls.turnover.gained() + dwindled(&mut self.most, census) as f64 / calls_per_seen,
            noise: seen.calls.turnover.noise(),
            older_frees: seen.calls.turnover.older_frees(),
        };
        let all_seen = std::mem::replace(&mut self.unprobed_ns, seen.unprobed_ns) >= seen.unprobed_ns;
        let mut before = std::mem::take(&mut self.growths);
        let mut grown = Vec::new();
        for blocks in census {
            let mut class = classes.remove(&blocks.class).unwrap_or_default();
            let newer = blocks.count.saturating_sub(older.get(&blocks.class).copied().unwrap_or(0));
            let class_growth =
                self.growths.entry(blocks.class).or_insert(before.remove(&blocks.class).unwrap_or_default());
            class_growth.note_pace(newer, seen.traced_ns, epochs[0], &class.survivors);
            class_growth.note_census([blocks.count, newer, class.known], epochs, windowed, &mut class.survivors);
            let newer = newer.saturating_sub(class.known);
            let mapped = newer.min(class.mapped.count);
            self.mapped += class.mapped.times(mapped as f64 / class.mapped.count.max(1) as f64);
            let (count, size) =
                (newer - mapped, (blocks.bytes / blocks.count.max(1)).saturating_sub(CHUNK_HEADER_BYTES));
            grown.push((blocks.class, Tally { count, bytes: count * size }, class.survivors));
        }
        let credits = credits(&Vec::from_iter(grown.iter().map(|(_, growth, sites)| (sites, growth.count))), windowed);
        for (class, growth, sites) in grown {
            let class_growth = self.growths.entry(class).or_default();
            self.carried += class_growth.attribute(growth, &sites, &credits, (epochs[0], all_seen), &mut attribution);
        }
        Some(attribution)
    }
}

/// By how many blocks the sizes are below their highest counts, which this brings up to date.
fn dwindled(most: &mut HashMap<SizeClass, u64>, census: &[model::Blocks]) -> u64 {
    for blocks in census {
        let most = most.entry(blocks.class).or_default();
        *most = blocks.count.max(*most);
    }
    most.values().sum::<u64>().saturating_sub(census.iter().map(|blocks| blocks.count).sum())
}

/// The survivors of each site from an epoch on.
fn left_since(classes: &HashMap<SizeClass, Class>, since_epoch: u32) -> HashMap<SiteId, u64> {
    let mut left = HashMap::default();
    for (phase, survivors) in classes.values().flat_map(|class| &class.survivors) {
        let newer = survivors.by_epoch.iter().filter(|(epoch, _)| **epoch >= since_epoch);
        newer.for_each(|(_, it)| *left.entry(phase.site).or_default() += it.count);
    }
    left
}

fn by_class(seen: &Seen, class_of: &dyn Fn(u64, u64) -> SizeClass, phases: &Phases) -> HashMap<SizeClass, Class> {
    let mut classes: HashMap<SizeClass, Class> = HashMap::default();
    let turnover = &seen.calls.turnover;
    for (address, block) in seen.calls.blocks.iter() {
        let class = classes.entry(class_of(address, block.size)).or_default();
        *if block.epoch == seen.calls.epoch { &mut class.known } else { &mut class.unknown } += 1;
        if let Some(share) = block.share.filter(|_| block.epoch != seen.calls.epoch) {
            let survivors = class.survivors.entry(phases.of(share.site, block.epoch)).or_insert_with(|| Survivors {
                gone: turnover.gone(share.site, SizeClass::of_request(block.size)),
                start_up: turnover.start_up,
                is_short_lived: seen.sites.is_short_lived(share.site),
                ..Survivors::default()
            });
            if let Some(&length_ns) = turnover.calm_ns.get(&block.epoch) {
                survivors.note_calm(block.since_ns, block.epoch, length_ns);
            }
            survivors.add(block.epoch, block.size, share.weight, turnover.was_window(block.epoch));
        }
    }
    for (length, weight) in seen.space.unprobed_blocks() {
        classes.entry(SizeClass::of_chunk(length)).or_default().mapped +=
            Tally { count: 1, bytes: length }.times(weight.into());
    }
    classes
}
