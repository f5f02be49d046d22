//! How much more memory a process can take before the kernel kills something.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use alloctop_core::model::{Limit, LimitKind};
use procfs::process::MountInfo;

use super::process::{Process, field};
use crate::os::mounts;
use crate::os::namespaces::is_in_cgroup_namespace;
use crate::os::process::{living_thread, read_lossy};

/// The names that a version of cgroups gives to the same things.
struct Hierarchy {
    filesystem: &'static str,
    /// Empty in version 2, which has one hierarchy for all.
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    reclaimable: &'static [&'static str],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        filesystem: "cgroup",
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: &["total_active_file", "total_inactive_file"],
    },
    Hierarchy {
        filesystem: "cgroup2",
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    },
];

/// Of the machine and the process's cgroups, ancestors included, the limit with the least room. Swap is not room.
pub fn limit(pid: u32) -> io::Result<Limit> {
    tightest(&cgroups_of(pid)?, &|path| read_lossy(path))
        .ok_or_else(|| io::Error::other("/proc/meminfo does not give the machine's memory"))
}

/// Like [`limit`], for processes that are read one after another and mostly share their cgroups.
#[derive(Default)]
pub struct RecentLimit(Option<(String, Instant, Limit)>);

impl RecentLimit {
    pub fn of(&mut self, pid: u32) -> Option<Limit> {
        const MAX_AGE: Duration = Duration::from_millis(250);
        let cgroups = cgroups_of(pid).ok()?;
        if self.0.as_ref().is_none_or(|(known, read, _)| *known != cgroups || read.elapsed() > MAX_AGE) {
            self.0 = tightest(&cgroups, &|path| read_lossy(path)).map(|limit| (cgroups, Instant::now(), limit));
        }
        self.0.as_ref().map(|&(.., limit)| limit)
    }
}

/// Whether the process may have a limit that cannot be read from here: its cgroup is outside what is mounted.
pub fn is_limit_hidden(pid: u32) -> bool {
    cgroups_of(pid).is_ok_and(|cgroups| {
        // Version 2 has the memory controller only where version 1 does not.
        let Some((hierarchy, path)) = HIERARCHIES.iter().find_map(|it| Some((it, it.membership(&cgroups)?))) else {
            return false;
        };
        let is_top = path == "/" && !is_in_cgroup_namespace();
        !is_top && hierarchy.directory(&cgroups, &mounts::ours()).is_none_or(|(_, own)| !own.exists())
    })
}

/// A first thread that has exited is listed in no cgroup of version 1.
fn cgroups_of(pid: u32) -> io::Result<String> {
    Process::open(living_thread(pid).unwrap_or(pid))?.text("cgroup")
}

fn tightest(cgroups: &str, read: &dyn Fn(&Path) -> Option<String>) -> Option<Limit> {
    let meminfo = read(Path::new("/proc/meminfo"))?;
    let (total, available) = (field(&meminfo, "MemTotal:")? * 1024, field(&meminfo, "MemAvailable:")? * 1024);
    let mut limits = vec![Limit { kind: LimitKind::Machine, bytes: total, room: available }];
    let mounts = read(Path::new("/proc/self/mountinfo")).unwrap_or_default();
    for hierarchy in &HIERARCHIES {
        let Some((mount, own)) = hierarchy.directory(cgroups, &mounts) else { continue };
        let groups = own.ancestors().take_while(|group| group.starts_with(&mount));
        limits.extend(groups.filter_map(|group| hierarchy.limit_of(group, read)).filter(|limit| limit.bytes < total));
    }
    limits.into_iter().min_by_key(|limit| (limit.room, limit.bytes))
}

impl Hierarchy {
    fn membership<'a>(&self, cgroups: &'a str) -> Option<&'a str> {
        let mut memberships = cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        memberships
            .find(|(controllers, _)| controllers.split(',').any(|name| name == self.controller))
            .map(|(_, path)| path)
    }

    /// The mount point, and the process's cgroup under it. A container's mount starts part-way down the tree.
    fn directory(&self, cgroups: &str, mounts: &str) -> Option<(PathBuf, PathBuf)> {
        let path = self.membership(cgroups)?;
        let is_ours =
            |mount: &MountInfo| self.controller.is_empty() || mount.super_options.contains_key(self.controller);
        let found = mounts::of_type(mounts, self.filesystem).filter(is_ours).filter_map(|mount| {
            let below = Path::new(path).strip_prefix(mount.root).ok().filter(|below| !below.starts_with(".."))?;
            Some((below.components().count(), mount.mount_point.join(below), mount.mount_point))
        });
        found.max_by_key(|(depth, ..)| *depth).map(|(_, own, point)| (point, own))
    }

    fn limit_of(&self, group: &Path, read: &dyn Fn(&Path) -> Option<String>) -> Option<Limit> {
        let number = |name| read(&group.join(name))?.trim().parse::<u64>().ok();
        let own_limit = number(self.limit)?;
        let stat = read(&group.join("memory.stat"))?;
        // Version 1 also tells the limits of ancestors that are hidden from us.
        let bytes = own_limit.min(field(&stat, "hierarchical_memory_limit").unwrap_or(u64::MAX));
        let reclaimable = self.reclaimable.iter().filter_map(|key| field(&stat, key)).sum();
        let held = number(self.usage)?.saturating_sub(reclaimable);
        Some(Limit { kind: LimitKind::Cgroup, bytes, room: bytes.saturating_sub(held) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_in(cgroups: &str, mounts: &str, files: &[(&str, &str)]) -> (LimitKind, u64, u64) {
        let system = [("/proc/meminfo", "MemTotal: 100 kB\nMemAvailable:  50 kB\n"), ("/proc/self/mountinfo", mounts)];
        let read = |path: &Path| {
            system.iter().chain(files).find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string())
        };
        let limit = tightest(cgroups, &read).unwrap();
        (limit.kind, limit.bytes, limit.room)
    }

    const UNIFIED: &str = "30 25 0:26 / /cg rw - cgroup2 cgroup2 rw\n";

    #[test]
    fn a_fuller_ancestor_wins_and_cache_is_room() {
        let files = [
            ("/cg/job/step/task/memory.max", "max\n"),
            ("/cg/job/step/memory.max", "5000\n"),
            ("/cg/job/step/memory.current", "1000\n"),
            ("/cg/job/step/memory.stat", "anon 1000\n"),
            ("/cg/job/memory.max", "9000\n"),
            ("/cg/job/memory.current", "8900\n"),
            ("/cg/job/memory.stat", "file 3000\nshmem 2500\ninactive_file 300\nactive_file 200\nslab_reclaimable 7\n"),
        ];
        assert_eq!(limit_in("0::/job/step/task\n", UNIFIED, &files), (LimitKind::Cgroup, 9000, 607));
    }

    #[test]
    fn a_version_1_container_sees_a_hidden_ancestors_limit() {
        let mounts = "1 0 0:1 /pod/a /cpu rw - cgroup cgroup rw,cpu\n2 0 0:2 /pod/a /m rw - cgroup cgroup rw,memory\n";
        let files = [
            ("/m/memory.limit_in_bytes", "9223372036854771712\n"),
            ("/m/memory.usage_in_bytes", "3000\n"),
            ("/m/memory.stat", "hierarchical_memory_limit 4000\ninactive_file 1\ntotal_inactive_file 500\n"),
        ];
        assert_eq!(limit_in("5:cpu:/pod/a\n4:memory:/pod/a\n0::/\n", mounts, &files), (LimitKind::Cgroup, 4000, 1500));
    }

    #[test]
    fn the_machine_limits_a_roomy_or_unreachable_cgroup() {
        let files = [("/cg/memory.max", "90000\n"), ("/cg/memory.current", "10\n"), ("/cg/memory.stat", "")];
        assert_eq!(limit_in("0::/\n", UNIFIED, &files), (LimitKind::Machine, 102_400, 51_200));
        let files = [("/cg/memory.max", "20\n"), ("/cg/memory.current", "10\n"), ("/cg/memory.stat", "")];
        assert_eq!(limit_in("0::/../elsewhere\n", UNIFIED, &files).0, LimitKind::Machine);
    }
}
