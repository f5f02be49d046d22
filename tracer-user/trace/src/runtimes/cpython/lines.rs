//! CPython's three formats for the table from instructions to lines.

use alloctop_ebpf::python::MAX_TEXT_BYTES;
use itertools::Itertools;

/// `instruction` is as in [`alloctop_ebpf::python::PythonFrame`]. `None` if the table gives it no line.
pub fn line_at(minor: u32, table: &[u8], first_line: i32, instruction: i64) -> Option<u32> {
    let byte = if minor == 10 { instruction.saturating_mul(2) } else { instruction };
    // A frame that has not begun to run is at its first line.
    let offset = if instruction < 0 { 0 } else { spans(minor, table).find(|&(end, _)| end > byte)?.1? };
    u32::try_from(i64::from(first_line) + offset).ok()
}

/// Each line that has instructions, in order.
pub fn all(minor: u32, table: &[u8], first_line: i32) -> Vec<u32> {
    let lines = spans(minor, table).filter_map(|(_, offset)| u32::try_from(i64::from(first_line) + offset?).ok());
    lines.sorted_unstable().dedup().collect()
}

/// Runs of code: the byte at which each ends, and its line, counted from the first.
fn spans(minor: u32, table: &[u8]) -> Box<dyn Iterator<Item = (i64, Option<i64>)> + '_> {
    match minor {
        9 => Box::new(spans_3_9(table)),
        10 => Box::new(spans_3_10(table)),
        _ => Box::new(spans_3_11(table)),
    }
}

/// Pairs of steps, in bytes of code and in lines, from one line's start to the next one's.
fn spans_3_9(table: &[u8]) -> impl Iterator<Item = (i64, Option<i64>)> {
    // The last line has no end, unless the table was cut short.
    let last = (table.len() < MAX_TEXT_BYTES).then_some((i64::MAX, 0));
    let steps = table.as_chunks().0.iter().map(|&[bytes, lines]| (i64::from(bytes), i64::from(lines as i8)));
    steps.chain(last).scan((0_i64, 0), |(end, line), (bytes, lines)| {
        (*end, *line) = (end.saturating_add(bytes), *line + lines);
        Some((*end, (bytes > 0).then_some(*line - lines)))
    })
}

/// Pairs of a length in bytes of code and the step to its line.
fn spans_3_10(table: &[u8]) -> impl Iterator<Item = (i64, Option<i64>)> {
    table.as_chunks().0.iter().scan((0, 0), |(end, line), &[bytes, lines]| {
        let step = Some(lines as i8).filter(|&step| step != i8::MIN);
        *end += i64::from(bytes);
        *line += i64::from(step.unwrap_or(0));
        Some((*end, step.filter(|_| bytes > 0).map(|_| *line)))
    })
}

/// Entries of varying length. Only an entry's first byte has its top bit set; it holds a form and a length in words.
fn spans_3_11(table: &[u8]) -> impl Iterator<Item = (i64, Option<i64>)> {
    const NO_LINE: u8 = 15;
    table.chunk_by(|_, next| next & 0x80 == 0).scan((0, 0), |(end, line), entry| {
        let form = entry[0] >> 3 & 15;
        *end += 2 * (i64::from(entry[0] & 7) + 1);
        *line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        Some((*end, (form != NO_LINE).then_some(*line)))
    })
}

/// Six bits to a byte, lowest first; the lowest bit of all is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(6).position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..length].iter().rev().fold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_table_that_was_cut_short_gives_no_line_past_its_end() {
        let table = [2, 1].repeat(MAX_TEXT_BYTES / 2);
        assert_eq!([10, 1 << 20].map(|byte| line_at(9, &table, 1, byte)), [Some(6), None]);
        assert_eq!(line_at(9, &table[..10], 1, 1 << 20), Some(6));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_table_is_read_without_a_panic(minor in 9..15_u32, table: Vec<u8>, first_line: i32, instruction: i64) {
            let line = line_at(minor, &table, first_line, instruction);
            prop_assert!(instruction >= 0 || line == u32::try_from(first_line).ok());
        }
    }
}
