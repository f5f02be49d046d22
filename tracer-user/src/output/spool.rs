//! Holds a part of an output that must wait for its turn, in bounded memory.

use std::io::{self, BufWriter, Seek, Write};

use tempfile::SpooledTempFile;

/// More goes to a nameless file in `$TMPDIR`.
const MAX_IN_MEMORY: usize = 8 << 20;

pub struct Spool {
    writer: BufWriter<SpooledTempFile>,
    length: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self { writer: BufWriter::with_capacity(1 << 16, SpooledTempFile::new(MAX_IN_MEMORY)), length: 0 }
    }
}

impl Spool {
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn pour(self, out: &mut dyn Write) -> io::Result<()> {
        let mut held = self.writer.into_inner().map_err(|error| explain(error.into_error()))?;
        held.rewind()?;
        io::copy(&mut held, out).map(drop)
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(explain).inspect(|&written| self.length += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(explain)
    }
}

fn explain(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot write a temporary file: {error}\n  Set TMPDIR to a directory with room."))
}
