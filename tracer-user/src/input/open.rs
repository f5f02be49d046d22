//! Where a recording comes from, and how far its reading has got.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use alloctop_core::recording::Fault;
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A shorter read shows no progress bar.
const QUIET: Duration = Duration::from_millis(300);

pub enum Input {
    File(File),
    /// It can be read only once.
    Stream(Box<dyn Read>),
}

impl Input {
    /// `-` is stdin.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stream(Box::new(io::stdin())));
        }
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.is_file(), file)));
        let (is_file, file) = opened.map_err(|error| Fault::Io(error).explain(&name_of(path), None))?;
        Ok(if is_file { Self::File(file) } else { Self::Stream(Box::new(file)) })
    }
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "stdin".into() } else { path.display().to_string() }
}

/// Keeps a copy of what is read from a stream.
pub struct Tee {
    stream: Box<dyn Read>,
    pub copy: File,
}

impl Tee {
    pub fn new(stream: Box<dyn Read>) -> Result<Self> {
        let copy = tempfile::tempfile().context("cannot make a file to hold the recording (set TMPDIR)")?;
        Ok(Self { stream, copy })
    }
}

impl Read for Tee {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        self.copy.write_all(&buffer[..length]).map(|()| length)
    }
}

/// A bar on stderr, if that is a terminal and the work takes long.
pub struct Progress {
    pub bar: ProgressBar,
    shown_from: Option<Instant>,
}

impl Progress {
    pub fn new(verb: &'static str, length: u64) -> Result<Self> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")?;
        let bar = ProgressBar::with_draw_target(Some(length), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(verb).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, shown_from: Some(Instant::now() + QUIET) })
    }

    pub fn advance(&mut self, steps: u64) {
        if self.shown_from.take_if(|from| *from <= Instant::now()).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(steps);
    }
}
