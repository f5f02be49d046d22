//! The shared memory and the data files that a process maps, grouped by name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use alloctop_core::model::Mapped;

use super::maps::{Backing, Mapping};
use super::process::Process;
use super::residency::{Kind, Residency};

const MAX_GROUPS: usize = 8;
/// Of each group, this many segments are asked how full they are, and looked up for their stacks.
const MAX_SAMPLED: usize = 32;

#[derive(Debug)]
pub struct Group {
    pub mapped: Mapped,
    /// Evenly spread over its mappings.
    pub sampled: Vec<Range<u64>>,
}

#[derive(Debug, Default)]
pub struct Backed {
    /// Largest first.
    pub groups: Vec<Group>,
    /// Of all shared memory, in a listed group or not.
    pub segments: u64,
    pub segment_bytes: u64,
}

pub fn group(process: &Process, mappings: &[Mapping], residency: &Residency) -> Backed {
    let code: BTreeSet<&str> = mappings.iter().filter(|it| it.executable).map(|it| it.name.as_str()).collect();
    let has_driver = mappings.iter().any(|it| of_gpu(it, false).is_some());
    let mut by_name: BTreeMap<(bool, String), Vec<&Mapping>> = BTreeMap::new();
    for mapping in mappings.iter().filter(|mapping| !code.contains(mapping.name.as_str())) {
        if matches!(mapping.backing, Backing::SharedMemory | Backing::File) {
            let shared_memory = mapping.backing == Backing::SharedMemory;
            let name = of_gpu(mapping, has_driver).map_or_else(|| pattern(&mapping.name), String::from);
            by_name.entry((shared_memory, name)).or_default().push(mapping);
        }
    }
    let mut groups: Vec<_> = by_name.into_iter().map(|(key, members)| summarise(key, &members, residency)).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.mapped.bytes));
    let mut backed = Backed::default();
    for (rank, Group { mapped, sampled }) in groups.iter_mut().filter(|group| group.mapped.shared_memory).enumerate() {
        if rank < MAX_GROUPS {
            mapped.resident = mapped.resident.max((mapped.bytes as f64 * filled_share(process, sampled)) as u64);
        }
        backed.segments += mapped.count;
        backed.segment_bytes += mapped.resident;
    }
    groups.retain(|group| group.mapped.resident > 0);
    groups.sort_by_key(|group| std::cmp::Reverse(group.mapped.resident));
    groups.truncate(MAX_GROUPS);
    Backed { groups, ..backed }
}

/// CUDA maps its pinned memory as anyone does shared anonymous memory, but in whole huge pages of its own address space.
fn of_gpu(Mapping { name, range, .. }: &Mapping, has_driver: bool) -> Option<&'static str> {
    const CUDA_PAGE: u64 = 2 << 20;
    let is_pinned =
        has_driver && without_mark(name) == "/dev/zero" && (range.start | range.end).is_multiple_of(CUDA_PAGE);
    if name.starts_with(Mapped::DRIVER.trim_end_matches('*')) {
        Some(Mapped::DRIVER)
    } else {
        is_pinned.then_some(Mapped::PINNED)
    }
}

fn summarise((shared_memory, pattern): (bool, String), members: &[&Mapping], residency: &Residency) -> Group {
    let kind = if shared_memory { Kind::SharedMemory } else { Kind::File };
    let has_one_name = members.iter().all(|member| member.name == members[0].name)
        && ![Mapped::PINNED, Mapped::DRIVER].contains(&&*pattern);
    let mapped = Mapped {
        shared_memory,
        name: if has_one_name { without_mark(&members[0].name).into() } else { pattern },
        count: members.len() as u64,
        bytes: members.iter().map(|member| member.range.end - member.range.start).sum(),
        resident: members.iter().map(|member| residency.sum(kind, member.range.clone()).rss).sum(),
        stack: None,
    };
    let sampled = members.iter().step_by(members.len().div_ceil(MAX_SAMPLED)).map(|member| member.range.clone());
    Group { mapped, sampled: sampled.collect() }
}

/// A process that maps what another has filled keeps that in memory, though its own RSS does not show it.
fn filled_share(process: &Process, segments: &[Range<u64>]) -> f64 {
    let (mut filled, mut all) = (0.0, 0.0);
    for segment in segments {
        let length = (segment.end - segment.start) as f64;
        all += length;
        filled += process.mapped_file(segment).map_or(0.0, |(size, used)| (used as f64 / size.max(1) as f64).min(1.0))
            * length;
    }
    filled / all
}

fn without_mark(name: &str) -> &str {
    name.strip_suffix(" (deleted)").unwrap_or(name)
}

/// Puts `*` for each word of the file's name that has a digit, or that follows `psm_` or the like and may be random.
pub fn pattern(name: &str) -> String {
    let (directory, file) = without_mark(name).rsplit_once('/').unwrap_or(("", name));
    let mut pattern = format!("{directory}/");
    for (index, piece) in file.split_inclusive(|c: char| !c.is_alphanumeric()).enumerate() {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let varies = word.contains(|c: char| c.is_ascii_digit()) || (index > 0 && word.len() >= 6);
        pattern.extend([if varies { "*" } else { word }, &piece[word.len()..]]);
    }
    pattern
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_that_differ_in_their_numbers_have_one_pattern() {
        let names =
            ["/dev/shm/torch_81_4023_7 (deleted)", "/dev/shm/psm_abcdefab", "/data2/shard-0007.npy", "/SYSV0000"];
        let patterns = ["/dev/shm/torch_*_*_*", "/dev/shm/psm_*", "/data2/shard-*.npy", "/*"];
        assert_eq!(names.map(super::pattern), patterns);
    }
}
