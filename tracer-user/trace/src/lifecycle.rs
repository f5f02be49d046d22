//! Lifecycle events: all that happens to a process as a whole, as opposed to its calls and faults.

use std::sync::mpsc::Sender;

use alloctop_core::model::{Allocator, ProcessInfo, RankVariables};

use crate::binary::MappedCode;
use crate::ledger::Event;
use crate::runtimes::cpython::PythonText;

pub enum LifecycleEvent {
    /// Known before any event of that process.
    Born { process: u32, time_ns: u64, birth: Birth },
    /// To be merged with the process's events by time.
    Changed { process: u32, time_ns: u64, change: Change },
    /// Known before any stack that refers to it.
    PythonText(PythonText),
    /// Records that were lost and belong to no one process.
    Lost(u64),
    /// For the user.
    Notice(String),
    /// The mode has changed.
    Mode(alloctop_core::model::Mode),
}

pub struct Birth {
    /// Its `parent` and `started_ns` are still to be filled in.
    pub info: ProcessInfo,
    /// The serial of its parent, if that is traced.
    pub parent: Option<u32>,
    /// False for a process that is older than the trace.
    pub forked: bool,
    /// It was forked, was started by us, or came into the cgroup or into sight, after the trace began.
    pub is_new: bool,
    pub heap_top: u64,
}

#[derive(Clone)]
pub enum Change {
    /// It runs another program from here on.
    Executed { name: String, command: String, rank_variables: RankVariables, heap_top: u64 },
    /// It has mapped the code of a file.
    Mapped(MappedCode),
    /// All that it has now, as in [`alloctop_core::model::ProcessInfo::allocators`].
    Allocators(Vec<Allocator>),
    /// For its account in the ledger: which of its calls are seen, and what that costs.
    Account(Event),
    /// `status` is its wait status, if that is known.
    Exited { status: Option<i32>, oom_killed: bool },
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

    pub fn account(&self, process: u32, time_ns: u64, event: Event) {
        self.change(process, time_ns, Change::Account(event));
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.emit(LifecycleEvent::Notice(text.into()));
    }
}
