//! Lays the panels out.
//!
//! ```text
//! header, the tree's memory, and the most pressing warnings
//! processes
//! chart of the selected process        | its selected stack,
//! top by live bytes | top by count     | where there is room
//! keys
//! ```

mod breakdown;
mod chart;
mod footer;
mod header;
mod pages;
mod processes;
mod rankings;
mod stack;

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Wrap};

use super::state::State;

const LEAST_WIDTH: u16 = 64;
const LEAST_HEIGHT: u16 = 16;
/// From here on, the selected stack stands beside the chart and the rankings.
const WIDE: u16 = 180;

pub fn draw(frame: &mut Frame, state: &mut State) {
    let area = frame.area();
    if area.width < LEAST_WIDTH || area.height < LEAST_HEIGHT {
        let (width, height) = (area.width, area.height);
        let text = format!("The terminal is {width}x{height}; this needs {LEAST_WIDTH}x{LEAST_HEIGHT}. q quits.");
        return explain(frame, area, &text);
    }
    let [top, body, bottom] = Layout::vertical([Length(header::height(state, area)), Fill(1), Length(1)]).areas(area);
    header::draw(frame, top, state);
    footer::draw(frame, bottom, state);
    match state.page {
        Some(page) => pages::draw(frame, body, state, page),
        None if !state.snapshot().processes.is_empty() => draw_panels(frame, body, state),
        None if state.is_over() => explain(frame, body, "No process was traced."),
        None => explain(frame, body, "Waiting for the first figures…"),
    }
}

fn draw_panels(frame: &mut Frame, area: Rect, state: &State) {
    let rows = state.tree.len().clamp(1, usize::from(area.height / 3)) as u16;
    let [upper, mut lower] = Layout::vertical([Length(rows + 1), Fill(1)]).areas(area);
    processes::draw(frame, upper, state);
    let Some(process) = state.process() else {
        return explain(frame, lower, "Every process has exited; e shows them again.");
    };
    if area.width >= WIDE {
        let [left, right] = Layout::horizontal([Fill(3), Fill(2)]).spacing(2).areas(lower);
        stack::draw_selected(frame, right, state);
        lower = left;
    }
    let [graph, lists] = Layout::vertical([Fill(4), Fill(5)]).areas(lower);
    chart::draw(frame, graph, process);
    rankings::draw(frame, lists, state);
}

/// Draws a rule with a title, and returns the room below it.
fn titled<'a>(frame: &mut Frame, area: Rect, title: impl Into<Line<'a>>) -> Rect {
    let mut title: Line = title.into();
    title.spans.iter_mut().for_each(|span| span.style = Style::new().not_dim().patch(span.style));
    title.push_span(Span::raw(" "));
    let block = Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title);
    frame.render_widget(&block, area);
    block.inner(area)
}

/// Says why there is nothing else to see.
fn explain(frame: &mut Frame, area: Rect, text: &str) {
    frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }).italic(), area);
}

/// The rows of a list that are in view, with the cursor in the middle where it can be.
fn window(cursor: usize, rows: usize, height: u16) -> Range<usize> {
    let height = usize::from(height);
    let first = cursor.saturating_sub(height / 2).min(rows.saturating_sub(height));
    first..rows.min(first + height)
}

/// Works without colours too.
fn cursor_style(selected: bool, focused: bool) -> Style {
    match (selected, focused) {
        (true, true) => Style::new().reversed(),
        (true, false) => Style::new().underlined(),
        (false, _) => Style::new(),
    }
}
