//! What fills the screen in place of the panels, and scrolls.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::{breakdown, stack, titled};
use crate::views::labels;
use crate::views::tui::keys::{self, Action, BINDINGS, Binding};
use crate::views::tui::state::{Page, Scroll, State};

const TERMS: [(&str, &str); 12] = [
    ("LIVE, BLOCKS", "Allocated by malloc while traced, and not yet freed"),
    ("UNKNOWN", "Was live when events were lost; may have been freed"),
    ("HEAP TOP", "The end of malloc's main heap (the program break)"),
    ("TOP MOVED", "How far that has moved since tracing began"),
    ("MAPPED", "Anonymous mappings made while traced, malloc's too"),
    ("IN USE", "All that malloc holds by its census, older blocks included"),
    ("HEAP FREE", "Freed, but kept by malloc"),
    ("PSS", "Resident, with each shared page divided among its users"),
    ("cost", "Share of time that tracing takes from the worst-hit process"),
    ("RSS", "All that is resident, older and shared memory included"),
    ("~", "An estimate"),
    ("-", "Not measured"),
];

pub fn draw(frame: &mut Frame, area: Rect, state: &mut State, page: Page) {
    let (mut title, lines): (Line, _) = match page {
        Page::Breakdown => return breakdown::draw(frame, area, state),
        Page::Modes => ("Switch mode".bold().into(), modes(state)),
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

fn entry(term: &str, meaning: &'static str) -> Line<'static> {
    vec![format!("{term:>16}  ").cyan().bold(), meaning.into()].into()
}

fn key_names(binding: &Binding) -> String {
    binding.keys.iter().copied().map(keys::name).collect::<Vec<_>>().join(", ")
}

fn modes(state: &State) -> Vec<Line<'static>> {
    let now = format!("Tracing is in {} mode. Esc leaves it so.", labels::mode(state.snapshot().trace.mode));
    let switches = BINDINGS.iter().filter(|binding| matches!(binding.action, Action::Switch(_)));
    let choices = switches.map(|binding| entry(&key_names(binding), binding.help.trim_start_matches("After m: ")));
    [now.into(), Line::default()].into_iter().chain(choices).collect()
}

fn help() -> Vec<Line<'static>> {
    let keys = BINDINGS.iter().map(|binding| entry(&key_names(binding), binding.help));
    let interrupt = entry("Ctrl-C", "Quit, and interrupt a command that alloctop started");
    keys.chain([interrupt, Line::default()]).chain(TERMS.map(|(term, meaning)| entry(term, meaning))).collect()
}

fn notices(state: &State) -> Vec<Line<'static>> {
    if state.warnings.is_empty() {
        return vec!["There are none.".italic().into()];
    }
    state.warnings.iter().map(|warning| vec!["! ".red().bold(), warning.clone().into()].into()).collect()
}
