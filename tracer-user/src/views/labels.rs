//! The words that the text report and the TUI share. All of it is safe to print.

use alloctop_core::format::{bytes, counted, listed, marked, safe};
use alloctop_core::model::query::{Branch, Place};
use alloctop_core::model::rank::Rank;
pub use alloctop_core::model::warnings::warnings;
use alloctop_core::model::{
    Ending, Exit, Mode, ProcessId, ProcessInfo, ShownFrame, ShownStack, Site, SiteKind, SiteRole, Snapshot,
};
use nix::sys::signal::Signal;

pub fn mode(mode: Mode) -> &'static str {
    match mode {
        Mode::Exact => "exact",
        Mode::Auto => "auto",
        Mode::Light => "light",
    }
}

pub fn kind(kind: SiteKind) -> &'static str {
    kind.name()
}

/// What sort of memory a site takes.
pub fn source(site: &Site) -> &'static str {
    match site.role {
        SiteRole::PythonObjects => "Python objects",
        SiteRole::ThreadArena => "thread arena",
        SiteRole::Program | SiteRole::Allocator => kind(site.kind),
    }
}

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
        Some(Ending::StretchEnded) => "went on past --to, where this stretch ends".into(),
        None => "ended abruptly: alloctop was killed, failed, or could not write".into(),
    }
}

/// The code that it exited with, or the signal that killed it.
pub(super) fn exit_cause(exit: &Exit) -> (Option<i32>, Option<i32>) {
    let code = exit.status.filter(|&status| libc::WIFEXITED(status)).map(|status| libc::WEXITSTATUS(status));
    let signal = exit.status.filter(|&status| libc::WIFSIGNALED(status)).map(|status| libc::WTERMSIG(status));
    (code, signal)
}

pub fn exit(exit: &Exit) -> String {
    match exit_cause(exit) {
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
pub fn pids(snapshot: &Snapshot, processes: &[ProcessId]) -> String {
    const MOST_PIDS: usize = 6;
    let infos = || processes.iter().map(|&id| &snapshot.processes[id].info);
    let ranks = Rank::describe(infos().filter_map(|info| snapshot.rank(info))).map(|ranks| format!(" ({ranks})"));
    let noun = if processes.len() == 1 { "pid" } else { "pids" };
    format!("{noun} {}{}", listed(infos().map(|info| info.pid), MOST_PIDS), ranks.unwrap_or_default())
}

/// How many frames lie inside the one to blame.
pub fn lead_depth(stack: &ShownStack) -> usize {
    let lead = stack.lead();
    stack.frames.iter().position(|frame| std::ptr::eq(frame, lead)).unwrap_or(0)
}

/// A frame in few columns, with the place first since C++ names are long: `data.py:33 load`.
pub fn short_frame(frame: &ShownFrame) -> String {
    let function = &frame.function;
    let label = match (frame.file, frame.module) {
        (Some(file), _) => format!("{} {function}", at_line(file.rsplit('/').next().unwrap_or(file), frame.line)),
        (None, Some(module)) if !function.starts_with(module.name()) => format!("{function} ({})", module.name()),
        (None, _) => function.to_string(),
    };
    safe(&label).into()
}

/// Where a frame's code is: its source line if that is known, else its module.
pub fn whereabouts(frame: &ShownFrame) -> String {
    let label = match (frame.file, frame.module) {
        (Some(file), _) => at_line(without_installation(file), frame.line),
        (None, Some(module)) if !frame.function.starts_with(module.name()) => module.name().into(),
        (None, _) => String::new(),
    };
    safe(&label).into()
}

/// A library's file is known by its path inside the library.
fn without_installation(file: &str) -> &str {
    let in_rust = file.strip_prefix("/rustc/").and_then(|rest| rest.split_once('/'));
    in_rust.or_else(|| file.rsplit_once("-packages/")).map_or(file, |(_, inside)| inside)
}

fn at_line(file: &str, line: Option<u32>) -> String {
    line.map_or_else(|| file.into(), |line| format!("{file}:{line}"))
}

/// A place's figures in a sentence. `processes` are those that it sums.
pub fn figures(snapshot: &Snapshot, place: &Place, processes: &[ProcessId]) -> String {
    amounts(place, processes.iter().all(|&id| place.unknown_beside_live(&snapshot.processes[id]) > 0))
}

pub(super) fn amounts(place: &Place, with_unknown: bool) -> String {
    let figures = &place.figures;
    let size = |size| marked(bytes(size), figures.exact);
    let number = |number, noun| marked(counted(number, noun), figures.exact);
    if !place.site.counts_as_allocation() {
        let (verb, noun) = match place.site.kind {
            SiteKind::Fault => (" first touched", "page fault"),
            SiteKind::Cow => (" copied", "page fault"),
            _ => ("", "step"),
        };
        return format!("{}{verb} in {}", size(figures.allocated_bytes), number(figures.allocations, noun));
    }
    let block = if place.site.role == SiteRole::PythonObjects { "arena" } else { "block" };
    let live = format!("{} live in {}", size(figures.live_bytes), number(figures.live_blocks, block));
    let sentence = match (figures.live_blocks, size(figures.unknown_bytes)) {
        _ if figures.unknown_bytes == 0 || !with_unknown => live,
        (0, unknown) => format!("{unknown} of unknown fate, which may be live"),
        (_, unknown) => format!("{live}, {unknown} of unknown fate"),
    };
    if figures.is_uncounted {
        return sentence + "; its allocations could not be counted";
    }
    sentence + &format!("; {} in {}", size(figures.allocated_bytes), number(figures.allocations, "allocation"))
}
