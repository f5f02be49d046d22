//! Allocation sites and their figures.

use crate::analysis::frames::file_name;
use crate::analysis::{Folding, MergedSite, Profile, Ranking, Weighing};
use crate::format::{UNMEASURED, bytes, count, counted, fit, marked, safe};
use crate::model::{Metric, Site, SiteCounters, SiteKind, SiteRole, StackId, Stacks};
use crate::report::{Owners, Report};

/// `data.py:33 (load)`, or as near to that as is known.
pub fn name(stacks: &Stacks, stack: StackId) -> String {
    const WIDEST: usize = 60;
    let (shown, short) = (stacks.show(stack, Folding::Plumbing), |text: &str| fit(&safe(text), WIDEST).into_owned());
    let (lead, function) = (shown.lead(), short(&shown.lead().function));
    match (lead.file.map(file_name), lead.line) {
        (Some(file), Some(line)) => format!("{}:{line} ({function})", short(file)),
        (file, _) => {
            file.or(lead.unnamed_module()).map_or(function.clone(), |it| format!("{function} in {}", short(it)))
        }
    }
}

/// What sort of memory a site takes.
pub fn source(site: &Site) -> &'static str {
    match site.role {
        SiteRole::PythonObjects => "Python objects",
        SiteRole::ThreadArena => "thread arena",
        SiteRole::Program | SiteRole::Allocator | SiteRole::Reserve => site.kind.name(),
    }
}

/// A site's figures in a sentence.
pub fn amounts(merged: &MergedSite) -> String {
    let counters = &merged.counters;
    let size = |size| marked(bytes(size), counters.exact);
    let number = |number, noun| marked(counted(number, noun), counters.exact);
    if !merged.site.counts_as_allocation() && merged.site.kind.device().is_none() {
        let (verb, noun) = match merged.site.kind {
            SiteKind::Fault => (" first touched", "page fault"),
            SiteKind::Cow => (" copied", "page fault"),
            _ => ("", "step"),
        };
        return format!("{}{verb} in {}", size(counters.allocated_bytes), number(counters.allocations, noun));
    }
    let block = if merged.site.role == SiteRole::PythonObjects { "arena" } else { "block" };
    let on = merged.site.kind.device().map(|device| format!(" on {device}, {} at the peak", size(counters.peak_bytes)));
    let live = format!(
        "{} live in {}{}",
        size(counters.live_bytes),
        number(counters.live_blocks, block),
        on.unwrap_or_default()
    );
    let sentence = match (counters.live_blocks, size(merged.unknown_bytes)) {
        _ if merged.unknown_bytes == 0 => live,
        (0, unknown) => format!("{unknown} of unknown fate, which may be live"),
        (_, unknown) => format!("{live}, {unknown} of unknown fate"),
    };
    if counters.is_uncounted {
        return sentence + "; its allocations could not be counted";
    }
    sentence + &format!("; {} in {}", size(counters.allocated_bytes), number(counters.allocations, "allocation"))
}

/// A weight in a ranking.
pub fn weight(ranking: &Ranking, weight: u64, exact: bool) -> String {
    match ranking.weighing {
        _ if ranking.is_uncounted => UNMEASURED.into(),
        Weighing::By(Metric::Count) => marked(count(weight), exact),
        _ => marked(bytes(weight), exact),
    }
}

pub fn imports(sum: &SiteCounters) -> Option<String> {
    let (live, calls) =
        (marked(bytes(sum.live_bytes), sum.exact), marked(counted(sum.allocations, "allocation"), sum.exact));
    let made = if sum.is_uncounted { String::new() } else { format!("made {calls}, and ") };
    (sum.allocations > 0).then(|| format!("Set apart: Python's imports {made}hold {live}, mappings included."))
}

/// The processes that have a site.
pub fn owners(report: &Report, owners: &Owners) -> String {
    let name = |node: usize| &report.summary.nodes[node].name;
    let count = |processes: usize| counted(processes as u64, "process");
    match *owners {
        Owners::Processes(ref ids) => report.snapshot.map(|it| super::processes::pids_of(it, ids)).unwrap_or_default(),
        Owners::Counted { processes: 1, last: (node, pid), .. } => format!("pid {pid} on {}", name(node)),
        Owners::Counted { processes, nodes: 1, last: (node, _) } => format!("{} on {}", count(processes), name(node)),
        Owners::Counted { processes, nodes, .. } => format!("{} of {nodes} recordings", count(processes)),
    }
}

/// Why no stack of an export weighs anything, if none does.
pub fn why_empty(profile: &Profile) -> Option<&'static str> {
    (!profile.weighs_anything(profile.metric)).then(|| match profile.metric {
        Metric::Live | Metric::Peak if profile.weighs_anything(Metric::Count) => {
            "all that was allocated was freed; try --metric allocated"
        }
        Metric::Live | Metric::Peak | Metric::Allocated | Metric::Count => "no allocation with a stack was seen",
        Metric::HeapGrowth => "no heap was seen to grow",
        Metric::Faults => "no first-touch page faults were recorded",
        Metric::Cow => "no copy-on-write faults were recorded",
        Metric::Device if profile.weighs_anything(Metric::DevicePeak) => {
            "all device memory was freed; try --metric device-peak"
        }
        Metric::Device | Metric::DevicePeak => "no device memory was seen to be allocated",
    })
}
