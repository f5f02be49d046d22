//! `alloctop view`: the TUI on a recording.

use anyhow::Result;

use super::arguments::View;
use crate::views::tui;

pub fn run(View { file, times }: &View) -> Result<()> {
    tui::browse(super::open(file, times)?)
}
