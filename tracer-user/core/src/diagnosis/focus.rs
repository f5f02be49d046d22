//! Chooses where the views open a finding, so that all of them open it in the same place.

use super::finding::{Cause, Claim, Evidence, Finding, Focus, Gain, Panel};
use super::subject::Case;
use crate::analysis::Weighing;
use crate::model::{Metric, StackId};

/// For a line that has no weight in the metric of its cause, as in light mode.
const OTHER_METRICS: [Metric; 7] =
    [Metric::Live, Metric::Faults, Metric::Peak, Metric::Allocated, Metric::HeapGrowth, Metric::Cow, Metric::Count];

/// A line with less of a metric does not stand out in it.
const MIN_SHARE: f64 = 0.25;

pub fn of(case: &Case, finding: &Finding) -> Focus {
    let cause = finding.cause();
    let is_from_faults = finding.evidence.iter().any(|it| matches!(it, Evidence::LineGained { by: Gain::Faults, .. }));
    let best = match cause {
        Cause::OutOfMemory => Metric::DevicePeak,
        _ if finding.device().is_some() => Metric::Device,
        Cause::Leak if is_from_faults => Metric::Faults,
        Cause::FirstTouch | Cause::HugePages => Metric::Faults,
        Cause::CopyOnWrite => Metric::Cow,
        Cause::Fragmentation => Metric::HeapGrowth,
        Cause::GcCycles => Metric::Peak,
        Cause::Churn => Metric::Count,
        _ => Metric::Live,
    };
    let subjects = || case.subjects.iter().filter(|subject| finding.processes.contains(&subject.id));
    // The line's share of all that its processes weigh, with the sites that have no stack.
    let share = |stack: StackId, metric: Metric| {
        let sites = subjects().flat_map(|subject| &subject.sites).map(|&id| &case.snapshot.sites[id]);
        let (own, all) = sites
            .filter(|(site, _)| !case.lines.of(site.stack).importing || case.lines.of(stack).importing)
            .fold((0.0, 0.0), |(own, all), (site, counters)| {
                let weight = metric.weigh(site, counters) as f64;
                (if case.lines.of(site.stack) == case.lines.of(stack) { own + weight } else { own }, all + weight)
            });
        own / f64::max(all, 1.0)
    };
    let others = if best.is_of_devices() { &[Metric::DevicePeak][..] } else { &OTHER_METRICS };
    let standing_out = |least: f64| {
        [best].into_iter().chain(others.iter().copied()).find_map(|metric| {
            let weighing =
                if (cause, metric) == (Cause::Leak, Metric::Live) { Weighing::Growth } else { Weighing::By(metric) };
            Some((finding.stacks().find(|&stack| share(stack, metric) > least)?, weighing))
        })
    };
    // A leak's own metric is the evidence, however little the line has of it.
    let site = standing_out(if cause == Cause::Fragmentation { MIN_SHARE } else { 0.0 }).or_else(|| standing_out(0.0));
    let is_mapped = matches!(cause, Cause::SharedMemory | Cause::FileCache);
    let panel = match finding.claim {
        Claim::Pinned { .. } => Panel::Heap,
        _ if finding.keeper.is_some() && cause != Cause::Retained => Panel::Holders,
        _ if site.is_some() && !is_mapped => Panel::Sites,
        _ => Panel::Timeline,
    };
    Focus { site, panel, is_inspected: is_mapped || panel == Panel::Heap || cause == Cause::Duplicated }
}
