//! What each key does. The help and the footer are made from the same table.

use ratatui::crossterm::event::KeyCode::{self, Char};
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};

use crate::snapshot::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Move(Motion),
    NextPanel,
    PreviousPanel,
    Open,
    Back,
    Breakdown,
    Faults,
    Modes,
    /// Only on the page of modes.
    Switch(Mode),
    Group,
    Fold,
    Imports,
    Exited,
    Pause,
    Notices,
    Help,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
}

impl Motion {
    /// Where it leads from `row` in a list of `rows`.
    pub fn apply(self, row: usize, rows: usize) -> usize {
        const PAGE: usize = 10;
        let wanted = match self {
            Self::Up => row.saturating_sub(1),
            Self::Down => row + 1,
            Self::PageUp => row.saturating_sub(PAGE),
            Self::PageDown => row + PAGE,
            Self::First => 0,
            Self::Last => rows,
        };
        wanted.min(rows.saturating_sub(1))
    }
}

pub struct Binding {
    pub action: Action,
    /// The footer names the first.
    pub keys: &'static [KeyCode],
    /// For the footer.
    pub word: &'static str,
    pub help: &'static str,
}

const fn bind(action: Action, keys: &'static [KeyCode], word: &'static str, help: &'static str) -> Binding {
    Binding { action, keys, word, help }
}

pub const BINDINGS: [Binding; 24] = [
    bind(Action::Move(Motion::Up), &[KeyCode::Up, Char('k')], "", "Move up"),
    bind(Action::Move(Motion::Down), &[KeyCode::Down, Char('j')], "move", "Move down"),
    bind(Action::Move(Motion::PageUp), &[KeyCode::PageUp], "", "Ten rows up"),
    bind(Action::Move(Motion::PageDown), &[KeyCode::PageDown], "", "Ten rows down"),
    bind(Action::Move(Motion::First), &[KeyCode::Home], "", "The first row"),
    bind(Action::Move(Motion::Last), &[KeyCode::End], "", "The last row"),
    bind(Action::NextPanel, &[KeyCode::Tab, KeyCode::Right], "panel", "Next panel: processes, and each list of stacks"),
    bind(Action::PreviousPanel, &[KeyCode::BackTab, KeyCode::Left], "", "Previous panel"),
    bind(Action::Open, &[KeyCode::Enter], "open", "Go to a process's stacks, or show a whole stack"),
    bind(Action::Back, &[KeyCode::Esc], "back", "Go back"),
    bind(Action::Breakdown, &[Char('b')], "breakdown", "Show where the memory of the process and the tree is"),
    bind(Action::Faults, &[Char('p')], "faults", "Rank stacks by page faults, or by allocations"),
    bind(Action::Modes, &[Char('m')], "mode", "Choose a mode, with one of the next three keys"),
    bind(Action::Switch(Mode::Light), &[Char('l')], "light", "After m: light, with no probe inside the job"),
    bind(Action::Switch(Mode::Auto), &[Char('a')], "auto", "After m: auto, with as many calls as fit the budget"),
    bind(Action::Switch(Mode::Exact), &[Char('X')], "exact", "After m: exact, which can slow the job many times over"),
    bind(Action::Group, &[Char('g')], "group", "Group stacks by your own innermost line, or not"),
    bind(Action::Fold, &[Char('f')], "fold", "Fold away the interpreter, libraries too, or nothing"),
    bind(Action::Imports, &[Char('i')], "imports", "Show what Python's imports allocated, or the rest"),
    bind(Action::Exited, &[Char('e')], "exited", "Hide or show processes that have exited"),
    bind(Action::Pause, &[Char(' ')], "pause", "Pause the view; tracing goes on"),
    bind(Action::Notices, &[Char('n')], "notices", "Read all the notices"),
    bind(Action::Help, &[Char('?'), KeyCode::F(1)], "help", "This help"),
    bind(Action::Quit, &[Char('q')], "quit", "Stop tracing and quit; the job runs on"),
];

pub fn action(key: KeyEvent) -> Option<Action> {
    let plain = !key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
    BINDINGS.iter().find(|binding| plain && binding.keys.contains(&key.code)).map(|binding| binding.action)
}

pub fn name(key: KeyCode) -> String {
    if key == KeyCode::BackTab { "Shift-Tab".into() } else { key.to_string() }
}
