//! `alloctop holders`: what holds the memory of some processes now.

use std::cell::Cell;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use alloctop_core::format::listed;
use alloctop_core::model::{GraphSummary, Id, ProcessId, ProcessInfo, Snapshot, Update};
use alloctop_core::report::{Summary, holders};
use alloctop_trace::holders::{Holders, children_of, describe};
use anyhow::Result;
use itertools::Itertools;

use super::arguments::is_stdout;
use super::{FAILURE, complain, say};
use crate::output::OutputFile;
use crate::render::{json, text};

const USUAL_TOP: usize = 10;
/// A read shows its progress after this long, and in a log no more often than the second time.
const PATIENCE: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The processes to read; their children are not read unless they are named
    #[arg(short, long = "pid", value_name = "PID[,PID…]", value_delimiter = ',', required = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pids: Vec<u32>,
    /// Holders and types to list [default: 10, and in JSON all that were kept]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Write JSON too (- for stdout, in place of the text)
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Use at most this much memory, and sample the objects if they need more
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(16..))]
    max_memory: Option<u32>,
}

/// Returns the exit status. One process that cannot be read does not keep the others from being shown.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let mut infos: Vec<_> = arguments.pids.iter().unique().map(|&pid| describe(pid)).try_collect()?;
    let json = arguments.json.as_deref().map(OutputFile::create).transpose()?;
    // A parent has to come before its children.
    let pids = infos.iter().map(|info| info.pid).collect_vec();
    infos.sort_by_key(|info| pids.contains(&info.ppid));
    let (mut reader, mut update, mut status) = (Holders::default(), Update::default(), 0);
    for (index, info) in infos.iter().enumerate() {
        let parent = infos[..index].iter().position(|it| it.pid == info.ppid).map(ProcessId::new);
        update.processes.push((ProcessId::new(index), ProcessInfo { parent, ..info.clone() }));
        match read(&mut reader, info.pid, arguments.max_memory.map(|mib| u64::from(mib) << 20)) {
            Ok(graph) => update.graphs.push((ProcessId::new(index), GraphSummary { time_ns: 0, ..graph })),
            Err(error) => {
                complain(&error);
                status = FAILURE;
            }
        }
    }
    let mut snapshot = Snapshot::default();
    snapshot.apply(&update);
    if let Some(mut file) = json {
        json::write_holders(&snapshot, arguments.top, &mut file)?;
        file.commit()?;
    }
    if !arguments.json.as_deref().is_some_and(is_stdout) && !update.graphs.is_empty() {
        let (summary, mut out) =
            (Summary { holders: holders::of(&snapshot), ..Summary::default() }, OutputFile::create(Path::new("-"))?);
        text::write_holders(&summary, arguments.top.unwrap_or(USUAL_TOP), &mut out)?;
        let children = children_of(&pids).into_iter().filter(|child| !pids.contains(child)).collect_vec();
        if !children.is_empty() {
            writeln!(out, "Children are read only if --pid names them too: {}.", listed(children, 16))?;
        }
        out.commit()?;
    }
    Ok(status)
}

fn read(reader: &mut Holders, pid: u32, most_bytes: Option<u64>) -> Result<GraphSummary> {
    let (is_terminal, due, has_shown) =
        (std::io::stderr().is_terminal(), Cell::new(Instant::now() + PATIENCE), Cell::new(false));
    let show = |number: usize, share: f64| {
        if Instant::now() < due.get() {
            return;
        }
        let again = if number > 0 { " again, to tell what is lost" } else { "" };
        let text = format!("reading pid {pid}{again}: {:.0}%", share * 100.0);
        if is_terminal {
            drop(write!(std::io::stderr(), "\r\x1b[K{text}"))
        } else {
            say(&text)
        }
        due.set(Instant::now() + if is_terminal { PATIENCE / 5 } else { LOG_INTERVAL });
        has_shown.set(true);
    };
    let graph = reader.read(pid, most_bytes, &show);
    if is_terminal && has_shown.get() {
        let _ = write!(std::io::stderr(), "\r\x1b[K");
    }
    graph
}
