//! Whole screens, as they should look.

use alloctop_core::model::Mode;

use super::{Bench, Look, fleet};
use crate::render::sample;

/// Each view, with the keys that lead to it from the one before.
const TOUR: [(&str, &str); 9] = [
    ("processes", ""),
    ("stacks", "2<"),
    ("flame", "t"),
    ("top_down", "t"),
    ("bottom_up", "t"),
    ("timeline", "t3"),
    ("heap", "4"),
    ("findings", "5"),
    ("holders", "6"),
];

#[test]
fn every_view_fits_small_and_large_terminals() {
    for (width, height) in [(80, 24), (250, 60)] {
        let mut bench = Bench { size: (width, height), ..Bench::fleet() };
        for (name, keys) in TOUR {
            insta::assert_snapshot!(format!("{name}_{width}x{height}"), bench.after(keys));
        }
    }
}

#[test]
fn pages_show_a_stack_the_help_and_what_can_be_saved() {
    let mut bench = Bench::fleet();
    insta::assert_snapshot!("stack", bench.after("\n\n"));
    insta::assert_snapshot!("help", bench.after("?"));
    bench.shows("⇲", &["Not measured"]);
    insta::assert_snapshot!("save", bench.after("S"));
}

#[test]
fn charts_can_be_read_in_ascii_without_colours() {
    let mut bench = Bench::fleet();
    bench.app.state.look = Look { ascii: true, no_color: true };
    let screens = ["", "2<t", "3", "4"].map(|keys| bench.after(keys));
    insta::assert_snapshot!("plain", screens.join("\n"));
}

#[test]
fn a_recording_shows_where_in_it_the_user_is() {
    let mut bench = Bench::recorded(&fleet::fleet().updates);
    insta::assert_snapshot!("scrubbed", bench.after("3{{{{{"));
}

#[test]
fn trouble_is_told() {
    let mut bench = Bench::live(&sample::troubled().updates);
    insta::assert_snapshot!("trouble", bench.after(""));
    bench.shows("n", &["pid 103 is static"]);
}

#[test]
fn light_mode_shows_the_census_and_the_faults() {
    let mut updates = sample::training().updates;
    updates[0].trace.as_mut().unwrap().mode = Mode::Light;
    updates.iter_mut().flat_map(|update| &mut update.process_counters).for_each(|(_, counters)| counters.calls = None);
    let mut bench = Bench::live(&updates);
    insta::assert_snapshot!("light", bench.after(""));
    bench.shows("p", &["Lines by copy-on-write", "3.00 MiB"]);
}

#[test]
fn holders_fold_and_are_searched() {
    let mut bench = Bench::fleet();
    bench.shows("6", &["78.0 MiB", "model.layers"]);
    bench.lacks("\n", "model.layers");
    bench.shows("/BUFF\n", &["3.00 MiB", "model.layers[…].buffers"]);
    bench.lacks("", "vocabulary");
    bench.shows("\x1b", &["9.00 MiB", "vocabulary"]);
    bench.shows("t", &["89.0 MiB", "bytes"]);
}
