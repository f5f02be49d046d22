//! Where a process's paths lead, and whose it is. Both outlast the process.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{DEBUGFS_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, TRACEFS_MAGIC, fstatfs};

use super::handles::handle;
use super::rights::{READ, SEARCH, User, has_access_list, permits};
use crate::os::process::{self, living_thread};

/// As many as the kernel follows in one path.
pub const MAX_LINKS: usize = 40;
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

/// The device and inode of the directory, and the mount namespace.
type Identity = (u64, u64, u64);

pub struct Root {
    directory: File,
    identity: Identity,
    /// `None` if it is not known, and then it has only the rights that anybody has.
    pub owner: Option<User>,
}

impl Root {
    /// Processes that are alike in both share one, and so one descriptor.
    pub fn of(pid: u32) -> Option<Arc<Self>> {
        static IN_USE: Mutex<Vec<Weak<Root>>> = Mutex::new(Vec::new());
        let of_thread = |thread: u32| {
            let status = process::status(thread)?;
            Self::open(&thread.to_string(), User::of(&status))
        };
        let root = of_thread(pid).or_else(|| of_thread(living_thread(pid)?))?;
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|known| known.strong_count() > 0);
        let known =
            in_use.iter().filter_map(Weak::upgrade).find(|it| it.identity == root.identity && it.owner == root.owner);
        known.or_else(|| Some(Arc::new(root)).inspect(|root| in_use.push(Arc::downgrade(root))))
    }

    /// alloctop's own, without an owner.
    pub fn ours() -> Option<Arc<Self>> {
        static OURS: LazyLock<Option<Arc<Root>>> = LazyLock::new(|| Root::open("self", None).map(Arc::new));
        OURS.clone()
    }

    /// It is in a container, or has mounts of its own.
    pub fn is_elsewhere(&self) -> bool {
        Self::ours().is_none_or(|ours| ours.identity != self.identity)
    }

    fn open(process: &str, owner: Option<User>) -> Option<Self> {
        let directory = handle(format!("/proc/{process}/root")).ok()?;
        let (status, mounts) = (directory.metadata().ok()?, fs::metadata(format!("/proc/{process}/ns/mnt")).ok()?);
        Some(Self { directory, identity: (status.dev(), status.ino(), mounts.ino()), owner })
    }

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

    pub fn find_directory(&self, path: &Path) -> Option<File> {
        walk(&self.directory, path, &|_, _, _| Ok(())).ok().map(|(directory, _)| directory)
    }

    /// A handle on a regular file that is itself no link. Whose it may be is for the caller to check.
    pub fn find_in(&self, directory: &Path, name: &str) -> Option<(File, Metadata)> {
        let file = File::from(openat(self.find_directory(directory)?, name, ENTRY, Mode::empty()).ok()?);
        file.metadata().ok().filter(Metadata::is_file).map(|status| (file, status))
    }

    /// Like [`Self::find`], with the rights of the process whose root this is.
    pub fn find_as_owner(&self, path: &Path) -> Option<(File, Metadata)> {
        self.find(path, &[self.owner.as_ref()]).ok()
    }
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
        let target = readlinkat(&file, "").ok().filter(|_| links <= MAX_LINKS).ok_or(Denial::Missing)?;
        if Path::new(&target).is_absolute() {
            trail.truncate(1);
        }
        waiting.extend(parts(Path::new(&target)));
    }
    trail.pop().ok_or(Denial::Missing)
}
