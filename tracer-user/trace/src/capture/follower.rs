//! Reads the news ring: keeps up with the traced processes, and has each probed as soon as it can be.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use alloctop_core::model::rank::RankVariables;
use alloctop_ebpf::news::{Code, Life, kind};
use alloctop_ebpf::python::Text;
use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::{Pod, pod_read_unaligned};
use foldhash::HashMap;

use super::crowd::Crowd;
use super::files::{Files, MappedCode};
use super::inventory::{self, Inventory};
use super::kernel::{Kernel, Misses};
use super::membership::Membership;
use super::missing_libc::{LONGEST_LOADING_NS, is_libc_to_probe};
use super::news::{Birth, Change, News, PythonText};
use super::pacing::{Pace, Pacing};
use super::probing::{Probing, SharedProbes};
use super::runtimes::{Runtimes, layout_at};
use super::steering::Modes;
use super::{Settings, environment, interpreter, is_empty, now_ns, target};

pub struct Follower {
    ring: RingBuf<MapData>,
    pub(super) files: Files,
    pub(super) processes: HashMap<u32, Followed>,
    /// Processes whose probes need seeing to.
    pub(super) unprobed: VecDeque<u32>,
    pub(super) shared: SharedProbes,
    /// A command that we started, while it cannot get ahead of its probes.
    pub(super) held: Option<u32>,
    pub(super) misses: Misses,
    pub(super) crowd: Crowd,
    pub(super) news: Vec<News>,
    /// Unless only given trees are traced.
    pub(super) membership: Option<Membership>,
    /// The processes that were there at the start have all been taken in.
    pub(super) has_begun: bool,
    pub(super) modes: Modes,
    pub(super) pacing: Pacing,
    pub(super) kernel: Kernel,
}

pub(super) struct Followed {
    pub pid: u32,
    /// In the kernel side's map of processes.
    pub key: u32,
    pub pace: Pace,
    /// For call tracing, when only some are.
    pub is_chosen: bool,
    pub image: u32,
    pub command: String,
    rank_variables: RankVariables,
    /// The one of its `runtimes` whose frames are read.
    pub python: Option<MappedCode>,
    pub runtimes: Runtimes,
    pub inventory: Inventory,
    pub probing: Probing,
    /// When to look whether its loader has mapped a C library.
    pub libc_due_ns: Option<u64>,
}

impl Follower {
    pub fn new(mut kernel: Kernel, ring: RingBuf<MapData>, settings: &Settings, held: Option<u32>) -> Self {
        let (shared, pacing) = (SharedProbes::new(settings.gapless), Pacing::new(&mut kernel, settings));
        let (files, processes, unprobed, misses, crowd, news) = Default::default();
        let (membership, has_begun, modes) = (None, false, Modes::new(settings.mode));
        Self {
            ring,
            files,
            processes,
            unprobed,
            shared,
            held,
            misses,
            crowd,
            news,
            membership,
            has_begun,
            modes,
            pacing,
            kernel,
        }
    }

    /// Traces running processes, and with `follow` their descendants. Parents go first: once one is traced the kernel
    /// reports its new children, so that none falls between this walk and those reports.
    pub fn adopt(&mut self, pids: &[u32], follow: bool) -> Result<()> {
        let (roots, depth) = if follow { (target::eldest(pids), usize::MAX) } else { (pids.to_vec(), 1) };
        for generation in target::generations(roots).take(depth) {
            self.kernel.adopt(&generation)?;
            self.catch_up();
        }
        Ok(())
    }

    /// Handles all the news that the kernel has written so far.
    pub fn catch_up(&mut self) {
        self.read_ring();
        // A process may exit while others are probed, and then need not be.
        for _ in 0..self.unprobed.len() {
            let Some(serial) = self.unprobed.pop_front() else { break };
            self.hold_back(serial);
            self.set_probes(serial);
            // An exec in the meantime would make the announcement false.
            self.read_ring();
            self.announce_probes(serial);
        }
        self.list_survivors();
        self.clear_inherited_probes();
    }

    pub fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    pub fn is_tracing_anything(&self) -> bool {
        !self.processes.is_empty()
    }

    pub(super) fn read_ring(&mut self) {
        loop {
            match self.ring.next().map(|record| record.to_vec()) {
                Some(record) => self.handle(&record).unwrap_or_default(),
                None if is_empty(&self.ring) => return,
                // A record is half written.
                None => std::thread::yield_now(),
            }
        }
    }

    pub(super) fn tell(&mut self, process: u32, time_ns: u64, change: Change) {
        self.news.push(News::Changed { process, time_ns, change });
    }

    pub(super) fn notice(&mut self, text: String) {
        self.news.push(News::Notice(text));
    }

    fn handle(&mut self, record: &[u8]) -> Option<()> {
        match split::<u32>(record)?.0 {
            kind::BORN => {
                let life = split(record)?.0;
                if self.crowd.keeps_waiting(&life) {
                    self.shared.note_inherited(&self.processes.get(&life.parent)?.probing);
                    return None;
                }
                self.born(&life)
            }
            kind::EXECUTED => self.executed(&split(record)?.0),
            kind::EXITED => {
                let life: Life = split(record)?.0;
                if let Some(notice) = self.crowd.leave_out(life.process) {
                    self.notice(notice);
                }
                self.tell(life.process, life.time_ns, Change::Lost(life.losses));
                self.exited(life.process, life.time_ns, Some(life.wait_status), life.oom_killed != 0)
            }
            kind::THREAD_EXITED => {
                let life: Life = split(record)?.0;
                self.thread_exited(life.process, life.pid, life.time_ns)
            }
            kind::LEFT_ALONE => {
                let parent = self.processes.get(&split::<Life>(record)?.0.process)?;
                self.shared.note_inherited(&parent.probing);
                Some(())
            }
            kind::BUSY => {
                self.pacing.hasten();
                None
            }
            kind::PYTHON_TEXT => split(record).map(|(header, bytes)| self.python_text(header, bytes)),
            _ => split(record).and_then(|(code, path)| self.loaded(&code, &path_from_components(path))),
        }
    }

    pub(super) fn born(&mut self, life: &Life) -> Option<()> {
        let (serial, forked, name) = (life.process, life.parent != 0, name_of(life));
        let (key, pace) = (life.key as u32, Pace::new(life.pid, life.time_ns, forked));
        let parent = match self.processes.get_key_value(&life.parent) {
            None => self.processes.iter().find(|(_, process)| process.pid == life.ppid),
            forker => forker,
        };
        // A parent that was left out has handed nothing down.
        let forked = forked && self.processes.contains_key(&life.parent);
        let is_chosen = parent.is_some_and(|(_, parent)| parent.is_chosen);
        let process = match parent.filter(|_| forked) {
            Some((_, parent)) => Followed {
                pid: life.pid,
                key,
                pace,
                is_chosen,
                image: life.image,
                command: parent.command.clone(),
                rank_variables: parent.rank_variables,
                python: parent.python.clone(),
                runtimes: parent.runtimes.clone(),
                inventory: parent.inventory.clone(),
                probing: parent.probing.inherited(life.pid, life.time_ns),
                libc_due_ns: None,
            },
            None => Followed {
                pid: life.pid,
                key,
                pace,
                is_chosen,
                image: life.image,
                command: target::command(life.pid).unwrap_or_else(|| name.clone()),
                rank_variables: environment::rank_variables(life.pid),
                python: None,
                runtimes: Runtimes::default(),
                inventory: Inventory::default(),
                probing: Probing::adopted(life.pid),
                libc_due_ns: Some(life.time_ns + LONGEST_LOADING_NS),
            },
        };
        let (pid, ppid, heap_top, command) = (life.pid, life.ppid, life.heap_top, process.command.clone());
        let birth = Birth {
            pid,
            ppid,
            parent: parent.map(|(serial, _)| *serial),
            forked,
            launched: self.held == Some(pid),
            joined: !forked && self.has_begun && self.membership.is_some(),
            name,
            command,
            rank_variables: process.rank_variables,
            heap_top,
            allocators: process.inventory.names(),
        };
        self.news.push(News::Born { process: serial, time_ns: life.time_ns, birth });
        if process.inventory.is_incomplete() {
            self.tell(serial, life.time_ns, Change::Incomplete);
        }
        // The kernel copies the parent's, but that may not have been set when the fork happened.
        if let Some(layout) = process.python.as_ref().and_then(layout_at) {
            self.kernel.set_python(life.image, Some(layout));
        }
        self.processes.insert(serial, process);
        self.admit(serial, life.time_ns, forked);
        self.unprobed.push_back(serial);
        if !forked {
            self.scan(serial, life.time_ns)?;
            if self.held == Some(pid) {
                // What it has mapped so far is ours, and only a guess at what its command will map.
                self.processes.get_mut(&serial)?.probing.expect_exec();
            }
            return Some(());
        }
        self.announce_probes(serial)
    }

    /// Takes in the code that a process had mapped before we looked.
    pub(super) fn scan(&mut self, serial: u32, time_ns: u64) -> Option<()> {
        let &Followed { pid, key, .. } = self.processes.get(&serial)?;
        let Some(thread) = target::living_thread(pid) else {
            self.kernel.forget(key);
            return self.exited(serial, now_ns(), None, false);
        };
        self.find_python_first(serial, thread);
        let mut found = self.files.scan(thread).unwrap_or_default();
        let lacks_libc = !found.iter().any(|code| is_libc_to_probe(&code.binary)) && self.held != Some(pid);
        let program = lacks_libc.then(|| self.files.executable(thread)).flatten();
        let is_whole = self.check_files(serial, time_ns);
        inventory::sort_by_precedence(thread, &mut found);
        for code in found {
            self.mapped(serial, time_ns, code);
        }
        self.processes.get_mut(&serial)?.probing.anchor_on(thread);
        if is_whole && let Some((path, program)) = program {
            self.check_program(serial, &path, program.as_deref());
        }
        Some(())
    }

    pub(super) fn executed(&mut self, life: &Life) -> Option<()> {
        let process = self.processes.get_mut(&life.process)?;
        let old_image = std::mem::replace(&mut process.image, life.image);
        process.command = target::command(process.pid).unwrap_or_else(|| name_of(life));
        process.rank_variables = environment::rank_variables(process.pid);
        process.inventory = Inventory::default();
        process.runtimes = Runtimes::default();
        if process.python.take().is_some() {
            self.kernel.set_python(old_image, None);
        }
        process.probing.anchor_on(process.pid);
        process.probing.expect_exec();
        process.libc_due_ns = Some(life.time_ns + LONGEST_LOADING_NS);
        // The kernel takes a process's perf events away when it execs a set-user-id program.
        if target::gained_privileges(process.pid) {
            self.kernel.prober.close(process.probing.take_links());
        }
        let change = Change::Executed {
            name: name_of(life),
            command: process.command.clone(),
            rank_variables: process.rank_variables,
            heap_top: life.heap_top,
        };
        self.tell(life.process, life.time_ns, change);
        self.keep_pause(life.process, life.time_ns);
        Some(())
    }

    pub(super) fn exited(&mut self, serial: u32, time_ns: u64, status: Option<i32>, oom_killed: bool) -> Option<()> {
        self.tell_unseen_at_exit(serial, time_ns);
        let mut process = self.processes.remove(&serial)?;
        if process.python.is_some() {
            self.kernel.set_python(process.image, None);
        }
        self.membership.iter_mut().for_each(|membership| membership.note_exit(process.pid));
        self.pacing.retire(&mut process.pace, &mut self.kernel);
        // A dead process's probes slow every other user of those probes until they are closed.
        self.kernel.prober.close(process.probing.take_links());
        self.tell(serial, time_ns, Change::Exited { status, oom_killed });
        Some(())
    }

    fn loaded(&mut self, code: &Code, path: &Path) -> Option<()> {
        let thread = self.processes.get(&code.process)?.probing.anchor();
        if code.kind == kind::CODE_MAPPED {
            let mapped = self.files.mapped(thread, code, path);
            self.check_files(code.process, code.time_ns);
            return self.mapped(code.process, code.time_ns, mapped?);
        }
        let program = self.files.program(thread, code, path);
        let is_whole = self.check_files(code.process, code.time_ns);
        let binary = program.first().map(|code| code.binary.clone());
        for mapped in program {
            self.mapped(code.process, code.time_ns, mapped);
        }
        if is_whole {
            self.check_program(code.process, path, binary.as_deref());
        }
        Some(())
    }

    fn mapped(&mut self, serial: u32, time_ns: u64, code: MappedCode) -> Option<()> {
        self.processes.get(&serial)?;
        self.python_mapped(serial, &code);
        self.allocators_mapped(serial, time_ns, &code);
        self.tell(serial, time_ns, Change::Mapped(code));
        Some(())
    }

    fn python_text(&mut self, mut header: Text, bytes: &[u8]) {
        let python = self.processes.get(&header.process).and_then(|process| process.python.as_ref());
        let from_file = python.filter(|_| header.width == 0).and_then(|code| {
            let object = header.object.wrapping_sub(code.bias);
            interpreter::static_text(&code.binary.image, &layout_at(code)?, header.part, object)
        });
        let (bytes, width) = from_file.unwrap_or((bytes, header.width));
        header.width = width;
        self.news.push(News::PythonText(PythonText { header, bytes: bytes.to_vec() }));
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        for (_, mut process) in self.processes.drain() {
            self.kernel.prober.close(process.probing.take_links());
        }
        self.kernel.prober.close(self.shared.take_links());
    }
}

fn split<T: Pod>(record: &[u8]) -> Option<(T, &[u8])> {
    record.split_at_checked(size_of::<T>()).map(|(head, rest)| (pod_read_unaligned(head), rest))
}

fn name_of(life: &Life) -> String {
    String::from_utf8_lossy(life.name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn path_from_components(last_first: &[u8]) -> PathBuf {
    std::iter::once(&b"/"[..]).chain(last_first.rsplit(|&byte| byte == 0)).map(OsStr::from_bytes).collect()
}
