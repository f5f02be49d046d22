//! Holders, garbage and lost memory, in words.

use itertools::Itertools;

use super::units::{foreign, speed};
use super::{findings, processes};
use crate::analysis::holders::Holdings;
use crate::diagnosis::Keeper;
use crate::format::{self, bytes, count, counted, duration, listed, marked};
use crate::model::{Cycle, Holder, Lost, TypeTotal};
use crate::report::{Answer, Summary};

const MAX_USES: usize = 3;
const WIDEST_PATH: usize = 160;

pub fn path(path: &str) -> String {
    format::fit(&format::safe(path), WIDEST_PATH).into_owned()
}

/// `a list of 18200 items`, or `300 Writer objects`.
pub fn what(holder: &Holder) -> String {
    let name = foreign(&holder.type_name);
    let length = holder.length.map(|length| match &*holder.type_name {
        "str" | "bytes" | "bytearray" | "numpy.ndarray" => format!("length {}", count(length)),
        _ => counted(length, "item"),
    });
    match (holder.count, length) {
        (..=1, length) => {
            let article = if name.starts_with(|it| "aeioAEIO".contains(it)) { "an" } else { "a" };
            format!("{article} {name}{}", length.map(|it| format!(" of {it}")).unwrap_or_default())
        }
        (many, length) => {
            format!("{} × {name}{}", count(many), length.map(|it| format!(", {it} in all")).unwrap_or_default())
        }
    }
}

/// `120k × bytes (469 MiB)`, for the types that most of some memory is in.
fn contents(types: &[TypeTotal], all: u64) -> String {
    let large = types.iter().filter(|it| it.bytes >= all / 10).take(3);
    large.map(|it| format!("{} × {} ({})", count(it.count.max(1)), foreign(&it.name), bytes(it.bytes))).join(", ")
}

/// What is in it, unless that is only itself.
pub fn inside(holder: &Holder) -> Option<String> {
    let is_itself = |it: &TypeTotal| {
        it.name == holder.type_name && it.count <= holder.count && it.bytes >= holder.counted_bytes / 10 * 9
    };
    let text = contents(&holder.contents, holder.counted_bytes);
    (!text.is_empty() && !holder.contents.first().is_some_and(is_itself)).then_some(text)
}

/// What else there is to know of it, as parts of a sentence.
pub fn remarks(holder: &Holder) -> Vec<String> {
    let others = listed(holder.shared_with.iter().map(|it| path(it)), 2);
    let remarks = [
        holder.has_autograd.then(|| "its tensors keep their autograd graphs".into()),
        holder.viewed_bytes.map(|it| format!("its views show only {}, and keep their whole buffers alive", bytes(it))),
        (holder.device_bytes > 0).then(|| format!("{} more is on a device", bytes(holder.device_bytes))),
        match (others.is_empty(), holder.shared_bytes > holder.bytes / 10) {
            (false, true) => Some(format!("{} more is shared with {others}", bytes(holder.shared_bytes))),
            (true, true) => Some(format!("{} more is shared with others", bytes(holder.shared_bytes))),
            (false, false) => Some(format!("{others} holds it too")),
            (true, false) => None,
        },
    ];
    remarks.into_iter().flatten().collect()
}

/// ``` `outputs` is used at hooks.py:31 ```.
pub fn uses(holder: &Holder) -> Option<String> {
    let uses = holder.uses.as_ref().filter(|uses| !uses.lines.is_empty())?;
    let lines = uses
        .lines
        .iter()
        .take(MAX_USES)
        .map(|(file, line)| format!("{}:{line}", foreign(file.rsplit('/').next().unwrap_or(file))));
    Some(format!("`{}` is used at {}", foreign(&uses.name), lines.collect_vec().join(", ")))
}

/// All but its path, its kind and its size, as sentences.
pub fn details(answer: &Answer, holder: &Holder) -> String {
    let private = answer
        .shares_pages()
        .then(|| format!("{} of it is this process's own", bytes(holder.private_bytes.min(holder.bytes))));
    let parts = inside(holder)
        .map(|it| format!("it has {it}"))
        .into_iter()
        .chain(private)
        .chain(remarks(holder))
        .chain(uses(holder));
    let text = parts.collect_vec().join("; ");
    match text.split_once(' ') {
        None => text,
        Some(("it" | "its", _)) => format!("I{}.", &text[1..]),
        Some(_) => text + ".",
    }
}

/// The sentences that follow a finding's first.
pub fn keeper(keeper: &Keeper, is_on_device: bool) -> String {
    match keeper {
        Keeper::Holder(holder) if is_on_device => {
            let graphs = if holder.has_autograd { ", in tensors that keep their autograd graphs" } else { "" };
            let uses = uses(holder).map(|it| format!(" {it}.")).unwrap_or_default();
            format!(
                "`{}`, {}, holds {} there{graphs}.{uses}",
                path(&holder.path),
                what(holder),
                bytes(holder.device_bytes)
            )
        }
        Keeper::Holder(holder) => {
            let size = marked(bytes(holder.counted_bytes), !holder.is_estimate);
            let inside = inside(holder).map(|it| format!(": {it}")).unwrap_or_default();
            let is_threads = holder.is_local && holder.count > 1;
            let what = if is_threads {
                format!("{} in as many calls that have not returned", what(holder))
            } else {
                what(holder)
            };
            let shared =
                (!holder.shared_with.is_empty()).then(|| format!("{} holds it too", path(&holder.shared_with[0])));
            let remarks = remarks(&Holder { shared_bytes: 0, shared_with: Vec::new(), ..*holder.clone() });
            let remarks: String = remarks.into_iter().chain(shared).map(|it| format!("; {it}")).collect();
            let uses = uses(holder).map(|it| format!(" {it}.")).unwrap_or_default();
            format!("`{}`, {what}, holds {size}{inside}{remarks}.{uses}", path(&holder.path))
        }
        Keeper::Nothing(it) => format!("Nothing holds it: {}.", lost(it)),
        Keeper::Cycle(it) => format!("The cycle is `{}`.", path(&it.path)),
    }
}

fn lost(lost: &Lost) -> String {
    let why = if lost.is_python { "a reference was never dropped" } else { "it was never freed" };
    let types = Some(contents(&lost.contents, lost.bytes)).filter(|it| !it.is_empty()).map(|it| format!(": {it}"));
    format!("{} is lost, since nothing points to it and {why}{}", bytes(lost.bytes), types.unwrap_or_default())
}

pub fn cycle(cycle: &Cycle) -> String {
    format!(
        "{}{} waits for the collector in {}: {}",
        bytes(cycle.bytes),
        if cycle.device_bytes > 0 {
            format!(", and {} on a device,", bytes(cycle.device_bytes))
        } else {
            String::new()
        },
        counted(cycle.count, "cycle"),
        path(&cycle.path)
    )
}

/// `pid 7 (python train.py) holds 1.20 GiB`, with all that says how to read its figures.
pub fn heading(summary: &Summary, answer: &Answer) -> String {
    let (graph, (node, _, pid)) = (&answer.holdings.graph, answer.processes[0]);
    let host = if summary.is_merged { format!(" on {}", summary.nodes[node].name) } else { String::new() };
    let size = |size| marked(bytes(size), !graph.is_sampled);
    let command = format::fit(&processes::command(&answer.info), 60).into_owned();
    let mut text = format!(
        "Pid {pid}{host} ({command}) {} {}",
        if answer.info.exit.is_some() { "held" } else { "holds" },
        size(graph.bytes)
    );
    if graph.time_ns > 0 && summary.duration_ns > 0 {
        text += &format!(" at {}", duration(graph.time_ns));
    }
    if answer.shares_pages() {
        let with = if answer.info.parent.is_some() { "its parent" } else { "other processes" };
        text += &format!(
            ": {} of its own, and {} still shared with {with}",
            size(graph.private_bytes),
            size(graph.bytes - graph.private_bytes)
        );
    }
    text += ".";
    if let [_, others @ ..] = &answer.processes[..]
        && let [(.., first), rest @ ..] = others
    {
        let who = findings::who(*first, others.len()).replace("processes", "more processes");
        text += &format!(" {} {} alike.", super::ranks::leading(who), if rest.is_empty() { "is" } else { "are" });
    }
    if graph.is_sampled {
        text += " Its objects did not all fit in the memory that alloctop may use, so the figures come from a sample.";
    }
    text
}

/// The garbage and the lost memory that are worth a line.
pub fn unreachable(holdings: &Holdings) -> Vec<String> {
    const MAX_CYCLES: usize = 3;
    let (graph, rate) = (&holdings.graph, holdings.lost_rate.map(|it| format!(" That grows by ~{}.", speed(it))));
    let lost = match &graph.lost {
        None => Some("Whether any memory is lost is not known.".into()),
        Some(it) if it.bytes >= graph.floor || (it.bytes > 0 && !it.is_python && graph.types.len() < 8) => {
            Some(format!("{}.{}", lost(it), rate.unwrap_or_default()))
        }
        Some(_) => None,
    };
    let cycles = graph.cycles.iter().flatten().filter(|it| it.bytes >= graph.floor).take(MAX_CYCLES);
    cycles.map(cycle).chain(lost).collect()
}

/// ` Its largest holders are …`, for a job that does not grow.
pub fn largest(summary: &Summary) -> Option<String> {
    const MIN_BYTES: u64 = 1 << 20;
    let holdings =
        &summary.holders.iter().max_by_key(|it| (it.info.parent.is_none(), it.holdings.graph.private_bytes))?.holdings;
    let graph = &holdings.graph;
    // Where most memory has no holder, as in a fragmented heap, the largest one is beside the point.
    let own = summary.only().filter(|node| node.outlook.total.processes == 1).and_then(|it| it.outlook.total.pss());
    let least = (own.unwrap_or(0).max(graph.bytes) / 20).max(MIN_BYTES);
    let large = holdings.largest().into_iter().filter(|it| it.counted_bytes >= least).take(3);
    let size = |it: &Holder| marked(bytes(it.counted_bytes), !it.is_estimate && !graph.is_sampled);
    let named = large.map(|it| format!("`{}` ({})", path(&it.path), size(it))).collect_vec();
    let (last, others) = named.split_last()?;
    Some(match others {
        [] => format!(" The largest holder is {last}."),
        _ => format!(" The largest holders are {} and {last}.", others.join(", ")),
    })
}

/// Why a trace has no answer.
pub const NONE_YET: &str = "What holds the memory has not been read. That takes a few seconds, or longer if the job keeps every \
    core busy, and needs glibc's malloc or CPython. `alloctop holders --pid N` reads it at once.";
