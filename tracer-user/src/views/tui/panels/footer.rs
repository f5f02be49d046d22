//! The keys that matter at the moment.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::views::tui::keys::Action::{
    Back, Breakdown, Exited, Faults, Fold, Group, Help, Imports, Modes, Move, NextPanel, Open, Pause, Quit,
};
use crate::views::tui::keys::{self, Action, BINDINGS, Motion};
use crate::views::tui::state::{Page, State};

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let offered: &[Action] = match state.page {
        None => &[Quit, Help, NextPanel, Open, Breakdown, Faults, Modes, Group, Fold, Imports, Pause, Exited],
        Some(Page::Stack(_)) => &[Quit, Help, Back, Move(Motion::Down), Fold, Pause],
        Some(Page::Breakdown) => &[Quit, Help, Back, Move(Motion::Down), Modes, Pause],
        Some(Page::Modes) => &[Quit, Back],
        Some(Page::Help | Page::Notices) => &[Quit, Back, Move(Motion::Down)],
    };
    let useful = offered.iter().filter(|&&action| match action {
        Pause => state.is_paused() || !state.is_over(),
        Modes => !state.is_over(),
        _ => true,
    });
    let mut line = Line::default();
    for binding in useful.filter_map(|&action| BINDINGS.iter().find(|binding| binding.action == action)) {
        let key = keys::name(binding.keys[0]);
        if line.width() + key.len() + 1 + binding.word.len() <= area.width.into() {
            line.extend([key.cyan().bold(), format!(" {}  ", binding.word).into()]);
        }
    }
    frame.render_widget(line, area);
}
