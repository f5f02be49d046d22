//! Output files that are safe to write as root, and that replace an older file only once they are whole.

mod destination;
mod spool;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;

pub use destination::{Destination, DirectoryEntry, Staged};
pub use spool::Spool;

use alloctop_core::error::problem;

/// A file under way. Dropping it without [`commit`](Self::commit) leaves the path as it was.
///
/// The file has mode 0600 and belongs to the user who ran `sudo`. Pipes and devices are written directly.
pub struct OutputFile {
    writer: BufWriter<File>,
    staged: Option<Staged>,
    name: String,
}

impl OutputFile {
    /// Fails at once if the path cannot be written. `-` is stdout.
    pub fn create(path: &Path) -> Result<Self> {
        let name = name_of(path);
        let (file, staged) = Destination::find(path).and_then(Destination::open).map_err(|e| unwritable(&name, &e))?;
        Ok(Self { writer: BufWriter::with_capacity(1 << 16, file), staged, name })
    }

    /// Puts the file in place. A reader that has closed its pipe is not an error.
    pub fn commit(mut self) -> Result<()> {
        let written = self.writer.flush().and_then(|()| match self.staged.take() {
            Some(staged) => self.writer.get_ref().sync_data().and_then(|()| staged.publish(self.writer.get_ref())),
            None => Ok(()),
        });
        match written {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(unwritable(&self.name, &error)),
            _ => Ok(()),
        }
    }

    /// Keeps the kind, by which callers tell a closed pipe.
    fn explain(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), unwritable(&self.name, &error).to_string())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| self.explain(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| self.explain(error))
    }
}

/// Whether the error only says that the reader of the output has left, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let kind = cause.downcast_ref().map(io::Error::kind);
        kind.or_else(|| cause.downcast_ref().and_then(serde_json::Error::io_error_kind))
            == Some(io::ErrorKind::BrokenPipe)
    })
}

pub(crate) fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "stdout".into() } else { path.display().to_string() }
}

pub(crate) fn unwritable(name: &str, error: &io::Error) -> anyhow::Error {
    use io::ErrorKind::*;
    let remedy = match error.kind() {
        NotFound | NotADirectory => "Create its directory first, or choose another path.",
        PermissionDenied | ReadOnlyFilesystem => "Choose a directory that you may write to.",
        StorageFull | QuotaExceeded | FileTooLarge => "Free some space, or choose a path on another disk.",
        IsADirectory => "Name a file inside it.",
        _ => "Choose another path.",
    };
    problem(format!("cannot write {name}: {error}"), remedy)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn write(path: &Path, text: &str) -> Result<()> {
        let mut file = OutputFile::create(path)?;
        file.write_all(text.as_bytes())?;
        file.commit()
    }

    #[test]
    fn an_older_file_stays_whole_until_the_commit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        fs::write(&path, "old").unwrap();
        let mut abandoned = OutputFile::create(&path).unwrap();
        abandoned.write_all(&[0; 1 << 20]).unwrap();
        drop(abandoned);
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");

        write(&path, "new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn links_never_lead_to_another_file() {
        let directory = tempfile::tempdir().unwrap();
        let at = |name| directory.path().join(name);
        fs::write(at("victim"), "precious").unwrap();

        symlink("victim", at("early")).unwrap();
        assert!(write(&at("early"), "x").unwrap_err().to_string().contains("symbolic link"));

        let mut late = OutputFile::create(&at("late")).unwrap();
        symlink("victim", at("late")).unwrap();
        late.write_all(b"x").unwrap();
        late.commit().unwrap();

        fs::hard_link(at("victim"), at("hard")).unwrap();
        write(&at("hard"), "x").unwrap();
        assert_eq!(fs::read_to_string(at("victim")).unwrap(), "precious");
    }

    #[test]
    fn ones_own_link_to_a_directory_is_followed() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("real")).unwrap();
        symlink("real", directory.path().join("link")).unwrap();
        write(&directory.path().join("link/../link/out"), "x").unwrap();
        assert!(directory.path().join("real/out").exists());
    }

    #[test]
    fn bad_paths_fail_at_once_with_the_cause() {
        let directory = tempfile::tempdir().unwrap();
        symlink("loop", directory.path().join("loop")).unwrap();
        let error = |name| OutputFile::create(&directory.path().join(name)).err().unwrap().to_string();
        assert!(error("missing/out").contains("Create its directory"));
        assert!(error(".").contains("Name a file inside it"));
        assert!(error("new/").contains("Name a file inside it"));
        assert!(error("loop/out").contains("symbolic links"));
    }

    #[test]
    fn a_full_device_is_an_error_and_a_closed_pipe_is_not() {
        assert!(write(Path::new("/dev/full"), "x").unwrap_err().to_string().contains("Free some space"));
        let (reader, writer) = io::pipe().unwrap();
        let path = format!("/dev/fd/{}", writer.as_raw_fd());
        drop(reader);
        write(Path::new(&path), "x").unwrap();
        assert!(is_closed_pipe(&write(Path::new(&path), &"x".repeat(1 << 20)).unwrap_err()));
    }
}
