//! One place in full: its figures and every frame.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use unicode_width::UnicodeWidthStr;

use super::titled;
use crate::snapshot::query::{Grouping, Place};
use crate::snapshot::{Folding, FrameKind, Origin, ShownFrame};
use crate::views::format::{bytes, counted, duration, fit, marked, safe};
use crate::views::labels;
use crate::views::tui::state::State;

pub fn draw_selected(frame: &mut Frame, area: Rect, state: &State) {
    let Some(place) = state.ranking().selected() else { return };
    let area = titled(frame, area, title(state, place));
    frame.render_widget(Paragraph::new(lines(state, place, area.width)), area);
}

pub fn title(state: &State, place: &Place) -> Line<'static> {
    let pid = state.snapshot().processes[place.site.process].info.pid;
    let when = if place.importing { " during an import" } else { "" };
    let about = format!(" of {} in pid {pid}{when}; {}", labels::source(&place.site), folding(state.stacks.folding));
    vec!["Stack".bold(), about.into()].into()
}

pub fn folding(folding: Folding) -> &'static str {
    match folding {
        Folding::None => "nothing folded",
        Folding::Plumbing => "interpreter folded",
        Folding::Libraries => "libraries folded",
    }
}

pub fn lines(state: &State, place: &Place, width: u16) -> Vec<Line<'static>> {
    let stack = state.snapshot().stacks.show(place.site.stack, state.stacks.folding);
    let mut lines = vec![Span::styled(labels::short_frame(stack.lead()), frame_style(stack.lead())).into()];
    lines.push(labels::figures(state.snapshot(), place, &[place.site.process]).into());
    let (large, collected) = (place.figures.large_frees, place.figures.collected);
    if let Some(lifetime_us) = large.lifetime_us.checked_div(large.blocks) {
        let freed = marked(counted(large.blocks, "large block"), place.figures.exact);
        let mut text = format!("{freed} freed, after {} on average", duration(lifetime_us.saturating_mul(1000)));
        if collected.blocks > 0 {
            text += &format!("; {} by the cyclic collector", marked(bytes(collected.bytes), place.figures.exact));
        }
        lines.push(text.into());
    }
    let which =
        if state.stacks.grouping == Grouping::Line { "The line's largest stack, innermost" } else { "Innermost" };
    lines.push(format!("{which} call first; > marks your own code.").dim().into());
    lines.extend(stack.frames.iter().map(|frame| frame_line(frame, width.into())));
    lines
}

/// A long name gives way to the place, and a long path to its end.
fn frame_line(frame: &ShownFrame, width: usize) -> Line<'static> {
    let (function, place) = (safe(&frame.function), labels::whereabouts(frame));
    let room = width.saturating_sub(4);
    let place = match place.rsplit_once('/') {
        Some((_, name)) if place.width() + function.width().min(room / 2) > room => format!("…/{name}"),
        _ => place,
    };
    let function = fit(&function, room.saturating_sub(place.width()).max(room / 2));
    let mark = if frame.origin == Origin::User { '>' } else { ' ' };
    vec![Span::styled(format!("{mark} {function}  "), frame_style(frame)), place.dim()].into()
}

pub fn frame_style(frame: &ShownFrame) -> Style {
    match (frame.kind, frame.origin) {
        (FrameKind::Cut, _) => Style::new().red(),
        (_, Origin::User) => Style::new().green().bold(),
        (_, Origin::Library) => Style::new(),
        (_, Origin::Plumbing) => Style::new().dim(),
    }
}
