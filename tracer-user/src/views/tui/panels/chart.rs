//! The selected process's memory over time.

use ratatui::Frame;
use ratatui::layout::{Alignment, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Chart, Dataset, GraphType};

use super::titled;
use crate::snapshot::Process;
use crate::views::columns::Column;
use crate::views::format::{bytes, duration, signed_bytes};

/// Later ones are drawn over earlier ones.
const SERIES: [(Column, &str, Color); 5] = [
    (Column::Rss, "RSS", Color::Blue),
    (Column::InUse, "in use", Color::Cyan),
    (Column::Mapped, "mapped", Color::Magenta),
    (Column::HeapMoved, "heap top", Color::Yellow),
    (Column::Live, "live", Color::Green),
];

pub fn draw(frame: &mut Frame, area: Rect, process: &Process) {
    let area = titled(frame, area, legend(process, area.width));
    let series = SERIES.map(|(column, _, colour)| {
        let points = process.history.points();
        (
            points.filter_map(|point| Some((point.time_ns as f64, column.measure(&point.figures)? as f64))).collect(),
            colour,
        )
    });
    plot(frame, area, &series);
}

/// Lines of bytes over nanoseconds.
pub fn plot(frame: &mut Frame, area: Rect, series: &[(Vec<(f64, f64)>, Color)]) {
    let points = || series.iter().flat_map(|(points, _)| points);
    let (low, high) = points().fold((0.0_f64, 1.0_f64), |(low, high), (_, y)| (low.min(*y), high.max(*y)));
    let times = || points().map(|(time_ns, _)| *time_ns as u64);
    let start = times().min().unwrap_or(0);
    let end = times().max().unwrap_or(start).max(start.saturating_add(1));
    let datasets = series.iter().map(|(points, colour)| {
        Dataset::default().data(points).marker(Marker::Braille).graph_type(GraphType::Line).fg(*colour)
    });
    let size = |size: f64| if size < 0.0 { signed_bytes(size as i128) } else { bytes(size as u64) };
    let sizes = if area.height > 10 { vec![low, low.midpoint(high), high] } else { vec![low, high] };
    let y_axis = Axis::default().bounds([low, high]).labels(sizes.into_iter().map(|y| format!("{:>8}", size(y))));
    let x_axis = Axis::default().bounds([start as f64, end as f64]).labels([duration(start), duration(end)]);
    let chart =
        Chart::new(datasets.collect()).x_axis(x_axis.labels_alignment(Alignment::Right).dim()).y_axis(y_axis.dim());
    frame.render_widget(chart.legend_position(None), area);
}

fn legend(process: &Process, width: u16) -> Line<'static> {
    let mut line = Line::from(format!("pid {}", process.info.pid).bold());
    for (column, name, colour) in
        SERIES.into_iter().rev().filter(|(column, ..)| column.measure(&process.figures).is_some())
    {
        let mark = if column == Column::Live && !process.figures.exact { "~" } else { "" };
        line.push_span(Span::raw(format!("  ■ {mark}{name}")).fg(colour));
        if column == Column::HeapMoved {
            line.push_span(format!(" {}", Column::HeapTop.cell(process)));
        }
        if width >= 130 {
            line.push_span(format!(" {}", column.cell(process)));
        }
    }
    line
}
