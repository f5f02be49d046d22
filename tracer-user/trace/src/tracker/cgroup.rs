//! Finds a cgroup of either version, and lists the processes in it and below it.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use alloctop_core::error::problem;
use anyhow::{Context, Result};
use foldhash::HashSet;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};

use crate::os::mounts;

/// A write to one of these moves a process in. The last changes when the first one is born inside.
const MEMBERSHIP_FILES: [&str; 4] = ["cgroup.procs", "tasks", "cgroup.threads", "cgroup.events"];

pub struct Cgroup {
    pub directory: PathBuf,
    /// Only hastens the next look, so what it misses is found a little later.
    changes: Option<Inotify>,
}

impl Cgroup {
    /// `path` is a directory of a mounted hierarchy, or a cgroup's name as `/proc/PID/cgroup` gives it.
    pub fn find(path: &Path) -> Result<Self> {
        let found = std::iter::once(path.to_owned()).chain(candidates(path, &mounts::ours())).find(|it| is_cgroup(it));
        let directory = found.ok_or_else(|| {
            let cause = if path.exists() { "is not a cgroup's directory" } else { "is no cgroup that is mounted here" };
            problem(
                format!("{} {cause}", path.display()),
                "Give a directory under /sys/fs/cgroup, or the path that `cat /proc/PID/cgroup` shows for the job.",
            )
        })?;
        let directory = directory.canonicalize().with_context(|| format!("cannot open {}", directory.display()))?;
        match fs::read(directory.join("cgroup.procs")) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Err(problem(
                format!("{} holds threads, not processes", directory.display()),
                "Give the cgroup above it whose cgroup.type is `domain threaded`.",
            )),
            Err(error) => Err(error).with_context(|| format!("cannot list the processes of {}", directory.display())),
            Ok(_) => {
                Ok(Self { directory, changes: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok() })
            }
        }
    }

    /// Becomes readable when [`Self::may_have_grown`] should be asked.
    pub fn wakeup_fd(&self) -> Option<BorrowedFd<'_>> {
        self.changes.as_ref().map(AsFd::as_fd)
    }

    pub fn may_have_grown(&self) -> bool {
        let events = std::iter::from_fn(|| self.changes.as_ref()?.read_events().ok()).flatten();
        let lists_members = |name: std::ffi::OsString| MEMBERSHIP_FILES.iter().any(|file| name == *file);
        let may_add =
            |it: &InotifyEvent| it.mask.contains(AddWatchFlags::IN_ISDIR) || it.name.clone().is_none_or(lists_members);
        // Counting reads them all.
        events.filter(may_add).count() > 0
    }

    /// A process of another pid namespace is listed as 0, or not at all. `None` once the cgroup has been removed.
    pub fn members(&self) -> io::Result<Option<HashSet<u32>>> {
        let (mut members, mut waiting) = (HashSet::default(), vec![self.directory.clone()]);
        while let Some(directory) = waiting.pop() {
            match self.visit(&directory, &mut members, &mut waiting).map_err(|error| (error.raw_os_error(), error)) {
                Err((Some(libc::ENOENT | libc::ENODEV), _)) if directory == self.directory => return Ok(None),
                // The processes of a threaded cgroup are listed by the one above it.
                Ok(()) | Err((Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP), _)) => {}
                Err((_, error)) => return Err(error),
            }
        }
        Ok(Some(members))
    }

    fn visit(&self, directory: &Path, members: &mut HashSet<u32>, below: &mut Vec<PathBuf>) -> io::Result<()> {
        if let Some(changes) = &self.changes {
            let _ = changes.add_watch(directory, AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_CREATE);
        }
        members.extend(fs::read_to_string(directory.join("cgroup.procs"))?.lines().flat_map(str::parse::<u32>));
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                below.push(entry.path());
            }
        }
        Ok(())
    }
}

fn is_cgroup(path: &Path) -> bool {
    let kind = statfs(path).map(|it| it.filesystem_type());
    path.is_dir() && kind.is_ok_and(|kind| kind == CGROUP_SUPER_MAGIC || kind == CGROUP2_SUPER_MAGIC)
}

/// Where a cgroup of that name would be: first in the hierarchy that limits memory.
fn candidates(name: &Path, mountinfo: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let mounts = ["cgroup", "cgroup2"].into_iter().flat_map(|fs_type| mounts::of_type(mountinfo, fs_type));
    let mut mounts: Vec<_> = mounts.filter(|_| !name.as_os_str().is_empty()).collect();
    mounts.sort_by_key(|mount| (!mount.super_options.contains_key("memory"), mount.fs_type != "cgroup2"));
    let name = Path::new("/").join(name);
    mounts.into_iter().filter_map(move |mount| Some(mount.mount_point.join(name.strip_prefix(&mount.root).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_sought_under_memory_then_v2_then_the_rest_and_below_a_mounts_root() {
        let mounts = [
            "1 0 0:1 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu",
            "2 0 0:2 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
            "3 0 0:3 /slurm /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory",
            "4 0 0:4 /docker /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids",
            "5 0 0:5 / /tmp rw - tmpfs tmpfs rw",
        ];
        for name in ["/slurm/job_7", "slurm/job_7"] {
            let found: Vec<_> = candidates(Path::new(name), &mounts.join("\n")).collect();
            let expected = ["memory/job_7", "unified/slurm/job_7", "cpu/slurm/job_7"];
            assert_eq!(found, expected.map(|rest| Path::new("/sys/fs/cgroup").join(rest)));
        }
    }
}
