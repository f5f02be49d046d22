//! Frames and texts that a target has made up.

use alloctop_ebpf::event::Sample;
use alloctop_ebpf::python::{Text, part};
use alloctop_tests::Dice;
use bytemuck::Zeroable;

use super::*;
use crate::runtimes::cpython::PythonText;
use crate::stacks::unwind::{AddressInfo, NativeFrame};

fn text(code: u64, part: u32, width: u32, minor: u32, bytes: &[u8]) -> PythonText {
    PythonText { header: Text { code, part, width, minor, ..Text::zeroed() }, bytes: bytes.into() }
}

fn locate(locator: &mut Locator, table: &mut StackTable, python: &[PythonFrame]) -> Vec<Located> {
    locator.locate(&CopiedStack { sample: &Sample::zeroed(), python, bytes: &[], interrupted: false }, table).to_vec()
}

fn noise(random: &mut Dice) -> u64 {
    [random.u64(..4), random.u64(..64), random.u64(..), u64::MAX >> random.u32(..2)][random.usize(..4)]
}

#[test]
fn fuzzed_frames_make_a_stack_that_keeps_each_one_that_is_shown() {
    alloctop_tests::for_each_case(5000, |random| {
        let (mut locator, mut table) = (Locator::default(), StackTable::default());
        for (code, part) in (1..4).flat_map(|code| (0..part::COUNT).map(move |part| (code, part))) {
            let bytes: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            let bytes = if random.u8(..4) == 0 { b"__init__".into() } else { bytes };
            let mut text = text(code, part, [1, 1, 1, random.u32(..8)][random.usize(..4)], random.u32(9..15), &bytes);
            text.header.first_line = noise(random) as i32;
            locator.codes.learn(text);
        }
        let length = random.usize(..6);
        let frame = |_| PythonFrame { code: random.u64(..5), instruction: noise(random) as i64, anchor: noise(random) };
        let python = locate(&mut locator, &mut table, &(0..length).map(frame).collect::<Vec<_>>());

        let location = table.cut("native");
        let native: Vec<_> = (0..random.u64(1..4))
            .map(|index| {
                let info =
                    AddressInfo { evaluates_python: random.u8(..4) == 0, ..AddressInfo::without_tables(location) };
                NativeFrame { info, stack: index * 16..index * 16 + 16 }
            })
            .collect();
        let mut merged = Vec::new();
        merge(&native, random.bool().then_some(location), &python, &mut merged);
        assert!(table.stack(&merged).is_some());
        merged.retain(|&it| it != location);
        assert_eq!(merged, python.iter().filter_map(|frame| frame.location).collect::<Vec<_>>());
    });
}

#[test]
fn a_frame_that_points_at_ever_new_instructions_fills_only_so_much() {
    let (mut locator, mut table) = (Locator::default(), StackTable::default());
    (0..part::COUNT).for_each(|part| locator.codes.learn(text(2, part, 1, 12, b"f")));
    let frames = (0..MAX_INSTRUCTIONS as i64 + 1).map(|instruction| PythonFrame { code: 2, instruction, anchor: 0 });
    let located = locate(&mut locator, &mut table, &frames.collect::<Vec<_>>());
    assert_eq!(locator.locations.len(), MAX_INSTRUCTIONS);
    assert_eq!(located[MAX_INSTRUCTIONS].location, Some(table.cut(UNREADABLE)));
}
