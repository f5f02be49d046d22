//! What fills the screen in place of a view, and the launched command's output.

use alloctop_core::analysis::Weighing;
use alloctop_core::format::{duration, safe, wrap};
use alloctop_core::wording::processes;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::parts::{draw_scrolled, hanging, key, paragraph};
use super::{rankings, stack};
use crate::tui::keys::BINDINGS;
use crate::tui::look::RED;
use crate::tui::save::Form;
use crate::tui::state::{Page, State};

const TERMS: [(&str, &str); 19] = [
    ("PSS", "Resident, with each shared page divided among its users, so that processes add up"),
    ("RSS", "All that is resident, shared pages in full"),
    ("GROWTH", "How fast PSS rises, if it does so steadily"),
    ("LIVE, BLOCKS", "Allocated by malloc while traced, and not yet freed"),
    ("UNKNOWN", "Was live when events were lost; may have been freed"),
    ("IN USE", "All that malloc holds, blocks older than the trace included"),
    ("HEAP FREE", "Freed, but kept by malloc"),
    ("HEAP TOP", "The end of malloc's main heap (the program break)"),
    ("TOP MOVED", "How far that has moved since tracing began"),
    ("MAPPED", "Anonymous mappings made while traced, malloc's too"),
    ("growth", "Of stacks: the rise in live bytes over the later half of the trace"),
    ("heap", "Of stacks: how far they pushed the heap's end out"),
    ("touch", "Of stacks: memory that they made resident by touching it first"),
    ("cow", "Of stacks: pages shared since a fork, which they copied by writing to them"),
    ("pins", "Small blocks in use that keep the free memory below them from going back to the kernel"),
    ("outlier", "Far larger than the workers like it, or growing far faster; or a rank that differs"),
    ("cost", "Share of time that tracing takes from the worst-hit process"),
    ("~", "An estimate"),
    ("-", "Not measured"),
];

const MODES: [(&str, &str); 3] = [
    ("l", "light, with no probe inside the job"),
    ("a", "auto, with as many calls as fit the budget"),
    ("X", "exact, which can slow the job many times over"),
];

pub fn draw(frame: &mut Frame, area: Rect, state: &mut State, page: &Page) {
    let width = area.width;
    let (title, lines): (Line, _) = match page {
        Page::Help => ("Help".bold().into(), help(width)),
        Page::Modes => ("Switch mode".bold().into(), modes(state, width)),
        Page::Notices => ("Notices".bold().into(), notices(state, width)),
        Page::Save(form) => ("Save".bold().into(), save(state, form, width)),
        Page::Site(entry) => (stack::title(state, entry), stack::of_entry(state, entry, area)),
        Page::Stack(stack, process, about) => {
            let mut lines = paragraph(about, width);
            lines.extend(stack::lead_excerpt(state, *stack, *process, 2));
            lines.extend(stack::frames(state, *stack, *process, "The stack", width));
            (stack::lead(state, *stack).into(), lines)
        }
    };
    draw_scrolled(frame, area, title, lines, &mut state.scroll);
}

pub fn draw_output(frame: &mut Frame, area: Rect, state: &mut State) {
    let Some(output) = &state.output else { return };
    let cut =
        output.is_cut().then(|| format!("Earlier lines are in {}.", safe(&output.path.to_string_lossy())).italic());
    let mut lines: Vec<Line> = cut.into_iter().map(Line::from).collect();
    lines.extend(output.lines.iter().map(|line| Line::from(line.as_str())));
    if lines.is_empty() {
        lines.push("The command has written nothing yet.".italic().into());
    }
    let title = vec!["Output of the command".bold(), "; all of it is printed when you quit".into()];
    draw_scrolled(frame, area, title.into(), lines, &mut state.scroll);
}

fn entries<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>, width: u16) -> Vec<Line<'static>> {
    let entry = |(term, meaning)| hanging(key(&format!("{term:>14}  ")), meaning, width);
    entries.into_iter().flat_map(entry).collect()
}

fn modes(state: &State, width: u16) -> Vec<Line<'static>> {
    let now = format!("Tracing is in {} mode. Esc leaves it so.", state.snapshot().trace.mode.name());
    [vec![now.into(), Line::default()], entries(MODES, width)].concat()
}

fn help(width: u16) -> Vec<Line<'static>> {
    let start = "Start at 5 Findings: it says why memory grows, and Enter shows the evidence. \
        The process that you select in 1 is the one that 2, 3 and 4 are about.";
    let keys = BINDINGS.iter().map(|binding| (binding.name, binding.help));
    let keys = keys.chain([("Ctrl-C", "Quit, or interrupt a command that alloctop started")]);
    let gap = || vec![Line::default()];
    [paragraph(start, width), gap(), entries(keys, width), gap(), entries(TERMS, width)].concat()
}

fn notices(state: &State, width: u16) -> Vec<Line<'static>> {
    let trace = &state.latest.trace;
    let log = state.output.as_ref().map(|output| output.path.to_string_lossy());
    let facts = [
        Some(format!("Traced on {}, Linux {}.", safe(&trace.host), safe(&trace.kernel))),
        state.is_over().then(|| format!("Tracing {}.", processes::ending(state.latest.ending))),
        log.map(|path| format!("The command writes to {} until you quit.", safe(&path))),
    ];
    let warnings = state.warnings().flat_map(|warning| hanging("! ".fg(RED).bold(), warning, width));
    warnings.chain(facts.iter().flatten().flat_map(|fact| paragraph(fact, width))).collect()
}

fn save(state: &State, form: &Form, width: u16) -> Vec<Line<'static>> {
    let file = wrap(&format!("File: {}", safe(&form.path)), width.saturating_sub(1).into());
    let mut lines: Vec<Line> = file.into_iter().map(|line| line.bold().into()).collect();
    lines.last_mut().into_iter().for_each(|line| line.push_span(" ".reversed()));
    for &format in form.formats {
        let (name, purpose, _) = format.words();
        let line = Line::from(format!("{} {name:<15}{purpose} ", if format == form.format { '›' } else { ' ' }));
        lines.push(if format == form.format { line.reversed() } else { line });
    }
    let (_, metric) = rankings::words(Weighing::By(state.selection.weighing.metric()));
    let what = match form.format.is_profile() {
        true => format!("the stacks of {} by {metric}", state.scope_title()),
        false => "all processes".into(),
    };
    let end = duration(state.snapshot().time_ns);
    let holds = format!("It will hold {what}, from the start to {end}, whatever is marked or filtered.");
    lines.push(Line::default());
    lines.extend(paragraph(&holds, width));
    lines
}
