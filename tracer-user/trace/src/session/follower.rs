//! Hands each record of the lifecycle ring to the tracker, the inventory and the scheduler, and runs their timers.

use std::time::{Duration, Instant};

use alloctop_core::error::problem;
use alloctop_core::model::{Control, Exit};
use alloctop_ebpf::lifecycle::ProcessEvent;
use anyhow::Result;
use bytemuck::Zeroable;

use crate::bpf::{Hooks, LifecycleRecord, LifecycleRing, Misses, WITHOUT_FEXIT};
use crate::inventory::Inventory;
use crate::ledger::Event;
use crate::lifecycle::{Emitter, LifecycleEvent};
use crate::os::clock::now_ns;
use crate::os::process;
use crate::probes::Scheduler;
use crate::tracker::{Difference, Phase, Tracker};

/// A tracer that is left on is one that the machine's other users pay for.
const LONG_TRACE: Duration = Duration::from_secs(600);

pub struct Follower {
    pub ring: LifecycleRing,
    pub tracker: Tracker,
    pub inventory: Inventory,
    pub scheduler: Scheduler,
    pub hooks: Hooks,
    /// As of the last audit.
    pub misses: Misses,
    pub started: Instant,
    pub events: Emitter,
}

impl Follower {
    /// Adopts the processes that are there at the start.
    pub fn begin(&mut self, pids: &[u32], follow: bool) -> Result<()> {
        self.adopt(pids, follow)?;
        // The second finds those that were forked while the first was at work.
        self.sync_members()?;
        self.sync_members()?;
        self.tracker.phase = Phase::Running;
        let remedy = "Start it under alloctop: alloctop -- COMMAND";
        let has_work = !self.tracker.is_empty() || self.tracker.goes_on_when_empty();
        anyhow::ensure!(has_work, problem("the process exited before tracing began", remedy));
        Ok(())
    }

    /// Handles all that the kernel has reported so far, and attaches the probes that it calls for.
    pub fn catch_up(&mut self) {
        self.read_ring();
        // A process may exit while others are probed, and then need not be.
        for _ in 0..self.scheduler.attacher.queued() {
            let Some(serial) = self.scheduler.attach_next() else { break };
            // An exec in the meantime would make the announcement false.
            self.read_ring();
            self.scheduler.attacher.announce(serial);
        }
        while let Some(born) = self.tracker.next_deferred() {
            self.born(&born);
        }
        self.scheduler.attacher.clear_inherited();
    }

    /// Lists the members and opens and closes windows, if it is time to. Returns the milliseconds until the next call.
    pub fn run_timers(&mut self) -> u8 {
        if self.tracker.is_listing_due() {
            self.sync_members_or_notice();
        }
        let time_ns = now_ns();
        if self.scheduler.ms_until_tick(time_ns) == 0 {
            let mut ready = self.scheduler.close_windows().into_iter();
            while let Some(serial) = self.scheduler.open_next(&mut ready) {
                self.catch_up();
                self.scheduler.begin_window(serial);
            }
            self.scheduler.plan_next_tick(time_ns);
        }
        if self.scheduler.attacher.queued() > 0 { 0 } else { self.scheduler.ms_until_tick(time_ns) }
    }

    /// Whether more processes may come, even if none is traced by then.
    pub fn expects_members(&mut self) -> bool {
        let expects =
            |tracker: &Tracker| tracker.goes_on_when_empty() || (tracker.traces_a_group() && !tracker.is_empty());
        // The last exit ends the trace, unless someone has come in unnoticed.
        if self.tracker.traces_a_group() && !expects(&self.tracker) {
            self.sync_members_or_notice();
        }
        expects(&self.tracker)
    }

    pub fn change_mode(&mut self, request: Control) {
        self.scheduler.change_mode(request, self.tracker.traces_a_group());
    }

    fn read_ring(&mut self) {
        while let Some(record) = self.ring.read() {
            let Self { tracker, inventory, scheduler, .. } = self;
            match record {
                LifecycleRecord::Born(born) if tracker.throttle.defers(&born) => {
                    scheduler.attacher.note_unprobed_child(born.parent)
                }
                LifecycleRecord::Born(born) => self.born(&born),
                LifecycleRecord::Executed(exec) => self.executed(&exec),
                LifecycleRecord::Exited(exit) => {
                    self.events.account(exit.process, exit.time_ns, Event::Lost(exit.losses));
                    self.exited(exit.process, exit.time_ns, Some(exit.wait_status), exit.oom_killed != 0);
                }
                LifecycleRecord::ThreadExited(exit) => {
                    scheduler.attacher.thread_exited(exit.process, exit.pid, exit.time_ns)
                }
                LifecycleRecord::ChildNotFollowed(fork) => scheduler.attacher.note_unprobed_child(fork.process),
                LifecycleRecord::ProgramLoaded(code, path) => inventory.program_loaded(&code, &path, scheduler),
                LifecycleRecord::CodeMapped(code, path) => inventory.code_mapped(&code, &path, scheduler),
                LifecycleRecord::PythonText(header, bytes) => inventory.python_text(header, bytes),
                LifecycleRecord::Busy => scheduler.hasten(),
            }
        }
    }

    fn born(&mut self, born: &ProcessEvent) {
        let (parent, forked) = self.tracker.parent_of(born);
        let launched = self.scheduler.attacher.held == Some(born.pid);
        self.tracker.add(born, launched, self.inventory.allocators(born.parent));
        self.inventory.add(born);
        self.scheduler.add(born, parent, forked);
        if forked {
            return self.scheduler.attacher.announce(born.process);
        }
        self.scan(born.process, born.time_ns);
        if launched {
            // What it has mapped so far is ours, and only a guess at what its command will map.
            self.scheduler.attacher.expect_exec(born.process);
        }
    }

    fn executed(&mut self, exec: &ProcessEvent) {
        self.tracker.executed(exec);
        self.inventory.executed(exec);
        self.scheduler.executed(exec.process, exec.time_ns);
    }

    fn exited(&mut self, serial: u32, time_ns: u64, status: Option<i32>, oom_killed: bool) {
        self.scheduler.remove(serial, time_ns);
        self.inventory.remove(serial);
        self.tracker.remove(serial, time_ns, status, oom_killed);
    }

    fn scan(&mut self, serial: u32, time_ns: u64) {
        let Some(tracked) = self.tracker.get(serial) else { return };
        if let Some(thread) = process::living_thread(tracked.pid) {
            return self.inventory.scan(serial, thread, time_ns, &mut self.scheduler);
        }
        self.tracker.untrace(serial);
        self.exited(serial, now_ns(), None, false);
    }

    /// Traces running processes, and with `follow` their descendants. Parents go first: once one is traced the kernel
    /// reports its new children, so that none falls between this walk and those reports.
    fn adopt(&mut self, pids: &[u32], follow: bool) -> Result<()> {
        let (roots, depth) = if follow { (process::eldest(pids), usize::MAX) } else { (pids.to_vec(), 1) };
        for generation in process::generations(roots).take(depth) {
            self.tracker.adopter.adopt(&generation)?;
            self.catch_up();
        }
        Ok(())
    }

    /// Makes the traced processes equal to the members of the cgroup, or to all that are visible.
    fn sync_members(&mut self) -> Result<()> {
        let Difference { joined, left } = self.tracker.list_members()?;
        for serial in left {
            let Some(losses) = self.tracker.untrace_if_alive(serial) else { continue };
            // Children that it forked before this are still to be announced, and need their parent.
            self.read_ring();
            self.events.account(serial, now_ns(), Event::Lost(losses));
            self.exited(serial, now_ns(), Some(Exit::LEFT), false);
        }
        process::by_generation(&joined).iter().try_for_each(|generation| self.adopt(generation, false))
    }

    fn sync_members_or_notice(&mut self) {
        if let Err(error) = self.sync_members() {
            self.events.notice(format!("some processes may be missing: {error:#}"));
        }
    }

    /// Compares our picture with the kernel's, for what no record tells: losses at the end of a stream, and lifecycle
    /// events that were themselves lost.
    pub fn audit(&mut self) {
        let state = |serial| self.tracker.kernel_state(serial).map(|it| (it.image, it.heap_top, it.losses()));
        let states: Vec<_> = self.tracker.all().map(|(serial, _)| (serial, state(serial))).collect();
        let (time_ns, misses) = (now_ns(), self.hooks.misses());
        // Whatever the kernel had done by then, it has reported by now, unless the record was lost.
        self.catch_up();
        let before = std::mem::replace(&mut self.misses, misses);
        for (serial, state) in states {
            let Some(tracked) = self.tracker.get(serial) else { continue };
            let Some((image, heap_top, losses)) = state else {
                if misses.lifecycle_events > 0 && process::living_thread(tracked.pid).is_none() {
                    self.exited(serial, time_ns, None, false);
                }
                continue;
            };
            if image > tracked.image && misses.lifecycle_events > 0 {
                self.executed(&ProcessEvent { process: serial, time_ns, image, heap_top, ..ProcessEvent::zeroed() });
            }
            if misses.lifecycle_events > before.lifecycle_events {
                self.scan(serial, time_ns);
            }
            if misses.lifecycle_events > before.lifecycle_events || misses.hooks > before.hooks {
                self.events.account(serial, time_ns, Event::Incomplete);
            }
            self.events.account(serial, time_ns, Event::Lost(losses));
            self.scheduler.report(serial);
            if let Some(tracked) = self.tracker.get(serial) {
                self.inventory.audit(serial, tracked.program(), time_ns, &mut self.scheduler);
            }
        }
        if misses != before {
            self.events
                .emit(LifecycleEvent::Lost(misses.lifecycle_events + misses.hooks + misses.children + misses.faults));
        }
        if misses.children > 0 {
            self.events.notice("some children were not followed: too many processes were alive or born at once");
        }
        if misses.threads > 0 {
            self.events.notice("some calls and faults were lost: too many threads were alive at once");
        }
        self.inventory.audit_python_map();
        if self.tracker.should_seek_children(misses.children) {
            self.seek_lost_children();
        }
        self.scheduler.set_stack_rates(self.tracker.traces_a_group());
        self.scheduler.advise_gapless();
        if !self.hooks.has_fexit && self.started.elapsed() >= LONG_TRACE {
            self.events.notice(format!("the kernel refuses fexit hooks: {WITHOUT_FEXIT}"));
        }
    }

    fn seek_lost_children(&mut self) {
        self.tracker.phase = Phase::SeekingLostChildren;
        if let Err(error) = self.adopt(&self.tracker.all().map(|(_, pid)| pid).collect::<Vec<_>>(), true) {
            log::info!("cannot look for lost children: {error:#}");
        }
        self.tracker.phase = Phase::Running;
    }
}

/// Each link waits for the kernel when it is closed, so all begin to close before any is awaited.
impl Drop for Follower {
    fn drop(&mut self) {
        self.scheduler.detach_all();
        self.hooks.remove();
    }
}
