//! Follows the files that traced processes make in `/dev/shm`, which stay in memory after their makers have exited.

use std::path::Path;
use std::sync::Arc;

use alloctop_core::model::{Mapped, ProcessId, Update};
use foldhash::HashMap;
use itertools::Itertools;
use rustix::fs::{AtFlags, FileType, statat};

use crate::os::access::Root;
use crate::os::creations::Creations;
use crate::survey::pattern;

const DIRECTORY: &str = "/dev/shm";
const MAX_FILES: usize = 1 << 16;
/// The files take turns to be looked at, this many for an update.
const MAX_LOOKS: usize = 1024;

struct Maker {
    id: ProcessId,
    /// By pid.
    parent: Option<u32>,
    root: Option<Arc<Root>>,
    has_exited: bool,
}

struct File {
    name: String,
    root: Arc<Root>,
    /// Its maker, and once that has exited the nearest process above it that still runs.
    owner: u32,
    is_abandoned: bool,
    bytes: u64,
}

pub struct Abandoned {
    creations: Option<Creations>,
    processes: HashMap<u32, Maker>,
    /// What was made until the last update. By now its makers are known, if they are traced.
    made: Vec<(u32, String)>,
    files: std::collections::VecDeque<File>,
    /// Those that had exited by the last update, and so have no event left to come.
    gone: Vec<(u32, ProcessId)>,
}

impl Abandoned {
    pub fn new() -> Self {
        let (processes, made, files, gone) = Default::default();
        Self { creations: Creations::new(), processes, made, files, gone }
    }

    pub fn watch(&mut self, id: ProcessId, pid: u32, parent: Option<u32>) {
        let inherited = parent.and_then(|parent| self.processes.get(&parent)?.root.clone());
        let root = inherited.or_else(|| {
            let directory = format!("/proc/{pid}/root{DIRECTORY}");
            self.creations.as_ref()?.watch(directory.as_ref()).then(|| Root::of(pid))?
        });
        self.processes.insert(pid, Maker { id, parent, root, has_exited: false });
    }

    pub fn forget(&mut self, pid: u32) {
        self.processes.entry(pid).and_modify(|maker| maker.has_exited = true);
    }

    pub fn publish(&mut self, update: &mut Update) {
        let new = self.creations.as_ref().map(Creations::take).unwrap_or_default();
        for (owner, name) in std::mem::replace(&mut self.made, new) {
            let root = self.processes.get(&owner).and_then(|maker| maker.root.clone());
            let file = root.map(|root| File { name, root, owner, is_abandoned: false, bytes: 0 });
            file.filter(|_| self.files.len() < MAX_FILES).into_iter().for_each(|file| self.files.push_front(file));
        }
        self.look_at_files();
        self.hand_on();
        let sums = self.of_the_dead().map(|(id, file)| (id, file.bytes)).into_grouping_map().sum();
        let watched = self.processes.values().filter(|maker| maker.root.is_some());
        let watched: foldhash::HashSet<_> = watched.map(|maker| maker.id).collect();
        for (id, counters) in &mut update.process_counters {
            counters.abandoned_bytes = watched.contains(id).then(|| sums.get(id).copied().unwrap_or(0));
        }
    }

    /// Of those that lie with a process, the group of like names that has most.
    pub fn largest_group(&self, process: ProcessId) -> Option<Mapped> {
        let files = self.of_the_dead().filter(|(id, _)| *id == process).map(|(_, file)| file);
        let groups = files.into_group_map_by(|file| pattern(&format!("{DIRECTORY}/{}", file.name)));
        let mapped = groups.into_iter().map(|(name, files)| {
            let (count, bytes) = (files.len() as u64, files.iter().map(|file| file.bytes).sum());
            Mapped { shared_memory: true, name, count, bytes, resident: bytes, stack: None }
        });
        mapped.max_by_key(|group| group.bytes)
    }

    fn of_the_dead(&self) -> impl Iterator<Item = (ProcessId, &File)> {
        // A name that is made again and again is one file.
        let files = self.files.iter().filter(|file| file.is_abandoned).unique_by(|file| &file.name);
        files.filter_map(|file| Some((self.processes.get(&file.owner)?.id, file)))
    }

    fn look_at_files(&mut self) {
        let turn = self.files.drain(..self.files.len().min(MAX_LOOKS)).collect_vec();
        let mut directories = HashMap::default();
        self.files.extend(turn.into_iter().unique_by(|file| file.name.clone()).filter_map(|file| {
            let directory = directories.entry(Arc::as_ptr(&file.root));
            let directory = directory.or_insert_with(|| file.root.find_directory(Path::new(DIRECTORY))).as_ref()?;
            let status = statat(directory, &file.name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
            FileType::from_raw_mode(status.st_mode)
                .is_file()
                .then(|| File { bytes: status.st_blocks as u64 * 512, ..file })
        }));
    }

    /// Gives the files and the children of those that have exited to their parents.
    fn hand_on(&mut self) {
        let mut heirs = HashMap::default();
        for (pid, id) in std::mem::take(&mut self.gone) {
            if self.processes.get(&pid).is_some_and(|maker| maker.id == id) {
                heirs.insert(pid, self.processes.remove(&pid).and_then(|maker| maker.parent));
            }
        }
        let heir = |pid: Option<u32>| {
            let line = std::iter::successors(pid, |pid| *heirs.get(pid)?);
            line.take(heirs.len() + 1).find(|pid| !heirs.contains_key(pid))
        };
        if !heirs.is_empty() {
            self.processes.values_mut().for_each(|maker| maker.parent = heir(maker.parent));
            self.files.retain_mut(|file| {
                file.is_abandoned |= heirs.contains_key(&file.owner);
                heir(Some(file.owner)).map(|owner| file.owner = owner).is_some()
            });
        }
        self.gone = self.processes.iter().filter(|(_, it)| it.has_exited).map(|(&pid, it)| (pid, it.id)).collect();
    }
}
