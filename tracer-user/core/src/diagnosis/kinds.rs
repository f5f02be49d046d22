//! Tells what kind of leak a holder's is: a cache that will stop, a backlog, threads that pile up, or plain.

use super::finding::{Activity, Cause, Claim, Doubt, Evidence, Finding, Keeper, Remedy, Role, Severity};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::holders::{self, Reads};
use crate::analysis::{Folding, Least, Origin, series, teardown};
use crate::model::Holder;

/// Ends of the names of the types in which work or its results wait to be taken.
const QUEUES: [&str; 4] = ["Queue", "IMapIterator", "IMapUnorderedIterator", "PoolExecutor"];

pub fn apply(case: &Case, findings: &mut [Finding]) {
    for finding in findings.iter_mut().filter(|it| matches!(it.cause(), Cause::Leak | Cause::Unexplained)) {
        let Some(subject) = case.subjects.iter().find(|it| it.id == finding.processes[0]) else { continue };
        let holder = if let Some(Keeper::Holder(holder)) = &finding.keeper { Some(*holder.clone()) } else { None };
        _ = holder.as_ref().and_then(|holder| bounded(finding, subject, holder)).or_else(|| threads(finding, subject));
        let Some(holder) = holder else { continue };
        if finding.cause() == Cause::Leak && !matches!(finding.claim, Claim::Threads { .. }) {
            backlog(finding, subject, &holder);
        }
        // The lines that use the holder are the user's, where the library's own thread has allocated.
        let is_librarys =
            |stack: &_| case.snapshot.stacks.show(*stack, Folding::Plumbing).lead().origin != Origin::User;
        let is_named = holder.uses.as_ref().is_some_and(|uses| !uses.lines.is_empty());
        finding
            .related
            .extend(finding.stack.take_if(|it| is_named && is_librarys(it)).map(|it| (it, Role::AllocatedIt)));
        if let Claim::Leak { activity: activity @ Activity::KeepingGraphs, .. } = &mut finding.claim
            && !holder.has_autograd
        {
            *activity = Activity::Python;
        }
    }
}

fn bounded(finding: &mut Finding, subject: &Subject, holder: &Holder) -> Option<()> {
    let (capacity, length) = (holder.capacity?, holder.length.filter(|&length| length > 0)?);
    // One that is full and still grows has items that do.
    let earlier =
        Reads::of(subject.process)?.all.iter().rev().skip(1).find_map(|it| holders::find(it, &holder.path))?;
    (earlier.length? < capacity).then_some(())?;
    let full_bytes = holder.counted_bytes as f64 * capacity as f64 / length as f64;
    let to_come = (full_bytes - holder.counted_bytes as f64) * finding.processes.len() as f64;
    let fits = subject.counters.limit.is_some_and(|limit| to_come < limit.room as f64);
    (finding.claim, finding.severity) =
        (Claim::BoundedCache { capacity, full_bytes, fits }, if fits { Severity::Note } else { Severity::Problem });
    finding.remedies = vec![Remedy::LowerLimit { fits }];
    finding.doubts.retain(|it| *it != Doubt::MayBeCache);
    Some(())
}

fn threads(finding: &mut Finding, subject: &Subject) -> Option<()> {
    let counts = subject.series(|counters| counters.threads);
    let rise = teardown::trend(&counts, Least::Bytes(MIN_NEW_THREADS), subject.teardown_ns).rising()?;
    let (first, last) = (series::within(&counts, &rise.during_ns).first()?.1 as u64, counts.last()?.1 as u64);
    finding.evidence.push(Evidence::NewThreads { first, last });
    let is_theirs = match &finding.keeper {
        Some(Keeper::Holder(it)) => it.count.max(it.length.unwrap_or(0)).abs_diff(last) <= last / 2,
        Some(_) => false,
        None => finding.stack.is_none(),
    };
    finding.remedies.retain(|it| !is_theirs && *it != Remedy::EndThreads);
    finding.remedies.push(Remedy::EndThreads);
    is_theirs.then(|| {
        (finding.claim, finding.severity) = (Claim::Threads { count: last }, Severity::Problem);
        finding.doubts.retain(|it| !matches!(it, Doubt::MayBeCache | Doubt::MaySettle));
    })
}

fn backlog(finding: &mut Finding, subject: &Subject, holder: &Holder) -> Option<()> {
    let graph = Reads::of(subject.process)?.last();
    let outward = std::iter::successors(holders::find(graph, &holder.path), |it| graph.holders.get(it.parent?));
    let queue = outward.take(3).filter(|it| QUEUES.iter().any(|name| it.type_name.ends_with(name))).last()?;
    finding.claim = Claim::Backlog(queue.path.clone());
    finding.remedies = vec![Remedy::SlowProducer { is_pool: !queue.type_name.ends_with("Queue") }];
    finding.doubts.retain(|it| *it != Doubt::MayBeCache);
    Some(())
}
