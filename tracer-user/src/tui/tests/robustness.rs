//! Any key, size, terminal, name and number.

use std::collections::HashSet;

use alloctop_core::format::safe;
use alloctop_core::model::Ending;
use alloctop_core::model::script::{Call, Script, all_at_most};
use ratatui::style::{Color, Modifier};

use super::*;
use crate::render::sample::{self, MIB, SECOND};
use crate::tui::keys::{Action, BINDINGS};

const EVERY_VIEW: [&str; 12] = ["1", "2", "\n", "\x1bt", "t", "t", "t3", "4", "5", "6", "n", "?"];

fn extreme() -> Script {
    let mut script = fleet::fleet();
    for (id, _) in script.snapshot.processes.clone().iter() {
        script.counters(id, all_at_most());
        script.graph(id, &[("dataset", u64::MAX), ("dataset.cache", u64::MAX), ("model", u64::MAX)]);
    }
    for (id, _) in script.snapshot.sites.clone().iter() {
        script.site_counters(id, all_at_most());
    }
    script.tick(u64::MAX);
    script
}

#[test]
fn no_keys_at_any_size_panic() {
    let keys = BINDINGS.iter().flat_map(|binding| binding.keys);
    let keys: Vec<_> = keys.filter(|(_, action)| ![Action::Quit, Action::Save].contains(action)).collect();
    let sizes = [(0, 0), (1, 1), (64, 16), (65, 17), (80, 24), (150, 16), (64, 70), (181, 33)];
    let mut random = fastrand::Rng::with_seed(1);
    let (troubled, extreme) = (sample::troubled().updates, extreme().updates);
    for mut bench in [Bench::live(&[]), Bench::live(&troubled), Bench::fleet(), Bench::recorded(&extreme)] {
        // Without settling, so that keys also meet figures that are out of date.
        for _ in 0..600 {
            assert!(bench.app.press(keys[random.usize(..keys.len())].0.into()).is_continue());
            bench.size = sizes[random.usize(..sizes.len())];
            bench.app.advance();
            bench.draw();
        }
    }
}

#[test]
fn hostile_names_are_spelt_out_in_every_view() {
    let name = "a\x1b]0;title\x07\u{9b}2J\u{202e}\n";
    let (mut script, process) = Script::with_process(name);
    script.allocate(process, &[Call::Python(name, name, 1)], sample::holding(MIB, 1, true));
    script.counters(process, sample::counters(1, 10, MIB));
    script.graph(process, &[(name, MIB)]).holders[0].type_name = name.into();
    script.next.trace.as_mut().unwrap().host = name.into();
    script.tick(SECOND);
    let mut bench = Bench { size: (250, 60), ..Bench::live(&script.updates) };
    let mut spelt = 0;
    for keys in EVERY_VIEW {
        let screen = bench.after(keys);
        assert!(screen.lines().all(|line| safe(line) == line && !line.contains("a]0;")), "{screen}");
        spelt += usize::from(screen.contains(&*safe(name)));
    }
    assert_eq!(spelt, 8);
}

/// As WCAG defines it, of a colour of xterm's palette.
fn luminance(colour: Color) -> f64 {
    let Color::Indexed(index @ 16..) = colour else { panic!("{colour:?} depends on the theme") };
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let channels = match index - 16 {
        cube @ ..216 => [cube / 36, cube / 6 % 6, cube % 6].map(level),
        grey => [8 + 10 * (grey - 216); 3],
    };
    let linear = channels.map(|channel| ((f64::from(channel) / 255.0 + 0.055) / 1.055).powf(2.4));
    0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]
}

#[test]
fn all_text_can_be_read_on_black_and_on_white() {
    let mut bench = Bench { size: (250, 60), ..Bench::fleet() };
    for keys in EVERY_VIEW {
        bench.after(keys);
        let screen = bench.settle();
        let text = screen.content.iter().filter(|cell| cell.symbol().contains(char::is_alphanumeric));
        for cell in text.filter(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset)) {
            for ground in if cell.bg == Color::Reset { vec![0.0, 1.0] } else { vec![luminance(cell.bg)] } {
                let (one, other) = (luminance(cell.fg) + 0.05, ground + 0.05);
                assert!(one.max(other) / one.min(other) >= 3.0, "{cell:?}");
            }
        }
    }
}

#[test]
fn ascii_has_a_stand_in_for_all_that_is_drawn_and_the_cursor_needs_no_colour() {
    let mut plain = Bench { size: (250, 60), ..Bench::fleet() };
    let mut unicode = Bench { size: (250, 60), ..Bench::fleet() };
    plain.app.state.look = Look { ascii: true, no_color: true };
    for keys in EVERY_VIEW {
        let (screen, usual) = (plain.after(keys), unicode.after(keys));
        assert!(screen.is_ascii() && screen.matches('?').count() == usual.matches('?').count(), "{screen}");
        let cells = plain.settle().content;
        assert!(cells.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
        assert!(cells.iter().any(|cell| cell.modifier.contains(Modifier::REVERSED)));
    }
}

#[test]
fn every_state_says_what_it_is() {
    let mut bench = Bench::live(&[]);
    bench.shows("", &["Waiting for the first figures"]);
    bench.size = (60, 10);
    bench.shows("", &["this needs 64x16"]);
    let mut updates = sample::training().updates;
    Bench::recorded(&updates).shows("n", &["ended abruptly"]);
    updates.last_mut().unwrap().ending = Some(Ending::AllExited);
    Bench::live(&updates).shows("", &["ended when the last process exited"]);
}

#[test]
fn no_key_has_two_meanings() {
    let mut seen = HashSet::new();
    assert!(BINDINGS.iter().flat_map(|binding| binding.keys).all(|(key, _)| seen.insert(key)));
}
