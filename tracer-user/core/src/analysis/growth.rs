//! The growth of some processes together, which is behind the verdict, the header, the alert and the comparison of ranks.

use std::ops::Range;
use std::ptr;

use foldhash::HashSet;
use itertools::Itertools;

use super::members::{self, Members};
use super::trend::{Least, Trend};
use crate::model::{Breakdown, Category, Process, Snapshot};

/// Workers are made anew if so many have exited before one, and it has not outlived those by this factor.
const MIN_PREDECESSORS: usize = 2;
const MAX_OUTLIVING: u64 = 2;

/// Of their PSS, at the end of a time range. Those that come and go count only by what they leave behind.
pub fn of(members: &Members, during_ns: Range<u64>) -> Trend {
    let passing = passing(members, during_ns.end);
    let parents: HashSet<_> =
        passing.iter().filter_map(|it| it.info.parent).filter_map(|id| members.get(id)).map(ptr::from_ref).collect();
    let passing: HashSet<_> = passing.into_iter().map(ptr::from_ref).collect();
    let lasting = members.processes().iter().copied().filter(|&it| !passing.contains(&ptr::from_ref(it)));
    // PSS rises and falls with the children that share a parent's pages, and with other jobs that map the same files.
    let in_full = |process: &Process, survey: &Breakdown| match parents.contains(&ptr::from_ref(process)) {
        true => survey.explained(),
        false => survey[Category::File].unwrap_or_default(),
    };
    let series =
        Members::new(members.snapshot, lasting).series(&members::moments(during_ns.start, during_ns.end), in_full);
    Trend::of(&series, Least::OfSize(series.last().map_or(0.0, |point| point.1)))
}

/// Those that have given their memory back to a parent that goes on, and those that have taken their places.
pub fn passing<'a>(members: &Members<'a>, time_ns: u64) -> Vec<&'a Process> {
    let has_parent =
        |it: &&Process| it.info.parent.and_then(|id| members.get(id)).is_some_and(|it| it.runs_at(time_ns));
    let has_left = |it: &Process| it.info.exit.is_some_and(|exit| exit.time_ns <= time_ns && !exit.oom_killed);
    let life_ns = |it: &Process| it.last_seen_ns(time_ns).min(time_ns).saturating_sub(it.info.started_ns);
    let families = members
        .processes()
        .iter()
        .copied()
        .filter(has_parent)
        .into_group_map_by(|it| (it.info.parent, &it.info.command));
    let of_family = |mut workers: Vec<&'a Process>| {
        let lives = workers.iter().filter(|it| has_left(it)).map(|it| life_ns(it)).collect_vec();
        let longest_ns = lives.iter().max().filter(|_| lives.len() >= MIN_PREDECESSORS).copied();
        let is_successor = |it: &Process| it.info.started_ns > 0 && Some(life_ns(it) / MAX_OUTLIVING) < longest_ns;
        workers.retain(|it| has_left(it) || (is_successor(it) && !it.was_oom_killed()));
        workers
    };
    families.into_values().flat_map(of_family).collect()
}

/// How fast one process's PSS grows, in bytes a second.
pub fn of_process(snapshot: &Snapshot, process: &Process) -> Option<f64> {
    let life_ns = process.info.started_ns..process.last_seen_ns(snapshot.time_ns);
    Some(of(&Members::new(snapshot, [process]), life_ns).growth()?.per_second)
}
