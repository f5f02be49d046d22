//! The sites of the page, each with its figures at the end and at the moments that a stretch can be cut at.

use alloctop_core::merge::{Job, Places};
use alloctop_core::model::checkpoints::Levels;
use alloctop_core::model::query::{Merger, Place, sort_by_share};
use alloctop_core::model::{Id, Metric, Site, SiteFigures, Snapshot, Tallies};
use foldhash::HashMap;
use serde::Serialize;

use super::processes::Roster;
use super::stacks::{Stack, Stacks};
use crate::views::{ReportOptions, labels, ranks};

/// Past either limit the lightest sites are merged, so that the totals stay right.
const MOST_SITES: usize = 25_000;
const MOST_NODES: usize = 250_000;
const MERGED: &str = "[smaller sites, merged]";

#[derive(Serialize)]
pub struct Sites {
    rows: Vec<Row>,
    /// The times of [`Row::levels`]. The first is 0, and the last is the end of the trace.
    moments: Vec<u64>,
    merged: usize,
}

/// Which metrics a site counts towards.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Family {
    #[default]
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

#[derive(Default, Serialize)]
struct Row {
    /// `None` for a process that the page does not list.
    process: Option<usize>,
    /// Who has it, on the page of many recordings.
    #[serde(skip_serializing_if = "Option::is_none")]
    holders: Option<String>,
    stack: Stack,
    family: Family,
    /// Empty for merged sites.
    source: &'static str,
    importing: bool,
    exact: bool,
    /// `count` and `allocated` give only shares.
    uncounted: bool,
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
    fn add(&mut self, figures: &SiteFigures) {
        let figures_and_parts = [
            (&mut self.count, figures.allocations),
            (&mut self.allocated, figures.allocated_bytes),
            (&mut self.blocks, figures.live_blocks),
            (&mut self.live, figures.live_bytes),
            (&mut self.peak, figures.peak_bytes),
            (&mut self.unknown, figures.unknown_bytes),
        ];
        let tallies = self.sizes.iter_mut().zip(figures.sizes).chain(self.lifetimes.iter_mut().zip(figures.lifetimes));
        figures_and_parts.into_iter().chain(tallies).for_each(|(sum, part)| *sum = sum.saturating_add(part));
        self.exact &= figures.exact;
        self.uncounted |= figures.is_uncounted;
    }
}

#[derive(Default)]
struct Rows {
    rows: Vec<Row>,
    merged: usize,
    /// The rows that take what is merged.
    rests: HashMap<(Option<usize>, Family, bool), usize>,
}

impl Rows {
    /// Returns the row that has taken the place in. Those with the largest share must come first.
    fn add(&mut self, place: &Place, process: Option<usize>, stacks: &mut Stacks) -> Option<usize> {
        let (family, importing) = (Family::of(&place.site)?, place.importing);
        let has_room = self.rows.len() < MOST_SITES && stacks.node_count() < MOST_NODES;
        let mut push = |stack, source| {
            self.rows.push(Row { process, stack, family, source, importing, exact: true, ..Row::default() });
            self.rows.len() - 1
        };
        let index = if has_room {
            push(stacks.add(place.site.stack), labels::source(&place.site))
        } else {
            self.merged += 1;
            *self.rests.entry((process, family, importing)).or_insert_with(|| push(stacks.placeholder(MERGED), ""))
        };
        self.rows[index].add(&place.figures);
        Some(index)
    }
}

/// They are known only for the whole of each recording.
pub fn of_job(job: &Job, summed: &Places, stacks: &mut Stacks) -> Sites {
    let mut places: Vec<_> = summed.rows().iter().map(|row| row.place).collect();
    sort_by_share(&mut places);
    let mut rows = Rows::default();
    for place in &places {
        if let Some(index) = rows.add(place, None, stacks).filter(|_| rows.merged == 0) {
            rows.rows[index].holders = Some(ranks::holders(job, summed.of(place)));
        }
    }
    Sites { rows: rows.rows, moments: vec![0, job.duration_ns], merged: rows.merged + summed.merged }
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

    let (mut rows, mut rows_of_places) = (Rows::default(), HashMap::default());
    for place in &mut places {
        let process = place.site.process;
        place.figures.unknown_bytes = place.unknown_beside_live(&snapshot.processes[process]);
        rows_of_places.extend(rows.add(place, roster.row(process), stacks).map(|row| ((process, place.key), row)));
    }

    let row_of = |row: &(Site, SiteFigures)| {
        let place = merger.merge([row], options.grouping)[0];
        rows_of_places.get(&(place.site.process, place.key)).copied()
    };
    let rows_of_sites: Vec<_> = snapshot.sites.rows().iter().map(row_of).collect();
    let moments = add_levels(snapshot, stored_ns, &rows_of_sites, &mut rows.rows);
    Sites { rows: rows.rows, moments, merged: rows.merged }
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
