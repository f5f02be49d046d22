//! How keys change the state.

use std::ops::ControlFlow;
use std::sync::Arc;

use alloctop_core::analysis::{CallTree, Folding, Grouping, Mark, Scope, Weighing};
use alloctop_core::format::{bytes, counted};
use alloctop_core::model::{Control, Metric};
use ratatui::crossterm::event::{KeyCode, KeyEvent};

use super::keys::{self, Action};
use super::navigation::{Layout, Motion, Side, View};
use super::replay::Replay;
use super::save::Form;
use super::state::{Page, Scroll, State};

const FOLDINGS: [Folding; 3] = [Folding::Plumbing, Folding::Libraries, Folding::None];

impl State {
    /// Breaks when the user quits.
    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        self.message = None;
        if matches!(self.page, Some(Page::Save(_))) {
            self.fill_in(key);
        } else if !(self.typing && self.type_filter(key)) {
            return keys::action(key).map_or(ControlFlow::Continue(()), |action| self.act(action));
        }
        ControlFlow::Continue(())
    }

    fn act(&mut self, action: Action) -> ControlFlow<()> {
        match action {
            Action::Quit => return ControlFlow::Break(()),
            Action::Move(motion) => self.step(motion),
            Action::Sideways(way) => self.step_sideways(way),
            Action::Turn(way) => self.show(way.around(self.views(), self.view)),
            Action::Show(view) if self.views().contains(&view) => self.show(view),
            Action::Show(_) => self.say("Only a command that alloctop started has its output here."),
            Action::Back | Action::Open if self.page.is_some() => self.turn_to(None),
            Action::Open => self.open(),
            Action::Back => self.go_back(),
            Action::Process(way) => self.step_process(if way == Side::On { Motion::Down } else { Motion::Up }),
            Action::Filter => {
                match self.view {
                    View::Stacks | View::Holders => self.turn_to(None),
                    _ => self.show(View::Processes),
                }
                self.typing = true;
            }
            Action::Sort(way) if self.view == View::Processes => {
                self.arrangement.sort = way.around(&self.columns, self.arrangement.sort);
            }
            Action::Sort(way) if self.view == View::Stacks => {
                self.weigh(way.around(Weighing::offered(self.snapshot()), self.selection.weighing));
            }
            Action::Reverse if self.view == View::Processes => self.arrangement.reversed ^= true,
            Action::Layout if self.view == View::Processes => self.arrangement.flat ^= true,
            Action::Layout if self.view == View::Stacks => self.lay_out(Side::On.around(&Layout::ALL, self.layout)),
            Action::Layout if self.view == View::Holders => {
                self.outline.shows_types ^= true;
                self.turn_to(None);
            }
            Action::Unfold(open) if self.view == View::Holders => self.unfold_holder(Some(open)),
            Action::Unfold(open) => self.unfold(open),
            Action::Breakdown if self.view == View::Timeline && self.page.is_none() => self.go_back(),
            Action::Breakdown => self.visit(View::Timeline),
            Action::Faults => {
                let ring = [Metric::Faults, Metric::Cow, Metric::Live].map(Weighing::By);
                self.weigh(Side::On.around(&ring, self.selection.weighing));
            }
            Action::Group => {
                if self.view != View::Stacks {
                    self.visit(View::Stacks);
                }
                if self.layout != Layout::List {
                    self.lay_out(Layout::List);
                }
                self.selection.grouping = Side::On.around(&[Grouping::Stack, Grouping::Line], self.selection.grouping);
            }
            Action::Fold => {
                self.selection.folding = Side::On.around(&FOLDINGS, self.selection.folding);
                self.explorer = Default::default();
            }
            Action::Imports => (self.selection.imports, self.entry) = (!self.selection.imports, 0),
            Action::Exited => self.arrangement.hide_exited ^= true,
            Action::Mark => self.toggle_mark(),
            Action::Pause => self.toggle_pause(),
            Action::Scrub(hundredths) => self.travel(|replay| replay.scrub(hundredths)),
            Action::Save => self.turn_to(Some(Page::Save(Form::new(self.snapshot(), self.replay.is_some())))),
            Action::Help => self.toggle(Page::Help),
            Action::Notices => self.toggle(Page::Notices),
            Action::Modes if !self.is_over() => self.toggle(Page::Modes),
            Action::Switch(mode) if self.page == Some(Page::Modes) => {
                self.controls.push(Control::Mode(mode));
                self.page = None;
            }
            Action::TraceCalls(on) => self.trace_calls(on),
            Action::Modes | Action::Switch(_) | Action::Sort(_) | Action::Reverse | Action::Layout => {}
        }
        ControlFlow::Continue(())
    }

    pub fn say(&mut self, text: &str) {
        self.message = Some(text.into());
    }

    fn trace_calls(&mut self, on: bool) {
        let table = Arc::clone(&self.analysis.table);
        let infos = table.members.iter().map(|&id| &self.latest.processes[id].info);
        let pids: Vec<u32> = infos.filter(|info| info.exit.is_none()).map(|info| info.pid).collect();
        if self.is_over() || pids.is_empty() {
            self.say("Only a process that is being traced has calls to trace.");
        } else if table.scope == Scope::All && pids.len() > 1 {
            self.say("Select a process first. m switches the mode of all.");
        } else {
            self.controls.extend(pids.into_iter().map(|pid| Control::Calls { pid, on }));
            let (verb, whom) = (if on { "Tracing" } else { "No longer tracing" }, self.scope_title());
            self.say(&format!("{verb} the allocator calls of {whom}, with all descendants."));
        }
    }

    pub fn filter(&mut self) -> &mut String {
        match self.view {
            View::Stacks => &mut self.selection.filter,
            View::Holders => &mut self.outline.filter,
            _ => &mut self.arrangement.filter,
        }
    }

    /// Tells whether the key was for the filter. Any other ends the typing, and then does what it always does.
    fn type_filter(&mut self, key: KeyEvent) -> bool {
        if key.code == KeyCode::Esc {
            self.filter().clear();
        }
        self.typing = keys::edit(self.filter(), key);
        self.typing || matches!(key.code, KeyCode::Enter | KeyCode::Esc)
    }

    fn show(&mut self, view: View) {
        (self.view, self.came_from) = (view, None);
        self.turn_to(None);
    }

    /// Like `show`, and Esc comes back.
    pub fn visit(&mut self, view: View) {
        let from = self.view;
        self.show(view);
        self.came_from = Some(from).filter(|from| *from != view);
    }

    pub fn turn_to(&mut self, page: Option<Page>) {
        let row = if page.is_none() && self.view == View::Output { usize::MAX } else { 0 };
        (self.page, self.scroll) = (page, Scroll { row, furthest: 0 });
    }

    fn toggle(&mut self, page: Page) {
        self.turn_to(Some(page).filter(|page| self.page.as_ref() != Some(page)));
    }

    fn go_back(&mut self) {
        if self.view == View::Stacks && self.layout == Layout::Flame && self.explorer.zoom_out() {
            return;
        }
        match matches!(self.view, View::Processes | View::Stacks | View::Holders) && !self.filter().is_empty() {
            true => self.filter().clear(),
            false => self.show(self.came_from.unwrap_or_default()),
        }
    }

    /// The tree of calls, if one is on the screen.
    pub fn calls(&self) -> Option<Arc<CallTree>> {
        let shown = self.view == View::Stacks && self.page.is_none();
        self.analysis.calls.clone().filter(|tree| shown && Some(tree.direction) == self.layout.direction())
    }

    fn step(&mut self, motion: Motion) {
        let scrolled = motion.apply(self.scroll.row.min(self.scroll.furthest), self.scroll.furthest + 1);
        match (self.view, self.calls()) {
            _ if self.page.is_some() => self.scroll.row = scrolled,
            (_, Some(tree)) if self.layout == Layout::Flame => self.explorer.step_in_flame(&tree, motion),
            (_, Some(tree)) => self.explorer.step_in_outline(&tree, motion),
            (View::Processes | View::Timeline, _) => self.step_process(motion),
            (View::Stacks, _) => self.entry = motion.apply(self.entry, self.analysis.ranking.entries.len()),
            (View::Heap, _) => {
                self.pin = motion.apply(self.pin, self.heap().map_or(0, |(_, heap)| self.pins(heap).len()));
            }
            (View::Findings, _) if matches!(motion, Motion::Up | Motion::Down) => {
                // Down reads a finding to its end before it goes to the next.
                let next = motion.apply(self.finding, self.summary.findings.len());
                match scrolled == self.scroll.row && next != self.finding {
                    true => (self.finding, self.scroll.row) = (next, 0),
                    false => self.scroll.row = scrolled,
                }
            }
            (View::Findings, _) => {
                self.scroll.row = 0;
                self.finding = match motion {
                    Motion::PageUp => self.finding.saturating_sub(1),
                    Motion::PageDown => Motion::Down.apply(self.finding, self.summary.findings.len()),
                    _ => motion.apply(self.finding, self.summary.findings.len()),
                }
            }
            (View::Holders, _) if !self.outline.shows_types => {
                self.analysis
                    .holders
                    .iter()
                    .flat_map(|it| it.first())
                    .for_each(|it| self.outline.step(&it.holdings, motion));
            }
            (View::Holders | View::Output, _) => self.scroll.row = scrolled,
        }
    }

    fn step_process(&mut self, motion: Motion) {
        let rows = &self.analysis.table.rows;
        if let Some(row) = rows.get(motion.apply(self.row_index(), rows.len())) {
            (self.scope, self.entry, self.pin) = (row.scope, 0, 0);
        }
    }

    fn step_sideways(&mut self, way: Side) {
        match self.calls() {
            Some(tree) if self.layout == Layout::Flame => self.explorer.step_sideways(&tree, way),
            Some(tree) => self.explorer.unfold(&tree, Some(way == Side::On)),
            None if self.view == View::Holders && self.page.is_none() && !self.outline.shows_types => {
                self.unfold_holder(Some(way == Side::On));
            }
            None => self.show(way.around(self.views(), self.view)),
        }
    }

    fn unfold_holder(&mut self, wanted: Option<bool>) {
        self.analysis.holders.iter().flat_map(|it| it.first()).for_each(|it| self.outline.unfold(&it.holdings, wanted));
    }

    fn unfold(&mut self, open: bool) {
        match (self.calls(), self.row().and_then(|row| row.group)) {
            (Some(tree), _) if self.layout == Layout::Flame && open => self.explorer.zoom_in(&tree),
            (Some(_), _) if self.layout == Layout::Flame => _ = self.explorer.zoom_out(),
            (Some(tree), _) => self.explorer.unfold(&tree, Some(open)),
            (None, Some(group)) if open => _ = self.arrangement.unfolded.insert(group),
            (None, Some(group)) => {
                self.arrangement.unfolded.remove(&group);
                self.scope = Scope::Group(group);
            }
            (None, None) => {}
        }
    }

    pub fn weigh(&mut self, weighing: Weighing) {
        (self.selection.weighing, self.entry, self.has_chosen_weighing) = (weighing, 0, true);
    }

    fn lay_out(&mut self, layout: Layout) {
        if layout.direction() != self.layout.direction() {
            self.explorer = Default::default();
        }
        self.layout = layout;
        self.turn_to(None);
    }

    fn open(&mut self) {
        match (self.view, self.calls()) {
            (_, Some(tree)) if self.layout == Layout::Flame => self.explorer.zoom_in(&tree),
            (_, Some(tree)) => self.explorer.unfold(&tree, None),
            (View::Processes | View::Timeline, _) => self.visit(View::Stacks),
            (View::Stacks, _) => self.turn_to(self.selected_entry().map(|entry| Page::Site(entry.clone().into()))),
            (View::Heap, _) => self.turn_to(self.heap().and_then(|(process, heap)| {
                let (stack, pins) = *self.pins(heap).get(self.pin)?;
                let (blocks, held, pinned) = (counted(pins.blocks, "block"), bytes(pins.bytes), bytes(pins.pinned));
                Some(Page::Stack(stack, process, format!("~{blocks} of ~{held} in all pin ~{pinned} of free heap")))
            })),
            (View::Findings, _) => self.show_evidence(),
            (View::Holders, _) => self.unfold_holder(None),
            (View::Output, _) => {}
        }
    }

    fn toggle_mark(&mut self) {
        self.mark = self.mark.is_none().then(|| Arc::new(Mark::of(self.snapshot())));
        self.edition += 1;
        if self.mark.is_some() && self.replay.as_ref().is_some_and(Replay::is_at_end) {
            self.say("Nothing changes after the end. z undoes the mark; [ goes back in time.");
        }
    }

    fn toggle_pause(&mut self) {
        if self.is_paused() {
            self.held = None;
            self.edition += 1;
        } else if !self.is_over() {
            self.held = Some(Arc::clone(&self.latest));
        }
    }

    pub fn travel(&mut self, go: impl FnOnce(&mut Replay)) {
        let Some(replay) = &mut self.replay else {
            return self.say("Only a recording can go back in time. S saves one, for `alloctop view`.");
        };
        go(replay);
        if replay.is_at_end() && self.held.take().is_some() {
            self.edition += 1;
        }
    }
}
