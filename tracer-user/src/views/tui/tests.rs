use std::collections::HashSet;
use std::time::Instant;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode::{self, Char, Down, End, Enter, Tab};

use super::keys::{self, BINDINGS};
use super::panels;
use super::state::State;
use crate::snapshot::script::{Call, Script};
use crate::snapshot::{Ending, Mode, ProcessId, Snapshot};
use crate::views::ReportOptions;
use crate::views::sample::{self, MIB, SECOND};

fn watching(snapshot: Snapshot) -> State {
    State::new(snapshot, &ReportOptions::default(), true)
}

fn screen(state: &mut State, width: u16, height: u16) -> String {
    state.refresh(None);
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| panels::draw(frame, state)).unwrap();
    let rows = terminal.backend().buffer().content.chunks(usize::from(width.max(1)));
    rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n").collect()
}

/// The screen at 80x24 after some keys.
fn after(state: &mut State, pressed: &[KeyCode]) -> String {
    for &key in pressed {
        screen(state, 80, 24);
        assert!(state.act(keys::action(key.into()).unwrap()).is_continue());
    }
    screen(state, 80, 24)
}

#[test]
fn the_overview_fits_small_and_large_terminals() {
    let mut state = watching(sample::training().snapshot);
    insta::assert_snapshot!("overview_80x24", screen(&mut state, 80, 24));
    insta::assert_snapshot!("overview_250x60", screen(&mut state, 250, 60));
}

#[test]
fn pages_show_a_stack_and_the_help() {
    let mut state = watching(sample::training().snapshot);
    insta::assert_snapshot!("stack", after(&mut state, &[Enter, Enter]));
    assert!(after(&mut state, &[Char('f'), Char('f')]).contains("_PyEval_EvalFrameDefault"));
    insta::assert_snapshot!("help", after(&mut state, &[Char('?')]));
    assert!(after(&mut state, &[End]).contains("Not measured"));
}

#[test]
fn trouble_is_told_and_names_stay_text() {
    let mut state = watching(sample::troubled().snapshot);
    insta::assert_snapshot!("trouble", screen(&mut state, 80, 24));
    assert!(screen(&mut state, 250, 60).contains(r"sh\u{1b}[2J\n-c"));
    assert!(after(&mut state, &[Char('n')]).contains("pid 103 is static"));
}

#[test]
fn keys_select_group_and_set_imports_apart() {
    let mut state = watching(sample::training().snapshot);
    assert!(after(&mut state, &[Char('g')]).contains("~31.0 MiB train.py:52 step"));
    assert!(!after(&mut state, &[]).contains("train.py:3 "));
    assert!(after(&mut state, &[Char('i')]).contains("27.0 MiB train.py:3 <module>"));
    assert!(after(&mut state, &[Char('i'), Down]).contains("200 MiB data.py:33 Images.__getitem__"));
}

#[test]
fn the_breakdown_follows_the_selection() {
    let mut state = watching(sample::training().snapshot);
    insta::assert_snapshot!("breakdown", after(&mut state, &[Char('b'), Down]));
}

#[test]
fn light_mode_shows_the_census_and_the_faults() {
    let mut snapshot = sample::training().snapshot;
    snapshot.trace.mode = Mode::Light;
    (0..3).for_each(|id| snapshot.processes[ProcessId(id)].figures.calls = None);
    let mut state = watching(snapshot);
    insta::assert_snapshot!("light", after(&mut state, &[]));
    assert!(after(&mut state, &[Char('p')]).contains("Top by live bytes"));
}

#[test]
fn no_single_key_switches_the_mode() {
    let mut state = watching(sample::training().snapshot);
    after(&mut state, &[Char('X'), Char('m'), Char('m'), Char('m'), Enter, Char('X')]);
    assert_eq!(state.asked_mode, None);
    assert!(after(&mut state, &[Char('m')]).contains("can slow the job"));
    after(&mut state, &[Char('X')]);
    assert_eq!((state.asked_mode, state.page), (Some(Mode::Exact), None));
}

#[test]
fn a_paused_view_keeps_still_and_then_catches_up() {
    let mut script = sample::training();
    let mut state = watching(script.snapshot.clone());
    let paused = after(&mut state, &[Char(' ')]);
    script.figures(ProcessId(0), sample::figures(21, 313_000, 777 * MIB));
    script.tick(21 * SECOND);
    state.take(script.updates.last().unwrap());
    assert!(paused.contains("PAUSED"));
    assert_eq!(after(&mut state, &[]), paused);
    assert!(after(&mut state, &[Char(' ')]).contains("777 MiB"));
}

#[test]
fn every_state_says_what_it_is() {
    let mut state = watching(Snapshot::default());
    assert!(screen(&mut state, 80, 24).contains("Waiting for the first figures"));
    assert!(screen(&mut state, 60, 10).contains("this needs 64x16"));
    let ended = Snapshot { ending: Some(Ending::AllExited), ..sample::training().snapshot };
    assert!(screen(&mut watching(ended), 80, 24).contains("ended when the last process exited"));
    let mut cut_short = State::new(sample::training().snapshot, &ReportOptions::default(), false);
    assert!(screen(&mut cut_short, 80, 24).contains("ended abruptly"));
}

#[test]
fn no_key_at_any_size_panics() {
    for snapshot in [Snapshot::default(), sample::troubled().snapshot] {
        let mut state = watching(snapshot);
        let sizes = [(0, 0), (1, 1), (64, 16), (65, 17), (180, 16), (64, 70)];
        for (first, second) in BINDINGS.iter().flat_map(|first| BINDINGS.iter().map(move |second| (first, second))) {
            let _ = (state.act(first.action), state.act(second.action));
            for (width, height) in sizes {
                assert!(screen(&mut state, width, height).lines().count() <= height.into());
            }
        }
    }
}

#[test]
fn many_stacks_are_merged_in_slices_and_marked_until_then() {
    let mut script = Script::new();
    let process = script.process(1, None, "job");
    for line in 0..1000 {
        let calls = [Call::Python("leak", "job.py", 7), Call::Python("main", "job.py", line)];
        sample::add(&mut script, process, &calls, sample::holding(MIB, 1, true));
    }
    let mut state = watching(script.tick(1).clone());
    state.stacks.toggle_grouping();
    state.refresh(Some(Instant::now()));
    assert!(state.stacks.is_merging());
    let slices = std::iter::from_fn(|| state.stacks.is_merging().then(|| state.refresh(Some(Instant::now()))));
    assert_eq!(slices.take(100).count(), 9);
    assert!(after(&mut state, &[Tab]).contains(" 0.98 GiB job.py:7 leak"));
}

#[test]
fn no_key_has_two_meanings() {
    let mut seen = HashSet::new();
    assert!(BINDINGS.iter().flat_map(|binding| binding.keys).all(|key| seen.insert(key)));
}
