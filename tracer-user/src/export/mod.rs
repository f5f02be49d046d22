//! A trace in the formats of other tools.

pub mod csv;
pub mod folded;
pub mod perf;
pub mod pprof;
pub mod speedscope;

use alloctop_core::format::safe;
use alloctop_core::model::query::{Grouping, Merger, Place};
pub use alloctop_core::model::short_path;
use alloctop_core::model::warnings::warnings;
use alloctop_core::model::{Folding, FrameKind, Metric, ProcessInfo, ShownFrame, Site, SiteFigures, Snapshot};

/// The stacks to export, and what to weigh them by.
#[derive(Clone, Copy)]
pub struct Profile<'a> {
    pub snapshot: &'a Snapshot,
    pub metric: Metric,
    pub folding: Folding,
    /// Empty for all processes.
    pub pids: &'a [u32],
}

impl<'a> Profile<'a> {
    pub fn includes(&self, process: &ProcessInfo) -> bool {
        self.pids.is_empty() || self.pids.contains(&process.pid)
    }

    /// Why no stack weighs anything, if none does.
    pub fn why_empty(&self) -> Option<&'static str> {
        if self.sites().any(|(site, figures)| self.metric.weigh(site, figures) > 0) {
            return None;
        }
        let allocated = self.sites().any(|(site, figures)| Metric::Count.weigh(site, figures) > 0);
        Some(match self.metric {
            Metric::Live | Metric::Peak if allocated => "all that was allocated was freed; try --metric allocated",
            Metric::Live | Metric::Peak | Metric::Allocated | Metric::Count => "no allocation with a stack was seen",
            Metric::HeapGrowth => "no heap was seen to grow",
            Metric::Faults => "no first-touch page faults were recorded",
            Metric::Cow => "no copy-on-write faults were recorded",
        })
    }

    /// Whether any weight is scaled up from samples or windows.
    pub fn is_estimated(&self) -> bool {
        self.sites().any(|(site, figures)| !figures.exact && self.metric.weigh(site, figures) > 0)
    }

    /// What the reader must know before trusting the weights.
    pub fn warnings(&self) -> Vec<String> {
        let estimated = self.is_estimated().then(|| "weights are estimates, scaled up from samples or windows".into());
        warnings(self.snapshot).into_iter().chain(estimated).collect()
    }

    fn sites(&self) -> impl Iterator<Item = &'a (Site, SiteFigures)> {
        self.snapshot.sites.rows().iter().filter(|(site, _)| self.includes(self.process(site)))
    }

    /// The places of the sites that `wanted` accepts, process by process.
    fn places(&self, wanted: impl Fn(&Site, &SiteFigures) -> bool) -> Vec<Place> {
        let sites: Vec<_> = self.sites().filter(|(site, figures)| wanted(site, figures)).collect();
        let mut merger = Merger::new(self.folding);
        sites.iter().for_each(|(site, _)| merger.learn(&self.snapshot.stacks, site.stack));
        let mut places = merger.merge(sites, Grouping::Stack);
        places.sort_by_key(|place| place.site.process);
        places
    }

    fn weighty_places(&self) -> Vec<Place> {
        self.places(|site, figures| self.metric.weigh(site, figures) > 0)
    }

    /// Innermost first.
    fn frames(&self, site: &Site) -> Vec<ShownFrame<'a>> {
        self.snapshot.stacks.show(site.stack, self.folding).frames
    }

    fn process(&self, site: &Site) -> &'a ProcessInfo {
        &self.snapshot.processes[site.process].info
    }

    fn process_label(&self, site: &Site) -> String {
        let process = self.process(site);
        let rank = self.snapshot.rank(process).map(|rank| format!(", {rank}")).unwrap_or_default();
        format!("pid {} ({}{rank})", process.pid, safe(&process.name))
    }
}

/// The metric with its unit, as an identifier.
pub fn metric_name(metric: Metric) -> &'static str {
    match metric {
        Metric::Live => "live_bytes",
        Metric::Peak => "peak_bytes",
        Metric::Allocated => "allocated_bytes",
        Metric::Count => "allocation_count",
        Metric::HeapGrowth => "heap_growth_bytes",
        Metric::Faults => "fault_bytes",
        Metric::Cow => "cow_bytes",
    }
}

/// A frame for formats that have only a name for it. A Python frame is its line: `load (data.py:33)`.
fn frame_label(frame: &ShownFrame) -> String {
    let label = match (frame.kind, frame.file, frame.line) {
        (FrameKind::Python, Some(file), Some(line)) => format!("{} ({}:{line})", frame.function, short_path(file)),
        (FrameKind::Python, Some(file), None) => format!("{} ({})", frame.function, short_path(file)),
        _ if frame.function.is_empty() => "[unnamed]".into(),
        _ => frame.function.to_string(),
    };
    safe(&label).into()
}

/// What follows a title if the weights under it are estimates.
fn estimate_mark(estimated: bool) -> &'static str {
    if estimated { " (estimated)" } else { "" }
}
