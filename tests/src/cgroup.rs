//! A limit on a job's memory.

use std::fs;
use std::path::{Path, PathBuf};

/// A memory cgroup of the test's own.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// As near below the test's own as it can be: version 2 allows no limit below a cgroup that has processes.
    pub fn limited_to(bytes: u64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let kinds =
            [(":memory:/", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"), ("0::/", "/sys/fs/cgroup", "memory.max")];
        let (own, root, limit) = kinds.into_iter().find_map(|(start, root, limit)| {
            Some((own.lines().find_map(|line| line.split_once(start))?.1, root, limit))
        })?;
        Path::new(own).ancestors().find_map(|parent| {
            let cgroup = Self(Path::new(root).join(parent).join(format!("alloctop-test-{}", nix::unistd::gettid())));
            fs::create_dir(&cgroup.0).ok()?;
            let _ = cgroup.set("memory.swap.max", 0).or_else(|_| cgroup.set("memory.swappiness", 0));
            cgroup.set(limit, bytes).ok().map(|()| cgroup)
        })
    }

    pub fn set(&self, file: &str, value: u64) -> std::io::Result<()> {
        let mut file = fs::OpenOptions::new().write(true).open(self.0.join(file))?;
        std::io::Write::write_all(&mut file, value.to_string().as_bytes())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
