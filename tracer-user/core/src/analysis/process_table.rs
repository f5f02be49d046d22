//! The rows of the table of processes.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Add;

use super::columns::Column::{self, *};
use super::columns::Level;
use super::families::{self, Families, Scope, Sibling, Workers};
use super::members::{Members, evenly};
use super::ranking::Mark;
use super::timeline::Outlook;
use crate::model::{Bounds, Exit, Process, ProcessId, Rank, Snapshot, Targets};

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
const MAX_ROWS: usize = 1000;
const DEEPEST_INDENT: usize = 8;
const TREND_POINTS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrangement {
    pub sort: Column,
    /// Otherwise the largest come first, or by `Pid` the oldest.
    pub reversed: bool,
    pub flat: bool,
    pub filter: String,
    pub hide_exited: bool,
    pub unfolded: BTreeSet<Workers>,
    /// The oldest process of each rank that differs from the others.
    pub odd: BTreeSet<ProcessId>,
}

impl Arrangement {
    /// On a whole machine, the question is who grows.
    pub fn usual(targets: &Targets) -> Self {
        match targets {
            Targets::Everyone => Self { sort: Growth, flat: true, hide_exited: true, ..Self::default() },
            _ => Self::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// There is no such figure, as for the pid of a group.
    Blank,
    Unmeasured,
    Level(Level),
    /// Since the mark.
    Change(Level),
    /// A count that the windows could not pin down.
    Range(Bounds),
}

pub struct Row {
    pub scope: Scope,
    /// The group that it is, or is in.
    pub group: Option<Workers>,
    /// For each of its ancestors but the root, and for itself: whether a sibling follows.
    pub lines: Vec<bool>,
    pub first: ProcessId,
    pub processes: usize,
    pub ranks: BTreeSet<Rank>,
    pub exit: Option<Exit>,
    pub outlier: bool,
    /// One for each of [`COLUMNS`].
    pub cells: [Cell; COLUMNS.len()],
    /// Its size at evenly spaced moments, up to now.
    pub trend: Vec<Option<u64>>,
}

#[derive(Default)]
pub struct ProcessTable {
    pub rows: Vec<Row>,
    /// Some rows were left out.
    pub cut: bool,
    pub any_unknown: bool,
    /// The one that was asked for, if it has a row.
    pub scope: Scope,
    pub members: Vec<ProcessId>,
}

struct Builder<'a> {
    snapshot: &'a Snapshot,
    mark: Option<&'a Mark>,
    outlook: &'a Outlook,
    arrangement: &'a Arrangement,
}

/// A row that is still to be made.
struct Pending {
    sibling: Sibling,
    lines: Vec<bool>,
    group: Option<Workers>,
    outlier: bool,
}

impl ProcessTable {
    pub fn new(snapshot: &Snapshot, mark: Option<&Mark>, outlook: &Outlook, how: &Arrangement, wanted: Scope) -> Self {
        let builder = Builder { snapshot, mark, outlook, arrangement: how };
        let mut listed = builder.list(wanted);
        let cut = listed.len() > MAX_ROWS;
        listed.truncate(MAX_ROWS);
        let rows = listed.iter().map(|pending| builder.row(pending)).collect();
        let chosen = listed.iter().find(|pending| pending.sibling.scope == wanted).or(listed.first());
        // With one process there is no row for all, and yet a second one should join the scope when it comes.
        let (scope, members) = match chosen.map(|pending| &pending.sibling) {
            Some(chosen) if snapshot.processes.len() > 1 => (chosen.scope, chosen.members.clone()),
            _ => (Scope::All, snapshot.processes.iter().map(|(id, _)| id).collect()),
        };
        Self { rows, cut, any_unknown: any_unknown(snapshot), scope, members }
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
                let texts = [&info.command, &info.name, &info.pid.to_string(), &rank];
                texts.iter().any(|text| text.to_lowercase().contains(&filter))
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
            listed.extend(all.into_iter().take(MAX_ROWS + 1).map(root));
            return listed;
        }
        let families = Families::new(snapshot, keep);
        let mut waiting: Vec<_> = self.sorted(families.under(None)).into_iter().rev().map(root).collect();
        while let Some(next) = waiting.pop().filter(|_| listed.len() <= MAX_ROWS) {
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
            for (from_last, sibling) in self.sorted(below).into_iter().take(MAX_ROWS).rev().enumerate() {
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
            let sum = |column| Some(level(self.snapshot, self.mark, column, &self.summed(sibling))?.value);
            let age = i128::from(sibling.members[0].0);
            let value = if sort == Pid { Some(-age) } else { sum(sort) };
            // Most do not grow, and are then listed by size.
            let size = (sort == Growth).then(|| sum(Rss)).flatten();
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

    fn cell(&self, column: Column, scope: Scope, processes: &[(ProcessId, &Process)]) -> Cell {
        let estimate = |value| Cell::Level(Level { value, exact: false });
        match (column, scope) {
            // Sums of these would count what forks share many times.
            (Pid | HeapTop | Rss | InUse | HeapFree, Scope::All | Scope::Group(_)) => Cell::Blank,
            (Pss, Scope::All) if self.mark.is_none() => {
                self.outlook.size.map_or(Cell::Unmeasured, |it| estimate(it.into()))
            }
            (Growth, Scope::All) => self.outlook.bytes_per_second().map_or(Cell::Blank, |rate| estimate(rate as i128)),
            (Growth, _) => level(self.snapshot, None, column, processes).map_or(Cell::Blank, Cell::Level),
            _ => cell(self.snapshot, self.mark, column, processes),
        }
    }

    fn row(&self, Pending { sibling, lines, group, outlier }: &Pending) -> Row {
        let (scope, first, summed) = (sibling.scope, sibling.members[0], self.summed(sibling));
        let moments = evenly(self.mark.map_or(0, |mark| mark.time_ns), self.snapshot.time_ns, TREND_POINTS);
        let members = Members::with_ids(self.snapshot, &sibling.members);
        let ranked = members.processes().iter().filter(|_| scope != Scope::All);
        Row {
            scope,
            group: if let Scope::Group(own) = scope { Some(own) } else { *group },
            lines: lines.clone(),
            first,
            processes: sibling.members.len(),
            exit: self.snapshot.processes[first].info.exit.filter(|_| matches!(scope, Scope::Process(_))),
            outlier: *outlier || matches!(scope, Scope::Process(id) if self.arrangement.odd.contains(&id)),
            ranks: ranked.filter_map(|process| self.snapshot.rank(&process.info)).collect(),
            cells: COLUMNS.map(|column| self.cell(column, scope, &summed)),
            trend: members.sizes(&moments),
        }
    }
}

/// Bytes of unknown fate take a column only where there are some.
pub fn any_unknown(snapshot: &Snapshot) -> bool {
    snapshot.processes.rows().iter().any(|process| Unknown.value(snapshot, process) > Some(0))
}

/// The sum of a column over some processes.
pub fn cell(snapshot: &Snapshot, mark: Option<&Mark>, column: Column, processes: &[(ProcessId, &Process)]) -> Cell {
    let bounds = || processes.iter().filter_map(|(_, process)| column.bounds(&process.counters));
    let is_uncounted = |(_, it): &(_, &Process)| it.counters.calls.is_some() && it.counters.counted_calls().is_none();
    // A sum without those that have only a range would pass for the whole.
    if bounds().next().is_some() && processes.iter().any(is_uncounted) {
        let is_total = mark.is_none() && column.accumulates();
        return bounds().reduce(Add::add).filter(|_| is_total).map_or(Cell::Unmeasured, Cell::Range);
    }
    let kind = if mark.is_some() && column.accumulates() { Cell::Change } else { Cell::Level };
    level(snapshot, mark, column, processes).map_or(Cell::Unmeasured, kind)
}

fn level(snapshot: &Snapshot, mark: Option<&Mark>, column: Column, all: &[(ProcessId, &Process)]) -> Option<Level> {
    Level::sum(all.iter().map(|&(id, process)| {
        let before = mark.and_then(|mark| mark.process(id)).filter(|_| column.accumulates());
        let before = before.map_or(Some(0), |counters| column.measure(counters))?;
        Some(Level { value: column.value(snapshot, process)? - before, exact: column.is_exact(&process.counters) })
    }))
}
