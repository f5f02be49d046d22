//! Paragraphs, tables and stacks in plain text.

use std::io::{self, Write};

use alloctop_core::analysis::{Grouping, Origin, ShownStack};
use alloctop_core::format::{self, counted, fit, safe};
use alloctop_core::model::{FrameKind, Site};
use alloctop_core::report::ReportOptions;
use alloctop_core::wording::sites;

pub const WIDTH: usize = 100;
pub const WIDEST_NAME: usize = 100;

/// Later lines are indented as far as `head` reaches.
pub fn wrap(head: &str, text: &str, out: &mut dyn Write) -> io::Result<()> {
    let indent = " ".repeat(head.len());
    let heads = std::iter::once(head).chain(std::iter::repeat(&*indent));
    let lines = format::wrap(text, WIDTH - head.len());
    heads.zip(lines).try_for_each(|(head, line)| writeln!(out, "{}", format!("{head}{line}").trim_end()))
}

/// Lines from columns, each given as its cells and its least width. Every cell is followed by a gap.
pub fn align(columns: impl IntoIterator<Item = (Vec<String>, usize)>) -> Vec<String> {
    let mut lines = Vec::new();
    for (cells, least_width) in columns {
        lines.resize(cells.len(), String::new());
        let width = cells.iter().map(|cell| cell.chars().count()).fold(least_width, usize::max);
        lines.iter_mut().zip(cells).for_each(|(line, cell)| *line += &format!("{cell:>width$}  "));
    }
    lines
}

/// An entry of a list of sites: its number and its line, a sentence, and its frames.
pub fn write_stack(
    (number, site, stack): (usize, &Site, &ShownStack),
    sentence: &str,
    options: &ReportOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (lead, source) = (stack.lead().label(), sites::source(site));
    writeln!(out, "\n{number:>3}. {}  [{source}]\n     {sentence}", fit(&lead, WIDEST_NAME))?;
    write_frames(stack, options, out)
}

/// The frames under an entry of a list, as many as the options allow.
pub fn write_frames(stack: &ShownStack, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    if options.grouping == Grouping::Line || options.frames == 0 {
        return Ok(());
    }
    let mut next = 0;
    for depth in telling_frames(stack, options.frames) {
        write_gap(depth - next, out)?;
        next = depth + 1;
        let frame = &stack.frames[depth];
        let mark = if frame.origin == Origin::User { '>' } else { ' ' };
        let line = format!("{}  {}", fit(&safe(&frame.function), WIDEST_NAME), frame.whereabouts());
        writeln!(out, "     {mark} {}", line.trim_end())?;
    }
    write_gap(stack.frames.len() - next, out)
}

fn write_gap(frames: usize, out: &mut dyn Write) -> io::Result<()> {
    if frames == 0 { Ok(()) } else { writeln!(out, "       … {}", counted(frames as u64, "frame")) }
}

/// The depths of the frames that say most about a stack, innermost first.
fn telling_frames(stack: &ShownStack, most: usize) -> Vec<usize> {
    let lead = stack.lead_depth();
    let mut depths: Vec<usize> = (0..stack.frames.len()).collect();
    depths.sort_by_key(|&depth| match &stack.frames[depth] {
        _ if depth == lead => 0,
        frame if frame.kind == FrameKind::Cut => 1,
        _ if depth < 3 || depth + 1 == lead => 2,
        frame if frame.origin == Origin::User => 3,
        frame if frame.kind == FrameKind::Python => 4,
        _ => 5,
    });
    depths.truncate(most);
    depths.sort_unstable();
    depths
}
