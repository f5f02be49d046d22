//! From a finding to the view that shows it, and the heap that the map is of.

use alloctop_core::diagnosis::{Cause, Finding};
use alloctop_core::model::inspection::{Inspection, Pins};
use alloctop_core::model::query::Grouping;
use alloctop_core::model::{LocationId, Metric, Mode, ProcessId, StackId};

use super::analysis::Scope;
use super::analysis::ranking::Weighing;
use super::state::{Layout, State, View};

impl State {
    /// The ranking of stacks in which a finding stands out, if any does.
    pub fn weighing_for(&self, finding: &Finding) -> Option<Weighing> {
        let metric = match finding.cause {
            Cause::SharedMemory | Cause::FileCache | Cause::Unexplained => return None,
            Cause::CopyOnWrite => Metric::Cow,
            Cause::Fragmentation => Metric::HeapGrowth,
            Cause::FirstTouch => Metric::Faults,
            _ if self.latest.trace.mode == Mode::Light => Metric::Faults,
            Cause::Leak => return finding.stack.map(|_| Weighing::Growth),
            Cause::Retained | Cause::Duplicated => Metric::Live,
            Cause::GcCycles => Metric::Allocated,
            Cause::Churn => Metric::Count,
        };
        finding.stack.map(|_| Weighing::By(metric))
    }

    /// Sets the views up as the selected finding saw the trace.
    pub fn show_evidence(&mut self) {
        let Some(finding) = self.selected_finding().cloned() else { return };
        self.scope = if let [only] = finding.processes[..] { Scope::Process(only) } else { Scope::All };
        self.arrangement.filter.clear();
        self.arrangement.hide_exited = false;
        match self.weighing_for(&finding).zip(finding.stack) {
            _ if finding.cause == Cause::Fragmentation => self.visit(View::Heap),
            Some((weighing, stack)) => {
                let stack = self.latest.stacks.show(stack, self.selection.folding);
                (self.sought, self.selection.imports) = (Some(stack.lead().location), stack.importing);
                self.weigh(weighing);
                (self.selection.grouping, self.layout) = (Grouping::Line, Layout::List);
                self.selection.filter.clear();
                self.visit(View::Stacks);
            }
            None => self.visit(View::Timeline),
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
        let heaps = self.analysis.roster.members.iter().filter_map(|&id| {
            let process = self.snapshot().processes.get(id)?;
            let inspection = process.inspections.all().iter().rfind(|inspection| !inspection.arenas.is_empty())?;
            Some((id, inspection, process.info.exit.is_none()))
        });
        let free = |heap: &Inspection| heap.arenas.iter().map(|arena| u128::from(arena.resident_free)).sum::<u128>();
        heaps.max_by_key(|(_, heap, runs)| (*runs, free(heap))).map(|(id, heap, _)| (id, heap))
    }

    /// The pins of a heap, summed by the user's line. Each has the stack of the line that pins most.
    pub fn pins(&self, heap: &Inspection) -> Vec<(StackId, Pins)> {
        const MOST_STACKS: usize = 200;
        let mut lines: Vec<(LocationId, StackId, Pins)> = Vec::new();
        for &(stack, pins) in heap.pins_by_stack.iter().take(MOST_STACKS) {
            let lead = self.latest.stacks.show(stack, self.selection.folding).lead().location;
            let Some((_, _, sum)) = lines.iter_mut().find(|(other, ..)| *other == lead) else {
                lines.push((lead, stack, pins));
                continue;
            };
            sum.blocks = sum.blocks.saturating_add(pins.blocks);
            sum.bytes = sum.bytes.saturating_add(pins.bytes);
            sum.pinned = sum.pinned.saturating_add(pins.pinned);
        }
        lines.sort_by_key(|(_, _, pins)| std::cmp::Reverse(pins.pinned));
        lines.into_iter().map(|(_, stack, pins)| (stack, pins)).collect()
    }
}
