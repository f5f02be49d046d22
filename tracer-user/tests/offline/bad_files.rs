//! Files that are cut, damaged, foreign, newer or hostile. They are built here from the format's description.

use std::io::sink;
use std::process::Command;

use alloctop::input::load;
use alloctop::render::export::{csv, folded, perf, pprof, speedscope};
use alloctop::render::{diff, json, text};
use alloctop_core::analysis::{Diff, Folding, Gains, Profile};
use alloctop_core::model::{Metric, Snapshot};
use alloctop_core::recording::range::TimeRange;
use alloctop_core::report::{Merging, Report, ReportOptions};
use alloctop_tests::{Dice, assert_fails, for_each_case, fuzz_cases};
use clap::ValueEnum;

use crate::support::{Desk, SECOND, job, read, read_time_range};

const HEADER: usize = 32;
const TIME: [u8; 4] = [1, 2, 0, 0];

fn checksummed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn block(stored: &[u8], length: u32) -> Vec<u8> {
    let words = [stored.len() as u32, length, 0, crc32fast::hash(stored)];
    let header = checksummed([&b"ALLOCTOP\x01"[..], &[0; 19]].concat());
    [header, checksummed(words.map(u32::to_le_bytes).concat()), stored.into()].concat()
}

/// A file whose checksums are right, whatever its steps hold.
fn file_of(steps: &[u8]) -> Vec<u8> {
    block(&zstd::bulk::compress(steps, 1).unwrap(), steps.len() as u32)
}

fn number(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn section(kind: u8, content: &[u8]) -> Vec<u8> {
    [&[kind][..], &number(content.len() as u64), content].concat()
}

/// The sections of a recording that has one block.
fn sections_of(file: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let steps = zstd::decode_all(&file[HEADER + 20..]).unwrap();
    let (mut rest, mut sections) = (&steps[..], Vec::new());
    while let [kind, after @ ..] = rest {
        let digits = after.iter().position(|byte| *byte < 0x80).unwrap() + 1;
        let length = after[..digits].iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
        sections.push((*kind, after[digits..][..length].to_vec()));
        rest = &after[digits + length..];
    }
    sections
}

fn joined(sections: &[(u8, Vec<u8>)]) -> Vec<u8> {
    file_of(&sections.iter().flat_map(|(kind, content)| section(*kind, content)).collect::<Vec<_>>())
}

fn error(bytes: &[u8]) -> String {
    read(bytes).err().expect("the file was accepted").to_string()
}

fn finished() -> Vec<u8> {
    Desk::with(&job().updates).bytes("run.alloctop")
}

/// With a block for each update.
fn killed() -> Vec<u8> {
    let desk = Desk::empty();
    drop(desk.write("run", &job().updates[..3]));
    desk.bytes("run")
}

#[test]
fn each_kind_of_bad_file_has_its_own_message() {
    let good = finished();
    assert!(error(b"").contains("is empty"));
    assert!(error(b"PERFILE2 and so on").contains("is not an alloctop recording"));
    assert!(error(&[&b"ALLOCTOP\xff\0\0\0"[..], b"anything"].concat()).contains("newer alloctop"));
    assert!(error(&good[..good.len() - 1]).contains("is truncated"));
    assert!(error(&[&good[..], b"more"].concat()).contains("is corrupt"));
}

#[test]
fn no_flipped_bit_goes_unnoticed() {
    for good in [finished(), killed()] {
        for bit in 12 * 8..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(error(&bad).contains("is corrupt"), "bit {bit}");
        }
    }
}

#[test]
fn a_cut_anywhere_keeps_the_whole_updates_before_it() {
    let (file, mut times) = (killed(), Vec::new());
    for length in 1..=file.len() {
        match read(&file[..length]) {
            Ok(loaded) => {
                assert!(loaded.shortfall.unwrap().contains("incomplete"));
                let seconds = loaded.snapshot.time_ns / SECOND;
                assert_eq!(loaded.snapshot.sites.rows()[1].1.allocations, 1000 * seconds);
                times.push(seconds);
            }
            Err(error) => assert!(times.is_empty() && error.to_string().contains("truncated"), "{error}"),
        }
    }
    times.dedup();
    assert_eq!(times, [1, 2, 3]);
}

#[test]
fn an_unfinished_copy_of_a_long_recording_opens_and_says_so() {
    let desk = Desk::empty();
    desk.record("run", crate::busy::Busy::new(1500, 750), 300);
    let file = desk.bytes("run");
    let note = read(&file[..file.len() - 1]).unwrap().shortfall.unwrap();
    assert!(note.contains("truncated") && note.contains(&format!("of its {} bytes", file.len())), "{note}");
}

#[test]
fn zeros_from_a_power_cut_are_a_cut_but_not_in_a_finished_file() {
    assert_eq!(read(&[killed(), vec![0; 5000]].concat()).unwrap().snapshot.time_ns, 3 * SECOND);
    let mut file = finished();
    let length = file.len();
    file[length - 50..].fill(0);
    assert!(error(&file).contains("is corrupt"));
}

#[test]
fn the_part_before_damage_opens_as_the_message_says() {
    let mut file = killed();
    *file.last_mut().unwrap() ^= 1;
    assert!(error(&file).contains("--to 1.9s"));
    let early = read_time_range(&file, TimeRange { from_ns: None, to_ns: Some(19 * SECOND / 10) }).unwrap();
    assert_eq!(early.snapshot.sites.rows()[1].1.allocations, 1000);
}

#[test]
fn a_missing_block_is_noticed() {
    let file = killed();
    let after = |start: usize| start + 20 + u32::from_le_bytes(file[start..][..4].try_into().unwrap()) as usize;
    let second = after(HEADER);
    assert!(error(&[&file[..second], &file[after(second)..]].concat()).contains("missing"));
}

#[test]
fn sections_and_fields_of_a_later_version_are_skipped() {
    let mut sections = sections_of(&finished());
    sections.insert(1, (99, b"from the future".into()));
    sections.iter_mut().find(|(kind, _)| *kind == 2).unwrap().1.extend(b"more about the trace");
    // Site 0 again, from site 6: one more allocation (tag 0), and a change to tag 70.
    let row = [&[11, 0x81][..], &[0x80; 9], &[1, 3, 55]].concat();
    sections.last_mut().unwrap().1.extend(row);

    let mut expected = job().snapshot;
    expected.sites[alloctop_core::model::SiteId(0)].1.allocations += 1;
    assert_eq!(read(&joined(&sections)).unwrap().snapshot, expected);
}

#[test]
fn a_small_file_cannot_ask_for_much() {
    let step = |sections: &[Vec<u8>]| file_of(&[TIME.to_vec(), sections.concat()].concat());
    let location = section(4, &[0, 0, 0]);
    let chain = |depth: usize| section(6, &[vec![0, 0], [1, 0].repeat(depth - 1)].concat());
    let process = section(7, &[8, 0, 1, 1, 0, 0, 0, 0, 0]);
    let deep_sites = section(10, &[&[0, 0, 0][..], &number(2 * 59_999), &[0; 4 * 100_000]].concat());
    assert!(read(&step(&[location.clone(), chain(60_000), process.clone()])).is_ok());
    for bomb in [
        block(b"x", u32::MAX),
        step(&[section(4, &[0; 3 * 20_000_000])]),
        step(&[section(4, &[&[0, 0][..], &number(1 << 40)].concat())]),
        step(&[location.clone(), chain(70_000)]),
        step(&[location, chain(60_000), process.clone(), deep_sites]),
        step(&[process, section(9, &[0; 2 * 20_000_000])]),
    ] {
        assert!(bomb.len() < 100_000);
        let desk = Desk::empty();
        std::fs::write(desk.path("bomb"), bomb).unwrap();
        assert_fails(capped().arg("report").arg(desk.path("bomb")), 1, "past the limits");
    }
    assert_fails(capped().args(["report", "/dev/zero"]), 1, "is not an alloctop recording");
}

/// It dies of using a gigabyte, or 20 s of CPU time.
fn capped() -> Command {
    let mut command = Command::new("prlimit");
    command.args(["--data=1000000000", "--cpu=20", env!("CARGO_BIN_EXE_alloctop")]);
    command
}

fn mutate(sections: &mut Vec<(u8, Vec<u8>)>, random: &mut Dice) {
    let (one, other) = (random.usize(..sections.len()), random.usize(..sections.len()));
    let content = &mut sections[one].1;
    let at = random.usize(..=content.len());
    let next = (at + 1).min(content.len());
    match random.u8(..12) {
        0..4 => drop(content.splice(at..next, [random.u8(..6)])),
        4 => drop(content.splice(at..next, [random.u8(..)])),
        5..8 => drop(content.splice(at..next, number(u64::MAX >> random.pick(&[0, 1, 2, 32, 33])))),
        8 => drop(content.drain(at..random.usize(at..=content.len()))),
        9 => content.extend_from_within(at..),
        10 => sections.swap(one, other),
        _ => sections.insert(other, sections[one].clone()),
    }
}

/// Runs every view and export on the file, if it opens.
fn use_fully(file: &[u8], random: &mut Dice) -> bool {
    let mut time = || random.bool().then(|| random.u64(..5 * SECOND));
    let time_range = TimeRange { from_ns: time(), to_ns: time() };
    let metric = random.pick(Metric::value_variants());
    let mut timeline = Gains::new(metric);
    let loaded = load::read(file, "fuzz", time_range, &mut |snapshot, update, start_ns| {
        timeline.follow(snapshot, update);
        csv::write_rows(snapshot, update, start_ns, &[], &mut sink())
    });
    let Ok(load::Loaded { snapshot, .. }) = loaded else { return false };
    let folding = random.pick(Folding::value_variants());
    for write in [text::write, json::write] {
        write(&Report::of(&snapshot, &ReportOptions { folding, ..ReportOptions::default() }), &mut sink()).unwrap();
    }
    let (other, options) = (job().snapshot, ReportOptions::default());
    let changes = Diff::new([&other, &snapshot], metric, options.folding, options.grouping, false);
    diff::write_text(&changes, &options, &mut sink()).unwrap();
    diff::write_json(&changes, &options, &mut sink()).unwrap();
    report_together([&other, &snapshot]).unwrap();
    let profile = Profile { snapshot: &snapshot, metric, folding, pids: &[] };
    for write in [folded::write, pprof::write, speedscope::write] {
        write(&profile, &mut sink()).unwrap();
    }
    perf::write(&profile, timeline, random.pick(perf::Native::value_variants()), &mut sink()).unwrap();
    true
}

fn report_together(snapshots: [&Snapshot; 2]) -> std::io::Result<()> {
    let options = ReportOptions::default();
    let (mut merging, mut document) = (Merging::new(&options), json::Writer::default());
    for snapshot in snapshots {
        let report = Report::of(snapshot, &options);
        document.add("file", &report, &mut sink())?;
        merging.add("node", report, true);
    }
    let report = merging.finish(Vec::new());
    document.finish(&report, &mut sink())?;
    text::write(&report, &mut sink())
}

/// Mutates inside the checksums, where random bytes would never get.
#[test]
fn no_fuzzed_recording_causes_a_panic() {
    const USUAL: u64 = 4000;
    let (good, cases, mut opened) = (sections_of(&finished()), fuzz_cases(USUAL), 0);
    for_each_case(USUAL, |random| {
        let mut sections = good.clone();
        (0..random.u8(1..5)).for_each(|_| mutate(&mut sections, random));
        opened += u64::from(use_fully(&joined(&sections), random));
    });
    println!("{opened} of {cases} opened");
    assert!(opened > cases / 20 && opened < cases, "{opened} of {cases} opened");
}
