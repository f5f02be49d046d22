//! Lifecycle events: all that happens to a process as a whole, as opposed to its calls and faults.

use std::sync::mpsc::Sender;

use alloctop_core::model::{Allocator, RankVariables};
use alloctop_ebpf::event::Losses;

use crate::binary::MappedCode;
use crate::runtimes::cpython::PythonText;

pub enum LifecycleEvent {
    /// Known before any event of that process.
    Born {
        process: u32,
        time_ns: u64,
        birth: Birth,
    },
    /// To be merged with the process's events by time.
    Changed {
        process: u32,
        time_ns: u64,
        change: Change,
    },
    /// Known before any stack that refers to it.
    PythonText(PythonText),
    /// Records that were lost and belong to no one process.
    Lost(u64),
    Notice(String),
    Mode(alloctop_core::model::Mode),
}

pub struct Birth {
    pub pid: u32,
    pub ppid: u32,
    /// The serial of its parent, if that is traced.
    pub parent: Option<u32>,
    /// False for a process that is older than the trace.
    pub forked: bool,
    /// A command that we started: adopted like an older process, but with no memory older than the trace.
    pub launched: bool,
    /// It came into the cgroup, or into sight, after the trace began.
    pub joined: bool,
    pub name: String,
    pub command: String,
    pub rank_variables: RankVariables,
    pub heap_top: u64,
    /// Those that it inherits.
    pub allocators: Vec<Allocator>,
}

#[derive(Clone)]
pub enum Change {
    Executed {
        name: String,
        command: String,
        rank_variables: RankVariables,
        heap_top: u64,
    },
    Mapped(MappedCode),
    /// All that it has now, as in [`alloctop_core::model::ProcessInfo::allocators`].
    Allocators(Vec<Allocator>),
    /// Its allocator calls are seen from now on. `after_gap` if some may have been made since its birth or exec.
    Probed {
        after_gap: bool,
    },
    Unprobed,
    /// Only the calls from now on are typical of those that a coming pause in probing will miss.
    SampleBegins,
    /// The allocations that it has made outside its windows, in all.
    Unseen(alloctop_core::model::Bounds),
    /// All that tracing has cost it so far, as estimated.
    Overhead {
        total_ns: u64,
    },
    /// Some of its calls go unseen, and there is no telling how many.
    Incomplete,
    Lost(Losses),
    Exited {
        status: Option<i32>,
        oom_killed: bool,
    },
}

/// Sends them to the aggregating thread. All that emit run on one thread, so the events keep their order.
#[derive(Clone)]
pub struct Emitter(pub Sender<LifecycleEvent>);

impl Emitter {
    pub fn emit(&self, event: LifecycleEvent) {
        let _ = self.0.send(event);
    }

    pub fn change(&self, process: u32, time_ns: u64, change: Change) {
        self.emit(LifecycleEvent::Changed { process, time_ns, change });
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.emit(LifecycleEvent::Notice(text.into()));
    }
}
