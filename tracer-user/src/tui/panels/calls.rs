//! Calls as an outline, from the top down or from the bottom up, and the call under the cursor in full.

use alloctop_core::analysis::{CallTree, Direction, Label, Origin};
use alloctop_core::format::safe;
use alloctop_core::model::FrameKind;
use alloctop_core::wording::sites;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::parts::{draw_lines, draw_row, frame_style, percent, titled, weighed, window};
use super::stack;
use crate::tui::look::BLUE;
use crate::tui::state::State;

pub fn draw(frame: &mut Frame, area: Rect, state: &State, tree: &CallTree) {
    let (rows, cursor) = state.explorer.outline(tree);
    let in_view = window(cursor, rows.len(), area.height);
    // Deep in the tree, the indentation that all rows share would only take room.
    let shared = rows[in_view.clone()].iter().map(|entry| entry.indent).min().unwrap_or(0);
    let (ranking, whole) = (&state.analysis.ranking, tree.nodes[0].weight);
    for (index, row) in in_view.zip(area.rows()) {
        let (entry, node) = (&rows[index], &tree.nodes[rows[index].node]);
        let mut line = weighed(sites::weight(ranking, node.weight, node.exact), node.weight, whole, area.width);
        line.push_span("│ ".repeat((entry.indent - shared).min(usize::from(area.width) / 5)).dim());
        line.push_span(match node.children().is_empty() {
            true => "  ".into(),
            false if entry.unfolded => "▾ ".dim(),
            false => "▸ ".fg(BLUE).bold(),
        });
        line.push_span(name(tree, entry.node));
        line.extend(node.pruned.then(|| "  (too small to follow; / narrows)".italic()));
        draw_row(frame, row, line, index == cursor);
    }
}

/// In a library's native code, the function says more than its file.
pub fn caption(label: &Label) -> &str {
    let is_foreign = label.kind == FrameKind::Native && label.origin != Origin::User && label.file.is_some();
    if is_foreign { &label.function } else { &label.text }
}

pub fn name(tree: &CallTree, node: usize) -> Span<'static> {
    match (tree.label(node), tree.direction) {
        (Some(label), _) => Span::styled(caption(label).to_owned(), frame_style(label.kind, label.origin)),
        (None, Direction::TopDown) => "all, outermost call first".italic(),
        (None, Direction::BottomUp) => "all, innermost call first".italic(),
    }
}

pub fn detail_height(area: Rect) -> u16 {
    if area.height >= 30 { 9 } else { 3 }
}

pub fn draw_detail(frame: &mut Frame, area: Rect, state: &State, tree: &CallTree) {
    let index = state.explorer.way(tree).pop().unwrap_or(0);
    let (node, ranking) = (&tree.nodes[index], &state.analysis.ranking);
    let area = titled(frame, area, name(tree, index));
    let share = percent(node.weight, tree.nodes[0].weight);
    let mut text = format!("{}, {share} of all", sites::weight(ranking, node.weight, node.exact));
    let inner = node.children().map(|child| tree.nodes[child].weight).fold(0, u64::saturating_add);
    if tree.direction == Direction::TopDown && node.weight > inner && inner > 0 {
        text += &format!(", {} of it here itself", sites::weight(ranking, node.weight - inner, node.exact));
    }
    let mut lines = vec![Line::from(text)];
    if let Some(label) = tree.label(index) {
        lines[0].extend(label.file.as_deref().map(|file| format!("  {}", safe(file)).dim()));
        let context = area.height.saturating_sub(2) / 2;
        lines.extend(stack::excerpt(state, node.process, label.file.as_deref(), label.line, context.into()));
    }
    draw_lines(frame, area, lines);
}
