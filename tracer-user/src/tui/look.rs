//! Colours and characters, and the last pass that fits a drawn screen to what the terminal can show.

use std::env;

use ratatui::buffer::Buffer;
use ratatui::style::Color;

// Middle tones of the 256-colour palette: each can be read on black and on white, so the theme need not be known.
pub const BLUE: Color = Color::Indexed(32);
pub const GREEN: Color = Color::Indexed(64);
pub const ORANGE: Color = Color::Indexed(166);
pub const RED: Color = Color::Indexed(196);
pub const PURPLE: Color = Color::Indexed(133);
pub const TEAL: Color = Color::Indexed(30);
pub const GOLD: Color = Color::Indexed(136);
pub const GREY: Color = Color::Indexed(244);
/// A fainter grey, for fills only.
pub const MIST: Color = Color::Indexed(249);
/// For text on fills of our own, dark and light.
pub const CHALK: Color = Color::Indexed(231);
pub const INK: Color = Color::Indexed(16);

/// How the TUI draws.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "The TUI", about = None, long_about = None)]
pub struct Look {
    /// Draw with ASCII only (implied by a locale that is not UTF-8)
    #[arg(long)]
    pub ascii: bool,
    /// Use no colours (implied by NO_COLOR, which sudo drops)
    #[arg(long)]
    pub no_color: bool,
}

impl Look {
    /// With what the environment asks for. A container often sets no locale at all, and its terminal is UTF-8 still.
    pub(super) fn in_this_environment(self) -> Self {
        let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set);
        let unicode = locale.is_none_or(|locale| locale.to_lowercase().replace('-', "").contains("utf8"));
        Self { ascii: self.ascii || !unicode, no_color: self.no_color || set("NO_COLOR").is_some() }
    }

    /// Whether charts must tell their parts apart by characters.
    pub(super) fn is_plain(self) -> bool {
        self.ascii || self.no_color
    }

    /// Panels spell out control characters; should one forget, they still stop here.
    pub(super) fn finish(self, screen: &mut Buffer) {
        for cell in &mut screen.content {
            let symbol = cell.symbol();
            if symbol.contains(char::is_control) {
                cell.set_char('?');
            } else if self.ascii && !symbol.is_ascii() {
                let plain = symbol.chars().next().map_or('?', in_ascii);
                cell.set_char(plain);
            }
            if self.no_color {
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
        }
    }
}

fn in_ascii(symbol: char) -> char {
    match symbol {
        '─' | '▃' => '-',
        '━' | '▓' | '▄' => '=',
        '│' | '├' | '┤' => '|',
        '└' => '`',
        '…' | '·' | '▁' => '.',
        '›' | '▸' | '→' => '>',
        '‹' | '◂' | '←' => '<',
        '▲' | '↑' => '^',
        '▼' | '▾' | '↓' => 'v',
        '●' => 'O',
        '×' => 'x',
        '░' | '▂' => ':',
        '▒' | '▅' => '+',
        '▆' => '*',
        '█' | '▇' | '■' => '#',
        _ => '?',
    }
}
