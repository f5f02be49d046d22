//! What each key does. The help is made from the same table.

use alloctop_core::model::Mode;
use ratatui::crossterm::event::KeyCode::{self, Char};
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};

use super::navigation::{Motion, Side, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Move(Motion),
    /// Within a tree or a flame graph, and otherwise between the views.
    Sideways(Side),
    Turn(Side),
    Show(View),
    Open,
    Back,
    Process(Side),
    Filter,
    Sort(Side),
    Reverse,
    Layout,
    Unfold(bool),
    Breakdown,
    Faults,
    Modes,
    /// Only on the page of modes.
    Switch(Mode),
    /// Of the selected process and its descendants.
    TraceCalls(bool),
    Group,
    Fold,
    Imports,
    Exited,
    Mark,
    Pause,
    /// By this many hundredths of the recording.
    Scrub(i8),
    Save,
    Notices,
    Help,
    Quit,
}

/// A line of the help: some keys, each with its action.
pub struct Binding {
    pub keys: &'static [(KeyCode, Action)],
    /// The keys, as the help names them.
    pub name: &'static str,
    pub help: &'static str,
}

const fn bind(name: &'static str, help: &'static str, keys: &'static [(KeyCode, Action)]) -> Binding {
    Binding { keys, name, help }
}

#[rustfmt::skip]
pub const BINDINGS: [Binding; 26] = {
    use Action::*;
    [
        bind("Tab, Shift-Tab", "Next and previous view", &[
            (KeyCode::Tab, Turn(Side::On)), (KeyCode::BackTab, Turn(Side::Back)),
        ]),
        bind("1 to 7", "Go to a view", &[
            (Char('1'), Show(View::Processes)), (Char('2'), Show(View::Stacks)), (Char('3'), Show(View::Timeline)),
            (Char('4'), Show(View::Heap)), (Char('5'), Show(View::Findings)), (Char('6'), Show(View::Holders)),
            (Char('7'), Show(View::Output)),
        ]),
        bind("↑ ↓, k j", "Move; also PgUp, PgDn, Home and End", &[
            (KeyCode::Up, Move(Motion::Up)), (Char('k'), Move(Motion::Up)),
            (KeyCode::Down, Move(Motion::Down)), (Char('j'), Move(Motion::Down)),
            (KeyCode::PageUp, Move(Motion::PageUp)), (KeyCode::PageDown, Move(Motion::PageDown)),
            (KeyCode::Home, Move(Motion::First)), (KeyCode::End, Move(Motion::Last)),
        ]),
        bind("← →", "Move in a tree or flame graph; elsewhere, change the view", &[
            (KeyCode::Left, Sideways(Side::Back)), (KeyCode::Right, Sideways(Side::On)),
        ]),
        bind("Enter, Esc", "Open, zoom or see the evidence; go back", &[(KeyCode::Enter, Open), (KeyCode::Esc, Back)]),
        bind("w, W", "Next and previous process, from any view", &[
            (Char('w'), Process(Side::On)), (Char('W'), Process(Side::Back)),
        ]),
        bind("/", "Filter processes, stacks by a frame, or holders", &[
            (Char('/'), Filter), (KeyCode::F(3), Filter), (KeyCode::F(4), Filter),
        ]),
        bind("s or >, <", "Sort processes by the next column; rank stacks otherwise", &[
            (Char('s'), Sort(Side::On)), (Char('>'), Sort(Side::On)), (KeyCode::F(6), Sort(Side::On)),
            (Char('<'), Sort(Side::Back)),
        ]),
        bind("r", "Reverse the order of processes", &[(Char('r'), Reverse)]),
        bind("t", "Tree or list; a flame graph of stacks; objects by type", &[
            (Char('t'), Layout), (KeyCode::F(5), Layout),
        ]),
        bind("+ -", "Unfold or fold a group of processes, a call or a holder", &[
            (Char('+'), Unfold(true)), (Char('='), Unfold(true)), (Char('-'), Unfold(false)),
        ]),
        bind("z", "Mark now, and show only what changes; again to undo", &[(Char('z'), Mark)]),
        bind("Space", "Pause the view; tracing goes on", &[(Char(' '), Pause)]),
        bind("[ ], { }", "In a recording: back and on by 1%, or by 10%", &[
            (Char('['), Scrub(-1)), (Char(']'), Scrub(1)), (Char('{'), Scrub(-10)), (Char('}'), Scrub(10)),
        ]),
        bind("S", "Save a recording, a report or an export", &[(Char('S'), Save)]),
        bind("b", "The timeline with the breakdown of memory, and back", &[(Char('b'), Breakdown)]),
        bind("p", "Rank stacks by page faults, or by live bytes", &[(Char('p'), Faults)]),
        bind("g", "Sum stacks by your own innermost line, or not", &[(Char('g'), Group)]),
        bind("f", "Fold away the interpreter, libraries too, or nothing", &[(Char('f'), Fold)]),
        bind("i", "Show what Python's imports allocated, or the rest", &[(Char('i'), Imports)]),
        bind("e", "Hide or show processes that have exited", &[(Char('e'), Exited)]),
        bind("m, then l a X", "Switch to light, auto or exact mode", &[
            (Char('m'), Modes), (Char('l'), Switch(Mode::Light)), (Char('a'), Switch(Mode::Auto)),
            (Char('X'), Switch(Mode::Exact)),
        ]),
        bind("c, C", "Trace the selected tree's allocator calls; stop that", &[
            (Char('c'), TraceCalls(true)), (Char('C'), TraceCalls(false)),
        ]),
        bind("n", "Read all the notices", &[(Char('n'), Notices)]),
        bind("?, F1", "This help", &[(Char('?'), Help), (Char('h'), Help), (KeyCode::F(1), Help)]),
        bind("q", "Stop tracing and quit; the job runs on", &[(Char('q'), Quit), (KeyCode::F(10), Quit)]),
    ]
};

pub fn is_plain(key: KeyEvent) -> bool {
    !key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT)
}

pub fn action(key: KeyEvent) -> Option<Action> {
    let mut all = BINDINGS.iter().flat_map(|binding| binding.keys);
    all.find(|(code, _)| is_plain(key) && *code == key.code).map(|(_, action)| *action)
}

/// Edits a line of text, and tells whether the key was one for that.
pub fn edit(text: &mut String, key: KeyEvent) -> bool {
    match key.code {
        Char('u') if key.modifiers == KeyModifiers::CONTROL => text.clear(),
        Char('h') if key.modifiers == KeyModifiers::CONTROL => drop(text.pop()),
        KeyCode::Backspace => drop(text.pop()),
        Char(typed) if is_plain(key) => text.push(typed),
        _ => return false,
    }
    true
}
