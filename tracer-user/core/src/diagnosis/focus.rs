//! Chooses where the views open a finding, so that all of them open it in the same place.

use super::finding::{Cause, Claim, Evidence, Finding, Focus, Gain, Panel};
use super::subject::Case;
use crate::analysis::Weighing;
use crate::model::{Metric, StackId};

/// For a line that has no weight in the metric of its cause, as in light mode.
const OTHER_METRICS: [Metric; 7] =
    [Metric::Live, Metric::Faults, Metric::Peak, Metric::Allocated, Metric::HeapGrowth, Metric::Cow, Metric::Count];

pub fn of(case: &Case, finding: &Finding) -> Focus {
    let cause = finding.cause();
    let is_from_faults = finding.evidence.iter().any(|it| matches!(it, Evidence::LineGained { by: Gain::Faults, .. }));
    let best = match cause {
        Cause::Leak if is_from_faults => Metric::Faults,
        Cause::FirstTouch => Metric::Faults,
        Cause::CopyOnWrite => Metric::Cow,
        Cause::Fragmentation => Metric::HeapGrowth,
        Cause::GcCycles => Metric::Peak,
        Cause::Churn => Metric::Count,
        _ => Metric::Live,
    };
    let subjects = || case.subjects.iter().filter(|subject| finding.processes.contains(&subject.id));
    let weighs = |stack: StackId, metric: Metric| {
        let mut sites = subjects().flat_map(|subject| &subject.sites).map(|&id| &case.snapshot.sites[id]);
        sites.any(|(site, counters)| {
            case.lines.of(site.stack) == case.lines.of(stack) && metric.weigh(site, counters) > 0
        })
    };
    let site = [best].into_iter().chain(OTHER_METRICS).find_map(|metric| {
        let weighing =
            if (cause, metric) == (Cause::Leak, Metric::Live) { Weighing::Growth } else { Weighing::By(metric) };
        Some((finding.stacks().find(|&stack| weighs(stack, metric))?, weighing))
    });
    let is_mapped = matches!(cause, Cause::SharedMemory | Cause::FileCache);
    let panel = match finding.claim {
        Claim::Pinned { .. } => Panel::Heap,
        _ if finding.keeper.is_some() && cause != Cause::Retained => Panel::Holders,
        _ if site.is_some() && !is_mapped => Panel::Sites,
        _ => Panel::Timeline,
    };
    Focus { site, panel, is_inspected: is_mapped || panel == Panel::Heap || cause == Cause::Duplicated }
}
