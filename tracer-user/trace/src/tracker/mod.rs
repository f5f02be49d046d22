//! Who is traced: the processes, their parents and commands, and those that come and go with a cgroup.

mod cgroup;
mod membership;
mod throttle;

use alloctop_core::model::{Allocator, Exit, ProcessInfo, RankVariables};
use alloctop_ebpf::event::Losses;
use alloctop_ebpf::lifecycle::ProcessEvent;
use alloctop_ebpf::state;
use anyhow::Result;
pub use cgroup::Cgroup;
use foldhash::HashMap;
pub use membership::{Difference, Membership};
use throttle::ForkThrottle;

use crate::bpf::{Adopter, ProcessMap};
use crate::ledger::Event;
use crate::lifecycle::{Birth, Change, Emitter, LifecycleEvent};
use crate::os::clock::now_ns;
use crate::os::{environment, process};

pub struct Tracker {
    /// By the eBPF side's serial.
    processes: HashMap<u32, Tracked>,
    map: ProcessMap,
    pub adopter: Adopter,
    pub throttle: ForkThrottle,
    /// Unless only given trees are traced.
    membership: Option<Membership>,
    pub phase: Phase,
    /// How many children had been lost when they were last sought. `None` if children are not followed.
    sought_children: Option<u64>,
    events: Emitter,
}

/// What it means that a process is adopted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It is older than the trace.
    Starting,
    Running,
    /// It was forked while the map was full, and has run unseen.
    SeekingLostChildren,
}

pub struct Tracked {
    pub pid: u32,
    /// In the eBPF side's map of processes.
    key: u32,
    pub image: u32,
    command: String,
    rank_variables: RankVariables,
}

impl Tracked {
    /// The first word of its command.
    pub fn program(&self) -> &str {
        self.command.split(' ').next().unwrap_or_default()
    }
}

impl Tracker {
    pub fn new(
        map: ProcessMap,
        adopter: Adopter,
        membership: Option<Membership>,
        follow: bool,
        events: Emitter,
    ) -> Self {
        let (processes, throttle) = Default::default();
        let (phase, sought_children) = (Phase::Starting, follow.then_some(0));
        Self { processes, map, adopter, throttle, membership, phase, sought_children, events }
    }

    pub fn get(&self, serial: u32) -> Option<&Tracked> {
        self.processes.get(&serial)
    }

    /// Each one's serial and pid.
    pub fn all(&self) -> impl Iterator<Item = (u32, u32)> {
        self.processes.iter().map(|(&serial, process)| (serial, process.pid))
    }

    /// What the eBPF side knows of it, unless it has exited.
    pub fn kernel_state(&self, serial: u32) -> Option<state::Process> {
        self.map.get(self.get(serial)?.key, serial)
    }

    /// Its parent, if that is traced, and whether it inherits from that. A parent that was left out hands nothing down.
    pub fn parent_of(&self, born: &ProcessEvent) -> (Option<u32>, bool) {
        match self.processes.contains_key(&born.parent) {
            true => (Some(born.parent), true),
            false => (self.all().find(|&(_, pid)| pid == born.ppid).map(|(serial, _)| serial), false),
        }
    }

    /// `allocators` are those that it inherits.
    pub fn add(&mut self, born: &ProcessEvent, launched: bool, allocators: Vec<Allocator>) {
        let (parent, forked) = self.parent_of(born);
        let &ProcessEvent { process: serial, time_ns, pid, ppid, image, heap_top, .. } = born;
        let (command, rank_variables) = match self.get(born.parent) {
            Some(forker) => (forker.command.clone(), forker.rank_variables),
            None => describe(pid, born),
        };
        let tracked = Tracked { pid, key: born.key as u32, image, command: command.clone(), rank_variables };
        self.processes.insert(serial, tracked);
        let is_new = forked || launched || (self.phase != Phase::Starting && self.membership.is_some());
        let info =
            ProcessInfo { pid, ppid, name: name_of(born), command, allocators, rank_variables, ..Default::default() };
        let birth = Birth { info, parent, forked, is_new, heap_top };
        self.events.emit(LifecycleEvent::Born { process: serial, time_ns, birth });
        if !forked && self.phase == Phase::SeekingLostChildren {
            self.events.account(serial, time_ns, Event::Incomplete);
        }
    }

    pub fn executed(&mut self, exec: &ProcessEvent) {
        let Some(process) = self.processes.get_mut(&exec.process) else { return };
        let (command, rank_variables) = describe(process.pid, exec);
        (process.image, process.command, process.rank_variables) = (exec.image, command.clone(), rank_variables);
        let change = Change::Executed { name: name_of(exec), command, rank_variables, heap_top: exec.heap_top };
        self.events.change(exec.process, exec.time_ns, change);
    }

    pub fn remove(&mut self, serial: u32, time_ns: u64, status: Option<i32>, oom_killed: bool) {
        if let Some(process) = self.processes.remove(&serial) {
            self.membership.iter_mut().for_each(|it| it.note_exit(process.pid, status == Some(Exit::LEFT)));
            self.events.change(serial, time_ns, Change::Exited { status, oom_killed });
        } else if let Some(notice) = self.throttle.leave_out(serial) {
            self.events.notice(notice);
        }
    }

    /// Has the eBPF side report no more of it.
    pub fn untrace(&mut self, serial: u32) {
        self.processes.get(&serial).inspect(|process| self.map.remove(process.key));
    }

    /// Untraces a process that has left the cgroup, and returns its losses. One that is merely exiting is left to the
    /// kernel's report, which has its status.
    pub fn untrace_if_alive(&mut self, serial: u32) -> Option<Losses> {
        process::living_thread(self.get(serial)?.pid)?;
        let losses = self.kernel_state(serial)?.losses();
        self.untrace(serial);
        Some(losses)
    }

    /// The next deferred process that has lived long enough to be added, as though it were older than the trace.
    pub fn next_deferred(&mut self) -> Option<ProcessEvent> {
        loop {
            let born = self.throttle.next_due(self.processes.is_empty())?;
            if let Some(state::Process { image, heap_top, .. }) = self.map.get(born.key as u32, born.process) {
                return Some(ProcessEvent { parent: 0, time_ns: now_ns(), image, heap_top, ..born });
            }
        }
    }

    /// Whether the caller should walk the traced trees for children: more have been `lost`, and the map has room
    /// again. A group's next listing finds them by itself.
    pub fn should_seek_children(&mut self, lost: u64) -> bool {
        if !(self.sought_children.is_some_and(|sought| sought < lost) && self.map.has_room()) {
            return false;
        }
        self.sought_children = Some(lost);
        self.membership.as_mut().map(Membership::forget_listing).is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Whether a cgroup or the whole machine is traced, and not given trees.
    pub fn traces_a_group(&self) -> bool {
        self.membership.is_some()
    }

    pub fn goes_on_when_empty(&self) -> bool {
        self.membership.as_ref().is_some_and(Membership::goes_on_when_empty)
    }

    pub fn is_listing_due(&mut self) -> bool {
        self.membership.as_mut().is_some_and(Membership::is_listing_due)
    }

    pub fn list_members(&mut self) -> Result<Difference> {
        let Some(membership) = &mut self.membership else { return Ok(Difference::default()) };
        let difference = membership.compare(self.processes.iter().map(|(&serial, process)| (serial, process.pid)))?;
        if difference.joined.contains(&0) {
            self.events
                .notice("some of the cgroup's processes are outside alloctop's pid namespace, and are not traced");
        }
        Ok(difference)
    }
}

/// Its command and its rank.
fn describe(pid: u32, event: &ProcessEvent) -> (String, RankVariables) {
    (process::command(pid).unwrap_or_else(|| name_of(event)), environment::rank_variables(pid))
}

fn name_of(event: &ProcessEvent) -> String {
    String::from_utf8_lossy(event.name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
