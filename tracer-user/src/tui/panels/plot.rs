//! Stacked areas and lines, in colours or in characters alone.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::Span;

use crate::tui::Look;

const EIGHTHS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The bit of each dot of a braille character, by row and column.
const DOTS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// How one part of a chart is told from the others.
#[derive(Clone, Copy)]
pub struct Paint(pub Color, pub char);

impl Paint {
    /// For a legend.
    pub fn swatch(self, look: Look) -> Span<'static> {
        format!("{} ", if look.is_plain() { self.1 } else { '■' }).fg(self.0)
    }
}

/// `heights` gives the layers of a column from the bottom up, as shares of the area's height.
pub fn stack(screen: &mut Buffer, area: Rect, look: Look, paints: &[Paint], heights: impl Fn(usize) -> Vec<f64>) {
    for (column, x) in (area.left()..area.right()).enumerate() {
        let mut top = 0.0;
        let in_eighths = |height: f64| {
            top += height * f64::from(area.height) * 8.0;
            top
        };
        let tops: Vec<f64> = heights(column).into_iter().map(in_eighths).collect();
        for (row, y) in (area.top()..area.bottom()).rev().enumerate() {
            // The layer that each eighth of the cell is in; past the last is the background.
            let layers: [usize; 8] =
                std::array::from_fn(|eighth| tops.partition_point(|&top| top <= (row * 8 + eighth) as f64 + 0.5));
            let cell = &mut screen[(x, y)];
            if look.is_plain() {
                if let Some(paint) = paints.get(layers[3]) {
                    cell.set_char(paint.1).set_fg(paint.0);
                }
                continue;
            }
            // A cell has two colours, so it shows the two layers that have most of it, and always the outline.
            let share = |layer: &usize| layers.iter().filter(|&other| other == layer).count();
            let first =
                if layers[7] == paints.len() { layers[7] } else { layers.into_iter().max_by_key(share).unwrap_or(0) };
            let second = layers.into_iter().filter(|&layer| layer != first).max_by_key(share).unwrap_or(first);
            let (lower, upper) = (first.min(second), first.max(second));
            let Some(paint) = paints.get(lower) else { continue };
            let filled = layers.iter().filter(|&&layer| layer < upper).count();
            match paints.get(upper) {
                _ if lower == upper => cell.set_char('█').set_fg(paint.0).set_bg(paint.0),
                above => {
                    cell.set_char(EIGHTHS[filled - 1]).set_fg(paint.0).set_bg(above.map_or(Color::Reset, |it| it.0))
                }
            };
        }
    }
}

/// `height` gives the line's, as a share of the area's, at a share of its width.
pub fn line(screen: &mut Buffer, area: Rect, look: Look, paint: Paint, height: impl Fn(f64) -> Option<f64>) {
    let (across, down) = if look.is_plain() { (1, 1) } else { (2, 4) };
    let (columns, rows) = (usize::from(area.width) * across, usize::from(area.height) * down);
    let mut before = None;
    for column in (0..columns).filter(|_| rows > 0) {
        let share = height(column as f64 / (columns - 1).max(1) as f64);
        let row = share.map(|share| ((1.0 - share.clamp(0.0, 1.0)) * (rows - 1) as f64).round() as usize);
        let from = std::mem::replace(&mut before, row);
        let Some(row) = row else { continue };
        let from = from.filter(|_| !look.is_plain()).unwrap_or(row);
        for row in from.min(row)..=from.max(row) {
            let cell = &mut screen[(area.x + (column / across) as u16, area.y + (row / down) as u16)];
            let drawn = cell.symbol().chars().next().map(u32::from).filter(|code| code >> 8 == 0x28);
            let dotted = char::from_u32(drawn.unwrap_or(0x2800) | DOTS[row % 4][column % 2]);
            cell.set_char(dotted.filter(|_| !look.is_plain()).unwrap_or(paint.1)).set_fg(paint.0);
        }
    }
}
