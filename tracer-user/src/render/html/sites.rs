//! The sites of the page, each with its figures at the end and at the moments that a time range can be cut at.

use alloctop_core::analysis::MergedSite;
use alloctop_core::analysis::sites::{self, Moment};
use alloctop_core::model::{Metric, Site, SiteCounters, Snapshot, Tallies};
use alloctop_core::report::{MERGED, Report};
use alloctop_core::wording;
use foldhash::HashMap;
use serde::Serialize;

use super::listing::Listing;
use super::stacks::{Stack, Stacks};

/// Past either limit the lightest sites are merged, so that the totals stay right.
const MAX_SITES: usize = 25_000;
const MAX_NODES: usize = 250_000;

#[derive(Serialize)]
pub struct Sites {
    rows: Vec<Row>,
    /// The times of [`Row::levels`]. The first is 0, and the last is the end of the trace.
    moments: Vec<u64>,
    /// For each, the time from which findings count its figures.
    checkpoints: Vec<Option<u64>>,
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
    Device,
}

impl Family {
    fn of(site: &Site) -> Option<Self> {
        let any = SiteCounters { allocated_bytes: 1, live_bytes: 1, ..SiteCounters::default() };
        let families = [
            (Metric::Allocated, Self::Allocation),
            (Metric::HeapGrowth, Self::HeapGrowth),
            (Metric::Faults, Self::Faults),
            (Metric::Cow, Self::Cow),
            (Metric::Device, Self::Device),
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
    owners: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recording: Option<usize>,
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
    /// They are most of the page's data, and as text they are parsed only once a time range is chosen.
    levels: String,
}

/// The sites' figures are known only for the whole of each recording in a report of many.
pub fn list(report: &Report, stored_ns: Option<&[u64]>, listing: &Listing, stacks: &mut Stacks) -> Sites {
    let (all, index_of_site) = report.sites();
    let (mut rows, mut sums, mut merged) = (Vec::new(), Vec::new(), report.sites_left_out());
    // The row of each of `all`, and the rows that take what is merged.
    let (mut row_of, mut rests) = (vec![None; all.len()], HashMap::default());
    for index in sites::by_share(&all) {
        let MergedSite { key, site, counters, unknown_bytes } = all[index];
        let (Some(family), process) = (Family::of(&site), key.process.and_then(|id| listing.row(id))) else { continue };
        let recording = report.node_of(index);
        let has_room = rows.len() < MAX_SITES && stacks.paths.steps.len() < MAX_NODES;
        let mut push = |stack, source, owners| {
            rows.push(Row {
                process,
                owners,
                recording,
                stack,
                family,
                source,
                importing: key.importing,
                ..Row::default()
            });
            sums.push(MergedSite::empty(key, site));
            rows.len() - 1
        };
        let row = if has_room {
            let owners = report.owners(index).map(|owners| wording::sites::owners(report, owners));
            push(stacks.add(site.stack), wording::sites::source(&site), owners)
        } else {
            merged += 1;
            let rest = rests.entry((process, recording, family, key.importing));
            *rest.or_insert_with(|| push(stacks.paths.add_cut(MERGED).into(), "", None))
        };
        sums[row].absorb(counters, unknown_bytes);
        row_of[index] = Some(row);
    }
    for (row, MergedSite { counters: it, unknown_bytes, .. }) in rows.iter_mut().zip(sums) {
        (row.exact, row.uncounted, row.sizes, row.lifetimes) = (it.exact, it.is_uncounted, it.sizes, it.lifetimes);
        (row.count, row.allocated, row.blocks) = (it.allocations, it.allocated_bytes, it.live_blocks);
        (row.live, row.peak, row.unknown) = (it.live_bytes, it.peak_bytes, unknown_bytes);
    }
    let row_of: Vec<_> = index_of_site.iter().map(|&index| row_of[index as usize]).collect();
    let moments = report.snapshot.map(|snapshot| add_levels(snapshot, stored_ns, &row_of, &mut rows));
    let (moments, checkpoints) = match moments {
        Some(moments) => moments.iter().map(|it| (it.time_ns, it.checkpoint_ns)).unzip(),
        None => (vec![0, report.summary.duration_ns], Vec::new()),
    };
    Sites { rows, moments, checkpoints, merged }
}

/// Returns the moments.
fn add_levels(
    snapshot: &Snapshot,
    stored_ns: Option<&[u64]>,
    row_of: &[Option<usize>],
    rows: &mut [Row],
) -> Vec<Moment> {
    let (mut moments, mut before) = (vec![Moment { time_ns: 0, checkpoint_ns: Some(0) }], vec![[0; 4]; rows.len()]);
    sites::for_each_checkpoint(snapshot, stored_ns, (rows.len(), row_of), |moment, sums| {
        for ((row, now), _) in rows.iter_mut().zip(&sums).zip(&before).filter(|((_, now), then)| now != then) {
            let [count, allocated, blocks, live] = now;
            let separator = if row.levels.is_empty() { "" } else { "," };
            row.levels += &format!("{separator}{},{count},{allocated},{blocks},{live}", moments.len());
        }
        before = sums;
        moments.push(moment);
    });
    moments
}
