//! Compares two runs by what their stacks show, which is the same though pids, addresses and directories differ.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::frames::{Folding, Grouping, digest};
use super::sites::{Group, Groups, SiteKey};
use crate::model::{Metric, Site, Snapshot};

pub struct Diff<'a> {
    pub runs: [&'a Snapshot; 2],
    pub metric: Metric,
    pub totals: Weights,
    /// The largest change first.
    pub changes: Vec<Change>,
    /// Paths with their bytes in each run, likewise.
    pub holders: Vec<(String, [u64; 2])>,
}

#[derive(Clone, Copy, Default)]
pub struct Weights {
    pub of_runs: [u64; 2],
    pub estimated: [bool; 2],
}

pub struct Change {
    pub weights: Weights,
    /// The run and the site that stand for it: the heaviest of the later run, if that has any.
    pub shown: (usize, Site),
}

impl Weights {
    fn add(&mut self, run: usize, group: &Group) {
        self.of_runs[run] = self.of_runs[run].saturating_add(group.weight.try_into().unwrap_or(u64::MAX));
        self.estimated[run] |= !group.exact;
    }

    pub fn change(&self) -> i128 {
        i128::from(self.of_runs[1]) - i128::from(self.of_runs[0])
    }

    pub fn is_exact(&self) -> bool {
        self.estimated == [false; 2]
    }
}

impl<'a> Diff<'a> {
    pub fn new(
        runs: [&'a Snapshot; 2],
        metric: Metric,
        folding: Folding,
        grouping: Grouping,
        ignore_lines: bool,
    ) -> Self {
        let (mut totals, mut changes) = (Weights::default(), IndexMap::new());
        for (run, snapshot) in runs.into_iter().enumerate() {
            let keyed = snapshot.sites.iter().filter_map(|(id, (site, counters))| {
                let weight = Some(metric.weigh(site, counters)).filter(|&weight| weight > 0)?;
                let stack = snapshot.stacks.show(site.stack, folding);
                let frames = stack.grouped(grouping).iter().map(|frame| {
                    let mut key = frame.key().portable();
                    key.line.take_if(|_| ignore_lines);
                    key
                });
                Some((id, SiteKey::new(site, digest(frames), false), weight.into()))
            });
            for group in Groups::new(snapshot, keyed).all {
                let shown = (run, snapshot.sites[group.heaviest].0);
                let change = changes.entry(group.key).or_insert(Change { weights: Weights::default(), shown });
                change.shown = shown;
                change.weights.add(run, &group);
                totals.add(run, &group);
            }
        }
        let mut changes: Vec<_> = changes.into_values().filter(|change| change.weights.change() != 0).collect();
        changes.sort_by_key(|change| Reverse(change.weights.change().abs()));
        Self { runs, metric, totals, changes, holders: super::holders::compare(runs.map(|run| run.processes.rows())) }
    }
}
