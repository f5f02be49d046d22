//! From a finding to the view that shows it, and the heap that the map is of.

use alloctop_core::analysis::frames::digest;
use alloctop_core::analysis::{Grouping, Scope, heap};
use alloctop_core::diagnosis::Panel;
use alloctop_core::model::{Inspection, Pins, ProcessId, StackId};

use super::navigation::{Layout, View};
use super::state::State;

impl State {
    /// Sets the views up as the selected finding saw the trace.
    pub fn show_evidence(&mut self) {
        let Some(finding) = self.selected_finding().cloned() else { return };
        self.scope = if let [only] = finding.processes[..] { Scope::Process(only) } else { Scope::All };
        self.arrangement.filter.clear();
        self.arrangement.hide_exited = false;
        match (finding.focus.panel, finding.focus.site) {
            (Panel::Heap, _) => self.visit(View::Heap),
            (Panel::Holders, _) => {
                self.scope = Scope::Process(finding.processes[0]);
                (self.outline.cursor, self.outline.shows_types) =
                    (finding.keeper.as_ref().map(|it| it.name().into()), false);
                self.outline.filter.clear();
                self.visit(View::Holders);
            }
            (Panel::Sites, Some((stack, weighing))) => {
                let stack = self.latest.stacks.show(stack, self.selection.folding);
                (self.sought, self.selection.imports) = (Some(stack.lead().location), stack.importing);
                self.weigh(weighing);
                (self.selection.grouping, self.layout) = (Grouping::Line, Layout::List);
                self.selection.filter.clear();
                self.visit(View::Stacks);
            }
            _ => self.visit(View::Timeline),
        }
        // A job frees much as it exits, so not every moment of a recording shows what was found.
        let now = self.snapshot();
        let runs = |&id: &ProcessId| now.processes.get(id).is_some_and(|process| process.info.exit.is_none());
        let is_late_enough = now.time_ns >= finding.during_ns.start.midpoint(finding.during_ns.end);
        if self.replay.is_some() && !(is_late_enough && finding.processes.iter().all(runs)) {
            let exits = finding.processes.iter().filter_map(|&id| self.latest.processes[id].info.exit);
            let time_ns = exits.map(|exit| exit.time_ns.saturating_sub(1)).fold(finding.during_ns.end, u64::min);
            self.travel(|replay| replay.go_to(time_ns));
        }
    }

    /// Of the processes in scope, the one whose heap holds most that is free.
    pub fn heap(&self) -> Option<(ProcessId, &Inspection)> {
        heap::most_free(self.snapshot(), &self.analysis.table.members)
    }

    pub fn pins(&self, heap: &Inspection) -> Vec<(StackId, Pins)> {
        let lead = |stack| digest([self.latest.stacks.show(stack, self.selection.folding).lead().key()]);
        heap::pins_by_line(heap, |stack| Some(lead(stack)))
    }
}
