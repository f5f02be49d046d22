//! All that is worked out from a snapshot before it is drawn. It runs on a thread of its own, and what it hands over
//! is small or shared, so drawing takes the same time however large the trace is.

pub mod calls;
pub mod course;
mod families;
pub mod paths;
pub mod ranking;
pub mod roster;

use std::sync::Arc;
use std::time::{Duration, Instant};

use alloctop_core::model::members::{Members, evenly};
use alloctop_core::model::totals::{Outlook, worst_cost};
use alloctop_core::model::{Id, LocationId, Metric, ProcessFigures, ProcessId, SiteFigures, SiteId, Snapshot};
use calls::{CallTree, Direction};
use course::{Course, POINTS};
pub use families::Scope;
use paths::Paths;
use ranking::{Ranking, Selection, Weighing};
use roster::{Arrangement, Roster};

use crate::views::labels;

/// How long new stacks are read before an answer is given with those that are known.
const LEARNING_SLICE: Duration = Duration::from_millis(20);

/// The figures at the moment that the user marked.
pub struct Mark {
    pub time_ns: u64,
    processes: Vec<ProcessFigures>,
    sites: Vec<SiteFigures>,
}

impl Mark {
    pub fn of(snapshot: &Snapshot) -> Self {
        let processes = snapshot.processes.rows().iter().map(|process| process.figures.clone()).collect();
        let sites = snapshot.sites.rows().iter().map(|(_, figures)| *figures).collect();
        Self { time_ns: snapshot.time_ns, processes, sites }
    }

    fn process(&self, id: ProcessId) -> Option<&ProcessFigures> {
        self.processes.get(id.index())
    }

    fn site(&self, id: SiteId) -> Option<&SiteFigures> {
        self.sites.get(id.index())
    }
}

/// What the user wants to see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Question {
    pub scope: Scope,
    pub arrangement: Arrangement,
    pub selection: Selection,
    pub tree: Option<Direction>,
    /// There is room for a ranking by count beside the chosen one.
    pub with_counts: bool,
}

pub struct Job {
    pub question: Question,
    /// Differs whenever any of what follows does.
    pub edition: u64,
    pub snapshot: Arc<Snapshot>,
    /// What the timeline shows: all of a recording, and otherwise `snapshot`.
    pub whole: Arc<Snapshot>,
    pub mark: Option<Arc<Mark>>,
    /// Since the last job.
    pub renamed: Vec<LocationId>,
}

/// The trace as a whole.
#[derive(Default)]
pub struct Summary {
    pub outlook: Outlook,
    /// The tree's PSS now or, if nothing runs, at its largest.
    pub size: Option<u64>,
    pub running: usize,
    pub exited: usize,
    pub cost: Option<f64>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Analysis {
    pub summary: Arc<Summary>,
    pub roster: Arc<Roster>,
    pub course: Arc<Course>,
    pub ranking: Arc<Ranking>,
    pub counts: Option<Arc<Ranking>>,
    pub calls: Option<Arc<CallTree>>,
}

/// Remembers its last value, and what that was made from.
struct Memo<Key, Value>(Option<(Key, Arc<Value>)>);

impl<Key, Value> Default for Memo<Key, Value> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Key: PartialEq, Value> Memo<Key, Value> {
    fn get(&mut self, key: Key, make: impl FnOnce() -> Value) -> Arc<Value> {
        self.0.take_if(|(known, _)| *known != key);
        Arc::clone(&self.0.get_or_insert_with(|| (key, Arc::new(make()))).1)
    }
}

type RankingKey = (u64, Scope, Selection, u64);

#[derive(Default)]
pub struct Analyst {
    /// One for each folding, so that going back to one is quick.
    paths: [Paths; 3],
    summary: Memo<u64, Summary>,
    roster: Memo<(u64, Scope, Arrangement), Roster>,
    course: Memo<(u64, Vec<ProcessId>), Course>,
    ranking: Memo<RankingKey, Ranking>,
    counts: Memo<RankingKey, Ranking>,
    calls: Memo<(RankingKey, Direction), CallTree>,
}

impl Analyst {
    pub fn answer(&mut self, Job { question, edition, snapshot, whole, mark, renamed }: Job) -> Analysis {
        let (snapshot, mark) = (&*snapshot, mark.as_deref());
        let summary = self.summary.get(edition, || summarise(snapshot, &whole));
        let roster = self.roster.get((edition, question.scope, question.arrangement.clone()), || {
            Roster::new(snapshot, mark, &summary, &question.arrangement, question.scope)
        });
        let (scope, members) = (roster.scope, &roster.members);
        let course = self.course.get((edition, members.clone()), || {
            let ids = (scope != Scope::All).then_some(&members[..]);
            Course::new(ids, snapshot, &whole, mark.map(|mark| mark.time_ns))
        });

        self.paths.iter_mut().for_each(|paths| paths.forget(&snapshot.stacks, &renamed));
        let paths = &mut self.paths[question.selection.folding as usize];
        let sites = ranking::sites_of(snapshot, members);
        let complete = paths.learn(snapshot, &sites, &question.selection, Instant::now() + LEARNING_SLICE);
        let key = |selection: &Selection| (edition, scope, selection.clone(), paths.learnt());
        let rank = |selection: &Selection| Ranking::new(snapshot, mark, paths, &sites, selection, complete);
        let ranking = self.ranking.get(key(&question.selection), || rank(&question.selection));
        let counts = question.with_counts.then(|| {
            let selection = Selection { weighing: Weighing::By(Metric::Count), ..question.selection.clone() };
            self.counts.get(key(&selection), || rank(&selection))
        });
        let calls = question.tree.map(|direction| {
            self.calls.get((key(&question.selection), direction), || CallTree::new(paths, &ranking, direction))
        });
        Analysis { summary, roster, course, ranking, counts, calls }
    }
}

fn summarise(snapshot: &Snapshot, whole: &Snapshot) -> Summary {
    let running = snapshot.processes.rows().iter().filter(|process| process.info.exit.is_none()).count();
    let moments = if running > 0 { vec![snapshot.time_ns] } else { evenly(0, snapshot.time_ns, POINTS) };
    Summary {
        size: Members::all(snapshot).sizes(&moments).into_iter().flatten().max(),
        outlook: Outlook::of_tree(snapshot),
        running,
        exited: snapshot.processes.len() - running,
        cost: worst_cost(snapshot),
        warnings: labels::warnings(whole),
    }
}
