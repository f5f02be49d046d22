//! Finds where a path leads without trusting what others have put along it, and stages files there.
//!
//! Everything after the lookup goes through a descriptor of the directory, so swapping a part of the path later
//! changes nothing.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::sync::Arc;

use alloctop_trace::os::access::{MAX_LINKS, name_of};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{FileStat, Mode, fchmod, fstat, fstatat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::{UnlinkatFlags, geteuid, linkat, unlinkat};

const PRIVATE: Mode = Mode::S_IRUSR.union(Mode::S_IWUSR);

pub enum Destination {
    /// A pipe, a device or an inherited descriptor.
    Stream(File),
    File(DirectoryEntry),
}

/// A name in a directory.
#[derive(Clone)]
pub struct DirectoryEntry {
    directory: Arc<OwnedFd>,
    name: OsString,
}

/// The claim of a new file to a [`DirectoryEntry`]. Dropping it removes the file.
pub struct Staged {
    target: DirectoryEntry,
    /// `None` for a file without a name, which even `kill -9` cannot leave behind.
    temporary: Option<OsString>,
}

impl Destination {
    pub fn find(path: &Path) -> io::Result<Self> {
        if let Some(stream) = inherited(path) {
            return stream.map(Self::Stream);
        }
        let name = path.file_name().filter(|name| path.as_os_str().as_bytes().ends_with(name.as_bytes()));
        let (parent, name) = path.parent().zip(name).ok_or(Errno::EISDIR)?;
        let target = DirectoryEntry { directory: Arc::new(open_directory(parent)?), name: name.into() };
        let existing = match target.status() {
            Err(Errno::ENOENT) => return Ok(Self::File(target)),
            other => other?,
        };
        match existing.st_mode & libc::S_IFMT {
            libc::S_IFREG => target.check_replaceable(&existing).map(|()| Self::File(target)),
            libc::S_IFDIR => Err(Errno::EISDIR.into()),
            libc::S_IFLNK => Err(io::Error::other("it is a symbolic link, and output never follows one")),
            libc::S_IFIFO | libc::S_IFCHR if is_trusted(existing.st_uid) => target.open_stream(&existing),
            _ => Err(io::Error::other("it is neither a file nor a pipe or terminal of your own")),
        }
    }

    pub fn open(self) -> io::Result<(File, Option<Staged>)> {
        match self {
            Self::Stream(file) => Ok((file, None)),
            Self::File(target) => target.stage().map(|(file, staged)| (file, Some(staged))),
        }
    }
}

impl DirectoryEntry {
    /// Makes a private file that can later take this name.
    pub fn stage(&self) -> io::Result<(File, Staged)> {
        let access = OFlag::O_RDWR | OFlag::O_CLOEXEC;
        // A nameless file can only be named through /proc, and NFS has none at all.
        let nameless = openat(&self.directory, ".", access | OFlag::O_TMPFILE, PRIVATE).ok();
        let (file, temporary) = match nameless.filter(|file| name_of(file).exists()) {
            Some(file) => (file, None),
            None => {
                let name = temporary_name();
                (openat(&self.directory, &*name, access | OFlag::O_CREAT | OFlag::O_EXCL, PRIVATE)?, Some(name))
            }
        };
        // Some file systems have no modes or owners, and root-squashed NFS refuses; the data matters more.
        let _ = fchmod(&file, PRIVATE);
        if let Some((user, group)) = invoker() {
            let _ = fchown(&file, Some(user), group);
        }
        Ok((file.into(), Staged { target: self.clone(), temporary }))
    }

    /// False once the file has been moved, deleted or replaced.
    pub fn holds(&self, file: &File) -> bool {
        self.status().is_ok_and(|status| is_same(&status, file))
    }

    fn status(&self) -> nix::Result<FileStat> {
        fstatat(&self.directory, &*self.name, AtFlags::AT_SYMLINK_NOFOLLOW)
    }

    /// The rename would otherwise be the first to fail, perhaps hours later.
    fn check_replaceable(&self, existing: &FileStat) -> io::Result<()> {
        let (directory, user) = (fstat(&self.directory)?, geteuid().as_raw());
        if directory.st_mode & libc::S_ISVTX != 0 && ![0, existing.st_uid, directory.st_uid].contains(&user) {
            return Err(Errno::EPERM.into());
        }
        if mount_id(&open_path(&self.directory, &self.name, OFlag::O_NOFOLLOW)?) != mount_id(&self.directory) {
            return Err(io::Error::other("it is mounted by itself, so it cannot be replaced"));
        }
        Ok(())
    }

    fn open_stream(&self, checked: &FileStat) -> io::Result<Destination> {
        let flags = OFlag::O_WRONLY | OFlag::O_NOFOLLOW | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let file = File::from(openat(&self.directory, &*self.name, flags, Mode::empty())?);
        if !is_same(checked, &file) {
            return Err(io::Error::other("it was replaced while being opened"));
        }
        Ok(Destination::Stream(file))
    }
}

impl Staged {
    /// Gives `file`, which [`DirectoryEntry::stage`] made with this claim, its name in one step.
    pub fn publish(mut self, file: &File) -> io::Result<()> {
        let directory = &self.target.directory;
        let temporary = match &self.temporary {
            Some(name) => name,
            None => {
                let name = temporary_name();
                linkat(AT_FDCWD, &name_of(file), directory, &*name, AtFlags::AT_SYMLINK_FOLLOW)?;
                self.temporary.insert(name)
            }
        };
        renameat(directory, &**temporary, directory, &*self.target.name)?;
        self.temporary = None;
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary {
            let _ = unlinkat(&self.target.directory, &**name, UnlinkatFlags::NoRemoveDir);
        }
    }
}

/// The descriptor that the path stands for, if it is one of the usual names for one.
fn inherited(path: &Path) -> Option<io::Result<File>> {
    let number: i32 = match path.to_str()? {
        "-" | "/dev/stdout" => 1,
        "/dev/stderr" => 2,
        other => other.strip_prefix("/dev/fd/").or_else(|| other.strip_prefix("/proc/self/fd/"))?.parse().ok()?,
    };
    // SAFETY: this call takes no pointer, and fails on a number that is not an open descriptor.
    let copy = Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) });
    // SAFETY: the copy is new, so nothing else owns it.
    Some(copy.map(|copy| unsafe { File::from_raw_fd(copy) }).map_err(Into::into))
}

/// Opens a directory. Root lets a user's link lead only to where that user could write anyway.
fn open_directory(path: &Path) -> io::Result<OwnedFd> {
    let mut link_owners = Vec::new();
    let directory = descend(open_path(AT_FDCWD, ".".as_ref(), OFlag::O_DIRECTORY)?, path, &mut link_owners)?;
    let status = fstat(&directory)?;
    let may_write = |user| {
        let by_group = status.st_mode & libc::S_IWGRP != 0 && status.st_gid != 0 && is_trusted(user);
        user == 0 || user == status.st_uid || by_group || status.st_mode & libc::S_IWOTH != 0
    };
    match link_owners.into_iter().find(|&owner| geteuid().is_root() && !may_write(owner)) {
        Some(owner) => Err(io::Error::other(format!("user {owner}'s symbolic link leads to another's directory"))),
        None => Ok(directory),
    }
}

fn descend(mut directory: OwnedFd, path: &Path, link_owners: &mut Vec<u32>) -> io::Result<OwnedFd> {
    for part in path {
        let entry = open_path(&directory, part, OFlag::O_NOFOLLOW)?;
        let status = fstat(&entry)?;
        directory = if status.st_mode & libc::S_IFMT != libc::S_IFLNK {
            entry
        } else if fstatfs(&entry)?.filesystem_type() == PROC_SUPER_MAGIC {
            // Nobody plants these, and their text does not say where they lead.
            open_path(&directory, part, OFlag::O_DIRECTORY)?
        } else if link_owners.len() < MAX_LINKS {
            link_owners.push(status.st_uid);
            descend(directory, readlinkat(&entry, "")?.as_ref(), link_owners)?
        } else {
            return Err(Errno::ELOOP.into());
        };
    }
    Ok(directory)
}

fn mount_id(file: &OwnedFd) -> Option<String> {
    let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    facts.lines().find(|line| line.starts_with("mnt_id:")).map(String::from)
}

fn open_path(directory: impl AsFd, name: &OsStr, flags: OFlag) -> nix::Result<OwnedFd> {
    openat(directory, name, flags | OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
}

fn is_same(status: &FileStat, file: &File) -> bool {
    file.metadata().is_ok_and(|file| (file.dev(), file.ino()) == (status.st_dev, status.st_ino))
}

fn temporary_name() -> OsString {
    format!(".alloctop-{:016x}.tmp", RandomState::new().hash_one(())).into()
}

/// The user and group that ran `sudo`.
fn invoker() -> Option<(u32, Option<u32>)> {
    let id = |variable| std::env::var(variable).ok()?.parse().ok();
    geteuid().is_root().then(|| Some((id("SUDO_UID")?, id("SUDO_GID"))))?
}

fn is_trusted(owner: u32) -> bool {
    owner == 0 || owner == geteuid().as_raw() || invoker().is_some_and(|(user, _)| user == owner)
}
