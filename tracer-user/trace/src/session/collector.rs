//! Starts tracing, and runs the threads that face the kernel: `read`, `faults` and `follow`.
//!
//! Each batch goes from `read` through `follow`, which first catches up with the lifecycle ring. So a batch never
//! reaches the aggregator before the lifecycle events that it depends on, and no thread shares the follower's state.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use alloctop_core::model::{Control, Mode, Targets};
use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::follower::Follower;
use super::settings::{Settings, Target};
use crate::bpf::{Batch, Misses, Programs, requirements};
use crate::inventory::Inventory;
use crate::lifecycle::{Emitter, LifecycleEvent};
use crate::os::clock::now_ns;
use crate::os::scheduling::{BACKGROUND, CPUS, URGENT, set_niceness};
use crate::os::{descriptors, hold, pace, process};
use crate::probes::{Scheduler, competes_with_job, fault_windows, share};
use crate::tracker::{Cgroup, Membership, Tracker};

/// Tracing goes on as long as this lives.
pub struct Collector {
    pub started_ns: u64,
    pub targets: Targets,
    pub commands: Mailbox<Command>,
    deliveries: Receiver<Delivery>,
    lifecycle_events: Receiver<LifecycleEvent>,
    _threads: Threads,
}

#[derive(Clone)]
pub enum Command {
    ChangeMode(Control),
    /// Dropping the sender says that it is done.
    Audit(Sender<()>),
}

pub struct Delivery {
    pub batch: Batch,
    /// More processes may come, even if all have exited by the end of the batch.
    pub expects_members: bool,
}

/// A channel to `follow`, which waits in epoll and so has to be woken.
#[derive(Clone)]
pub struct Mailbox<T>(Sender<T>, Arc<EventFd>);

impl<T> Mailbox<T> {
    pub fn send(&self, message: T) -> bool {
        self.0.send(message).is_ok() && self.1.write(1).is_ok()
    }
}

/// Its drop stops them, and waits for them.
#[derive(Default)]
struct Threads {
    stop: Arc<AtomicBool>,
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    fn spawn(&mut self, name: &str, work: impl FnOnce(&AtomicBool) + Send + 'static) -> Result<()> {
        let stop = self.stop.clone();
        self.running.push(thread::Builder::new().name(name.into()).spawn(move || work(&stop))?);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.running.iter().for_each(|thread| thread.thread().unpark());
        self.running.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Collector {
    /// Returns once the probes are in place.
    pub fn start(target: Target, settings: &Settings) -> Result<Self> {
        /// Beyond this, the probes are on for so long that they need the rings of exact mode.
        const LARGE_BUDGET: f64 = 0.2;
        let &Settings { mode, budget, follow, all_stacks, gapless } = settings;
        requirements::check()?;
        set_niceness(BACKGROUND);
        let (pids, release, membership) = match target {
            Target::Pids(pids) => (pids, None, None),
            Target::Held { pid, release } => (vec![pid], Some(release), None),
            Target::Cgroup(path) => (Vec::new(), None, Some(Membership::new(Some(Cgroup::find(&path)?)))),
            Target::Everyone => (Vec::new(), None, Some(Membership::new(None))),
        };
        pids.iter().try_for_each(|&pid| process::check(pid).and_then(|()| process::check_access(pid)))?;
        descriptors::raise_limit();
        let cores = budget * *CPUS as f64;
        if mode != Mode::Exact && competes_with_job() && (membership.is_some() || process::runs_on(*CPUS, &pids)) {
            pace::begin(cores * share::LOADING);
        }
        let Programs { prober, hooks, mut fault_hooks, reader, ring, adopter, processes: [map, counters], pythons } =
            Programs::load(follow, all_stacks, mode == Mode::Exact || all_stacks || budget > LARGE_BUDGET)?;
        // The kernel's types took some tens of megabytes.
        crate::os::own_processes::trim_heap();
        // Adopting a tree cannot wait in the middle, and takes much of a second's time.
        pace::set(cores * share::BEFORE_ADOPTING);
        pace::wait();
        pace::set(cores * share::FIRST_READINGS);
        set_niceness(URGENT);
        let (wakeups, mail) =
            (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        for source in membership.iter().filter_map(Membership::wakeup_fd).chain([ring.wakeup_fd(), mail.as_fd()]) {
            wakeups.add(source, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        let targets = membership.as_ref().map_or(Targets::Trees, Membership::targets);
        let (events, lifecycle_events) = channel();
        let events = Emitter(events);
        let mut follower = Follower {
            ring,
            inventory: Inventory::new(pythons, membership.is_some(), events.clone()),
            tracker: Tracker::new(map, adopter, membership, follow, events.clone()),
            scheduler: Scheduler::new(prober, counters, mode, budget, gapless, events.clone()),
            hooks,
            misses: Misses::default(),
            started: Instant::now(),
            events,
        };
        follower.scheduler.attacher.held = release.as_ref().map(|_| pids[0]);

        let (started_ns, mut threads, mail) = (now_ns(), Threads::default(), Arc::new(mail));
        let ((batches, read), (commands, commanded), (deliver, deliveries)) = (channel(), channel(), channel());
        let (batches, commands) = (Mailbox(batches, mail.clone()), Mailbox(commands, mail));
        threads.spawn("read", move |stop| reader.run(|batch| batches.send(batch), stop))?;
        fault_hooks.open(1)?;
        threads.spawn("faults", move |stop| fault_windows::run(fault_hooks, budget * share::FAULT_HOOKS, stop))?;
        follower.begin(&pids, follow)?;
        if let Some(release) = release {
            hold::run_until_probed(pids[0], release, || {
                follower.catch_up();
                follower.scheduler.attacher.is_held_settled()
            })?;
            follower.scheduler.attacher.held = None;
        }
        threads.spawn("follow", move |stop| run_follower(follower, &wakeups, &read, &commanded, &deliver, stop))?;
        Ok(Self { started_ns, targets, commands, deliveries, lifecycle_events, _threads: threads })
    }

    /// The next batch. It comes many times a second, with events or without; `None` if tracing has failed.
    pub fn next(&self) -> Option<Delivery> {
        self.deliveries.recv().ok()
    }

    /// Those that have come since the last call. All that the last batch depends on have.
    pub fn lifecycle_events(&self) -> Vec<LifecycleEvent> {
        self.lifecycle_events.try_iter().collect()
    }

    /// Has `follow` look for losses that no later event has told of. They come as lifecycle events, and all have come
    /// once a `recv` on the result returns.
    pub fn audit(&self) -> Receiver<()> {
        let (done, audited) = channel();
        self.commands.send(Command::Audit(done));
        audited
    }
}

/// Runs until it is stopped or `read` has died, and then detaches everything.
fn run_follower(
    mut follower: Follower,
    wakeups: &Epoll,
    read: &Receiver<Batch>,
    commands: &Receiver<Command>,
    deliver: &Sender<Delivery>,
    stop: &AtomicBool,
) {
    while !stop.load(Relaxed) {
        // Taken before the lifecycle ring is read, so that none is newer than its last record.
        let batches: Vec<_> = match read.try_recv() {
            Ok(first) => [first].into_iter().chain(read.try_iter()).collect(),
            Err(TryRecvError::Empty) => Vec::new(),
            Err(TryRecvError::Disconnected) => return,
        };
        follower.catch_up();
        if !batches.is_empty() {
            let expects_members = follower.expects_members();
            batches.into_iter().for_each(|batch| _ = deliver.send(Delivery { batch, expects_members }));
        }
        for command in commands.try_iter() {
            match command {
                Command::ChangeMode(request) => follower.change_mode(request),
                Command::Audit(_done) => follower.audit(),
            }
        }
        let _ = wakeups.wait(&mut [EpollEvent::empty(); 3], follower.run_timers());
    }
}
