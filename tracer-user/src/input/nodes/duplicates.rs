//! Finds the processes that are in more than one recording, so that each counts once.

use std::cmp::Reverse;

use alloctop_core::model::{Id, ProcessId, RankVariables};
use foldhash::HashMap;
use itertools::Itertools;

use super::preview::{Life, Preview};

/// Two tracers on one host may disagree by this much about when something happened.
const SLACK_NS: u64 = 2_000_000_000;

/// A process as one recording saw it.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    preview: &'a Preview,
    life: &'a Life,
}

/// For each recording, the processes to leave to another. Each comes with its length, and the longest keeps its own.
pub fn find(recordings: &[(&Preview, u64)]) -> Vec<Vec<ProcessId>> {
    let mut kept: HashMap<(&str, u32), Vec<Sighting>> = HashMap::default();
    let mut left_out = vec![Vec::new(); recordings.len()];
    for index in (0..recordings.len()).sorted_by_key(|&index| Reverse(recordings[index].1)) {
        let preview = recordings[index].0;
        let key = |life: &Life| (&*preview.trace.host, life.pid);
        let mut keepers: Vec<Option<&Preview>> = Vec::with_capacity(preview.lives.len());
        for life in &preview.lives {
            let own = Sighting { preview, life };
            let twin = kept.get(&key(life)).into_iter().flatten().find(|other| own.is(**other));
            // A worker of another time stands for one that its parent's recording has.
            let parents =
                life.parent.and_then(|parent| keepers[parent.index()]).filter(|it| !own.ran_during(it.span()));
            keepers.push(twin.map(|twin| twin.preview).or(parents));
        }
        for (id, (life, keeper)) in preview.lives.iter().zip(keepers).enumerate() {
            match keeper {
                Some(_) => left_out[index].push(ProcessId::new(id)),
                None => kept.entry(key(life)).or_default().push(Sighting { preview, life }),
            }
        }
    }
    left_out
}

impl Sighting<'_> {
    /// Both have the same host and pid, which containers and a pid's reuse can give to two processes.
    fn is(self, other: Self) -> bool {
        let (own, others) = (self.life, other.life);
        let variables = [own.rank_variables, others.rank_variables];
        let is_same_program = match own.loaders.is_empty() || others.loaders.is_empty() {
            true => own.command == others.command,
            false => own.loaders.iter().any(|address| others.loaders.contains(address)),
        };
        (variables[0] == variables[1] || variables.contains(&RankVariables::default()))
            && is_same_program
            && (self.ran_during(other.seen()) || (self.can_span(other) && other.can_span(self)))
    }

    /// Whether it was not born after the other was first seen, and did not exit before that was last seen.
    fn can_span(self, other: Self) -> bool {
        let ((first, last), (others_first, others_last)) = (self.seen(), other.seen());
        (self.life.started_ns == 0 || first <= others_first.saturating_add(SLACK_NS))
            && (self.life.exit_ns.is_none() || others_last <= last.saturating_add(SLACK_NS))
    }

    fn ran_during(self, (start, end): (u64, u64)) -> bool {
        let (first, last) = self.seen();
        first.saturating_add(SLACK_NS) < end && start.saturating_add(SLACK_NS) < last
    }

    /// The first and the last time, in Unix time.
    fn seen(self) -> (u64, u64) {
        let (start, end) = self.preview.span();
        (start.saturating_add(self.life.started_ns), self.life.exit_ns.map_or(end, |ns| start.saturating_add(ns)))
    }
}
