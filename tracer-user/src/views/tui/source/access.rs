//! Reads a file that a target has named, without lending the target or the viewer our rights.
//!
//! We may be root, and a frame can name any path. So a file is read only if both the viewer and the target's owner
//! could read it; where the owner is not known, only if anybody could. The path is walked one descriptor at a time,
//! so nothing can be swapped between the check and the use.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path};
use std::time::SystemTime;

use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{DEBUGFS_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, TRACEFS_MAGIC, fstatfs};
use nix::unistd::{getegid, geteuid, getgroups};

use crate::launch::Invoker;

const MOST_BYTES: u64 = 2 << 20;
/// As many as the kernel follows in one path.
const MOST_LINKS: usize = 40;
const READ: u32 = 4;
const SEARCH: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Missing,
    Private,
    NotPublic,
    NotText,
    TooLarge,
}

impl Refusal {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Missing => "the file is not here",
            Self::Private => "you or the job's owner may not read the file",
            Self::NotPublic => "the job's owner is unknown, and not everyone may read the file",
            Self::NotText => "it is not a text file",
            Self::TooLarge => "the file is over 2 MiB",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub id: u32,
    pub groups: Vec<u32>,
}

impl User {
    /// Whoever ran alloctop, through sudo or not.
    pub fn viewer() -> Option<Self> {
        let (id, groups) = match Invoker::find().ok()? {
            Some(invoker) => (invoker.user, invoker.groups),
            None => (geteuid(), [getgroups().ok()?, vec![getegid()]].concat()),
        };
        Some(Self { id: id.as_raw(), groups: groups.iter().map(|group| group.as_raw()).collect() })
    }
}

/// Whose a process is, and where its paths lead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub owner: User,
    /// It is in a container, or has mounts of its own.
    pub elsewhere: bool,
}

impl Origin {
    pub fn of(pid: u32) -> Option<Self> {
        let status = crate::status::of(pid)?;
        let identity = |path: String| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let mut elsewhere = false;
        for link in ["root", "ns/mnt"] {
            elsewhere |= identity(format!("/proc/{pid}/{link}"))? != identity(format!("/proc/self/{link}"))?;
        }
        // A set-uid program is of two users, so neither is lent the other's rights.
        let groups = status.groups.iter().copied().chain([status.rgid]).collect();
        (status.ruid == status.fuid).then_some(Self { owner: User { id: status.ruid, groups }, elsewhere })
    }
}

/// The text, and when it was last written. `pid` is that of the process, if it still runs.
pub fn read(
    path: &str,
    viewer: &User,
    origin: Option<&Origin>,
    pid: Option<u32>,
) -> Result<(String, SystemTime), Refusal> {
    let root = match (origin.is_some_and(|origin| origin.elsewhere), pid) {
        (false, _) => "/".into(),
        (true, Some(pid)) => format!("/proc/{pid}/root"),
        (true, None) => return Err(Refusal::Missing),
    };
    let root = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(root).map_err(|_| Refusal::Missing)?;
    let check = |file: &File, status: &Metadata, right| {
        let has_list = has_access_list(file);
        match origin.map(|origin| &origin.owner) {
            None if !permits(status, has_list, None, right) => Err(Refusal::NotPublic),
            Some(owner) if !permits(status, has_list, Some(owner), right) => Err(Refusal::Private),
            _ => permits(status, has_list, Some(viewer), right).then_some(()).ok_or(Refusal::Private),
        }
    };
    let (file, status) = walk(root, Path::new(path), &check)?;
    // The kernel's own files look regular, but reading one can block, or take away what is read.
    let kernels = [PROC_SUPER_MAGIC, SYSFS_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC];
    if !status.is_file() || fstatfs(&file).map_or(true, |system| kernels.contains(&system.filesystem_type())) {
        return Err(Refusal::NotText);
    }
    check(&file, &status, READ)?;
    if status.len() > MOST_BYTES {
        return Err(Refusal::TooLarge);
    }
    let mut bytes = Vec::new();
    let opened = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(name_of(&file));
    opened.and_then(|file| file.take(status.len()).read_to_end(&mut bytes)).map_err(|_| Refusal::Private)?;
    if bytes.contains(&0) {
        return Err(Refusal::NotText);
    }
    Ok((String::from_utf8_lossy(&bytes).into(), status.modified().unwrap_or(SystemTime::UNIX_EPOCH)))
}

type Check<'a> = &'a dyn Fn(&File, &Metadata, u32) -> Result<(), Refusal>;

/// Finds the file without opening it. Links are followed as text, and so never lead out of `root`.
fn walk(root: File, path: &Path, check: Check) -> Result<(File, Metadata), Refusal> {
    let with_status = |file: File| file.metadata().map(|status| (file, status)).map_err(|_| Refusal::Missing);
    let parts = |path: &Path| -> Vec<OsString> {
        let named = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
        named.rev().map(|part| part.as_os_str().into()).collect()
    };
    if !path.is_absolute() {
        return Err(Refusal::Missing);
    }
    let (mut trail, mut waiting, mut links) = (vec![with_status(root)?], parts(path), 0);
    while let Some(name) = waiting.pop() {
        let (directory, status) = trail.last().filter(|(_, status)| status.is_dir()).ok_or(Refusal::Missing)?;
        check(directory, status, SEARCH)?;
        if name == ".." {
            trail.truncate((trail.len() - 1).max(1));
            continue;
        }
        let found = openat(directory, &*name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty());
        let (file, status) = with_status(found.map_err(|_| Refusal::Missing)?.into())?;
        if !status.is_symlink() {
            trail.push((file, status));
            continue;
        }
        links += 1;
        let target = readlinkat(&file, "").ok().filter(|_| links <= MOST_LINKS).ok_or(Refusal::Missing)?;
        if Path::new(&target).is_absolute() {
            trail.truncate(1);
        }
        waiting.extend(parts(Path::new(&target)));
    }
    trail.pop().ok_or(Refusal::Missing)
}

/// `None` stands for anybody. An access list can deny what the mode grants, so under one only the owner's bits count.
fn permits(status: &Metadata, has_list: bool, user: Option<&User>, right: u32) -> bool {
    let [owner, group, others] = [6, 3, 0].map(|shift| status.mode() >> shift & right != 0);
    match user {
        Some(user) if user.id == 0 => true,
        Some(user) if user.id == status.uid() => owner,
        _ if has_list => false,
        Some(user) if user.groups.contains(&status.gid()) => group,
        Some(_) => others,
        None => owner && group && others,
    }
}

fn has_access_list(file: &File) -> bool {
    let path = format!("{}\0", name_of(file));
    let name = c"system.posix_acl_access";
    // SAFETY: both strings end in NUL, and with a size of 0 nothing is written.
    unsafe { libc::getxattr(path.as_ptr().cast(), name.as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

fn name_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
