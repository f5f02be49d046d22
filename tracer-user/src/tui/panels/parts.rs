//! Small things that many panels draw.

use std::ops::Range;

use alloctop_core::analysis::Origin;
use alloctop_core::format::{fit, wrap};
use alloctop_core::model::FrameKind;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use crate::tui::look::{BLUE, CHALK, GOLD, GREEN};
use crate::tui::state::Scroll;

/// Draws a rule with a title, and returns the room below it.
pub fn titled<'a>(frame: &mut Frame, area: Rect, title: impl Into<Line<'a>>) -> Rect {
    let mut title = clipped(title.into(), area.width);
    let rest = usize::from(area.width).saturating_sub(title.width() + 1);
    title.push_span(format!(" {}", "─".repeat(rest)).dim());
    frame.render_widget(title, area);
    below(area, 1)
}

pub fn below(area: Rect, rows: u16) -> Rect {
    let rows = rows.min(area.height);
    Rect { y: area.y + rows, height: area.height - rows, ..area }
}

/// Says why there is nothing else to see.
pub fn explain(frame: &mut Frame, area: Rect, text: &str) {
    frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }).italic(), area);
}

/// The rows of a list that are in view, with the cursor in the middle where it can be.
pub fn window(cursor: usize, rows: usize, height: u16) -> Range<usize> {
    let height = usize::from(height);
    let first = cursor.saturating_sub(height / 2).min(rows.saturating_sub(height));
    first..rows.min(first + height)
}

/// Draws a row of a list. The cursor is one plain bar, which shows on any theme and without colours.
pub fn draw_row(frame: &mut Frame, row: Rect, line: Line, selected: bool) {
    let mut line = clipped(line, row.width);
    if selected {
        line.spans.iter_mut().for_each(|span| span.style = Style::new());
        line.style = Style::new().reversed();
    }
    frame.render_widget(line, row);
}

/// Draws the part of a text that is scrolled to, under a title that says whether there is more.
pub fn draw_scrolled(frame: &mut Frame, area: Rect, mut title: Line, lines: Vec<Line>, scroll: &mut Scroll) {
    let furthest = lines.len().saturating_sub(area.height.saturating_sub(1).into());
    *scroll = Scroll { row: scroll.row.min(furthest), furthest };
    if scroll.row < furthest {
        title = clipped(title, area.width.saturating_sub(8));
        title.push_span("  ↓ more".fg(BLUE));
    }
    let area = titled(frame, area, title);
    draw_lines(frame, area, lines.into_iter().skip(scroll.row));
}

pub fn draw_lines<'a>(frame: &mut Frame, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    area.rows().zip(lines).for_each(|(row, line)| draw_row(frame, row, line, false));
}

/// Ends with `…` if it is cut.
pub fn clipped(mut line: Line<'_>, width: u16) -> Line<'_> {
    if line.width() <= width.into() {
        return line;
    }
    let mut room = usize::from(width);
    line.spans.retain_mut(|span| {
        let had_room = room > 0;
        if had_room && span.width() >= room {
            span.content = fit(&format!("{}  ", span.content), room).into_owned().into();
            room = 0;
        }
        room = room.saturating_sub(span.width());
        had_room
    });
    line
}

/// A paragraph that hangs from a bullet or a term.
pub fn hanging(head: Span<'static>, text: &str, width: u16) -> Vec<Line<'static>> {
    let indent = head.width();
    let heads = std::iter::once(head).chain(std::iter::repeat(" ".repeat(indent).into()));
    let lines = wrap(text, usize::from(width).saturating_sub(indent));
    heads.zip(lines).map(|(head, text)| vec![head, text.into()].into()).collect()
}

pub fn paragraph(text: &str, width: u16) -> Vec<Line<'static>> {
    hanging("".into(), text, width)
}

pub fn key(name: &str) -> Span<'static> {
    name.to_owned().fg(BLUE).bold()
}

/// Reversed, so that it stands out without colours too.
pub fn badge(text: &str, colour: Color) -> Span<'static> {
    format!(" {text} ").fg(colour).bg(CHALK).reversed().bold()
}

pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        share if part > 0 && share < 0.5 => "<1%".into(),
        share => format!("{share:.0}%"),
    }
}

/// `width` columns, of which a share is filled.
pub fn bar(part: u64, whole: u64, width: usize) -> String {
    let filled = (part as f64 / whole.max(1) as f64 * width as f64).round() as usize;
    format!("{:<width$}", "■".repeat(filled.min(width)))
}

/// The start of a row: its figure, its share of the whole and, in a wide row, a bar.
pub fn weighed(figure: String, part: u64, whole: u64, width: u16) -> Line<'static> {
    let mut line = Line::from(format!("{figure:>9} {:>4} ", percent(part, whole)));
    line.extend((width >= 100).then(|| format!("{} ", bar(part, whole, 10)).fg(BLUE)));
    line
}

pub fn frame_style(kind: FrameKind, origin: Origin) -> Style {
    match (kind, origin) {
        (FrameKind::Cut, _) => Style::new().fg(GOLD).italic(),
        (_, Origin::User) => Style::new().fg(GREEN).bold(),
        (_, Origin::Library) => Style::new(),
        (_, Origin::Plumbing) => Style::new().dim(),
    }
}
