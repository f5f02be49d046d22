//! The end of what a launched command has written, as plain lines.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use alloctop_core::format::safe;

const MAX_BYTES: u64 = 256 << 10;
const TAB_STOP: usize = 8;

pub struct Output {
    file: File,
    pub path: PathBuf,
    length: u64,
    /// Safe to print.
    pub lines: Vec<String>,
}

impl Output {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        Ok(Self { file, path: path.into(), length: 0, lines: Vec::new() })
    }

    /// Whether earlier lines are in the file only.
    pub fn is_cut(&self) -> bool {
        self.length > MAX_BYTES
    }

    /// Tells whether there is anything new.
    pub fn catch_up(&mut self) -> bool {
        let length = self.file.metadata().map_or(self.length, |file| file.len());
        if std::mem::replace(&mut self.length, length) == length {
            return false;
        }
        let mut tail = vec![0; length.min(MAX_BYTES) as usize];
        let read = self.file.read_at(&mut tail, length.saturating_sub(MAX_BYTES)).unwrap_or(0);
        let text = String::from_utf8_lossy(&tail[..read]);
        let broken = usize::from(self.is_cut() && text.trim_end().contains('\n'));
        self.lines = text.lines().skip(broken).map(plain).collect();
        true
    }
}

/// Without colours, and a progress bar as it was last drawn.
fn plain(line: &str) -> String {
    let line = console::strip_ansi_codes(line);
    let last_drawn = line.rsplit('\r').find(|drawn| !drawn.is_empty()).unwrap_or_default();
    let mut text = String::new();
    for (index, part) in last_drawn.split('\t').enumerate() {
        if index > 0 {
            text += &" ".repeat(TAB_STOP - text.len() % TAB_STOP);
        }
        text += &safe(part);
    }
    text
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn colours_go_progress_bars_keep_their_last_state_and_only_the_end_is_read() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        let mut output = Output::open(log.path()).unwrap();
        log.write_all(b"\x1b[31mloss\x1b[0m\t0.5\r\n 10%\r 90%\r\nbell\x07 \xff").unwrap();
        assert!(output.catch_up() && !output.catch_up());
        assert_eq!(output.lines, ["loss    0.5", " 90%", "bell\\u{7} \u{fffd}"]);

        (0..100_000).for_each(|number| writeln!(log, "line {number:05}").unwrap());
        assert!(output.catch_up() && output.is_cut());
        assert_eq!((output.lines.len(), &output.lines.last().unwrap()[..]), ((256 << 10) / 11, "line 99999"));
    }
}
