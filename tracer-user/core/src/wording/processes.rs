//! Processes, and how they and their trace ended.

use nix::sys::signal::Signal;

use super::units::foreign;
use crate::analysis::Branch;
use crate::format::{bytes, listed, safe};
use crate::model::{Allocator, Ending, Exit, Heap, Process, ProcessId, ProcessInfo, Rank, Snapshot};

pub fn signal(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| signal.as_str().into())
}

/// Why a trace that is over came to its end.
pub fn ending(ending: Option<Ending>) -> String {
    match ending {
        Some(Ending::AllExited) => "ended when the last process exited".into(),
        Some(Ending::DurationReached) => "ended at its --duration".into(),
        Some(Ending::Signal(number)) => format!("ended by {}", signal(number)),
        Some(Ending::Quit) => "ended by the user".into(),
        Some(Ending::RangeEnded) => "went on past --to, where this time range ends".into(),
        None => "ended abruptly: alloctop was killed, failed, or could not write".into(),
    }
}

pub fn exit(exit: &Exit) -> String {
    match (exit.code(), exit.signal()) {
        _ if exit.oom_killed => "OOM-killed".into(),
        _ if exit.has_only_left() => "left".into(),
        (Some(code), _) => format!("exit {code}"),
        (_, Some(number)) => signal(number),
        _ => "exited".into(),
    }
}

/// The command line without the program's directory, which in an environment would fill the column.
pub fn command(info: &ProcessInfo) -> String {
    let program = info.command.split(' ').next().unwrap_or_default();
    let start = program.rfind('/').filter(|_| program.starts_with('/')).map_or(0, |slash| slash + 1);
    safe(if info.command.is_empty() { &info.name } else { &info.command[start..] }).into()
}

/// A process as a line of the tree: its branch, how it ended, and its command.
pub fn branch(branch: &Branch, info: &ProcessInfo) -> String {
    const DEEPEST_INDENT: usize = 8;
    let twig = match branch.depth {
        0 => String::new(),
        depth => format!("{}{} ", "  ".repeat(depth.min(DEEPEST_INDENT) - 1), if branch.last { '└' } else { '├' }),
    };
    let state = info.exit.map(|ended| format!("[{}] ", exit(&ended))).unwrap_or_default();
    format!("{twig}{state}{}", command(info))
}

/// `pid 7`, or `pids 7, 8 (ranks 0-1)`.
pub fn pids(processes: impl ExactSizeIterator<Item = (u32, Option<Rank>)> + Clone) -> String {
    const MAX_PIDS: usize = 6;
    let ranks = Rank::describe(processes.clone().filter_map(|(_, rank)| rank)).map(|ranks| format!(" ({ranks})"));
    let noun = if processes.len() == 1 { "pid" } else { "pids" };
    format!("{noun} {}{}", listed(processes.map(|(pid, _)| pid), MAX_PIDS), ranks.unwrap_or_default())
}

pub fn pids_of(snapshot: &Snapshot, ids: &[ProcessId]) -> String {
    pids(ids.iter().map(|&id| &snapshot.processes[id].info).map(|info| (info.pid, snapshot.rank(info))))
}

/// The heaps that a process uses, or until those are known its allocators. glibc's alone goes without saying.
pub fn allocators(process: &Process) -> Option<String> {
    /// A library may set up an allocator that it never uses.
    const MIN_BYTES: u64 = 256 << 10;
    let is_used = |heap: &&Heap| heap.figures.is_none_or(|it| it.in_use.saturating_add(it.resident_free) >= MIN_BYTES);
    let names: Vec<_> = match process.inspections.all().last().filter(|last| !last.heaps.is_empty()) {
        Some(last) => last.heaps.iter().filter(is_used).map(|heap| foreign(&heap.name()).to_string()).collect(),
        None => process.info.allocators.iter().map(|allocator| allocator.name().into()).collect(),
    };
    names.iter().any(|name| name != Allocator::Glibc.name()).then(|| names.join(", "))
}

/// A sentence for each of its heaps, if there is more to them than glibc's.
pub fn heaps(process: &Process) -> impl Iterator<Item = String> {
    process.other_heaps().iter().map(|heap| {
        let figures = heap
            .figures
            .map(|it| format!("{} in use, {} free but in memory", bytes(it.in_use), bytes(it.resident_free)));
        format!("{}: {}", foreign(&heap.name()), figures.unwrap_or("not known".into()))
    })
}
