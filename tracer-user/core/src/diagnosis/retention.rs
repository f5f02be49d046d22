//! Freed memory that jemalloc, mimalloc or tcmalloc keeps resident.

use super::finding::{Claim, Doubt, Evidence, Finding, Remedy};
use super::free::{Free, free_memory};
use super::observations::{Cohort, Observation};
use super::subject::{Case, Subject};
use super::thresholds::MIN_SURVEYS;
use crate::model::{Allocator, Heap, HeapFigures, ProcessId};

struct Kept<'a> {
    heap: &'a Heap,
    figures: HeapFigures,
    free: Free,
}

pub fn find(case: &Case, exempt: &[ProcessId]) -> Vec<Finding> {
    let subjects = case.subjects.iter().filter(|subject| !exempt.contains(&subject.id));
    let groups = Cohort::group(subjects.filter_map(observe).collect(), |seen| (seen.free.severity, seen.heap.name()));
    groups.iter().map(describe).collect()
}

/// The heap of a process that has the most free memory, unless that is glibc's.
pub fn keeper<'a>(subject: &Subject<'a>) -> Option<(&'a Heap, HeapFigures)> {
    let heaps = subject.inspection()?.heaps.iter().filter_map(|heap| Some((heap, heap.figures?)));
    heaps.max_by_key(|(_, figures)| figures.resident_free).filter(|(heap, _)| heap.allocator != Allocator::Glibc)
}

fn observe<'a>(subject: &'a Subject<'a>) -> Option<Observation<'a, Kept<'a>>> {
    let (heap, figures) = keeper(subject)?;
    let free = free_memory(subject, figures.resident_free as f64)?;
    Some(Observation { subject, bytes: free.bytes, seen: Kept { heap, figures, free } })
}

fn describe(group: &Cohort<Kept>) -> Finding {
    let Observation { seen: Kept { heap, figures, free }, .. } = group.first();
    let mut finding = group.finding(Claim::Kept((*heap).clone()), free.severity);
    finding.bytes_per_second = free.per_second.map(|_| group.sum(|seen| seen.free.per_second.unwrap_or(0.0)));
    finding.evidence.push(Evidence::HeapFigures(*figures));
    // No setting returns a page that has a block in use.
    let is_purgeable = figures.fragmented < figures.resident_free / 2;
    finding.remedies = match is_purgeable {
        true => [Some(Remedy::Purge(heap.allocator)), heap.is_arrows().then_some(Remedy::ReleaseArrowPool)],
        false => [Some(Remedy::CopySurvivors), None],
    }
    .into_iter()
    .flatten()
    .collect();
    finding.doubts.extend((free.surveys < MIN_SURVEYS).then_some(Doubt::FewSurveys));
    finding
}
