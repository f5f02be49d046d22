//! The flame graph, hanging from its root: a call is as wide as what it weighs, and its callees are under it.

use alloctop_core::analysis::{CallTree, Origin};
use alloctop_core::format::fit;
use alloctop_core::model::FrameKind;
use alloctop_core::wording::sites;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use unicode_width::UnicodeWidthStr;

use crate::tui::look::{CHALK, INK};
use crate::tui::state::State;

/// Two tints each, so that neighbours differ.
const OWN_TINTS: [u8; 2] = [114, 150];
const PYTHON_TINTS: [u8; 2] = [222, 228];
const NATIVE_TINTS: [u8; 2] = [216, 210];
const OTHER_TINTS: [u8; 2] = [250, 252];
const CURSOR: Style = Style::new().fg(CHALK).bg(Color::Indexed(25)).bold();

/// A node, and the columns at which it starts and ends.
type Tile = (usize, f64, f64);

pub fn draw(frame: &mut Frame, area: Rect, state: &State, tree: &CallTree) {
    let (way, zoomed) = (state.explorer.way(tree), state.explorer.zoomed(tree));
    let height = usize::from(area.height);
    let mut levels: Vec<Vec<Tile>> = zoomed.iter().map(|&node| vec![(node, 0.0, f64::from(area.width))]).collect();
    while let Some(last) = levels.last().filter(|level| !level.is_empty() && levels.len() < way.len() + height) {
        levels.push(last.iter().flat_map(|tile| callees(tree, *tile, way.get(levels.len()).copied())).collect());
    }
    levels.retain(|level| !level.is_empty());
    // The cursor stays in the upper part, since what it calls is what matters.
    let first = (way.len() - 1).saturating_sub(height / 4).min(levels.len().saturating_sub(height));
    for ((depth, level), row) in levels.iter().enumerate().skip(first).zip(area.rows()) {
        let is_selected = |tile: &Tile| way.len() == depth + 1 && way[depth] == tile.0;
        let mut tiles: Vec<_> = level.iter().enumerate().collect();
        tiles.sort_by_key(|(_, tile)| is_selected(tile));
        for (index, tile) in tiles {
            let start = (tile.1.round() as u16).min(area.width.saturating_sub(1));
            let width = (tile.2.round() as u16).saturating_sub(start).max(1).min(area.width - start);
            let (text, style) = face(state, tree, tile.0, width.into(), index + depth, is_selected(tile));
            frame.buffer_mut().set_stringn(row.x + start, row.y, text, width.into(), style);
        }
    }
}

/// Those that are a column wide, and the one on the way to the cursor.
fn callees(tree: &CallTree, (parent, mut start, end): Tile, wanted: Option<usize>) -> impl Iterator<Item = Tile> {
    let scale = (end - start) / tree.nodes[parent].weight.max(1) as f64;
    let tiles = tree.nodes[parent].children().map(move |node| {
        let width = tree.nodes[node].weight as f64 * scale;
        start += width;
        (node, start - width, start)
    });
    tiles.filter(move |&(node, start, end)| end - start >= 1.0 || Some(node) == wanted)
}

fn face(state: &State, tree: &CallTree, node: usize, width: usize, index: usize, selected: bool) -> (String, Style) {
    let label = tree.label(node);
    let name = label.map_or("all", super::calls::caption);
    let figure = sites::weight(&state.analysis.ranking, tree.nodes[node].weight, tree.nodes[node].exact);
    let text = if name.width() + figure.len() + 4 <= width { format!("{name}  {figure}") } else { name.into() };
    let filled = |text: &str, width: usize, fill: &str| {
        let text = if width > 2 { fit(text, width) } else { "".into() };
        format!("{text}{}", fill.repeat(width.saturating_sub(text.width())))
    };
    let tints = match label.map(|label| (label.origin, label.kind)) {
        Some((Origin::User, _)) => OWN_TINTS,
        Some((_, FrameKind::Python)) => PYTHON_TINTS,
        Some((Origin::Library, FrameKind::Native)) => NATIVE_TINTS,
        _ => OTHER_TINTS,
    };
    if !state.look.no_color {
        let style = if selected { CURSOR } else { Style::new().fg(INK).bg(Color::Indexed(tints[index % 2])) };
        return (filled(&text, width, " "), style);
    }
    let style = if tints == OWN_TINTS { Style::new().bold() } else { Style::new() };
    let text = if width < 2 { "│".into() } else { format!("[{}]", filled(&text, width - 2, "·")) };
    (text, if selected { style.reversed() } else { style })
}
