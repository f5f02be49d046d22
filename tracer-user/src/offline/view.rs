//! `alloctop view`: the TUI on a recording, which is read again whenever the user goes back in time.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;

use anyhow::{Context, Result};

use super::arguments::View;
use super::load;
use crate::recording::Fault;
use crate::snapshot::Update;
use crate::views::ReportOptions;
use crate::views::tui::{self, Listener, Recording};

pub fn run(View { file: path, times, look }: &View) -> Result<()> {
    let (stretch, name) = (times.stretch()?, path.display().to_string());
    let mut times_ns = Vec::new();
    let mut note = |_: &_, update: &Update, _| {
        times_ns.push(update.time_ns);
        Ok(())
    };
    let (loaded, file) = match open(path).map_err(|error| Fault::Io(error).explain(&name, None))? {
        Input::File(file) => (load::load(path, stretch, &mut note)?, file),
        Input::Stream(mut stream) => {
            let mut copy = tempfile::tempfile().context("cannot make a file to hold the recording (set TMPDIR)")?;
            let input = BufReader::new(Tee(&mut stream, &mut copy));
            (load::read(input, if path == Path::new("-") { "stdin" } else { &name }, stretch, &mut note)?, copy)
        }
    };
    let play = move |listen: Listener| {
        let mut observe = |snapshot: &_, _: &_, _| match listen(snapshot).is_break() {
            true => Err(io::Error::other("the listener has heard enough")),
            false => Ok(()),
        };
        // The listener can tell for itself whether it got as far as it wanted.
        if (&file).rewind().is_ok() {
            let _ = load::read(BufReader::new(&file), &name, stretch, &mut observe);
        }
    };
    let recording =
        Recording { whole: loaded.snapshot, times_ns, sites_stored_ns: loaded.sites_stored_ns, play: Box::new(play) };
    tui::browse(recording, &ReportOptions::default(), *look)
}

enum Input {
    /// It stays open, since a recording that is still being written is replaced now and then.
    File(File),
    Stream(Box<dyn io::Read>),
}

fn open(path: &Path) -> io::Result<Input> {
    if path == Path::new("-") {
        return Ok(Input::Stream(Box::new(io::stdin())));
    }
    let file = File::open(path)?;
    Ok(if file.metadata()?.is_file() { Input::File(file) } else { Input::Stream(Box::new(file)) })
}

/// Keeps a copy of what is read.
struct Tee<'a>(&'a mut dyn io::Read, &'a mut File);

impl io::Read for Tee<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        io::Write::write_all(self.1, &buffer[..length]).map(|()| length)
    }
}
