//! Opens files that a target has named, without lending it our rights.
//!
//! We may be root, and a target can name any path: in a frame, in a debug link, or with a symbolic link. The path is
//! walked one descriptor at a time under the target's own root, so nothing can be swapped between check and use.

mod rights;
mod root;

use std::ffi::OsString;
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{DEBUGFS_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, TRACEFS_MAGIC, fstatfs};
pub use rights::User;
use rights::{READ, SEARCH, has_access_list, permits};
pub use root::Root;

/// As many as the kernel follows in one path.
pub const MOST_LINKS: usize = 40;
/// Opens a name as it is: a link is not followed, and a device not woken.
const ENTRY: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Missing,
    Private,
    NotPublic,
    /// A pipe, a device, a directory or one of the kernel's own.
    NotPlain,
}

impl Root {
    /// A handle on a regular file that each of `readers` could read; `None` among them stands for anybody.
    pub fn find(&self, path: &Path, readers: &[Option<&User>]) -> Result<(File, Metadata), Denial> {
        let check = |file: &File, status: &Metadata, right| {
            let has_list = !readers.is_empty() && has_access_list(file);
            match readers.iter().find(|&&reader| !permits(status, has_list, reader, right)) {
                Some(None) => Err(Denial::NotPublic),
                Some(Some(_)) => Err(Denial::Private),
                None => Ok(()),
            }
        };
        let (file, status) = walk(&self.directory, path, &check)?;
        // The kernel's own files look regular, but reading one can block, or take away what is read.
        let kernels = [PROC_SUPER_MAGIC, SYSFS_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC];
        if !status.is_file() || fstatfs(&file).map_or(true, |system| kernels.contains(&system.filesystem_type())) {
            return Err(Denial::NotPlain);
        }
        check(&file, &status, READ)?;
        Ok((file, status))
    }

    /// A handle on a regular file that is itself no link. Whose it may be is for the caller to check.
    pub fn find_in(&self, directory: &Path, name: &str) -> Option<(File, Metadata)> {
        let (directory, _) = walk(&self.directory, directory, &|_, _, _| Ok(())).ok()?;
        let file = File::from(openat(&directory, name, ENTRY, Mode::empty()).ok()?);
        file.metadata().ok().filter(Metadata::is_file).map(|status| (file, status))
    }

    /// Like [`Self::find`], with the rights of the process whose root this is.
    pub fn find_as_owner(&self, path: &Path) -> Option<(File, Metadata)> {
        self.find(path, &[self.owner.as_ref()]).ok()
    }
}

/// Opens nothing yet: a target's path may lead to a device or a pipe, so its kind is checked first.
pub fn handle(path: impl AsRef<Path>) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}

/// Opens a handle's file for reading. It does not wait for one that its owner holds a lease on.
pub fn reopen(handle: &File) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(name_of(handle))
}

/// A path that opens this very file, wherever it is mounted and even if it has been deleted.
pub fn name_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

type Check<'a> = &'a dyn Fn(&File, &Metadata, u32) -> Result<(), Denial>;

/// Finds the file without opening it. Links are followed as text, and so never lead out of `root`.
fn walk(root: &File, path: &Path, check: Check) -> Result<(File, Metadata), Denial> {
    let with_status = |file: File| file.metadata().map(|status| (file, status)).map_err(|_| Denial::Missing);
    let parts = |path: &Path| -> Vec<OsString> {
        let named = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
        named.rev().map(|part| part.as_os_str().into()).collect()
    };
    if !path.is_absolute() {
        return Err(Denial::Missing);
    }
    let root = root.try_clone().map_err(|_| Denial::Missing)?;
    let (mut trail, mut waiting, mut links) = (vec![with_status(root)?], parts(path), 0);
    while let Some(name) = waiting.pop() {
        let (directory, status) = trail.last().filter(|(_, status)| status.is_dir()).ok_or(Denial::Missing)?;
        check(directory, status, SEARCH)?;
        if name == ".." {
            trail.truncate((trail.len() - 1).max(1));
            continue;
        }
        let found = openat(directory, &*name, ENTRY, Mode::empty());
        let (file, status) = with_status(found.map_err(|_| Denial::Missing)?.into())?;
        if !status.is_symlink() {
            trail.push((file, status));
            continue;
        }
        links += 1;
        let target = readlinkat(&file, "").ok().filter(|_| links <= MOST_LINKS).ok_or(Denial::Missing)?;
        if Path::new(&target).is_absolute() {
            trail.truncate(1);
        }
        waiting.extend(parts(Path::new(&target)));
    }
    trail.pop().ok_or(Denial::Missing)
}
