//! What holds a process's memory, and which holders grow, from the reads of its object graph.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;

use super::series::{self, Series};
use super::teardown;
use crate::model::{GraphSummary, Holder, Process, ProcessCounters};

pub const MIN_READS: usize = 3;
/// With fewer reads a holder may only happen to rise, so its process must rise too.
const CONVINCING_READS: usize = 5;
const MIN_GAIN: f64 = 32.0 * 1024.0;
/// What comes and goes can rise a few times by chance, but seldom this often, or at rates within this factor.
const CONVINCING_RISES: usize = 6;
const EVEN_FACTOR: f64 = 2.0;
/// A holder that falls by this share of its gain is being emptied.
const MAX_FALL_SHARE: f64 = 0.25;
/// Between two reads it rises if it gains this share of what its rate would give.
const RISE_SHARE: f64 = 0.1;
/// It has stopped once it has stood still this many times as long as ever before.
const PAUSE_OVER_LONGEST: f64 = 1.5;
/// A program frees its data as it exits, and a read that finds less than this share of the one before has seen that.
const TEARDOWN_SHARE: f64 = 0.8;
/// The holders inside another speak for it if they have this share of it.
const INNER_SHARE: f64 = 0.7;
/// One of several growing holders inside another is worth naming from this share on.
const PART_SHARE: f64 = 0.2;

/// Lasting growth, from read to read.
#[derive(Clone, Debug, PartialEq)]
pub struct Increase {
    pub per_second: f64,
    pub during_ns: Range<u64>,
    /// Between how many of the reads it rose.
    pub rises: usize,
    /// It rose between all of them, at about the same rate.
    pub is_even: bool,
    /// It rose often, and was never seen to fall.
    pub is_monotonic: bool,
}

impl Increase {
    pub fn bytes(&self) -> f64 {
        self.per_second * series::seconds(self.during_ns.end - self.during_ns.start)
    }
}

/// The reads of one process, up to the last before its teardown.
pub struct Reads<'a> {
    process: &'a Process,
    /// Those whose time is known. Never empty.
    pub all: &'a [GraphSummary],
    are_of_devices: bool,
}

/// With the device bytes of their holders and cycles in the place of host bytes.
pub fn on_devices(reads: &[GraphSummary]) -> Vec<GraphSummary> {
    let mut reads = if reads.iter().any(|read| read.device.is_some()) { reads.to_vec() } else { Vec::new() };
    for read in &mut reads {
        read.holders.iter_mut().for_each(|it| it.counted_bytes = it.device_bytes);
        read.cycles.iter_mut().flatten().for_each(|it| it.bytes = it.device_bytes);
        (read.bytes, read.floor) = (held_bytes(read), 0);
    }
    reads
}

/// What its holders have between them.
fn held_bytes(read: &GraphSummary) -> u64 {
    read.holders.iter().filter(|it| it.parent.is_none()).map(|it| it.counted_bytes).fold(0, u64::saturating_add)
}

impl<'a> Reads<'a> {
    pub fn of(process: &'a Process) -> Option<Self> {
        let mut all = process.graphs.all();
        let has_tidied_up = process.info.exit.is_some_and(|exit| exit.code().is_some());
        let teardown_ns = teardown::earliest_ns(process, 1).unwrap_or(u64::MAX);
        let has_fallen = |before: u64, last: u64| (last as f64) < before as f64 * TEARDOWN_SHARE;
        // Python lets go of its modules before it frees what they held.
        let is_unnamed = |before, last: &GraphSummary| {
            last.time_ns >= teardown_ns && has_fallen(held_bytes(before), held_bytes(last))
        };
        while let [.., before, last] = all
            && has_tidied_up
            && (has_fallen(before.bytes, last.bytes) || is_unnamed(before, last))
        {
            all = &all[..all.len() - 1];
        }
        let first = all.iter().position(|read| read.time_ns > 0).unwrap_or(all.len().checked_sub(1)?);
        Some(Self { process, all: &all[first..], are_of_devices: false })
    }

    /// `all` are as [`on_devices`] gives them.
    pub fn on_devices(process: &'a Process, all: &'a [GraphSummary]) -> Option<Self> {
        (!all.is_empty()).then_some(Self { process, all, are_of_devices: true })
    }

    /// Only those from a time on, and the one before.
    pub fn since(self, time_ns: u64) -> Self {
        let first = self.all.partition_point(|read| read.time_ns <= time_ns).saturating_sub(1);
        Self { all: &self.all[first..], ..self }
    }

    pub fn last(&self) -> &'a GraphSummary {
        &self.all[self.all.len() - 1]
    }

    /// A sample's figures move by chance, and are not compared with whole ones.
    fn series(&self, point: impl Fn(&GraphSummary) -> Option<(u64, u64)>) -> Vec<(u64, f64)> {
        let alike = self.all.iter().filter(|read| read.is_sampled == self.last().is_sampled);
        alike.filter_map(point).map(|(time_ns, bytes)| (time_ns, bytes as f64)).collect()
    }

    fn of_holder(&self, path: &str) -> Vec<(u64, f64)> {
        self.series(|read| Some((read.time_ns, find(read, path).map_or(read.floor, |it| it.counted_bytes))))
    }

    fn of_type(&self, name: &str) -> Vec<(u64, f64)> {
        let bytes =
            |read: &GraphSummary| read.types.iter().find(|it| it.name == name).or(read.types.last()).map(|it| it.bytes);
        self.series(|read| Some((read.time_ns, bytes(read)?)))
    }

    pub fn lost_increase(&self) -> Option<Increase> {
        self.increase(
            &self.series(|read| read.lost.as_ref().map(|it| (read.time_ns.saturating_sub(it.age_ns), it.bytes))),
        )
    }

    pub fn garbage(&self) -> Vec<(u64, f64)> {
        self.series(|read| {
            Some((read.time_ns, read.cycles.as_ref()?.iter().map(|it| it.bytes).fold(0, u64::saturating_add)))
        })
    }

    /// A container that gets longer is believed sooner than anything else, which may have been caught with the data
    /// that the program was working on.
    fn increase_of(&self, holder: &Holder) -> Option<Increase> {
        let is_lasting = !holder.is_local && holder.length.is_some();
        let increase = self.increase(&self.of_holder(&holder.path))?;
        ((is_lasting && self.multiplies(holder, &increase)) || self.is_clear(&increase)).then_some(increase)
    }

    fn is_clear(&self, increase: &Increase) -> bool {
        let (bytes, during_ns) = (increase.bytes(), &increase.during_ns);
        let is_all_of_it = || self.process_gain(during_ns) <= bytes * EVEN_FACTOR;
        // Three reads may meet ever more of the data that a loop takes and gives back.
        let is_above_swings = || self.process_fall(during_ns) < bytes * MAX_FALL_SHARE;
        let is_often = increase.rises > 2 || (is_all_of_it() && is_above_swings());
        increase.rises >= CONVINCING_RISES || (increase.is_even && is_often)
    }

    pub fn increase(&self, series: &Series) -> Option<Increase> {
        let (fall, series) = (series::largest_fall(series), &*without_outlier(series));
        let after_fall = |index: usize| series::largest_fall(&series[..=index]);
        let start = (0..series.len()).find(|&index| {
            let gain = series[series.len() - 1].1 - series[index].1;
            series::largest_fall(&series[index..]) <= gain * MAX_FALL_SHARE && gain > after_fall(index)
        })?;
        let mut series = &series[start..];
        // A long calm before it began is no part of it.
        let (first, last) = (series[0], series[series.len() - 1]);
        let calm =
            series.iter().take_while(|point| point.1 - first.1 < (last.1 - first.1) / 100.0).count().saturating_sub(1);
        if series[calm].0.saturating_sub(first.0) > last.0.saturating_sub(series[calm].0) {
            series = &series[calm..];
        }
        let (per_second, during_ns) = (series::median_slope(series).filter(|&it| it > 0.0)?, series[0].0..last.0);
        let steps = series
            .iter()
            .tuple_windows()
            .map(|(&from, &to)| (series::slope(from, to) > per_second * RISE_SHARE, to.0.saturating_sub(from.0)));
        let (mut rises, mut pause_ns, mut longest_pause_ns) = (0, 0, 0);
        for (has_risen, length_ns) in steps {
            longest_pause_ns = if has_risen { pause_ns.max(longest_pause_ns) } else { longest_pause_ns };
            (rises, pause_ns) = if has_risen { (rises + 1, 0) } else { (rises, pause_ns + length_ns) };
        }
        let even = per_second / EVEN_FACTOR..=per_second * EVEN_FACTOR;
        let is_even = series.iter().tuple_windows().all(|(&from, &to)| even.contains(&series::slope(from, to)));
        let is_monotonic = rises >= CONVINCING_READS && fall <= (last.1 - series[0].1) * RISE_SHARE;
        let increase =
            (!during_ns.is_empty()).then_some(Increase { per_second, during_ns, rises, is_even, is_monotonic })?;
        let goes_on = pause_ns as f64 <= longest_pause_ns as f64 * PAUSE_OVER_LONGEST;
        let is_borne_out =
            series.len() >= CONVINCING_READS || self.process_gain(&increase.during_ns) >= increase.bytes() / 2.0;
        (rises >= 2 && goes_on && is_borne_out && increase.bytes() >= MIN_GAIN).then_some(increase)
    }

    fn process_size(&self, counters: &ProcessCounters) -> Option<u64> {
        match self.are_of_devices {
            true => {
                let sizes = counters.devices.iter().map(|it| it.lowest_bytes.unwrap_or(it.live_bytes));
                sizes.reduce(u64::saturating_add)
            }
            false => counters.resident.map(|it| it.anonymous.saturating_add(it.shared_memory)),
        }
    }

    fn process_gain(&self, during_ns: &Range<u64>) -> f64 {
        let at = |time_ns| self.process_size(&self.process.history.at(time_ns)?.counters);
        at(during_ns.end).zip(at(during_ns.start)).map_or(0.0, |(end, start)| end as f64 - start as f64)
    }

    fn process_fall(&self, during_ns: &Range<u64>) -> f64 {
        let sizes = series::readings(self.process, |counters| self.process_size(counters));
        series::largest_fall(series::within(&sizes, during_ns))
    }

    /// Whether a holder's growth is in how many objects it is or has, and not in those objects.
    pub fn multiplies(&self, holder: &Holder, increase: &Increase) -> bool {
        let first =
            self.all.iter().filter(|it| it.time_ns >= increase.during_ns.start).find_map(|it| find(it, &holder.path));
        let Some(first) = first.filter(|first| first.counted_bytes < holder.counted_bytes) else {
            return holder.length.is_some();
        };
        let share = |old: u64, new: u64| new.saturating_sub(old) as f64 / new.max(1) as f64;
        let in_items =
            share(first.count, holder.count).max(share(first.length.unwrap_or(0), holder.length.unwrap_or(0)));
        in_items >= share(first.counted_bytes, holder.counted_bytes) * PART_SHARE
    }

    /// The holders that grow, none inside another, the fastest first. Each is the container that gets longer.
    pub fn growing(&self) -> Vec<(&'a Holder, Increase)> {
        let holders = &self.last().holders;
        let increases: Vec<_> = holders.iter().map(|holder| self.increase_of(holder)).collect();
        let rate = |index: usize| increases[index].as_ref().map_or(0.0, |it| it.per_second);
        let outer = |index: usize| {
            std::iter::successors(holders[index].parent, |&it| holders[it].parent).find(|&it| rate(it) > 0.0)
        };
        let inside = |of: Option<usize>| (0..holders.len()).filter(move |&it| rate(it) > 0.0 && outer(it) == of);
        let (mut waiting, mut found) = (inside(None).collect_vec(), Vec::new());
        while let Some((index, increase)) = waiting.pop().and_then(|it| Some((it, increases[it].clone()?))) {
            let parts = inside(Some(index)).filter(|&it| rate(it) >= rate(index) * PART_SHARE).collect_vec();
            let are_all = parts.iter().map(|&it| rate(it)).sum::<f64>() >= rate(index) * INNER_SHARE;
            match are_all && !self.multiplies(&holders[index], &increase) {
                true => waiting.extend(parts),
                false => found.push((&holders[index], increase)),
            }
        }
        found.sort_by(|a, b| b.1.per_second.total_cmp(&a.1.per_second));
        found
    }

    pub fn holdings(&self) -> Holdings {
        let graph = self.last();
        let can_tell = self.series(|read| Some((read.time_ns, 0))).len() >= MIN_READS;
        let rate = |increase: Option<Increase>| can_tell.then(|| increase.map_or(0.0, |it| it.per_second));
        let of_type = |name| self.increase(&self.of_type(name)).filter(|it| self.is_clear(it));
        Holdings {
            holder_rates: graph.holders.iter().map(|it| rate(self.increase_of(it))).collect(),
            type_rates: graph.types.iter().map(|it| rate(of_type(&it.name))).collect(),
            lost_rate: self.lost_increase().map(|it| it.per_second),
            graph: graph.clone(),
        }
    }
}

/// The heap moves under a read, so one among many may be off. Any more are a sawtooth.
fn without_outlier(series: &Series) -> Vec<(u64, f64)> {
    let without = |index: usize| [&series[..index], &series[index + 1..]].concat();
    let inner = (1..series.len().saturating_sub(1)).filter(|_| series.len() > CONVINCING_READS);
    let best = inner.map(without).min_by(|a, b| series::largest_fall(a).total_cmp(&series::largest_fall(b)));
    best.filter(|it| series::largest_fall(it) < series::largest_fall(series) / 2.0).unwrap_or_else(|| series.into())
}

pub fn find<'a>(graph: &'a GraphSummary, path: &str) -> Option<&'a Holder> {
    graph.holders.iter().find(|holder| holder.path == path)
}

/// A process's last read, with the rate of each of its holders and types. That is `None` if there are too few reads to
/// tell, and 0 without lasting growth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holdings {
    pub graph: GraphSummary,
    pub holder_rates: Vec<Option<f64>>,
    pub type_rates: Vec<Option<f64>>,
    pub lost_rate: Option<f64>,
}

impl Holdings {
    pub fn of(process: &Process) -> Option<Self> {
        Reads::of(process).map(|reads| reads.holdings())
    }

    /// The indices of the holders that are directly inside one, or else inside none. The largest come first.
    pub fn inside(&self, outer: Option<usize>) -> Vec<usize> {
        let holders = &self.graph.holders;
        let size = |it: &Holder| (it.counted_bytes.saturating_add(it.device_bytes), it.shared_bytes);
        (0..holders.len())
            .filter(|&it| holders[it].parent == outer)
            .sorted_by_key(|&it| Reverse(size(&holders[it])))
            .collect()
    }

    /// Every holder with its depth, each followed by those inside it.
    pub fn outline(&self) -> Vec<(usize, usize)> {
        let (mut waiting, mut rows) = (self.inside(None).into_iter().rev().map(|it| (it, 0)).collect_vec(), Vec::new());
        while let Some((index, depth)) = waiting.pop() {
            rows.push((index, depth));
            waiting.extend(self.inside(Some(index)).into_iter().rev().map(|it| (it, depth + 1)));
        }
        rows
    }

    /// For each holder, whether it or one inside it has some words in its path, its type or its contents.
    pub fn search(&self, words: &str) -> Vec<bool> {
        let (holders, words) = (&self.graph.holders, words.to_lowercase());
        let texts = |it: &'_ Holder| {
            [&it.path, &it.type_name].into_iter().chain(it.contents.iter().map(|it| &it.name)).join(" ")
        };
        let mut found = holders.iter().map(|it| texts(it).to_lowercase().contains(&words)).collect_vec();
        for (index, holder) in holders.iter().enumerate().rev() {
            holder.parent.into_iter().for_each(|outer| found[outer] |= found[index]);
        }
        found
    }

    /// Where most of the memory is, none inside another, the largest first. They go as deep as the user's names do.
    pub fn largest(&self) -> Vec<&Holder> {
        let holders = &self.graph.holders;
        let is_users =
            |it: &Holder| it.count == 1 && it.uses.as_ref().is_some_and(|uses| it.path.ends_with(&uses.name));
        let (mut waiting, mut found) = (self.inside(None), Vec::new());
        while let Some(index) = waiting.pop() {
            let parts = self.inside(Some(index)).into_iter().filter(|&it| is_users(&holders[it])).collect_vec();
            match parts.iter().map(|&it| holders[it].counted_bytes as f64).sum::<f64>()
                > holders[index].counted_bytes as f64 * INNER_SHARE
            {
                true => waiting.extend(parts),
                false => found.push(&holders[index]),
            }
        }
        found.sort_by_key(|holder| Reverse(holder.counted_bytes));
        found
    }
}

/// The change of each holder from one run to another, by path. The largest change comes first.
pub fn compare(runs: [&[Process]; 2]) -> Vec<(String, [u64; 2])> {
    let mut sums: indexmap::IndexMap<String, [u64; 2]> = indexmap::IndexMap::new();
    let reads = runs.map(|run| run.iter().filter_map(|it| Reads::of(it).map(|reads| (it, reads.last()))).collect_vec());
    for (run, reads) in reads.iter().enumerate().filter(|_| reads.iter().all(|run| !run.is_empty())) {
        // Workers that replace each other do not add up.
        let last_ns = reads.iter().map(|(_, graph)| graph.time_ns).max().unwrap_or(0);
        for (process, graph) in reads.iter().filter(|(it, graph)| it.runs_at(last_ns) || graph.time_ns == last_ns) {
            // What a worker still shares with its parent is counted there.
            let bytes = |it: &Holder| if process.info.parent.is_some() { it.private_bytes } else { it.counted_bytes };
            let lost = graph.lost.iter().map(|lost| (LOST, lost.bytes));
            for (path, bytes) in graph.holders.iter().map(|it| (&*it.path, bytes(it))).chain(lost) {
                let sum = &mut sums.entry(path.into()).or_default()[run];
                *sum = sum.saturating_add(bytes);
            }
        }
    }
    // One that is too small to be listed in a run is not known to have changed by less than that.
    let floor = reads.iter().flatten().map(|(_, graph)| graph.floor).max().unwrap_or(0);
    let changed = sums.into_iter().filter(|(_, [before, after])| before.abs_diff(*after) > floor.saturating_mul(2));
    changed.sorted_by_key(|(path, [before, after])| (Reverse(before.abs_diff(*after)), path.len())).collect()
}

/// Stands for what no root leads to, among paths.
pub const LOST: &str = "(lost)";
