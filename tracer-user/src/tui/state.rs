//! What is on the screen, and how updates and the workers' answers change it. It knows nothing of terminals.

use std::sync::Arc;

use alloctop_core::analysis::process_table::Row;
use alloctop_core::analysis::{Arrangement, Column, Entry, Grouping, Mark, Scope, Selection, Weighing};
use alloctop_core::diagnosis::Finding;
use alloctop_core::format::safe;
use alloctop_core::model::{
    Control, LocationId, Metric, Mode, ProcessId, Snapshot, StackId, Targets, TraceInfo, Update,
};
use alloctop_core::report::{ReportOptions, Summary};
use alloctop_core::wording::processes;

use super::Look;
use super::explorer::Explorer;
use super::holders::Outline;
use super::navigation::{Layout, View};
use super::output::Output;
use super::queries::{Analysis, Question};
use super::replay::Replay;
use super::save::{Form, Order};
use super::source::Excerpts;

/// What can take the place of a view.
#[derive(Clone, Debug, PartialEq)]
pub enum Page {
    Help,
    Notices,
    Modes,
    Save(Form),
    Site(Box<Entry>),
    /// A stack of a process, with a sentence on what it did.
    Stack(StackId, ProcessId, String),
}

/// How far a text is scrolled, and how far it could be when it was last drawn.
#[derive(Clone, Copy, Default)]
pub struct Scroll {
    pub row: usize,
    pub furthest: usize,
}

#[derive(Default)]
pub struct State {
    pub look: Look,
    pub options: ReportOptions,
    /// All that has come, or the whole recording. Every id on the screen is one of its.
    pub latest: Arc<Snapshot>,
    /// What is shown instead: the moment of the pause, or an earlier one of the recording.
    pub held: Option<Arc<Snapshot>>,
    pub replay: Option<Replay>,

    pub mark: Option<Arc<Mark>>,
    /// Rises whenever the snapshot that is shown, or the mark, changes.
    pub edition: u64,

    pub analysis: Analysis,
    /// A key has asked for figures that `analysis` does not have yet.
    pub awaiting: bool,
    pub summary: Summary,
    pub excerpts: Excerpts,
    pub output: Option<Output>,
    pub own_warnings: Vec<String>,

    pub view: View,
    /// Where Esc leads, if not to the processes.
    pub came_from: Option<View>,
    pub page: Option<Page>,
    pub scroll: Scroll,
    pub scope: Scope,
    pub arrangement: Arrangement,
    pub selection: Selection,
    /// Until the user has chosen what stacks are ranked by, the top finding does.
    pub has_chosen_weighing: bool,
    pub layout: Layout,
    pub explorer: Explorer,
    pub outline: Outline,
    /// The cursors of the lists of stacks, findings and pins.
    pub entry: usize,
    pub finding: usize,
    pub pin: usize,
    /// The line that the cursor of the stacks goes to, once it is listed.
    pub sought: Option<LocationId>,
    /// Keys go to the filter.
    pub typing: bool,
    /// Stands in the footer until the next key.
    pub message: Option<String>,

    /// As last drawn.
    pub columns: Vec<Column>,
    pub is_wide: bool,

    /// Chosen by the user, and not yet passed on.
    pub controls: Vec<Control>,
    pub order: Option<Order>,
}

impl State {
    pub fn new(latest: Arc<Snapshot>, replay: Option<Replay>, options: &ReportOptions, look: Look) -> Self {
        let (folding, grouping, weighing) = (options.folding, options.grouping, usual_weighing(latest.trace.mode));
        let selection = Selection { folding, grouping, weighing, ..Selection::default() };
        let arrangement = Arrangement::usual(&latest.trace.targets);
        Self { look, options: options.clone(), latest, replay, selection, arrangement, ..Self::default() }
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        self.held.as_ref().unwrap_or(&self.latest)
    }

    /// What the timeline and the findings are about: all of a recording, wherever in it the user is.
    pub fn whole(&self) -> &Arc<Snapshot> {
        if self.replay.is_some() { &self.latest } else { self.snapshot() }
    }

    pub fn is_paused(&self) -> bool {
        self.held.is_some() && self.replay.is_none()
    }

    pub fn is_over(&self) -> bool {
        self.replay.is_some() || self.latest.ending.is_some()
    }

    /// In a recording, the mark may lie ahead.
    pub fn active_mark(&self) -> Option<&Arc<Mark>> {
        self.mark.as_ref().filter(|mark| mark.time_ns <= self.snapshot().time_ns)
    }

    pub fn views(&self) -> &'static [View] {
        use View::*;
        let all = &[Processes, Stacks, Timeline, Heap, Findings, Holders, Output];
        &all[..all.len() - usize::from(self.output.is_none())]
    }

    pub fn question(&self) -> Question {
        let tree = self.layout.direction().filter(|_| self.view == View::Stacks);
        let grouping = match self.view {
            // A tree must have every stack, and a glimpse has room for only a few lines.
            View::Stacks if tree.is_some() => Grouping::Stack,
            View::Stacks => self.selection.grouping,
            _ => Grouping::Line,
        };
        Question {
            scope: self.scope,
            arrangement: self.arrangement.clone(),
            selection: Selection { grouping, ..self.selection.clone() },
            tree,
            with_holders: self.view == View::Holders,
            with_counts: self.is_wide && self.view == View::Processes,
        }
    }

    /// The cursor's place in the table of processes.
    pub fn row_index(&self) -> usize {
        let table = &self.analysis.table;
        table.row_of(self.scope).or(table.row_of(table.scope)).unwrap_or(0)
    }

    pub fn row(&self) -> Option<&Row> {
        self.analysis.table.rows.get(self.row_index())
    }

    /// The processes in scope, as in "pid 101".
    pub fn scope_title(&self) -> String {
        let table = &self.analysis.table;
        match (table.scope, table.members.len()) {
            (_, 1) => processes::pids_of(&self.latest, &table.members),
            (Scope::Group(group), count) if group.has_exited() => format!("{count} exited processes"),
            (Scope::Group(_), count) => format!("{count} alike processes"),
            _ => "all processes".into(),
        }
    }

    pub fn selected_entry(&self) -> Option<&Entry> {
        self.analysis.ranking.entries.get(self.entry)
    }

    pub fn selected_finding(&self) -> Option<&Finding> {
        self.summary.findings.get(self.finding).map(|merged| &merged.finding)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.own_warnings.iter().chain(&self.analysis.status.warnings)
    }

    pub fn warn(&mut self, warning: &str) {
        self.own_warnings.push(safe(warning).into());
    }

    pub fn tell(&mut self, result: anyhow::Result<String>) {
        let text = result.unwrap_or_else(|error| format!("Not saved: {error:#}"));
        self.message = Some(safe(&text.replace("\n  ", ". ")).into());
    }

    pub fn take(&mut self, update: &Update) {
        let was = usual_weighing(self.latest.trace.mode);
        let is_everyone = |trace: &TraceInfo| trace.targets == Targets::Everyone;
        if update.trace.as_ref().is_some_and(is_everyone) && !is_everyone(&self.latest.trace) {
            self.arrangement = Arrangement::usual(&Targets::Everyone);
        }
        Arc::make_mut(&mut self.latest).apply(update);
        self.edition += u64::from(self.held.is_none());
        if was != usual_weighing(self.latest.trace.mode) {
            self.selection.weighing = usual_weighing(self.latest.trace.mode);
        }
    }

    pub fn arrive(&mut self, moment: Option<Snapshot>) {
        let Some(snapshot) = moment else {
            self.travel(|replay| replay.go_to(u64::MAX));
            self.message = Some("That moment cannot be read: the file has changed since it was opened.".into());
            return;
        };

        self.held = Some(Arc::new(snapshot));
        self.edition += 1;
    }

    /// A cursor that the user has moved stays with its place.
    pub fn install(&mut self, analysis: Analysis) {
        let entries = &analysis.ranking.entries;
        // A key changes with the folding and as names arrive; the site is the same place still.
        let find = |known: &Entry| {
            let same_site = || entries.iter().position(|entry| entry.merged.site == known.merged.site);
            let same_key = |entry: &Entry| entry.merged.key == known.merged.key && entry.lead == known.lead;
            entries.iter().position(same_key).or_else(same_site)
        };
        let followed = self.selected_entry().filter(|_| self.entry > 0).and_then(find);
        let seeking = self.replay.as_ref().is_some_and(Replay::is_seeking);
        let sought = self.sought.and_then(|lead| entries.iter().position(|entry| entry.lead == lead));
        self.sought.take_if(|_| !(self.awaiting || seeking || analysis.ranking.partial));
        self.entry = sought.or(followed).unwrap_or(self.entry).min(entries.len().saturating_sub(1));
        if let Some(Page::Site(shown)) = &mut self.page {
            match find(shown) {
                Some(index) => **shown = entries[index].clone(),
                None => shown.weight = 0,
            }
        }
        self.analysis = analysis;
    }

    pub fn conclude(&mut self, summary: Summary) {
        let identity = |finding: &Finding| (finding.cause(), finding.stack);
        let known = self.selected_finding().filter(|_| self.finding > 0).map(identity);
        let followed = summary.findings.iter().position(|new| Some(identity(&new.finding)) == known);
        self.finding = followed.unwrap_or(self.finding).min(summary.findings.len().saturating_sub(1));
        let telling = summary.first_problem().and_then(|problem| problem.focus.site);
        if let Some((_, weighing)) = telling.filter(|_| !self.has_chosen_weighing && self.view != View::Stacks) {
            self.selection.weighing = weighing;
        }
        self.arrangement.odd = summary.comparison.odd_processes().collect();
        (self.summary, self.edition) = (summary, self.edition + 1);
    }

    /// It follows the end, unless the user has scrolled away from there.
    pub fn catch_up_with_output(&mut self) -> bool {
        let follows = self.page.is_none() && self.scroll.row >= self.scroll.furthest;
        let changed = follows && self.output.as_mut().is_some_and(Output::catch_up);
        if changed {
            self.scroll.row = usize::MAX;
        }
        changed
    }
}

/// With no probes, page faults are what has stacks.
fn usual_weighing(mode: Mode) -> Weighing {
    Weighing::By(if mode == Mode::Light { Metric::Faults } else { Metric::Live })
}
