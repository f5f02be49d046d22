//! Updates that add up to a snapshot again, so that a trace can be recorded after the fact.
//!
//! They hold what the snapshot has kept: the history of each process, and the sites at the checkpoints.

use std::collections::BTreeMap;

use crate::model::{Ending, Frees, Id, Levels, Notice, Process, ProcessInfo, Site, SiteCounters, Snapshot, Update};

const CAVEAT: &str = "This was saved from the TUI, so before its end the figures of stacks are kept at 32 times at most: \
    those of a time range are rough.";

struct Updates {
    by_time: BTreeMap<u64, Update>,
    end_ns: u64,
}

impl Updates {
    fn at(&mut self, time_ns: u64) -> &mut Update {
        let time_ns = time_ns.min(self.end_ns);
        self.by_time.entry(time_ns).or_insert_with(|| Update { time_ns, ..Update::default() })
    }
}

/// A trace that is still going on is told as though the user had ended it.
pub fn rebuild(snapshot: &Snapshot) -> Vec<Update> {
    let mut updates = Updates { by_time: BTreeMap::new(), end_ns: snapshot.time_ns };
    let first = updates.at(0);
    first.trace = Some(snapshot.trace.clone());
    first.modules = snapshot.stacks.modules.rows().to_vec();
    first.locations = snapshot.stacks.locations.rows().to_vec();
    first.stacks = snapshot.stacks.nodes.rows().to_vec();
    let born_ns = add_processes(snapshot, &mut updates);
    add_sites(snapshot, &born_ns, &mut updates);
    let mut told_ns = 0;
    for notice in &snapshot.notices {
        told_ns = notice.time_ns.max(told_ns);
        updates.at(told_ns).notices.push(notice.clone());
    }
    let last = updates.at(snapshot.time_ns);
    last.notices.push(Notice { time_ns: snapshot.time_ns, text: CAVEAT.into() });
    last.ending = snapshot.ending.or(Some(Ending::Quit));

    let mut updates: Vec<_> = updates.by_time.into_values().collect();
    let (mut lost, mut lost_by_all) = (vec![0; snapshot.processes.len()], 0_u64);
    for update in &mut updates {
        update.processes.sort_by_key(|(id, _)| *id);
        for (id, counters) in &update.process_counters {
            let before = std::mem::replace(&mut lost[id.index()], counters.lost_events);
            lost_by_all = lost_by_all.saturating_add(counters.lost_events.saturating_sub(before));
        }
        let most = if update.ending.is_some() { u64::MAX } else { lost_by_all };
        update.lost_events = snapshot.lost_events.min(most);
    }
    updates
}

/// Returns when each is introduced. That is in the order of their ids, and before anything else names them.
fn add_processes(snapshot: &Snapshot, updates: &mut Updates) -> Vec<u64> {
    let first_event = |process: &Process| {
        let times = process.history.points().take(1).map(|point| point.time_ns);
        times.fold(process.info.started_ns, u64::min)
    };
    let mut born_ns: Vec<_> = snapshot.processes.rows().iter().map(first_event).collect();
    for id in (1..born_ns.len()).rev() {
        born_ns[id - 1] = born_ns[id - 1].min(born_ns[id]);
    }
    for ((id, process), &born_ns) in snapshot.processes.iter().zip(&born_ns) {
        let died_ns = process.info.exit.map(|exit| exit.time_ns.min(snapshot.time_ns));
        if died_ns.is_none_or(|died_ns| died_ns > born_ns) {
            updates.at(born_ns).processes.push((id, ProcessInfo { exit: None, ..process.info.clone() }));
        }
        if let Some(died_ns) = died_ns {
            updates.at(died_ns.max(born_ns)).processes.push((id, process.info.clone()));
        }
        updates.at(born_ns).mappings.extend(process.mappings.iter().map(|mapping| (id, mapping.clone())));
        let history = &process.history;
        let points = history.first_survey().into_iter().chain(history.first_census()).chain(history.points());
        let by_time: BTreeMap<_, _> = points.map(|point| (point.time_ns, &point.counters)).collect();
        for (time_ns, counters) in by_time {
            updates.at(time_ns).process_counters.push((id, counters.clone()));
        }
        for inspection in process.inspections.all() {
            updates.at(inspection.time_ns.max(born_ns)).inspections.push((id, inspection.clone()));
        }
        for graph in process.graphs.all() {
            updates.at(graph.time_ns.max(born_ns)).graphs.push((id, graph.clone()));
        }
    }
    born_ns
}

fn add_sites(snapshot: &Snapshot, born_ns: &[u64], updates: &mut Updates) {
    let mut known = 0;
    let mut introduce = |update: &mut Update, count: usize| {
        let is_born = |site: &Site| born_ns[site.process.index()].min(snapshot.time_ns) <= update.time_ns;
        let new = snapshot.sites.rows().iter().take(count).skip(known).map(|(site, _)| *site).take_while(is_born);
        let new: Vec<_> = new.collect();
        known += new.len();
        update.sites.extend(new);
        known
    };
    for checkpoint in snapshot.checkpoints.all().iter().filter(|checkpoint| checkpoint.time_ns < snapshot.time_ns) {
        let update = updates.at(checkpoint.time_ns);
        let known = introduce(update, checkpoint.changed.last().map_or(0, |(id, _)| id.index() + 1));
        let changed = checkpoint.changed.iter().filter(|(id, _)| id.index() < known);
        update.site_counters = changed.map(|(id, levels)| (*id, rough(levels))).collect();
    }
    let last = updates.at(snapshot.time_ns);
    introduce(last, snapshot.sites.len());
    last.site_counters = snapshot.sites.iter().map(|(id, (_, counters))| (id, *counters)).collect();
}

fn rough(levels: &Levels) -> SiteCounters {
    SiteCounters {
        exact: false,
        allocations: levels.allocations as u64,
        allocated_bytes: levels.allocated_bytes as u64,
        live_blocks: levels.live_blocks as u64,
        live_bytes: levels.live_bytes as u64,
        resident_bytes: levels.resident_bytes as u64,
        collected: Frees { bytes: levels.collected_bytes as u64, ..Frees::default() },
        ..SiteCounters::default()
    }
}
