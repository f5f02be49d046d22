//! Asks the analysis for what the screen shows, and keeps the answers. It runs on a thread of its own, and what it
//! hands over is small or shared, so drawing takes the same time however large the trace is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alloctop_core::analysis::timeline::worst_cost;
use alloctop_core::analysis::{
    Arrangement, CallTree, Direction, Mark, Outlook, Paths, ProcessTable, Ranking, Scope, Selection, Timeline,
    Weighing, ranking,
};
use alloctop_core::model::{LocationId, Metric, ProcessId, Snapshot};
use alloctop_core::report::{Answer, holders};
use alloctop_core::wording::warnings;

/// How long new stacks are read before an answer is given with those that are known.
const READING_SLICE: Duration = Duration::from_millis(20);

/// What the user wants to see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Question {
    pub scope: Scope,
    pub arrangement: Arrangement,
    pub selection: Selection,
    pub tree: Option<Direction>,
    /// There is room for a ranking by count beside the chosen one.
    pub with_counts: bool,
    pub with_holders: bool,
}

pub struct Job {
    pub question: Question,
    /// Differs whenever any of what follows does.
    pub edition: u64,
    pub snapshot: Arc<Snapshot>,
    /// What the timeline shows: all of a recording, and otherwise `snapshot`.
    pub whole: Arc<Snapshot>,
    pub mark: Option<Arc<Mark>>,
    /// As the diagnosis has it, if that is of `snapshot`.
    pub outlook: Option<Outlook>,
    /// Since the last job.
    pub renamed: Vec<LocationId>,
}

/// The trace as a whole.
#[derive(Default)]
pub struct Status {
    pub outlook: Outlook,
    pub running: usize,
    pub exited: usize,
    pub cost: Option<f64>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Analysis {
    pub status: Arc<Status>,
    pub table: Arc<ProcessTable>,
    pub timeline: Arc<Timeline>,
    pub ranking: Arc<Ranking>,
    pub counts: Option<Arc<Ranking>>,
    pub calls: Option<Arc<CallTree>>,
    pub holders: Option<Arc<Vec<Answer>>>,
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
pub struct Queries {
    /// One for each folding, so that going back to one is quick.
    paths: [Paths; 3],
    status: Memo<u64, Status>,
    table: Memo<(u64, Scope, Arrangement), ProcessTable>,
    timeline: Memo<(u64, Vec<ProcessId>), Timeline>,
    ranking: Memo<RankingKey, Ranking>,
    counts: Memo<RankingKey, Ranking>,
    calls: Memo<(RankingKey, Direction), CallTree>,
    holders: Memo<(u64, Scope), Vec<Answer>>,
}

impl Queries {
    pub fn answer(&mut self, Job { question, edition, snapshot, whole, mark, outlook, renamed }: Job) -> Analysis {
        let (snapshot, mark) = (&*snapshot, mark.as_deref());
        let status = self.status.get(edition, || status_of(snapshot, &whole, outlook));
        let table = self.table.get((edition, question.scope, question.arrangement.clone()), || {
            ProcessTable::new(snapshot, mark, &status.outlook, &question.arrangement, question.scope)
        });
        let (scope, members) = (table.scope, &table.members);
        let timeline = self.timeline.get((edition, members.clone()), || {
            let ids = (scope != Scope::All).then_some(&members[..]);
            Timeline::new(ids, snapshot, &whole, mark.map(|mark| mark.time_ns))
        });

        self.paths.iter_mut().for_each(|paths| paths.forget(&snapshot.stacks, &renamed));
        let paths = &mut self.paths[question.selection.folding as usize];
        let sites = ranking::sites_of(snapshot, members);
        let deadline = Instant::now() + READING_SLICE;
        let complete = ranking::read_stacks(paths, snapshot, &sites, &question.selection, || Instant::now() > deadline);
        let key = |selection: &Selection| (edition, scope, selection.clone(), paths.added);
        let rank = |selection: &Selection| Ranking::new(snapshot, mark, paths, &sites, selection, complete);
        let ranking = self.ranking.get(key(&question.selection), || rank(&question.selection));
        let counts = question.with_counts.then(|| {
            let selection = Selection { weighing: Weighing::By(Metric::Count), ..question.selection.clone() };
            self.counts.get(key(&selection), || rank(&selection))
        });
        let calls = question.tree.map(|direction| {
            self.calls.get((key(&question.selection), direction), || CallTree::new(paths, &ranking, direction))
        });
        let holders = (question.with_holders)
            .then(|| self.holders.get((edition, scope), || holders::among(snapshot, members.iter().copied())));
        Analysis { status, table, timeline, ranking, counts, calls, holders }
    }
}

fn status_of(snapshot: &Snapshot, whole: &Snapshot, diagnosed: Option<Outlook>) -> Status {
    let mut outlook = Outlook::of_tree(snapshot);
    if let Some(Outlook { trend, time_left, .. }) = diagnosed {
        (outlook.trend, outlook.time_left) = (trend, time_left);
    }
    let running = snapshot.running().count();
    Status {
        outlook,
        running,
        exited: snapshot.processes.len() - running,
        cost: worst_cost(snapshot),
        warnings: warnings::of(whole),
    }
}
