//! Where the memory of the selected process and of the tree is, now and over time.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::{chart, explain, titled};
use crate::snapshot::Process;
use crate::snapshot::totals::{Outlook, Total};
use crate::views::format::{UNMEASURED, bytes, duration};
use crate::views::memory::{self, KINDS, REST};
use crate::views::tui::state::State;

/// One for each kind, and then the total's.
const COLOURS: [Color; 7] =
    [Color::Green, Color::Yellow, Color::Cyan, Color::Magenta, Color::Red, Color::Blue, Color::Reset];
const TABLE_WIDTH: u16 = 42;
const LEAST_CHART_HEIGHT: u16 = 5;

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let Some(process) = state.process() else { return explain(frame, area, "No process is selected.") };
    let own = Outlook::of_process(state.snapshot(), process);
    let name = format!("pid {}", process.info.pid);
    let area = titled(frame, area, "Memory by PSS".bold());
    let table = table(&name, &own, &state.outlook);
    let [upper, lower] = Layout::vertical([Length(table.len() as u16), Fill(1)]).areas(area);
    let [left, right] = Layout::horizontal([Length(TABLE_WIDTH), Fill(1)]).spacing(2).areas(upper);
    frame.render_widget(Paragraph::new(table), left);
    frame.render_widget(Paragraph::new(notes(state, process, &own.total)).wrap(Wrap { trim: true }), right);
    if lower.height >= LEAST_CHART_HEIGHT {
        let [left, right] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(lower);
        draw_course(frame, left, &name, &own.course);
        draw_course(frame, right, "Tree", &state.outlook.course);
    }
}

fn table(name: &str, own: &Outlook, tree: &Outlook) -> Vec<Line<'static>> {
    let row = |label: &str, own: &str, tree: &str| Span::raw(format!("{label:<17}{own:>12}{tree:>11}"));
    let mut lines = vec![Line::from(vec!["  ".into(), row("", name, "tree").bold().cyan()])];
    let labels = KINDS.iter().map(|kind| kind.name).chain(REST.map(|(name, _)| name));
    let cells = memory::cells(&own.total).into_iter().zip(memory::cells(&tree.total));
    for (index, (label, (own, tree))) in labels.zip(cells).enumerate() {
        let key = COLOURS.get(index).map_or("  ".into(), |&colour| "■ ".fg(colour));
        let figures = row(label, &own, &tree);
        lines.push(vec![key, if index == KINDS.len() { figures.bold() } else { figures }].into());
    }
    let [own, tree] = [own, tree].map(|outlook| memory::rate(outlook).unwrap_or(UNMEASURED.into()));
    lines.push(vec!["  ".into(), format!("{:<16}{own:>12}{tree:>12}", "steady growth").into()].into());
    lines
}

fn notes(state: &State, process: &Process, own: &Total) -> Vec<Line<'static>> {
    let tree = &state.outlook.total;
    let when = if memory::is_past(state.snapshot()) {
        format!(" at its largest ({})", duration(tree.time_ns))
    } else {
        String::new()
    };
    let notes = [
        Some(format!("Tree{when}: {} {}", memory::freshness(tree), memory::prospect(&state.outlook))),
        Some(format!("Pid {}: {}", process.info.pid, memory::freshness(own))),
        process.figures.trimmable.map(|size| format!("malloc_trim would free {}.", bytes(size))),
        memory::older_heap([process]),
    ];
    notes.into_iter().flatten().map(Line::from).collect()
}

/// Moments at which some processes had no survey are left out, unless there are no others.
fn draw_course(frame: &mut Frame, area: Rect, name: &str, course: &[Total]) {
    let surveyed = || course.iter().filter(|total| total.breakdown.is_some());
    let whole = surveyed().any(Total::is_whole) && surveyed().next_back().is_some_and(Total::is_whole);
    let area =
        titled(frame, area, vec![name.to_owned().bold(), if whole { "" } else { ", as far as surveyed" }.into()]);
    let line = |size: &dyn Fn(&Total) -> Option<u64>| {
        let shown = surveyed().filter(|total| !whole || total.is_whole());
        shown.filter_map(|total| Some((total.time_ns as f64, size(total)? as f64))).collect()
    };
    let kinds = KINDS.iter().map(|kind| line(&|total| Some((kind.of)(total.breakdown.as_ref()?)?.pss)));
    let mut series: Vec<_> = kinds.chain([line(&Total::pss)]).zip(COLOURS).collect();
    series.reverse();
    chart::plot(frame, area, &series);
}
