//! Reads a process's rank from the environment that it was started with. Nothing else of that is kept.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use alloctop_core::model::RankVariables;

/// All that Linux allows an environment under the usual limit of the stack.
const MAX_BYTES: u64 = 2 << 20;

pub fn rank_variables(pid: u32) -> RankVariables {
    File::open(format!("/proc/{pid}/environ")).map(parse).unwrap_or_default()
}

fn parse(environment: impl Read) -> RankVariables {
    let (mut input, mut entry) = (BufReader::new(environment.take(MAX_BYTES)), Vec::new());
    let mut found = [("RANK=", None), ("LOCAL_RANK=", None), ("SLURM_PROCID=", None)];
    // An entry without its end was cut off, and may have lost digits.
    while input.read_until(0, &mut entry).is_ok() && entry.pop() == Some(0) {
        for (name, value) in &mut found {
            // Like getenv, this takes the first of two.
            *value = value.or_else(|| entry.strip_prefix(name.as_bytes()).map(number));
        }
        entry.clear();
    }
    let [rank, local_rank, slurm_procid] = found.map(|(_, value)| value.flatten());
    RankVariables { rank, local_rank, slurm_procid }
}

fn number(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok().filter(|_| text.iter().all(u8::is_ascii_digit))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_three_names_count_and_only_as_plain_numbers() {
        let all = parse(&b"GROUP_RANK=9\0X=RANK=9\0RANKS=9\0LOCAL_RANK=1\0\0RANK=017\0RANK=9\0SLURM_PROCID=2\0"[..]);
        assert_eq!(all, RankVariables { rank: Some(17), local_rank: Some(1), slurm_procid: Some(2) });
        for value in ["", "-1", "+1", " 1", "1\n", "0x1", "4294967296", "secret", "\u{663}"] {
            assert_eq!(parse(format!("RANK={value}\0RANK=1\0").as_bytes()).rank, None, "{value:?}");
        }
    }

    #[test]
    fn a_number_that_the_limit_cuts_is_not_taken_for_another() {
        let environment = |filler: usize| format!("{}\0RANK=123\0", "x".repeat(MAX_BYTES as usize - filler));
        assert_eq!([10, 8].map(|filler| parse(environment(filler).as_bytes()).rank), [Some(123), None]);
    }
}
