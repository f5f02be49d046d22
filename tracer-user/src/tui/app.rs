//! The TUI without its terminal: the state, and the workers that keep it up to date.
//!
//! Workers borrow the one snapshot, so updates wait until all have given it back.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alloctop_core::model::{Ending, LocationId, Snapshot, Update};
use alloctop_core::report::{ReportOptions, Summary};
use alloctop_trace::os::cpu_time;
use anyhow::Result;
use ratatui::Frame;
use ratatui::crossterm::event::KeyEvent;

use super::navigation::View;
use super::queries::{Analysis, Job, Queries, Question};
use super::replay::{Recording, Replay};
use super::source::{Lookup, SourceReader, SourceRequest, Spot};
use super::state::State;
use super::worker::Worker;
use super::{Look, panels, save};

/// How long a key waits for its figures. After that the screen answers without them, and they follow.
const KEY_PATIENCE: Duration = Duration::from_millis(15);
/// A live trace is diagnosed this often at most, and with no more than one part in so many of a core.
const DIAGNOSIS_INTERVAL: Duration = Duration::from_secs(2);
const DIAGNOSIS_PARTS: u32 = 20;

pub struct App {
    pub(super) state: State,
    updates: Vec<Update>,
    renamed: Vec<LocationId>,
    queries: Worker<Job, Analysis>,
    /// The last question and edition that `queries` was given.
    asked: Option<(Question, u64)>,
    diagnoser: Worker<Arc<Snapshot>, (Summary, Duration)>,
    /// The time and the ending of the last snapshot that `diagnoser` was given.
    diagnosed: Option<(u64, Option<Ending>)>,
    next_diagnosis: Instant,
    source_reader: Worker<SourceRequest, Vec<(Spot, Lookup)>>,
    saver: Worker<save::Order, Result<String>>,
}

impl App {
    pub fn live(options: &ReportOptions, look: Look) -> io::Result<Self> {
        Self::new(State::new(Arc::default(), None, options, look), Summary::of)
    }

    pub fn recorded(recording: Recording, options: &ReportOptions, look: Look) -> io::Result<Self> {
        let (replay, whole) = Replay::start(recording)?;
        Self::new(State::new(whole, Some(replay), options, look), Summary::of)
    }

    pub(super) fn new(state: State, diagnose: impl Fn(&Snapshot) -> Summary + Send + 'static) -> io::Result<Self> {
        let (mut queries, mut source_reader) = (Queries::default(), SourceReader::default());
        Ok(Self {
            state,
            updates: Vec::new(),
            renamed: Vec::new(),
            queries: Worker::start("tui-analyst", move |job| queries.answer(job))?,
            asked: None,
            diagnoser: Worker::start("tui-diagnosis", move |it: Arc<Snapshot>| cpu_time::taken_by(|| diagnose(&it)))?,
            diagnosed: None,
            next_diagnosis: Instant::now(),
            source_reader: Worker::start("tui-source", move |request| source_reader.run(request))?,
            saver: Worker::start("tui-save", save::Order::carry_out)?,
        })
    }

    pub fn take(&mut self, update: Update) {
        self.updates.push(update);
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        panels::draw(frame, &mut self.state);
        self.state.look.finish(frame.buffer_mut());
    }

    /// Breaks when the user quits.
    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let deadline = Instant::now() + KEY_PATIENCE;
        let before = (self.state.question(), self.state.edition);
        self.state.press(key)?;
        if before != (self.state.question(), self.state.edition) {
            self.state.awaiting = true;
        }
        while self.state.awaiting && Instant::now() < deadline {
            self.ask();
            self.hear(deadline.saturating_duration_since(Instant::now()));
        }
        ControlFlow::Continue(())
    }

    /// Takes in what the workers have finished and gives them what is due. Tells whether the screen has changed.
    pub fn advance(&mut self) -> bool {
        let mut changed = self.hear(Duration::ZERO) | self.collect();
        if self.queries.is_idle() && self.diagnoser.is_idle() {
            for update in std::mem::take(&mut self.updates) {
                self.renamed.extend(update.names.iter().map(|(location, _)| *location));
                self.state.take(&update);
            }
        }
        self.ask();
        self.start_workers();
        if self.state.view == View::Output && !self.state.is_paused() {
            changed |= self.state.catch_up_with_output();
        }
        changed
    }

    /// Whether the screen will stay as it is until the next key or update.
    pub fn is_settled(&self) -> bool {
        let idle = self.queries.is_idle() && self.diagnoser.is_idle() && self.saver.is_idle();
        let seeking = self.state.replay.as_ref().is_some_and(Replay::is_seeking);
        let sources = !self.source_reader.is_idle() || self.state.excerpts.are_wanted();
        idle && !seeking && !sources && self.updates.is_empty() && !self.has_new_question()
    }

    /// Whether the figures on the screen are those that the last key asked for.
    pub fn has_answered(&self) -> bool {
        !self.state.awaiting
    }

    pub(super) fn finish_saving(mut self) -> Result<()> {
        let under_way = self.saver.take(Duration::MAX).transpose();
        let waiting = self.state.order.take().map(save::Order::carry_out).transpose();
        under_way.and(waiting).map(drop)
    }

    fn has_new_question(&self) -> bool {
        self.asked != Some((self.state.question(), self.state.edition))
    }

    fn ask(&mut self) {
        let state = &self.state;
        if !self.queries.is_idle() || !(self.has_new_question() || state.analysis.ranking.partial) {
            return;
        }
        self.asked = Some((state.question(), state.edition));
        self.queries.give(Job {
            question: state.question(),
            edition: state.edition,
            snapshot: Arc::clone(state.snapshot()),
            whole: Arc::clone(state.whole()),
            mark: state.active_mark().cloned(),
            outlook: state
                .summary
                .only()
                .filter(|_| Arc::ptr_eq(state.snapshot(), &state.latest))
                .map(|it| it.outlook.clone()),
            renamed: if state.is_paused() { Vec::new() } else { std::mem::take(&mut self.renamed) },
        });
    }

    fn hear(&mut self, patience: Duration) -> bool {
        let Some(analysis) = self.queries.take(patience) else { return false };
        self.state.awaiting &= self.has_new_question();
        self.state.install(analysis);
        true
    }

    fn collect(&mut self) -> bool {
        let state = &mut self.state;
        let moment = state.replay.as_mut().and_then(|replay| replay.take(Duration::ZERO)).map(|it| state.arrive(it));
        let diagnosis = self.diagnoser.take(Duration::ZERO).map(|(summary, took)| {
            self.next_diagnosis = Instant::now() + DIAGNOSIS_INTERVAL.max(took * DIAGNOSIS_PARTS);
            state.conclude(summary);
        });
        let excerpts = self.source_reader.take(Duration::ZERO).filter(|found| !found.is_empty());
        let excerpts = excerpts.map(|found| state.excerpts.take(found));
        let saved = self.saver.take(Duration::ZERO).map(|result| state.tell(result));
        [moment, diagnosis, excerpts, saved].contains(&Some(()))
    }

    fn start_workers(&mut self) {
        let state = &mut self.state;
        let is_still = state.is_over() || state.is_paused();
        let edition = (state.whole().time_ns, state.whole().ending);
        let is_due = self.diagnosed != Some(edition) && (is_still || Instant::now() >= self.next_diagnosis);
        let diagnosing = is_due && self.diagnoser.is_idle() && !state.whole().processes.is_empty();
        if diagnosing {
            self.diagnosed = Some(edition);
            self.diagnoser.give(Arc::clone(state.whole()));
        }
        // The source reader must meet each process while it runs, whether or not a line is wanted yet.
        if self.source_reader.is_idle() && (diagnosing || state.excerpts.are_wanted()) {
            let live = !state.is_over();
            self.source_reader.give(state.excerpts.request(&state.latest, live));
        }

        if let Some(order) = state.order.take_if(|_| self.saver.is_idle()) {
            self.saver.give(order);
        }
    }
}
