//! Lays the screen out.
//!
//! ```text
//! time, mode, cost; the tree's memory; the verdict; the most pressing warning
//! 1 Processes  2 Stacks  3 Timeline  4 Heap  5 Findings  6 Holders  7 Output
//! the view, or a page in its site
//! keys
//! ```

mod calls;
mod findings;
mod flame;
mod footer;
mod header;
mod heap;
mod holders;
mod pages;
mod parts;
mod plot;
mod processes;
mod rankings;
mod stack;
mod timeline;

use alloctop_core::analysis::Weighing;
use alloctop_core::model::Metric;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::widgets::Paragraph;

use self::parts::explain;
use super::navigation::View;
use super::state::State;

const MIN_WIDTH: u16 = 64;
const MIN_HEIGHT: u16 = 16;
/// From here on, panels stand side by side.
const WIDE: u16 = 150;

pub fn draw(frame: &mut Frame, state: &mut State) {
    let area = frame.area();
    if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
        let (width, height) = (area.width, area.height);
        let text = format!("The terminal is {width}x{height}; this needs {MIN_WIDTH}x{MIN_HEIGHT}. q quits.");
        return explain(frame, area, &text);
    }
    state.is_wide = area.width >= WIDE;
    let header = header::lines(state, area);
    let [top, body, bottom] = Layout::vertical([Length(header.len() as u16), Fill(1), Length(1)]).areas(area);
    frame.render_widget(Paragraph::new(header), top);
    let is_empty = state.analysis.status.running + state.analysis.status.exited == 0;
    match (state.page.clone(), state.view) {
        (Some(page), _) => pages::draw(frame, body, state, &page),
        (None, View::Output) => pages::draw_output(frame, body, state),
        _ if state.is_over() && state.latest.processes.is_empty() => explain(frame, body, "No process was traced."),
        _ if is_empty => explain(frame, body, "Waiting for the first figures…"),
        (None, View::Processes) => draw_overview(frame, body, state),
        (None, View::Stacks) => rankings::draw(frame, body, state),
        (None, View::Timeline) => timeline::draw(frame, body, state),
        (None, View::Heap) => heap::draw(frame, body, state),
        (None, View::Findings) => findings::draw(frame, body, state),
        (None, View::Holders) => holders::draw(frame, body, state),
    }
    footer::draw(frame, bottom, state);
}

/// The processes and, in what room they leave, a glimpse of the other views for the selected one.
fn draw_overview(frame: &mut Frame, area: Rect, state: &mut State) {
    const MIN_LIST: u16 = 4;
    const MIN_CHART: u16 = 6;
    let most = (area.height - (area.height / 3).max(MIN_LIST).min(area.height)).max(3);
    let rows = (state.analysis.table.rows.len().max(1) + 1).min(most.into()) as u16;
    let [upper, lower] = Layout::vertical([Length(rows), Fill(1)]).areas(area);
    processes::draw(frame, upper, state);

    let chart_height = if lower.height < MIN_LIST + MIN_CHART { 0 } else { lower.height * 3 / 5 };
    let [mut chart, mut list] = Layout::vertical([Length(chart_height), Fill(1)]).areas(lower);
    let halves = |area: Rect| Layout::horizontal([Fill(1); 2]).spacing(2).areas::<2>(area);
    if state.is_wide && chart_height > 0 && !state.summary.findings.is_empty() {
        findings::draw_first(frame, halves(chart)[1], state);
        chart = halves(chart)[0];
    }
    let ranks_counts = state.analysis.ranking.weighing == Weighing::By(Metric::Count);
    if let Some(counts) = state.analysis.counts.as_ref().filter(|it| !ranks_counts && !it.entries.is_empty()) {
        rankings::draw_list(frame, halves(list)[1], state, counts, None);
        list = halves(list)[0];
    }
    if chart_height > 0 {
        timeline::draw_glimpse(frame, chart, state);
    }
    rankings::draw_list(frame, list, state, &state.analysis.ranking, None);
}
