//! The rows of the table of processes.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use alloctop_core::format::{UNMEASURED, counted};
use alloctop_core::model::members::{Members, evenly};
use alloctop_core::model::rank::Rank;
use alloctop_core::model::{Exit, Process, ProcessId, Reach, Snapshot};

use super::families::{self, Families, Group, Scope, Sibling};
use super::{Mark, Summary};
use crate::views::columns::Column;
use crate::views::columns::Column::*;
use crate::views::labels;

/// In the order in which they are shown.
pub const COLUMNS: [Column; 15] = [
    Pid,
    Pss,
    Rss,
    Growth,
    Live,
    Unknown,
    InUse,
    HeapFree,
    AllocationRate,
    FreeRate,
    Allocations,
    LiveBlocks,
    HeapMoved,
    Mapped,
    HeapTop,
];
/// Nobody pages through more; a filter finds the rest.
const MOST_ROWS: usize = 1000;
const DEEPEST_INDENT: usize = 8;
const TREND_POINTS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Arrangement {
    pub sort: Column,
    /// Otherwise the largest come first, or by `Pid` the oldest.
    pub reversed: bool,
    pub flat: bool,
    pub filter: String,
    pub hide_exited: bool,
    pub unfolded: BTreeSet<Group>,
    /// The oldest process of each rank that differs from the others.
    pub odd: BTreeSet<ProcessId>,
}

impl Default for Arrangement {
    fn default() -> Self {
        let (filter, unfolded, odd) = Default::default();
        Self { sort: Pid, reversed: false, flat: false, filter, hide_exited: false, unfolded, odd }
    }
}

impl Arrangement {
    /// On a whole machine, the question is who grows.
    pub fn usual(reach: &Reach) -> Self {
        match reach {
            Reach::Everyone => Self { sort: Growth, flat: true, hide_exited: true, ..Self::default() },
            _ => Self::default(),
        }
    }
}

pub struct Row {
    pub scope: Scope,
    /// The group that it is, or is in.
    pub group: Option<Group>,
    /// The lines of the tree that lead to it.
    pub twig: String,
    pub label: String,
    /// As in "rank 3", or of a group "ranks 0-7".
    pub ranks: Option<String>,
    pub exit: Option<Exit>,
    pub outlier: bool,
    /// One for each of [`COLUMNS`].
    pub cells: Vec<String>,
    /// Its size at evenly spaced moments, up to now.
    pub trend: Vec<Option<u64>>,
}

#[derive(Default)]
pub struct Roster {
    pub rows: Vec<Row>,
    /// Some rows were left out.
    pub cut: bool,
    pub any_unknown: bool,
    /// The one that was asked for, if it has a row.
    pub scope: Scope,
    pub members: Vec<ProcessId>,
    /// Of `scope`, as in "pid 101".
    pub title: String,
}

struct Builder<'a> {
    snapshot: &'a Snapshot,
    mark: Option<&'a Mark>,
    summary: &'a Summary,
    arrangement: &'a Arrangement,
}

/// A row that is still to be made.
struct Pending {
    sibling: Sibling,
    /// For each of its ancestors but the root, and for itself: whether a sibling follows.
    lines: Vec<bool>,
    group: Option<Group>,
    outlier: bool,
}

impl Roster {
    pub fn new(snapshot: &Snapshot, mark: Option<&Mark>, summary: &Summary, how: &Arrangement, wanted: Scope) -> Self {
        let builder = Builder { snapshot, mark, summary, arrangement: how };
        let mut listed = builder.list(wanted);
        let cut = listed.len() > MOST_ROWS;
        listed.truncate(MOST_ROWS);
        let rows = listed.iter().map(|pending| builder.row(pending)).collect();
        let chosen = listed.iter().find(|pending| pending.sibling.scope == wanted).or(listed.first());
        // With one process there is no row for all, and yet a second one should join the scope when it comes.
        let (scope, members) = match chosen.map(|pending| &pending.sibling) {
            Some(chosen) if snapshot.processes.len() > 1 => (chosen.scope, chosen.members.clone()),
            _ => (Scope::All, snapshot.processes.iter().map(|(id, _)| id).collect()),
        };
        let title = match (scope, &members[..]) {
            (_, [_]) => labels::pids(snapshot, &members),
            (Scope::Group(group), _) if group.has_exited() => format!("{} exited processes", members.len()),
            (Scope::Group(_), _) => format!("{} alike processes", members.len()),
            _ => "all processes".into(),
        };
        let any_unknown = snapshot.processes.rows().iter().any(|process| Unknown.value(process) > Some(0));
        Self { rows, cut, any_unknown, scope, members, title }
    }

    pub fn row_of(&self, scope: Scope) -> Option<usize> {
        self.rows.iter().position(|row| row.scope == scope)
    }
}

impl Builder<'_> {
    fn list(&self, wanted: Scope) -> Vec<Pending> {
        let (snapshot, how) = (self.snapshot, self.arrangement);
        let filter = how.filter.to_lowercase();
        let keep = |id| {
            let info = &snapshot.processes[id].info;
            let matches = || {
                let rank = snapshot.rank(info).map(|rank| rank.to_string()).unwrap_or_default();
                [&info.command, &info.name, &info.pid.to_string(), &rank]
                    .iter()
                    .any(|it| it.to_lowercase().contains(&filter))
            };
            !(how.hide_exited && info.exit.is_some()) && (filter.is_empty() || matches())
        };
        let everyone = || snapshot.processes.iter().map(|(id, _)| id);
        let root = |sibling| Pending { sibling, lines: Vec::new(), group: None, outlier: false };
        let mut listed = Vec::new();
        if snapshot.processes.len() > 1 && filter.is_empty() {
            listed.push(root(Sibling { scope: Scope::All, members: everyone().collect() }));
        }
        if how.flat {
            let all = self.sorted(everyone().filter(|&id| keep(id)).map(Sibling::one).collect());
            listed.extend(all.into_iter().take(MOST_ROWS + 1).map(root));
            return listed;
        }
        let families = Families::new(snapshot, keep);
        let mut waiting: Vec<_> = self.sorted(families.under(None)).into_iter().rev().map(root).collect();
        while let Some(next) = waiting.pop().filter(|_| listed.len() <= MOST_ROWS) {
            let (below, group, outliers) = match next.sibling.scope {
                Scope::Group(group) => {
                    let members = &next.sibling.members;
                    let outliers = if group.has_exited() { Vec::new() } else { families::outliers(snapshot, members) };
                    let shown = |id: &ProcessId| {
                        let stands_out = outliers.contains(id) || how.odd.contains(id);
                        how.unfolded.contains(&group) || stands_out || wanted == Scope::Process(*id)
                    };
                    (members.iter().copied().filter(shown).map(Sibling::one).collect(), Some(group), outliers)
                }
                _ => (families.under(Some(next.sibling.members[0])), None, Vec::new()),
            };
            for (from_last, sibling) in self.sorted(below).into_iter().take(MOST_ROWS).rev().enumerate() {
                let mut lines = next.lines[..next.lines.len().min(DEEPEST_INDENT - 1)].to_vec();
                lines.push(from_last > 0);
                waiting.push(Pending { outlier: outliers.contains(&sibling.members[0]), sibling, lines, group });
            }
            listed.push(next);
        }
        listed
    }

    fn sorted(&self, mut siblings: Vec<Sibling>) -> Vec<Sibling> {
        let Arrangement { sort, reversed, .. } = *self.arrangement;
        siblings.sort_by_cached_key(|sibling| {
            let has_exited = matches!(sibling.scope, Scope::Group(group) if group.has_exited());
            let age = i128::from(sibling.members[0].0);
            let value = if sort == Pid { Some(-age) } else { self.sum(sort, &self.summed(sibling)).map(|sum| sum.0) };
            // Most do not grow, and are then listed by size.
            let size = (sort == Growth).then(|| self.sum(Rss, &self.summed(sibling)).map(|sum| sum.0)).flatten();
            (has_exited, value.is_none(), value.map(|value| if reversed { value } else { -value }), Reverse(size), age)
        });
        siblings
    }

    /// Those that run or, if none does, all of them provided that they once ran together.
    fn summed(&self, sibling: &Sibling) -> Vec<(ProcessId, &Process)> {
        let all = || sibling.members.iter().map(|&id| (id, &self.snapshot.processes[id]));
        let running: Vec<_> = all().filter(|(_, process)| process.info.exit.is_none()).collect();
        if !running.is_empty() {
            return running;
        }
        let last_start = all().map(|(_, process)| process.info.started_ns).max();
        let together = all().all(|(_, process)| process.info.exit.map(|exit| exit.time_ns) >= last_start);
        if together { all().collect() } else { Vec::new() }
    }

    /// The figure, and whether it is exact.
    fn sum(&self, column: Column, processes: &[(ProcessId, &Process)]) -> Option<(i128, bool)> {
        let values = processes.iter().filter_map(|&(id, process)| {
            let value = match column {
                Growth => process.growth(self.snapshot)?.bytes_per_second as i128,
                _ => column.value(process)?,
            };
            let before = self.mark.and_then(|mark| mark.process(id)).filter(|_| column.accumulates());
            let before = before.map_or(Some(0), |figures| column.measure(figures))?;
            Some((value - before, column.is_exact(&process.figures), 1))
        });
        let (sum, exact, counted) = values.reduce(|a, b| (a.0 + b.0, a.1 && b.1, a.2 + b.2))?;
        Some((sum, exact && counted == processes.len()))
    }

    fn cell(&self, column: Column, scope: Scope, processes: &[(ProcessId, &Process)]) -> String {
        let several = !matches!(scope, Scope::Process(_));
        match column {
            // Sums of these would count what forks share many times.
            Pid | HeapTop | Rss | InUse | HeapFree if several => String::new(),
            Pss if scope == Scope::All && self.mark.is_none() && self.summary.running > 0 => {
                self.summary.size.map_or(UNMEASURED.into(), |size| Pss.show(size.into(), false, false))
            }
            Growth => {
                let rate = match scope {
                    Scope::All => self.summary.outlook.growth.map(|growth| growth.bytes_per_second as i128),
                    _ => self.sum(Growth, processes).map(|(rate, _)| rate),
                };
                rate.map(|rate| Growth.show(rate, false, false)).unwrap_or_default()
            }
            // A sum without those that have only a range would pass for the whole.
            _ if processes.iter().any(|(_, process)| column.is_only_a_range(&process.figures)) => {
                let is_total = self.mark.is_none() && column.accumulates();
                column
                    .range(processes.iter().map(|(_, it)| &it.figures))
                    .filter(|_| is_total)
                    .unwrap_or(UNMEASURED.into())
            }
            _ => self.sum(column, processes).map_or(UNMEASURED.into(), |(value, exact)| {
                column.show(value, exact, self.mark.is_some() && column.accumulates())
            }),
        }
    }

    fn row(&self, Pending { sibling, lines, group, outlier }: &Pending) -> Row {
        let (scope, count) = (sibling.scope, sibling.members.len());
        let first = &self.snapshot.processes[sibling.members[0]].info;
        let (label, group) = match scope {
            Scope::All => (format!("all {}", counted(count as u64, "process")), None),
            Scope::Group(group) if group.has_exited() => (format!("{count} exited"), Some(group)),
            Scope::Group(group) => (format!("{count}× {}", labels::command(first)), Some(group)),
            Scope::Process(_) => (labels::command(first), *group),
        };
        let line = |(depth, &goes_on): (usize, &bool)| match (depth + 1 == lines.len(), goes_on) {
            (true, true) => "├ ",
            (true, false) => "└ ",
            (false, true) => "│ ",
            (false, false) => "  ",
        };
        let summed = self.summed(sibling);
        let moments = evenly(self.mark.map_or(0, |mark| mark.time_ns), self.snapshot.time_ns, TREND_POINTS);
        let members = Members::with_ids(self.snapshot, &sibling.members);
        let ranks = members.processes().iter().filter_map(|process| self.snapshot.rank(&process.info));
        Row {
            scope,
            group,
            twig: lines.iter().enumerate().map(line).collect(),
            label,
            exit: first.exit.filter(|_| matches!(scope, Scope::Process(_))),
            outlier: *outlier || matches!(scope, Scope::Process(id) if self.arrangement.odd.contains(&id)),
            ranks: Rank::describe(ranks).filter(|_| scope != Scope::All),
            cells: COLUMNS.iter().map(|&column| self.cell(column, scope, &summed)).collect(),
            trend: members.sizes(&moments),
        }
    }
}
