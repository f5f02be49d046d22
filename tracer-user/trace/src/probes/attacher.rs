//! Attaches and detaches each process's probes, and reports from when its calls are seen.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::attachment::{Attachment, SharedProbes, State};
use crate::binary::Binary;
use crate::bpf::{Links, Prober};
use crate::ledger::Event;
use crate::lifecycle::Emitter;
use crate::os::clock::now_ns;
use crate::os::process;

pub struct Attacher {
    pub(super) prober: Prober,
    processes: HashMap<u32, Attachment>,
    /// Processes that may lack some of their probes.
    pub(super) queue: VecDeque<u32>,
    shared: SharedProbes,
    /// The pid of a command that we started, while it cannot get ahead of its probes.
    pub held: Option<u32>,
    events: Emitter,
}

impl Attacher {
    pub(super) fn new(prober: Prober, gapless: bool, events: Emitter) -> Self {
        let (processes, queue, held) = Default::default();
        Self { prober, processes, queue, shared: SharedProbes::new(gapless), held, events }
    }

    pub(super) fn add(&mut self, serial: u32, pid: u32, time_ns: u64, forker: Option<u32>) {
        let inherited = forker.and_then(|forker| Some(self.get(forker)?.inherited(pid, time_ns)));
        self.processes.insert(serial, inherited.unwrap_or_else(|| Attachment::adopted(pid)));
        self.queue.push_back(serial);
    }

    /// A dead process's probes slow every other user of those probes until they are closed.
    pub(super) fn remove(&mut self, serial: u32) {
        self.prober.close(self.processes.remove(&serial).map(|mut it| it.take_links()).unwrap_or_default());
    }

    pub(super) fn detach_all(&mut self) {
        for (_, mut process) in self.processes.drain() {
            self.prober.close(process.take_links());
        }
        self.prober.close(self.shared.take_links());
    }

    pub fn get(&self, serial: u32) -> Option<&Attachment> {
        self.processes.get(&serial)
    }

    pub(super) fn is_paused(&self, serial: u32) -> bool {
        self.get(serial).is_some_and(Attachment::is_paused)
    }

    /// How many are probed, or are to be.
    pub(super) fn count_unpaused(&self) -> usize {
        self.processes.values().filter(|process| !process.is_paused()).count()
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn is_gapless(&self) -> bool {
        self.shared.is_gapless()
    }

    /// Whether the held command is probed, or never will be.
    pub fn is_held_settled(&self) -> bool {
        self.processes.values().filter(|process| Some(process.pid) == self.held).all(Attachment::is_settled)
    }

    pub fn set_anchor(&mut self, serial: u32, thread: u32) {
        self.processes.entry(serial).and_modify(|process| process.anchor = thread);
    }

    pub fn expect_exec(&mut self, serial: u32) {
        self.processes.entry(serial).and_modify(Attachment::expect_exec);
    }

    /// Until its next exec.
    pub fn give_up(&mut self, serial: u32) {
        self.processes.entry(serial).and_modify(|process| process.state = State::Impossible);
    }

    pub(super) fn executed(&mut self, serial: u32) {
        let Some(attachment) = self.processes.get_mut(&serial) else { return };
        attachment.anchor = attachment.pid;
        attachment.expect_exec();
        // The kernel takes a process's perf events away when it execs a set-user-id program.
        if process::gained_privileges(attachment.pid) {
            self.prober.close(attachment.take_links());
        }
    }

    /// Queues the process for the probes of a file. Returns whether calls of it can go unseen meanwhile, though the
    /// process counts as probed.
    pub fn library_mapped(&mut self, serial: u32, binary: &Arc<Binary>, time_ns: u64) -> bool {
        self.queue.push_back(serial);
        self.processes.get_mut(&serial).is_some_and(|process| process.library_mapped(binary, time_ns, &self.shared))
    }

    /// The process has forked a child that gets no probes, and may have inherited its breakpoints.
    pub fn note_unprobed_child(&mut self, parent: u32) {
        self.processes.get(&parent).inspect(|parent| self.shared.note_inherited(parent));
    }

    pub fn clear_inherited(&mut self) {
        self.shared.clear_inherited(&mut self.prober);
    }

    pub(super) fn attach(&mut self, serial: u32) {
        let Some(attachment) = self.processes.get_mut(&serial) else { return };
        if matches!(attachment.state, State::Impossible | State::Paused) {
            return;
        }
        let Err(error) = attachment.attach(&mut self.prober, &mut self.shared) else { return };
        let Attachment { pid, anchor, state, .. } = *attachment;
        // The thread went while the probes were being set through it, and another will do.
        if !self.shared.is_gapless() && !process::thread_lives(anchor) && process::living_thread(pid).is_some() {
            return self.thread_exited(serial, anchor, now_ns());
        }
        attachment.state = State::Impossible;
        self.shared.note_inherited(attachment);
        if state == State::Probed {
            self.events.account(serial, now_ns(), Event::Incomplete);
        }
        if process::living_thread(pid).is_some() {
            self.events.notice(format!("allocator calls of some processes are not traced: {}", error.root_cause()));
        }
    }

    /// Reports from when the process's calls are seen, if they are by now.
    pub fn announce(&mut self, serial: u32) {
        let Some(attachment) = self.processes.get_mut(&serial) else { return };
        attachment.share(&self.shared);
        let Some((time_ns, late)) = attachment.probed_since().filter(|_| !attachment.is_settled()) else { return };
        let after_gap = late && attachment.state == State::Awaited && self.held != Some(attachment.pid);
        attachment.state = State::Probed;
        self.events.account(serial, time_ns, Event::Probed { after_gap });
    }

    /// Takes its probes away until [`Self::resume`]. Returns whether there was anything to pause.
    pub(super) fn pause(&mut self, serial: u32, time_ns: u64) -> bool {
        let Some(attachment) = self.processes.get_mut(&serial) else { return false };
        if matches!(attachment.state, State::Impossible | State::Paused) {
            return false;
        }
        if !attachment.has_probes() && attachment.state == State::Awaited {
            self.shared.note_inherited(attachment);
        }
        attachment.state = State::Paused;
        self.prober.close(attachment.take_links());
        self.events.account(serial, time_ns, Event::Unprobed);
        true
    }

    pub(super) fn resume(&mut self, serial: u32) {
        if let Some(attachment) = self.processes.get_mut(&serial).filter(|it| it.is_paused()) {
            attachment.state = State::Wanted;
            self.queue.push_back(serial);
        }
    }

    pub(super) fn count_calls(&mut self, serial: u32) -> Option<Links> {
        self.processes.get(&serial)?.count_calls(&mut self.prober)
    }

    pub fn thread_exited(&mut self, serial: u32, thread: u32, time_ns: u64) {
        let Some(attachment) = self.processes.get_mut(&serial).filter(|it| it.anchor == thread) else { return };
        attachment.anchor = process::living_thread(attachment.pid).unwrap_or(attachment.pid);
        if self.shared.is_gapless() {
            return;
        }
        self.prober.close(attachment.take_links());
        self.queue.push_back(serial);
        if attachment.state == State::Probed {
            attachment.state = State::Wanted;
            self.events.account(serial, time_ns, Event::Unprobed);
        }
    }
}
