//! CPython's three formats for the table from instructions to lines.

use alloctop_ebpf::python::MAX_TEXT_BYTES;

/// `instruction` is as in [`alloctop_ebpf::python::PythonFrame`]. `None` if the table gives it no line.
pub fn line_at(minor: u32, table: &[u8], first_line: i32, instruction: i64) -> Option<u32> {
    let offset = match minor {
        // The frame has not begun to run.
        _ if instruction < 0 => return u32::try_from(first_line).ok(),
        9 => line_3_9(table, instruction),
        10 => line_3_10(table, instruction.saturating_mul(2)),
        _ => line_3_11(table, instruction / 2),
    };
    u32::try_from(i64::from(first_line) + offset?).ok()
}

/// Pairs of steps, in bytes of code and in lines, from one line's start to the next one's.
fn line_3_9(table: &[u8], byte: i64) -> Option<i64> {
    let (mut start, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += i64::from(bytes);
        if start > byte {
            return Some(line);
        }
        line += i64::from(lines as i8);
    }
    // The last line has no end, unless the table was cut short.
    (table.len() < MAX_TEXT_BYTES).then_some(line)
}

/// Pairs of a length in bytes of code and the step to its line.
fn line_3_10(table: &[u8], byte: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let step = Some(lines as i8).filter(|&step| step != i8::MIN);
        end += i64::from(bytes);
        line += i64::from(step.unwrap_or(0));
        if end > byte {
            return step.map(|_| line);
        }
    }
    None
}

/// Entries of varying length. Only an entry's first byte has its top bit set; it holds a form and a length in words.
fn line_3_11(table: &[u8], word: i64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += i64::from(entry[0] & 7) + 1;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        if end > word {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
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
