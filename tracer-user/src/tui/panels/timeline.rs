//! The selected processes' memory over time: its parts stacked, the figures behind them, and what happened when.

use alloctop_core::analysis::{Cell, Column, Event, OlderHeap, Outlook, Timeline};
use alloctop_core::format::{bytes, duration, signed_bytes};
use alloctop_core::model::Category;
use alloctop_core::wording;
use alloctop_core::wording::memory::{self, REST};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::parts::{draw_lines, explain, paragraph, titled};
use super::plot::{self, Paint};
use crate::tui::look::{BLUE, GOLD, GREEN, GREY, MIST, ORANGE, PURPLE, RED, TEAL};
use crate::tui::state::State;

const PAINTS: [Paint; Category::COUNT] =
    [Paint(BLUE, '#'), Paint(ORANGE, ':'), Paint(GREEN, 'o'), Paint(PURPLE, '+'), Paint(GOLD, '%'), Paint(TEAL, '=')];
const UNSURVEYED: Paint = Paint(MIST, '.');
/// Later ones are drawn over earlier ones.
const STROKES: [(Column, Paint, &str); 5] = [
    (Column::Rss, Paint(GREY, 'r'), "RSS"),
    (Column::InUse, Paint(TEAL, 'u'), "malloc in use"),
    (Column::Mapped, Paint(PURPLE, 'm'), "mapped"),
    (Column::HeapMoved, Paint(ORANGE, 't'), "heap top"),
    (Column::Live, Paint(BLUE, 'l'), "live, traced"),
];
const SCALE_WIDTH: u16 = 9;
const LEGEND_WIDTH: u16 = 29;

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let notes: Vec<_> = if area.height >= 26 { paragraph(&notes(state), area.width) } else { Vec::new() };
    let lines_height = if area.height < 15 { 0 } else { (area.height * 3 / 10).max(6) };
    let heights = [Fill(1), Length(lines_height), Length(2), Length(notes.len() as u16)];
    let [upper, lower, axis, bottom] = Layout::vertical(heights).areas(area);
    draw_parts(frame, upper, state);
    if lines_height > 0 {
        draw_levels(frame, lower, state);
    }
    draw_axis(frame, axis, state);
    draw_lines(frame, bottom, notes);
}

pub fn draw_glimpse(frame: &mut Frame, area: Rect, state: &State) {
    let [upper, axis] = Layout::vertical([Fill(1), Length(if area.height < 12 { 1 } else { 2 })]).areas(area);
    draw_parts(frame, upper, state);
    draw_axis(frame, axis, state);
}

/// The scale, the chart and the legend.
fn columns(area: Rect) -> [Rect; 3] {
    Layout::horizontal([Length(SCALE_WIDTH), Fill(1), Length(LEGEND_WIDTH)]).spacing(1).areas(area)
}

/// The samples that fall in one of some columns.
fn samples_in<T>(samples: &[T], column: usize, columns: u16) -> &[T] {
    let at = |column: usize| (column * samples.len()).div_ceil(usize::from(columns).max(1));
    let first = at(column).min(samples.len().saturating_sub(1));
    samples.get(first..at(column + 1).max(first + 1)).unwrap_or_default()
}

fn draw_parts(frame: &mut Frame, area: Rect, state: &State) {
    let Timeline { totals, outlook: Outlook { total, is_running, .. }, .. } = &*state.analysis.timeline;
    let when = match (is_running, total.is_whole()) {
        (false, _) => format!("; figures at its largest, {}", duration(total.time_ns)),
        (_, false) => format!("; {} of {} surveyed", total.surveyed, total.processes),
        _ if total.age_ns >= 3_000_000_000 => format!("; surveyed {} ago", duration(total.age_ns)),
        _ => String::new(),
    };
    let title = vec![format!("Memory of {}", state.scope_title()).bold(), format!(" by PSS{when}").into()];
    let area = titled(frame, area, title);
    let highest = totals.iter().filter_map(|total| total.carried_pss).max().unwrap_or(0) as f64;
    if highest == 0.0 {
        return explain(frame, area, "Its memory has not been surveyed.");
    }
    let [scale, chart, legend] = columns(area);
    let paints: Vec<_> = PAINTS.into_iter().rev().chain([UNSURVEYED]).collect();
    plot::stack(frame.buffer_mut(), chart, state.look, &paints, |column| {
        let largest = samples_in(totals, column, chart.width).iter().max_by_key(|total| total.carried_pss);
        // The outline is always as fresh as RSS: the parts are cut off there, or topped up to it.
        let (mut size, parts) =
            largest.map(|it| (it.carried_pss.unwrap_or(0) as f64, it.breakdown)).unwrap_or_default();
        let layers = parts.unwrap_or_default().parts.into_iter().rev().map(|part| part.unwrap_or_default().pss as f64);
        let layers = layers.chain([f64::INFINITY]);
        let within_outline = |part: f64| {
            let layer = part.min(size);
            size -= layer;
            layer / highest
        };
        layers.map(within_outline).collect()
    });
    draw_scale(frame, scale, 0.0, highest);
    draw_lines(frame, legend, legend_of_parts(state, legend.height));
}

/// Where there is not room for all, the total stays, and then the largest parts.
fn legend_of_parts(state: &State, height: u16) -> Vec<Line<'static>> {
    let Outlook { total, size, .. } = &state.analysis.timeline.outlook;
    let row = |paint: Option<Paint>, name: &str, cell: &str| {
        let swatch = paint.map_or("  ".into(), |paint| paint.swatch(state.look));
        Line::from(vec![swatch, format!("{name:<17}{cell:>10}").into()])
    };
    let cells = memory::cells(total);
    let change = state.analysis.timeline.outlook.since_survey();
    let mut rows = vec![(change.unsigned_abs(), row(Some(UNSURVEYED), "since the survey", &signed_bytes(change)))];
    for ((kind, paint), cell) in Category::ALL.iter().zip(PAINTS).zip(&cells) {
        let part = total.breakdown.as_ref().and_then(|all| all[*kind]).map_or(0, |part| part.pss);
        rows.push((part.into(), row(Some(paint), kind.names().label, cell)));
    }
    rows.push((u128::MAX, row(None, "total", &size.map_or("-".into(), |size| format!("~{}", bytes(size)))).bold()));
    let outside =
        REST.iter().zip(&cells[Category::COUNT..]).skip(1).filter(|(_, cell)| !["-", "0 B"].contains(&cell.as_str()));
    rows.extend(outside.map(|((name, _), cell)| (0, row(None, name, cell))));
    while rows.len() > height.into() {
        let least = (0..rows.len()).rev().min_by_key(|&index| rows[index].0);
        rows.remove(least.unwrap_or(0));
    }
    rows.into_iter().map(|(_, line)| line).collect()
}

fn draw_levels(frame: &mut Frame, area: Rect, state: &State) {
    let Timeline { totals, outlook, .. } = &*state.analysis.timeline;
    let summed =
        if totals.iter().any(|total| total.processes > 1) { ", summed: shared pages count in each" } else { "" };
    let area = titled(frame, area, vec!["RSS, live bytes and heap top".bold(), summed.into()]);
    let [scale, chart, legend] = columns(area);
    let values =
        totals.iter().flat_map(|total| STROKES.map(|(column, ..)| Some(total.level(column)?.value as f64))).flatten();
    let (low, high) = values.fold((0.0_f64, 1.0_f64), |(low, high), value| (low.min(value), high.max(value)));
    let mut lines = Vec::new();
    for (column, paint, name) in STROKES {
        // A small chart has room for the three that its title names.
        if chart.height >= 8 || matches!(column, Column::Rss | Column::HeapMoved | Column::Live) {
            plot::line(frame.buffer_mut(), chart, state.look, paint, |share| {
                let total = totals.get((share * totals.len().saturating_sub(1) as f64) as usize)?;
                Some((total.level(column)?.value as f64 - low) / (high - low))
            });
            let cell =
                wording::columns::cell(column, outlook.total.level(column).map_or(Cell::Unmeasured, Cell::Level));
            lines.push(Line::from(vec![paint.swatch(state.look), format!("{name:<16}{cell:>11}").into()]));
        }
    }
    draw_scale(frame, scale, low, high);
    draw_lines(frame, legend, lines);
}

fn draw_scale(frame: &mut Frame, area: Rect, low: f64, high: f64) {
    let last = area.height.saturating_sub(1);
    for (row, area) in (0..).zip(area.rows()) {
        let size = match row {
            0 => high,
            _ if row == last => low,
            _ if last >= 6 && row == last / 2 => high - (high - low) * (f64::from(row) + 0.5) / f64::from(last + 1),
            _ => continue,
        };
        let label = if size < 0.0 { signed_bytes(size as i128) } else { bytes(size as u64) };
        frame.render_widget(Line::from(label).right_aligned().dim(), area);
    }
}

/// The events along a rule, with the times at its ends or, if there is a second row, under it.
fn draw_axis(frame: &mut Frame, area: Rect, state: &State) {
    let Timeline { totals, events, .. } = &*state.analysis.timeline;
    let [Some(start_ns), Some(end_ns)] = [totals.first(), totals.last()].map(|it| Some(it?.time_ns)) else { return };
    let [scale, chart, legend] = columns(area);
    if chart.is_empty() {
        return;
    }
    let screen = frame.buffer_mut();
    screen.set_string(chart.x, chart.y, "─".repeat(chart.width.into()), Style::new().dim());
    let mut events: Vec<_> = (0..chart.width)
        .filter_map(|x| Some((*samples_in(events, x.into(), chart.width).iter().flatten().max()?, x)))
        .collect();
    events.sort_unstable();
    for &(event, x) in &events {
        let (text, x, style) = match event {
            Event::Fork => ("+", x, Style::new().fg(GREEN)),
            Event::Exit => ("x", x, Style::new()),
            Event::OomKill => ("OOM", x.saturating_sub(1).min(chart.width.saturating_sub(3)), Style::new().fg(RED)),
        };
        screen.set_string(chart.x + x, chart.y, text, style.not_dim().bold());
    }
    let at = |share: f64| chart.x + (share * f64::from(chart.width - 1)).round() as u16;
    let length_ns = end_ns.saturating_sub(start_ns);
    let ticks = (chart.width / 20).max(1);
    for tick in (0..=ticks).filter(|_| area.height > 1) {
        let share = f64::from(tick) / f64::from(ticks);
        let label = duration(start_ns.saturating_add((length_ns as f64 * share) as u64));
        let x = at(share).saturating_sub((share * (label.len() - 1) as f64) as u16);
        screen.set_string(x, chart.y + 1, label, Style::new().dim());
    }
    let now_ns = state.snapshot().time_ns;
    let is_scrubbed = state.replay.is_some() && state.held.is_some() && (start_ns..=end_ns).contains(&now_ns);
    if is_scrubbed {
        let x = at((now_ns - start_ns) as f64 / length_ns.max(1) as f64);
        screen.set_string(x, chart.y, "▲", Style::new().fg(BLUE).not_dim().bold());
    }
    let mut key = Line::default();
    if area.height == 1 {
        frame.render_widget(Line::from(duration(start_ns)).right_aligned().dim(), scale);
        key.push_span(format!("{}  ", duration(end_ns)).dim());
    }
    let has = |event| events.iter().any(|(other, _)| *other == event);
    key.extend(has(Event::Fork).then(|| ["+".fg(GREEN).bold(), " fork ".dim()]).into_iter().flatten());
    key.extend(has(Event::Exit).then(|| ["x".bold(), " exit ".dim()]).into_iter().flatten());
    key.extend(is_scrubbed.then(|| ["▲".fg(BLUE), " now".dim()]).into_iter().flatten());
    frame.render_widget(if area.height == 1 { key } else { key.right_aligned() }, legend);
}

fn notes(state: &State) -> String {
    let (table, snapshot) = (&state.analysis.table, state.snapshot());
    let members = table.members.iter().filter_map(|&id| snapshot.processes.get(id));
    let trimmable = members.clone().filter_map(|process| process.counters.trimmable).max();
    let notes = [
        memory::freshness(&state.analysis.timeline.outlook.total),
        state.analysis.timeline.outlook.total.limit.map(|(limit, _)| format!("{}.", memory::room(limit))),
        trimmable.map(|most| format!("In one process, malloc_trim would free up to {}.", bytes(most))),
        OlderHeap::of(members).map(memory::older_heap),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
