//! Keeps each process's probes on the calls for device memory, while they fit a budget of their own.
//!
//! Those calls are far fewer than malloc's, so they mostly need no windows, and else get long ones.

use std::sync::Arc;

use alloctop_core::model::Mode;
use alloctop_ebpf::state::Process;
use foldhash::HashMap;

use crate::binary::Binary;
use crate::bpf::{Links, Prober, Scope};
use crate::ledger::Event;
use crate::lifecycle::Emitter;
use crate::os::clock::now_ns;

/// A process may save up the income of this long.
const SAVINGS_NS: f64 = 4e9;
/// One that has made no such call lately is looked at this seldom, and a forked one gets its probes this late.
const IDLE_INTERVAL_NS: u64 = 250_000_000;
const MAX_FILES: usize = 16;

pub struct DeviceProbes {
    processes: HashMap<u32, Probed>,
    /// The share of a process's time that these probes may take.
    rate: f64,
    events: Emitter,
}

#[derive(Default)]
struct Probed {
    files: Vec<Arc<Binary>>,
    /// Of the first of those.
    links: Vec<Links>,
    /// The thread that they were set through.
    scope: Option<Scope>,
    is_out_of_budget: bool,
    has_failed: bool,
    /// What it has spent and not yet earned.
    debt_ns: f64,
    spent_ns: f64,
    hits: u64,
    stack_ns: u64,
    read_ns: u64,
    due_ns: u64,
}

/// What the scheduler knows of a process.
pub struct Standing {
    pub mode: Mode,
    pub scope: Scope,
    pub counts: Process,
    pub hit_ns: f64,
}

impl DeviceProbes {
    pub fn new(rate: f64, events: Emitter) -> Self {
        Self { processes: HashMap::default(), rate, events }
    }

    pub fn forked(&mut self, serial: u32, parent: u32) {
        let files = self.processes.get(&parent).map(|parent| parent.files.clone());
        self.processes.extend(
            files.map(|files| (serial, Probed { files, due_ns: now_ns() + IDLE_INTERVAL_NS, ..Probed::default() })),
        );
    }

    pub fn library_mapped(&mut self, serial: u32, binary: &Arc<Binary>) {
        let process = self.processes.entry(serial).or_default();
        if process.files.len() < MAX_FILES && !process.files.iter().any(|file| Arc::ptr_eq(file, binary)) {
            process.files.push(binary.clone());
        }
    }

    /// It has exited, or has none of its files any more.
    pub fn remove(&mut self, serial: u32, prober: &mut Prober) {
        prober.close(self.processes.remove(&serial).into_iter().flat_map(|it| it.links).collect());
    }

    pub fn detach_all(&mut self, prober: &mut Prober) {
        prober.close(self.processes.drain().flat_map(|(_, it)| it.links).collect());
    }

    pub fn due(&self, time_ns: u64) -> Vec<u32> {
        self.processes.iter().filter(|(_, it)| it.due_ns <= time_ns).map(|(&serial, _)| serial).collect()
    }

    pub fn spent_ns(&self, serial: u32) -> u64 {
        self.processes.get(&serial).map_or(0, |it| it.spent_ns as u64)
    }

    /// Charges a process with what it has spent, and sets or removes its probes.
    pub fn settle(&mut self, serial: u32, Standing { mode, scope, counts, hit_ns }: Standing, prober: &mut Prober) {
        let Some(process) = self.processes.get_mut(&serial) else { return };
        let time_ns = now_ns();
        let hits = counts.device_hits.saturating_sub(std::mem::replace(&mut process.hits, counts.device_hits));
        let stack_ns =
            counts.device_stack_ns.saturating_sub(std::mem::replace(&mut process.stack_ns, counts.device_stack_ns));
        let (cost_ns, elapsed_ns) =
            (hits as f64 * hit_ns + stack_ns as f64, time_ns - std::mem::replace(&mut process.read_ns, time_ns));
        process.spent_ns += cost_ns;
        process.debt_ns =
            if mode == Mode::Auto { (process.debt_ns + cost_ns - elapsed_ns as f64 * self.rate).max(0.0) } else { 0.0 };
        process.is_out_of_budget =
            process.debt_ns > if process.is_out_of_budget { 0.0 } else { SAVINGS_NS * self.rate };
        process.due_ns = time_ns + if hits > 0 { 0 } else { IDLE_INTERVAL_NS };

        let wanted = (mode != Mode::Light && !process.is_out_of_budget && !process.has_failed).then_some(scope);
        if process.scope.is_some() && process.scope != wanted {
            prober.close(process.links.drain(..).collect());
            process.scope = None;
            self.events.account(serial, time_ns, Event::DevicesUnprobed);
        }
        for file in process.files[process.links.len()..].iter().filter(|_| wanted.is_some()) {
            let probes = if file.image.may_be_copied_up() { &[][..] } else { &file.device_probes };
            match prober.probe_devices(&file.image.open_path(), probes, scope) {
                Ok(links) => process.links.push(links),
                Err(error) => {
                    process.has_failed = true;
                    let is_gone = matches!(scope, Scope::Process(id) | Scope::ProcessOf(id) if !crate::os::process::thread_lives(id));
                    (!is_gone)
                        .then(|| self.events.notice(format!("device memory is not traced: {}", error.root_cause())));
                    break;
                }
            }
        }
        if wanted.is_some() && process.scope.replace(scope).is_none() {
            process.due_ns = time_ns;
            self.events.account(serial, time_ns, Event::DevicesProbed);
        }
    }
}
