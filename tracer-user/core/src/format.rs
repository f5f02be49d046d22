//! Numbers and foreign text, as a terminal should get them.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Stands for a figure that was not measured.
pub const UNMEASURED: &str = "-";

/// Three digits and a binary unit: `512 B`, `1.50 KiB`, `120 MiB`.
pub fn bytes(bytes: u64) -> String {
    scaled(bytes, 1024.0, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"])
}

/// A change in size, with its sign.
pub fn signed_bytes(change: i128) -> String {
    let size = bytes(u64::try_from(change.unsigned_abs()).unwrap_or(u64::MAX));
    match change.signum() {
        1 => format!("+{size}"),
        -1 => format!("-{size}"),
        _ => size,
    }
}

/// A rate of growth, which is always an estimate: `~120 MiB/min`.
pub fn per_minute(bytes_per_second: f64) -> String {
    format!("~{}/min", bytes((bytes_per_second * 60.0) as u64))
}

/// Whole up to 99999, then three digits: `313k`, `1.20M`.
pub fn count(count: u64) -> String {
    if count < 100_000 { count.to_string() } else { scaled(count, 1000.0, ["", "k", "M", "G", "T", "P", "E"]) }
}

/// A count and its noun: `1 block`, `2 blocks`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

/// `a, b and 3 more`.
pub fn listed(items: impl IntoIterator<Item: ToString>, most: usize) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn scaled(number: u64, step: f64, units: [&str; 7]) -> String {
    let (mut value, mut unit) = (number as f64, 0);
    while value >= 999.5 {
        value /= step;
        unit += 1;
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$}{}", units[unit])
}

/// `250ms`, `12.5s`, `3m05s`, `2h10m`, `3d04h`.
pub fn duration(ns: u64) -> String {
    // Tenths and seconds are rounded, as on the page.
    let ns = ns.saturating_add(match ns {
        ..1_000_000_000 => 0,
        1_000_000_000..59_950_000_000 => 50_000_000,
        _ => 500_000_000,
    });
    let seconds = ns / 1_000_000_000;
    match seconds {
        0 => format!("{}ms", ns / 1_000_000),
        1..60 => format!("{seconds}.{}s", ns / 100_000_000 % 10),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// Puts `~` before a figure that is an estimate, and after its sign.
pub fn marked(mut figure: String, exact: bool) -> String {
    if !exact {
        figure.insert(usize::from(figure.starts_with(['+', '-'])), '~');
    }
    figure
}

/// Spells out whatever could move the cursor, start an escape sequence or reorder the line.
pub fn safe(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let mut spelt = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if acts(c) { spelt.extend(c.escape_default()) } else { spelt.push(c) }
    }
    spelt.into()
}

/// Cuts text to a number of terminal columns, ending it with `…` if anything is lost.
pub fn fit(text: &str, columns: usize) -> Cow<'_, str> {
    if text.width() <= columns {
        return text.into();
    }
    let mut used = 0;
    let kept = text.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used < columns
    });
    kept.chain((columns > 0).then_some('…')).collect()
}

/// Breaks text at spaces, and inside a word only if that is longer than a line.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
    for word in text.split(' ') {
        if used > 0 && used + 1 + word.width() > width {
            lines.push(std::mem::take(&mut line));
            used = 0;
        }
        for c in (used > 0).then_some(' ').into_iter().chain(word.chars()) {
            if used > 0 && used + c.width().unwrap_or(0) > width {
                lines.push(std::mem::take(&mut line));
                used = 0;
            }
            line.push(c);
            used += c.width().unwrap_or(0);
        }
    }
    lines.push(line);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let sizes = [0, 999, 1000, 1536, 10_235, 1_048_064, 120 << 20, u64::MAX].map(bytes);
        assert_eq!(sizes, ["0 B", "999 B", "0.98 KiB", "1.50 KiB", "10.0 KiB", "1.00 MiB", "120 MiB", "16.0 EiB"]);
        assert_eq!([99_999, 313_000, 999_600].map(count), ["99999", "313k", "1.00M"]);
        assert_eq!([-2048, 0, 1].map(signed_bytes), ["-2.00 KiB", "0 B", "+1 B"]);
        let times = [250, 59_999, 185_000, 7_800_000, 273_600_000].map(|ms| duration(ms * 1_000_000));
        assert_eq!(times, ["250ms", "1m00s", "3m05s", "2h10m", "3d04h"]);
    }

    #[test]
    fn foreign_text_stays_text() {
        assert_eq!(safe("a\x1b[2J\n\u{9b}\u{202e}数"), r"a\u{1b}[2J\n\u{9b}\u{202e}数");
        assert_eq!([fit("数据集", 6), fit("数据集", 4), fit("abc", 0)], ["数据集", "数…", ""]);
    }
}
