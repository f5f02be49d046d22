//! What is on the screen, and how updates and actions change it. It knows nothing of terminals.

use std::ops::ControlFlow;
use std::time::Instant;

use super::keys::{Action, Motion};
use super::stacks::{Ranking, TopStacks};
use crate::snapshot::query::{self, Branch, Place};
use crate::snapshot::totals::Outlook;
use crate::snapshot::{Mode, Process, ProcessId, Snapshot, Update};
use crate::views::format::safe;
use crate::views::{ReportOptions, labels};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    Processes,
    /// An index into the rankings.
    Ranking(usize),
}

const PANEL_ORDER: [Focus; 3] = [Focus::Processes, Focus::Ranking(0), Focus::Ranking(1)];

/// What can take the place of the panels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    Help,
    Notices,
    Modes,
    Breakdown,
    Stack(Place),
}

/// How far a page is scrolled, and how far it could be when it was last drawn.
#[derive(Clone, Copy, Default)]
pub struct Scroll {
    pub row: usize,
    pub furthest: usize,
}

pub struct State {
    latest: Snapshot,
    /// What is shown while the view is paused.
    frozen: Option<Snapshot>,
    /// False for a recording.
    pub live: bool,
    own_warnings: Vec<String>,
    pub hint: Option<String>,
    pub warnings: Vec<String>,
    pub tree: Vec<Branch>,
    /// Of the whole tree.
    pub outlook: Outlook,
    outlook_is_stale: bool,
    /// Chosen by the user, and not yet passed on.
    pub asked_mode: Option<Mode>,
    pub hide_exited: bool,
    selected: Option<ProcessId>,
    pub stacks: TopStacks,
    pub focus: Focus,
    pub page: Option<Page>,
    pub scroll: Scroll,
}

impl State {
    pub fn new(snapshot: Snapshot, options: &ReportOptions, live: bool) -> Self {
        let mut stacks = TopStacks::new(options);
        stacks.rank_faults(snapshot.trace.mode == Mode::Light);
        Self {
            latest: snapshot,
            frozen: None,
            live,
            own_warnings: Vec::new(),
            hint: None,
            warnings: Vec::new(),
            tree: Vec::new(),
            outlook: Outlook::default(),
            outlook_is_stale: true,
            asked_mode: None,
            hide_exited: false,
            selected: None,
            stacks,
            focus: Focus::Processes,
            page: None,
            scroll: Scroll::default(),
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        self.frozen.as_ref().unwrap_or(&self.latest)
    }

    pub fn is_paused(&self) -> bool {
        self.frozen.is_some()
    }

    pub fn is_over(&self) -> bool {
        !self.live || self.latest.ending.is_some()
    }

    pub fn process(&self) -> Option<&Process> {
        self.selected.map(|id| &self.snapshot().processes[id])
    }

    /// The selected process's row in the tree.
    pub fn row(&self) -> Option<usize> {
        self.tree.iter().position(|branch| Some(branch.process) == self.selected)
    }

    /// The ranking that has the focus, else the first.
    pub fn ranking(&self) -> &Ranking {
        &self.stacks.rankings[if let Focus::Ranking(index) = self.focus { index } else { 0 }]
    }

    pub fn take(&mut self, update: &Update) {
        let was_light = self.latest.trace.mode == Mode::Light;
        self.latest.apply(update);
        self.outlook_is_stale |= !self.is_paused();
        if was_light != (self.latest.trace.mode == Mode::Light) {
            self.stacks.rank_faults(!was_light);
        }
        self.stacks.forget_renamed(&self.latest, update);
    }

    pub fn warn(&mut self, warning: &str) {
        self.own_warnings.push(safe(warning).into());
    }

    /// Brings all that is derived from the snapshot up to date. Stacks that do not make the deadline come next time.
    pub fn refresh(&mut self, deadline: Option<Instant>) {
        let snapshot = self.frozen.as_ref().unwrap_or(&self.latest);
        if std::mem::take(&mut self.outlook_is_stale) {
            self.outlook = Outlook::of_tree(snapshot);
        }
        self.warnings = [self.own_warnings.clone(), labels::warnings(snapshot)].concat();
        self.warnings.extend(self.hint.clone());
        self.tree = query::tree(snapshot, |id| !self.hide_exited || snapshot.processes[id].info.exit.is_none());
        if self.row().is_none() {
            self.selected = self.tree.first().map(|branch| branch.process);
        }
        self.stacks.refresh(snapshot, self.selected, deadline);
        if let Some(Page::Stack(shown)) = &mut self.page {
            // A key changes with the folding and as names arrive; the site is the same place still.
            let find = |same: &dyn Fn(&Place) -> bool| self.stacks.places.iter().copied().find(same);
            let same = find(&|place| place.key == shown.key).or_else(|| find(&|place| place.site == shown.site));
            *shown = same.unwrap_or(*shown);
        }
    }

    /// Breaks when the user quits.
    pub fn act(&mut self, action: Action) -> ControlFlow<()> {
        match action {
            Action::Quit => return ControlFlow::Break(()),
            Action::Move(motion) => self.step(motion),
            Action::Help => self.toggle(Page::Help),
            Action::Notices => self.toggle(Page::Notices),
            Action::Breakdown => self.toggle(Page::Breakdown),
            Action::Faults => self.stacks.rank_faults(!self.stacks.ranks_faults()),
            Action::Modes if !self.is_over() => self.toggle(Page::Modes),
            Action::Switch(mode) if self.page == Some(Page::Modes) => (self.asked_mode, self.page) = (Some(mode), None),
            Action::Modes | Action::Switch(_) => {}
            Action::Back | Action::Open if self.page.is_some() => self.page = None,
            Action::Back => self.focus = Focus::Processes,
            Action::Open => self.open(),
            Action::NextPanel => self.turn(1),
            Action::PreviousPanel => self.turn(PANEL_ORDER.len() - 1),
            Action::Group => self.stacks.toggle_grouping(),
            Action::Fold => self.stacks.cycle_folding(),
            Action::Imports => self.stacks.imports ^= true,
            Action::Exited => self.hide_exited ^= true,
            Action::Pause => self.toggle_pause(),
        }
        ControlFlow::Continue(())
    }

    fn step(&mut self, motion: Motion) {
        match (self.page, self.focus) {
            (None, Focus::Ranking(index)) => self.stacks.rankings[index].step(motion),
            (None, Focus::Processes) | (Some(Page::Breakdown), _) => {
                let row = motion.apply(self.row().unwrap_or(0), self.tree.len());
                self.selected = self.tree.get(row).map(|branch| branch.process);
            }
            (Some(_), _) => self.scroll.row = motion.apply(self.scroll.row, self.scroll.furthest + 1),
        }
    }

    fn toggle(&mut self, page: Page) {
        self.page = (self.page != Some(page)).then_some(page);
        self.scroll = Scroll::default();
    }

    fn open(&mut self) {
        // Several keys may have come since the last refresh.
        self.refresh(Some(Instant::now()));
        match (self.focus, self.ranking().selected()) {
            (Focus::Processes, _) => self.turn(1),
            (_, Some(&place)) => self.toggle(Page::Stack(place)),
            (_, None) => {}
        }
    }

    fn turn(&mut self, panels: usize) {
        let index = PANEL_ORDER.iter().position(|&focus| focus == self.focus).unwrap_or(0);
        self.focus = PANEL_ORDER[(index + panels) % PANEL_ORDER.len()];
        self.page = None;
    }

    fn toggle_pause(&mut self) {
        if self.frozen.take().is_some() {
            self.stacks.forget_all();
            self.outlook_is_stale = true;
        } else if !self.is_over() {
            self.frozen = Some(self.latest.clone());
        }
    }
}
