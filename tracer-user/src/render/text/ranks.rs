//! The text report's tables of ranks and of hosts. Each has a few rows however large the job is.

use std::io::{self, Write};

use alloctop_core::format::{UNMEASURED, bytes, duration, fit, per_minute};
use alloctop_core::report::{Host, Report, Summary};
use alloctop_core::wording::ranks;
use alloctop_core::wording::units::roughly;

use super::layout::align;

const WIDEST_ROW: usize = 120;
const LEAST_ROOM: usize = 24;

/// Each has at most so many rows.
pub fn write_tables(Report { summary, .. }: &Report, most: usize, out: &mut dyn Write) -> io::Result<()> {
    write_ranks(summary, most, out)?;
    write_hosts(summary, most, out)
}

fn write_ranks(summary: &Summary, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let comparison = &summary.comparison;
    let (peers, by_peer) = (&comparison.peers, comparison.by_peer());
    if peers.len() < 2 {
        return Ok(());
    }
    let row = |index: usize| {
        let peer = &peers[index];
        [
            ranks::numbers(peer.rank),
            summary.is_merged.then(|| summary.nodes[peer.node].name.clone()),
            Some(peer.processes[0].1.to_string()),
            Some(peer.processes.len().to_string()),
            Some(duration(peer.watched_ns)),
            peer.size.map(estimate),
            peer.bytes_per_second.map(per_minute),
            Some(ranks::oddity(&by_peer[index], comparison.compared[index])).filter(|words| !words.is_empty()),
        ]
    };
    let titles = ["RANK", "HOST", "PID", "PROCESSES", "TRACED", "MOST PSS", "GROWTH", "DIFFERS"];
    let name = if comparison.is_by_rank() { "Ranks" } else { "Recordings" };
    let title = format!("{name}: those that differ, then those that grow fastest");
    write_table(&title, titles, comparison.by_interest().into_iter().map(row), most, out)
}

fn write_hosts(summary: &Summary, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let row = |host: &Host| {
        [
            Some(ranks::host_name(host)),
            ranks::numbers(host.ranks.iter().copied()),
            Some(ranks::modes(summary, host)),
            host.nodes.iter().map(|&node| summary.offset_ns(node)).min().map(|ns| format!("+{}", duration(ns))),
            host.pss.map(estimate),
            host.bytes_per_second.map(per_minute),
            host.limit.map(|limit| format!("{} {}", limit.kind.name(), bytes(limit.bytes))),
            host.limit.map(|limit| bytes(limit.room)),
            host.time_left.map(roughly),
        ]
    };
    let titles = ["HOST", "RANKS", "MODE", "START", "PSS", "GROWTH", "LIMIT", "LEFT", "FULL IN"];
    write_table("Hosts: those nearest to their limits", titles, summary.hosts.iter().map(row), most, out)
}

fn estimate(size: u64) -> String {
    format!("~{}", bytes(size))
}

/// A column with nothing in it is left out.
fn write_table<const COLUMNS: usize>(
    title: &str,
    titles: [&str; COLUMNS],
    rows: impl ExactSizeIterator<Item = [Option<String>; COLUMNS]>,
    most: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let all = rows.len();
    let rows: Vec<_> = rows.take(most).collect();
    if !rows.is_empty() {
        writeln!(out, "\n{title} ({} of {all})", rows.len())?;
    }
    let columns = (0..COLUMNS).filter(|&column| rows.iter().any(|row| row[column].is_some())).map(|column| {
        let cells = rows.iter().map(|row| row[column].clone().unwrap_or(UNMEASURED.into()));
        (std::iter::once(titles[column].into()).chain(cells).collect(), 0)
    });
    let mut columns: Vec<(Vec<String>, _)> = columns.collect();
    // Only the last column has words of any length, so it gets the room that the others leave.
    if let Some(((last, _), others)) = columns.split_last_mut() {
        let used = align(others.to_vec()).first().map_or(0, String::len);
        last.iter_mut().for_each(|cell| *cell = fit(cell, WIDEST_ROW.saturating_sub(used).max(LEAST_ROOM)).into());
    }
    align(columns).iter().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}
