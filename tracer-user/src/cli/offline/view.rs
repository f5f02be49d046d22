//! `alloctop view`: the TUI on a recording, which is read again whenever the user goes back in time.

use std::io::{self, BufReader, Seek};

use alloctop_core::model::Update;
use alloctop_core::report::ReportOptions;
use anyhow::Result;

use super::arguments::View;
use crate::input::load;
use crate::input::open::{Input, Tee, name_of};
use crate::tui::{self, Listener, Recording};

pub fn run(View { file: path, times, look }: &View) -> Result<()> {
    let (time_range, name) = (times.time_range()?, name_of(path));
    let mut times_ns = Vec::new();
    let mut note = |_: &_, update: &Update, _| {
        times_ns.push(update.time_ns);
        Ok(())
    };
    // The file stays open, since a recording that is still being written is replaced now and then.
    let (loaded, file) = match Input::open(path)? {
        Input::File(file) => (load::load(path, time_range, &mut note)?, file),
        Input::Stream(stream) => {
            let mut tee = Tee::new(stream)?;
            (load::read(BufReader::new(&mut tee), &name, time_range, &mut note)?, tee.copy)
        }
    };
    let play = move |listen: Listener| {
        let mut observe = |snapshot: &_, _: &_, _| match listen(snapshot).is_break() {
            true => Err(io::Error::other("the listener has heard enough")),
            false => Ok(()),
        };
        // The listener can tell for itself whether it got as far as it wanted.
        if (&file).rewind().is_ok() {
            let _ = load::read(BufReader::new(&file), &name, time_range, &mut observe);
        }
    };
    let recording =
        Recording { whole: loaded.snapshot, times_ns, sites_stored_ns: loaded.sites_stored_ns, play: Box::new(play) };
    tui::browse(recording, &ReportOptions::default(), *look)
}
