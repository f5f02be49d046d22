//! What is wrong with a device's memory. These findings stand apart from the host's, and have no part in its growth.

use itertools::Itertools;

use super::finding::{Activity, Claim, Doubt, Evidence, Finding, Keeper, OnDevice, Remedy, Role, Severity};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::devices::figure;
use crate::analysis::holders::{Reads, on_devices};
use crate::analysis::{Least, Measure, Rise, series, teardown};
use crate::model::{Cycle, Device, DeviceCounters, Exhaustion, GraphSummary, Holder, SiteKind, StackId};

const LIVE: Measure = |site, levels| matches!(site.kind, SiteKind::Device(_)).then_some(levels.live_bytes);
const MAX_TOLD: usize = 3;

/// One process's memory on one device.
struct Use<'a> {
    subject: &'a Subject<'a>,
    device: Device,
    /// `None` if its calls were not probed.
    counters: Option<DeviceCounters>,
    /// Its reads, with device bytes in the place of host bytes.
    reads: Vec<GraphSummary>,
}

pub fn find(case: &Case) -> Vec<Finding> {
    let uses = case.subjects.iter().flat_map(|subject| {
        let reads = Reads::of(subject.process).map_or(&[][..], |reads| reads.all);
        let reported = subject.process.counters.devices.iter().map(|it| it.device).collect_vec();
        let held = reads.last().and_then(|read| read.device).filter(|it| reported.is_empty() && it.has_memory());
        reported.into_iter().chain(held).map(move |device| Use {
            subject,
            device,
            counters: subject.counters.device(device).copied(),
            reads: on_devices(reads),
        })
    });
    let mut findings: Vec<Finding> = Vec::new();
    for finding in uses
        .flat_map(|it| [exhausted(case, &it), leak(case, &it).or_else(|| garbage(&it)).or_else(|| cache(&it))])
        .flatten()
    {
        let key = |it: &Finding| {
            (
                it.cause(),
                it.severity,
                it.stack.map(|stack| case.lines.of(stack)),
                it.keeper.as_ref().map(|it| it.name().to_owned()),
            )
        };
        match findings
            .iter_mut()
            .find(|first| key(first) == key(&finding) && !first.processes.contains(&finding.processes[0]))
        {
            // Ranks that do the same have a device each, so the figures stay those of the first.
            Some(first) => first.processes.extend(finding.processes),
            None => findings.push(finding),
        }
    }
    findings
}

impl Use<'_> {
    fn finding(&self, claim: OnDevice, severity: Severity) -> Finding {
        let mut finding = self.subject.finding(Claim::Device(self.device, claim), severity);
        finding.evidence.extend(self.counters.map(Evidence::Device));
        finding
    }

    fn rise(&self, of: impl Fn(&DeviceCounters) -> Option<u64> + Copy) -> Option<Rise> {
        let least = Least::OfSize(self.counters?.reserved_bytes as f64);
        teardown::trend(&self.subject.series(figure(self.device, of)), least, self.subject.teardown_ns).rising()
    }

    /// As the read has it, with its host bytes.
    fn holder(&self, path: &str) -> Option<&Holder> {
        self.subject.process.graphs.all().iter().rev().find_map(|read| crate::analysis::holders::find(read, path))
    }

    fn largest_cycle(&self) -> Option<&Cycle> {
        let cycles = self.subject.process.graphs.all().iter().flat_map(|read| read.cycles.iter().flatten());
        cycles.filter(|it| it.device_bytes > 0).max_by_key(|it| it.device_bytes)
    }

    fn garbage(&self) -> Vec<f64> {
        Reads::on_devices(self.subject.process, &self.reads)
            .map_or(Vec::new(), |it| it.garbage())
            .into_iter()
            .map(|it| it.1)
            .collect()
    }
}

fn exhausted(case: &Case, it: &Use) -> Option<Finding> {
    let error @ Exhaustion { time_ns, requested_bytes, live_bytes, reserved_bytes, stack, .. } =
        it.subject.process.counters.device(it.device)?.exhaustion?;
    // A search for the largest batch meets such errors on purpose.
    let has_gone_on =
        case.snapshot.time_ns.min(it.subject.exit_ns().unwrap_or(u64::MAX)).saturating_sub(time_ns) > CONVINCING_NS;
    let mut finding =
        it.finding(OnDevice::Exhausted(error), if has_gone_on { Severity::Note } else { Severity::Problem });
    (finding.bytes, finding.stack, finding.during_ns) = (reserved_bytes.max(live_bytes), stack, time_ns..time_ns);
    // The totals at the error are in the claim, and those before it would only differ.
    finding.evidence.clear();
    let reads = it.subject.process.graphs.all().iter().filter(|read| read.device.is_some());
    let nearest = reads.min_by_key(|read| read.time_ns.abs_diff(time_ns));
    let largest = nearest.map(largest_holders).unwrap_or_default();
    finding.keeper = largest.first().map(|it| Keeper::of(it));
    let sizes = largest.iter().map(|it| (it.path.clone(), it.device_bytes)).collect_vec();
    finding
        .evidence
        .extend(nearest.filter(|_| !sizes.is_empty()).map(|read| Evidence::DeviceHolders(read.time_ns, sizes)));
    let is_fragmented = reserved_bytes.saturating_sub(live_bytes) >= requested_bytes;
    finding.remedies = vec![if is_fragmented { Remedy::ExpandSegments } else { Remedy::NeedLess }];
    Some(finding)
}

/// None of them is inside another, and each is the innermost that has nearly all of its bytes.
fn largest_holders(read: &GraphSummary) -> Vec<&Holder> {
    let all = &read.holders;
    let innermost = |outer: usize| {
        let inner = |&index: &usize| {
            let has_nearly_all = |it: &Holder| it.device_bytes as f64 >= all[outer].device_bytes as f64 * TIED_SHARE;
            all.iter().position(|it| it.parent == Some(index) && it.count == 1 && has_nearly_all(it))
        };
        &all[std::iter::successors(Some(outer), inner).last().unwrap_or(outer)]
    };
    let outermost = (0..all.len()).filter(|&index| all[index].parent.is_none() && all[index].device_bytes > 0);
    outermost.map(innermost).sorted_by_key(|it| std::cmp::Reverse(it.device_bytes)).take(MAX_TOLD).collect()
}

fn leak(case: &Case, it: &Use) -> Option<Finding> {
    let rise = it.rise(|counters| counters.lowest_bytes);
    let reads = Reads::on_devices(it.subject.process, &it.reads)
        .map(|reads| reads.since(rise.as_ref().map_or(0, |it| it.during_ns.start)));
    let fastest = reads.and_then(|reads| reads.growing().into_iter().next());
    // Without probes, the holder is all that is known.
    let of_holder = || {
        let (_, increase) =
            fastest.as_ref().filter(|(_, increase)| it.counters.is_none() && increase.bytes() >= MIN_RISE_BYTES)?;
        Some(Rise { during_ns: increase.during_ns.clone(), per_second: increase.per_second })
    };
    let rise = rise.or_else(of_holder).filter(|_| case.runs_to_the_end(it.subject))?;
    let (mut lines, is_spread) = lines(case, it, &rise);
    let mut finding = it.finding(OnDevice::Leak { is_spread }, Severity::Problem);
    (finding.bytes, finding.bytes_per_second, finding.during_ns) =
        (rise.bytes() as u64, Some(rise.per_second), rise.during_ns.clone());
    finding.stack = (!lines.is_empty()).then(|| lines.remove(0).0);
    finding.related = lines.into_iter().take(MAX_TOLD).map(|(stack, rate)| (stack, Role::Grows { rate })).collect();
    finding.remedies = vec![Remedy::BoundContainers];
    finding.doubts.extend((rise.length_ns() < CONVINCING_NS).then_some(Doubt::MayBeCache));

    let is_garbage = it.garbage().into_iter().any(|bytes| bytes >= rise.bytes() * HOLDER_SHARE);
    match fastest.filter(|(_, increase)| increase.per_second >= rise.per_second * HOLDER_SHARE) {
        Some((holder, increase)) => {
            finding.keeper = it.holder(&holder.path).map(Keeper::of);
            finding.evidence.push(Evidence::KeeperGrew { rate: increase.per_second, during_ns: increase.during_ns });
            finding.remedies =
                vec![if holder.has_autograd { Remedy::Stop(Activity::KeepingGraphs) } else { Remedy::BoundHolder }];
        }
        None if is_garbage => {
            (finding.claim, finding.doubts) = (Claim::Device(it.device, OnDevice::Garbage), Vec::new());
            finding.keeper = it.largest_cycle().cloned().map(Keeper::Cycle);
            finding.remedies = vec![Remedy::BreakCycle, Remedy::CollectOften];
        }
        None => {}
    }
    Some(finding)
}

/// The stack of each line that has a part in a rise, with its rate, the fastest first; and whether the first has less
/// than most of it.
fn lines(case: &Case, it: &Use, rise: &Rise) -> (Vec<(StackId, f64)>, bool) {
    let sites =
        it.subject.sites.iter().copied().filter(|&id| case.snapshot.sites[id].0.kind == SiteKind::Device(it.device));
    let histories = case.sites_by_line(&sites.collect_vec(), LIVE);
    let rates = histories.iter().map(|history| (history, history.rate(&rise.during_ns))).filter(|it| it.1 > 0.0);
    let mut rates = rates.sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
    let mut seen: f64 = rates.iter().map(|it| it.1).sum();
    // A queue that is older than the trace rises like a leak until it has turned over.
    if seen > rise.per_second * AGREEMENT {
        rates.retain(|(_, rate)| rate.max(rise.per_second) <= rate.min(rise.per_second) * AGREEMENT);
        rates.truncate(usize::from(rates.len() == 1));
        seen = rates.iter().map(|it| it.1).sum();
    }
    // Windows see only a part of each line's blocks, so there the lines give only shares.
    let whole = if it.counters.is_some_and(|it| it.exact) { seen.max(rise.per_second) } else { seen };
    rates.retain(|(history, rate)| history.line.known && *rate >= whole * LINE_SHARE / 4.0);
    let has_most = rates.first().is_some_and(|it| it.1 >= whole * TIED_SHARE);
    let is_enough = rates.iter().map(|it| it.1).sum::<f64>() >= whole * SPREAD_SHARE;
    let line = |&(history, rate): &(&crate::analysis::LineHistory, f64)| {
        let (site, _) = *history.gainers(case.snapshot, &rise.during_ns, LIVE).first()?;
        Some((case.stack(site), rate / whole * rise.per_second))
    };
    let lines = rates.iter().filter(|_| is_enough).filter_map(line).collect_vec();
    let is_spread = !has_most && lines.len() > 1;
    (lines, is_spread)
}

/// Garbage that is much of the device's memory at most reads.
fn garbage(it: &Use) -> Option<Finding> {
    let mut sizes = it.garbage();
    let bytes = (sizes.len() >= MIN_SURVEYS).then(|| series::median(&mut sizes))?;
    let all = it.counters.map_or(it.reads.last()?.bytes as f64 + bytes, |it| it.reserved_bytes as f64);
    (bytes >= MIN_WAITING_BYTES.max(all * WAITING_SHARE)).then_some(())?;
    let mut finding = it.finding(OnDevice::Garbage, Severity::Problem);
    (finding.bytes, finding.keeper) = (bytes as u64, Some(Keeper::Cycle(it.largest_cycle()?.clone())));
    finding.remedies = vec![Remedy::BreakCycle, Remedy::CollectOften];
    Some(finding)
}

/// What is reserved beyond the peak has served no request, since none fitted its blocks.
fn cache(it: &Use) -> Option<Finding> {
    let unused = |counters: &DeviceCounters| Some(counters.reserved_bytes.saturating_sub(counters.peak_live_bytes));
    let (counters, rise) = (it.counters?, it.rise(unused));
    let bytes = unused(&counters)? as f64;
    // Met late, it may have been needed for a peak before the trace, so only growth is a problem.
    let (least_share, severity) =
        if rise.is_some() { (GROWING_PINNED_SHARE, Severity::Problem) } else { (STEADY_PINNED_SHARE, Severity::Note) };
    (bytes >= MIN_PINNED_BYTES.max(counters.reserved_bytes as f64 * least_share)).then_some(())?;
    let mut finding = it.finding(OnDevice::Cache, severity);
    (finding.bytes, finding.bytes_per_second) = (bytes as u64, rise.as_ref().map(|it| it.per_second));
    finding.during_ns = rise.map_or(finding.during_ns, |rise| rise.during_ns);
    finding.remedies = vec![if it.device == Device::OPENCL { Remedy::EmptyPool } else { Remedy::ExpandSegments }];
    Some(finding)
}
