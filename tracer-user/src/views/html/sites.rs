//! The sites of the page, each with its figures at the end and at the moments that a stretch can be cut at.

use foldhash::HashMap;
use serde::Serialize;

use super::processes::Roster;
use super::stacks::{Stack, Stacks};
use crate::snapshot::checkpoints::Levels;
use crate::snapshot::query::{Merger, Place};
use crate::snapshot::{Id, Metric, Site, SiteFigures, SiteKind, Snapshot, Tallies};
use crate::views::{ReportOptions, labels};

/// Past either limit the lightest sites are merged, so that the totals stay right.
const MOST_SITES: usize = 25_000;
const MOST_NODES: usize = 250_000;
const MERGED: &str = "[smaller sites, merged]";

const METRICS: [Metric; 7] =
    [Metric::Live, Metric::Peak, Metric::Allocated, Metric::Count, Metric::HeapGrowth, Metric::Faults, Metric::Cow];

#[derive(Serialize)]
pub struct Sites {
    rows: Vec<Row>,
    /// The times of [`Row::levels`]. The first is 0, and the last is the end of the trace.
    moments: Vec<u64>,
    merged: usize,
}

/// Which metrics a site counts towards.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Family {
    Allocation,
    HeapGrowth,
    Faults,
    Cow,
}

impl Family {
    fn of(site: &Site) -> Option<Self> {
        let any = SiteFigures { allocated_bytes: 1, ..SiteFigures::default() };
        let families = [
            (Metric::Allocated, Self::Allocation),
            (Metric::HeapGrowth, Self::HeapGrowth),
            (Metric::Faults, Self::Faults),
            (Metric::Cow, Self::Cow),
        ];
        families.into_iter().find(|(metric, _)| metric.weigh(site, &any) > 0).map(|(_, family)| family)
    }
}

#[derive(Serialize)]
struct Row {
    /// `None` for a process that the page does not list.
    process: Option<usize>,
    stack: Stack,
    family: Family,
    /// Empty for merged sites.
    source: &'static str,
    importing: bool,
    exact: bool,
    count: u64,
    allocated: u64,
    blocks: u64,
    live: u64,
    peak: u64,
    unknown: u64,
    sizes: Tallies,
    lifetimes: Tallies,
    /// Five numbers for each moment at which it had changed: the moment's index, count, allocated, blocks and live.
    /// They are most of the page's data, and as text they are parsed only once a stretch is chosen.
    levels: String,
}

impl Row {
    fn new(process: Option<usize>, stack: Stack, family: Family, source: &'static str, importing: bool) -> Self {
        let (count, allocated, blocks, live, peak, unknown, sizes, lifetimes, levels) = Default::default();
        let exact = true;
        Self {
            process,
            stack,
            family,
            source,
            importing,
            exact,
            count,
            allocated,
            blocks,
            live,
            peak,
            unknown,
            sizes,
            lifetimes,
            levels,
        }
    }

    fn add(&mut self, snapshot: &Snapshot, Place { site, figures, .. }: &Place) {
        // Between windows, blocks of unknown fate are what the live estimate is made from.
        let overlaps = site.kind == SiteKind::Malloc && snapshot.processes[site.process].is_windowed();
        let figures_and_parts = [
            (&mut self.count, figures.allocations),
            (&mut self.allocated, figures.allocated_bytes),
            (&mut self.blocks, figures.live_blocks),
            (&mut self.live, figures.live_bytes),
            (&mut self.peak, figures.peak_bytes),
            (&mut self.unknown, if overlaps { 0 } else { figures.unknown_bytes }),
        ];
        let tallies = self.sizes.iter_mut().zip(figures.sizes).chain(self.lifetimes.iter_mut().zip(figures.lifetimes));
        figures_and_parts.into_iter().chain(tallies).for_each(|(sum, part)| *sum = sum.saturating_add(part));
        self.exact &= figures.exact;
    }
}

pub fn list(
    snapshot: &Snapshot,
    options: &ReportOptions,
    stored_ns: Option<&[u64]>,
    roster: &Roster,
    stacks: &mut Stacks,
) -> Sites {
    let mut merger = Merger::new(options.folding);
    snapshot.sites.rows().iter().for_each(|(site, _)| merger.learn(&snapshot.stacks, site.stack));
    let mut places = merger.merge(snapshot.sites.rows(), options.grouping);
    sort_by_share(&mut places);

    let (mut rows, mut merged) = (Vec::new(), 0);
    let (mut rests, mut rows_of_places) = (HashMap::default(), HashMap::default());
    for place in &places {
        let Some(family) = Family::of(&place.site) else { continue };
        let process = roster.row(place.site.process);
        let index = if rows.len() < MOST_SITES && stacks.node_count() < MOST_NODES {
            let (stack, source) = (stacks.add(place.site.stack), labels::source(&place.site));
            rows.push(Row::new(process, stack, family, source, place.importing));
            rows.len() - 1
        } else {
            merged += 1;
            *rests.entry((process, family, place.importing)).or_insert_with(|| {
                rows.push(Row::new(process, stacks.placeholder(MERGED), family, "", place.importing));
                rows.len() - 1
            })
        };
        rows[index].add(snapshot, place);
        rows_of_places.insert((place.site.process, place.key), index);
    }

    let row_of = |row: &(Site, SiteFigures)| {
        let place = merger.merge([row], options.grouping)[0];
        rows_of_places.get(&(place.site.process, place.key)).copied()
    };
    let rows_of_sites: Vec<_> = snapshot.sites.rows().iter().map(row_of).collect();
    let moments = add_levels(snapshot, stored_ns, &rows_of_sites, &mut rows);
    Sites { rows, moments, merged }
}

/// By the largest share that a place has of any metric, so that each flame graph keeps its wide parts.
fn sort_by_share(places: &mut [Place]) {
    let totals = METRICS.map(|metric| places.iter().map(|place| place.weight(metric) as f64).sum::<f64>().max(1.0));
    places.sort_by_cached_key(|place| {
        let shares = METRICS.iter().zip(totals).map(|(&metric, total)| place.weight(metric) as f64 / total);
        // The bits of numbers that are not negative are ordered like the numbers.
        std::cmp::Reverse(shares.fold(0.0, f64::max).to_bits())
    });
}

/// Returns the moments.
fn add_levels(
    snapshot: &Snapshot,
    stored_ns: Option<&[u64]>,
    rows_of_sites: &[Option<usize>],
    rows: &mut [Row],
) -> Vec<u64> {
    let mut moments = vec![0];
    let mut before = vec![[0; 4]; rows.len()];
    let mut record = |time_ns: u64, sites: &[Levels]| {
        let mut sums = vec![[0_u64; 4]; rows.len()];
        for (levels, row) in sites.iter().zip(rows_of_sites).filter_map(|(levels, row)| Some((levels, (*row)?))) {
            let parts = [levels.allocations, levels.allocated_bytes, levels.live_blocks, levels.live_bytes];
            sums[row].iter_mut().zip(parts).for_each(|(sum, part)| *sum = sum.saturating_add(part as u64));
        }
        for ((row, now), _) in rows.iter_mut().zip(&sums).zip(&before).filter(|((_, now), then)| now != then) {
            let [count, allocated, blocks, live] = now;
            let separator = if row.levels.is_empty() { "" } else { "," };
            row.levels += &format!("{separator}{},{count},{allocated},{blocks},{live}", moments.len());
        }
        before = sums;
        moments.push(time_ns);
    };

    let (mut sites, mut last_ns) = (vec![Levels::default(); rows_of_sites.len()], 0);
    for checkpoint in snapshot.checkpoints.all() {
        checkpoint.changed.iter().for_each(|(site, levels)| sites[site.index()] = *levels);
        // A checkpoint holds what had been stored by its time, which may be much older.
        let time_ns = stored_ns.map_or(checkpoint.time_ns, |stored| {
            stored[..stored.partition_point(|&time_ns| time_ns <= checkpoint.time_ns)].last().copied().unwrap_or(0)
        });
        if last_ns < time_ns && time_ns < snapshot.time_ns {
            record(time_ns, &sites);
            last_ns = time_ns;
        }
    }
    // Rounded like the checkpoints, so that a site which has not changed since shows no difference.
    let last: Vec<Levels> = snapshot.sites.rows().iter().map(|(_, figures)| figures.into()).collect();
    record(snapshot.time_ns, &last);
    moments
}
