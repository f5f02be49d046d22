//! What holds the memory, as a tree in plain text.

use std::io::{self, Write};

use alloctop_core::analysis::holders::Holdings;
use alloctop_core::format::{self, UNMEASURED, bytes, count, counted, marked};
use alloctop_core::model::Holder;
use alloctop_core::report::{Answer, Summary};
use alloctop_core::wording::holders as words;
use alloctop_core::wording::units::{foreign, speed};

use super::layout::{WIDTH, align, wrap};

/// A holder that does not grow is left out if it has less than one part in so many of what it is inside.
const MAX_PARTS: u64 = 50;
const MAX_DEPTH: usize = 6;

/// The part of a trace's report.
pub fn write(summary: &Summary, top: usize, out: &mut dyn Write) -> io::Result<()> {
    const MAX_ANSWERS: usize = 3;
    writeln!(out, "\nWhat holds the memory")?;
    if summary.holders.is_empty() {
        return wrap("", words::NONE_YET, out);
    }
    for (index, answer) in summary.holders.iter().take(MAX_ANSWERS).enumerate() {
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        write_tree(summary, answer, top, out)?;
    }
    match summary.holders.len().saturating_sub(MAX_ANSWERS) {
        0 => Ok(()),
        more => writeln!(out, "… and {} in the JSON and HTML reports", counted(more as u64, "other answer")),
    }
}

/// All that `alloctop holders` prints.
pub fn write_alone(summary: &Summary, top: usize, out: &mut dyn Write) -> io::Result<()> {
    for (index, answer) in summary.holders.iter().enumerate() {
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        write_tree(summary, answer, top, out)?;
        write_types(&answer.holdings, top, out)?;
    }
    writeln!(out, "\nRETAINED would be freed with the holder. Sizes are of resident memory, with the native blocks.")
}

/// The holders that are worth a line, each with its depth.
fn rows(holdings: &Holdings, outer: Option<usize>, depth: usize, top: usize) -> Vec<(usize, usize)> {
    let holders = &holdings.graph.holders;
    let size = |it: &Holder| it.counted_bytes.saturating_add(it.device_bytes).max(it.shared_bytes);
    let whole = outer.map_or(holdings.graph.bytes / 4, |outer| size(&holders[outer]));
    let is_growing = |index: usize| holdings.holder_rates[index].is_some_and(|rate| rate > 0.0);
    let inside = holdings.inside(outer).into_iter().filter(|_| depth < MAX_DEPTH);
    let inside = inside.filter(|&index| is_growing(index) || size(&holders[index]) >= whole / MAX_PARTS);
    let shown = inside.enumerate().filter(|&(place, index)| place < top || (is_growing(index) && place < 4 * top));
    shown
        .flat_map(|(_, index)| [vec![(index, depth)], rows(holdings, Some(index), depth + 1, top.min(3))].concat())
        .collect()
}

fn write_tree(summary: &Summary, answer: &Answer, top: usize, out: &mut dyn Write) -> io::Result<()> {
    let (holdings, graph) = (&answer.holdings, &answer.holdings.graph);
    wrap("", &words::heading(summary, answer), out)?;
    let rows = rows(holdings, None, 0, top);
    let column = |title: &str, cell: &dyn Fn(usize, &Holder) -> String| {
        let cells = rows.iter().map(|&(index, _)| cell(index, &graph.holders[index]));
        (std::iter::once(title.into()).chain(cells).collect(), 10)
    };
    let size = |size, it: &Holder| marked(bytes(size), !graph.is_sampled && !it.is_estimate);
    let rate = |index: usize| holdings.holder_rates[index].filter(|&rate| rate > 0.0);
    let columns = [
        Some(column("RETAINED", &|_, it| size(it.bytes, it))),
        answer.shares_pages().then(|| column("PRIVATE", &|_, it| size(it.private_bytes.min(it.bytes), it))),
        (rows.iter().any(|&(index, _)| rate(index).is_some()))
            .then(|| column("GROWTH", &|index, _| rate(index).map_or(String::new(), |it| format!("~{}", speed(it))))),
    ];
    let mut figures = align(columns.into_iter().flatten()).into_iter();
    let head = figures.next().unwrap_or_default();
    writeln!(out, "{head}HOLDER")?;
    for (&(index, depth), figures) in rows.iter().zip(figures) {
        let (holder, indent) = (&graph.holders[index], "  ".repeat(depth));
        // The holders inside it say what it has.
        let is_innermost = rows.iter().all(|&(other, _)| graph.holders[other].parent != Some(index));
        let inside = words::inside(holder).filter(|_| is_innermost).map(|it| format!(": {it}")).unwrap_or_default();
        let uses =
            words::uses(holder).filter(|_| holder.uses.as_ref().is_some_and(|it| holder.path.ends_with(&it.name)));
        let remarks = words::remarks(holder).into_iter().chain(uses).map(|it| format!("; {it}"));
        let text =
            format!("{}, {}{inside}{}", words::path(&holder.path), words::what(holder), String::from_iter(remarks));
        let later = " ".repeat(head.len() + indent.len() + 4);
        let heads = std::iter::once(format!("{figures}{indent}")).chain(std::iter::repeat(later.clone()));
        heads
            .zip(format::wrap(&text, WIDTH - later.len()))
            .try_for_each(|(head, line)| writeln!(out, "{head}{line}"))?;
    }
    let listed = rows.iter().filter(|(_, depth)| *depth == 0).map(|&(index, _)| &graph.holders[index]);
    let rest = listed.fold(graph.bytes, |rest, holder| rest.saturating_sub(holder.counted_bytes));
    writeln!(
        out,
        "{:>10}{:width$}everything else",
        marked(bytes(rest), !graph.is_sampled),
        "",
        width = head.len() - 10
    )?;
    words::unreachable(holdings).iter().try_for_each(|sentence| wrap("", sentence, out))
}

fn write_types(holdings: &Holdings, top: usize, out: &mut dyn Write) -> io::Result<()> {
    let (graph, exact) = (&holdings.graph, !holdings.graph.is_sampled);
    writeln!(out, "\n{:>10}  {:>8}  TYPE", "SIZE", "COUNT")?;
    graph.types.iter().take(top).try_for_each(|it| {
        let objects = if it.count == 0 { UNMEASURED.into() } else { marked(count(it.count), exact) };
        writeln!(out, "{:>10}  {objects:>8}  {}", marked(bytes(it.bytes), exact), foreign(&it.name))
    })
}
