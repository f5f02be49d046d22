//! What fills the screen in place of the panels, and scrolls.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::{stack, titled};
use crate::views::tui::keys::{self, BINDINGS};
use crate::views::tui::state::{Page, Scroll, State};

const TERMS: [(&str, &str); 8] = [
    ("LIVE, BLOCKS", "Allocated by malloc while traced, and not yet freed"),
    ("UNKNOWN", "Was live when events were lost; may have been freed"),
    ("HEAP TOP", "The end of malloc's main heap (the program break)"),
    ("TOP MOVED", "How far that has moved since tracing began"),
    ("MAPPED", "Anonymous mappings made while traced, malloc's too"),
    ("RSS", "All that is resident, older and shared memory included"),
    ("~", "An estimate"),
    ("-", "Not measured"),
];

pub fn draw(frame: &mut Frame, area: Rect, state: &mut State, page: Page) {
    let (mut title, lines): (Line, _) = match page {
        Page::Help => ("Help".bold().into(), help()),
        Page::Notices => ("Notices".bold().into(), notices(state)),
        Page::Stack(place) => (stack::title(state, &place), stack::lines(state, &place, area.width)),
    };
    // Wrapping at words takes a little more room than the text's own width.
    let rows =
        |line: &Line| if line.width() > area.width.into() { line.width() / usize::from(area.width) + 2 } else { 1 };
    let furthest = lines.iter().map(rows).sum::<usize>().saturating_sub(area.height.saturating_sub(1).into());
    state.scroll = Scroll { row: state.scroll.row.min(furthest), furthest };
    if state.scroll.row < furthest {
        title.push_span(" (more below)");
    }
    let area = titled(frame, area, title);
    let row = u16::try_from(state.scroll.row).unwrap_or(u16::MAX).min(u16::MAX - area.height);
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((row, 0)), area);
}

fn help() -> Vec<Line<'static>> {
    let entry =
        |term: &str, meaning: &'static str| Line::from(vec![format!("{term:>16}  ").cyan().bold(), meaning.into()]);
    let keys = BINDINGS.iter().map(|binding| {
        entry(&binding.keys.iter().copied().map(keys::name).collect::<Vec<_>>().join(", "), binding.help)
    });
    let interrupt = entry("Ctrl-C", "Quit, and interrupt a command that alloctop started");
    keys.chain([interrupt, Line::default()]).chain(TERMS.map(|(term, meaning)| entry(term, meaning))).collect()
}

fn notices(state: &State) -> Vec<Line<'static>> {
    if state.warnings.is_empty() {
        return vec!["There are none.".italic().into()];
    }
    state.warnings.iter().map(|warning| vec!["! ".red().bold(), warning.clone().into()].into()).collect()
}
