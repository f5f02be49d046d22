//! Everything that touches the kernel or a target, and so the only part that needs privileges.

pub mod allocator;
mod audit;
pub mod binary;
mod crowd;
pub(crate) mod elf_limits;
mod environment;
mod fault_windows;
pub mod files;
pub mod floor;
mod follower;
pub mod frames;
pub mod hold;
pub mod interpreter;
mod inventory;
mod kernel;
mod membership;
mod missing_libc;
pub mod news;
mod overlay;
mod pacing;
pub mod privileges;
mod probing;
mod reader;
mod runtimes;
mod steering;
mod surroundings;
pub mod survey;
mod symbols;
pub mod target;
pub mod truncation;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use anyhow::Result;
use follower::Follower;
use kernel::Kernel;
pub use kernel::checkup;
use membership::{Cgroup, Membership};
use news::News;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
pub use pacing::competes_with_job;
pub use privileges::is_privileged;
use reader::Reader;
pub use reader::{Batch, CopiedStack, Record};

use alloctop_core::error::problem;
use alloctop_core::model::{Mode, Reach, Steering};

pub enum Target {
    /// Running processes.
    Pids(Vec<u32>),
    /// A process that waits to exec its command. It does so on reading one byte from the pipe whose other end is
    /// `release`, and exits if that end is closed instead.
    Held { pid: u32, release: File },
    /// Whatever is in this cgroup or below it, for as long as it is.
    Cgroup(PathBuf),
    /// Every process that is visible, but for alloctop itself.
    Everyone,
}

pub struct Settings {
    pub mode: Mode,
    /// The slowdown that tracing may cause, as a fraction. Exact mode's probes are outside it.
    pub budget: f64,
    pub follow: bool,
    pub all_stacks: bool,
    pub gapless: bool,
}

/// A job may have many more busy threads than there are cores. Its probes would stay while ours waited their turn, and
/// so would its newborn children, its full rings, and its `mmap` during a survey.
const URGENT: i32 = -20;
/// For work that holds nobody up. Among dozens of busy workers it takes a tenth of two cores, and is still soon done.
pub const UNHURRIED: i32 = -10;

pub static CPUS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// How the budget is shared out. The rest is for stacks, and for what the estimates miss.
pub mod share {
    pub const PROBES: f64 = 0.28;
    pub const FAULT_HOOKS: f64 = 0.15;
    pub const SURVEYS: f64 = 0.15;
}

/// Tracing goes on as long as this lives.
pub struct Capture {
    pub started_ns: u64,
    pub reach: Reach,
    follower: Arc<Mutex<Follower>>,
    batches: Receiver<Batch>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Capture {
    /// Returns once the probes are in place.
    pub fn start(target: Target, settings: &Settings) -> Result<Self> {
        kernel::check_requirements()?;
        set_niceness(UNHURRIED);
        let (pids, release, membership) = match target {
            Target::Pids(pids) => (pids, None, None),
            Target::Held { pid, release } => (vec![pid], Some(release), None),
            Target::Cgroup(path) => (Vec::new(), None, Some(Membership::new(Some(Cgroup::find(&path)?)))),
            Target::Everyone => (Vec::new(), None, Some(Membership::new(None))),
        };
        pids.iter().try_for_each(|&pid| target::check(pid).and_then(|()| target::check_access(pid)))?;
        raise_file_limit();
        let (kernel, rings) = Kernel::load(settings.follow, settings.all_stacks)?;
        set_niceness(URGENT);
        let news_ring = rings.news.as_fd().try_clone_to_owned()?;
        let held = release.as_ref().map(|_| pids[0]);
        let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for bell in membership.iter().filter_map(Membership::bell).chain([news_ring.as_fd()]) {
            wakeups.add(bell, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        let reach = membership.as_ref().map_or(Reach::Trees, Membership::reach);
        let mut follower = Follower::new(kernel, rings.news, settings, held);
        follower.membership = membership;

        let (follower, (sender, batches)) = (Arc::new(Mutex::new(follower)), channel());
        let (started_ns, stop, threads) = (now_ns(), Arc::default(), Vec::new());
        let mut capture = Self { started_ns, reach, follower, batches, stop, threads };
        let (reader, stop) = (Reader::new(rings.events)?, capture.stop.clone());
        capture.spawn("read", move || reader.run(&sender, &stop))?;
        let (stop, budget) = (capture.stop.clone(), settings.budget * share::FAULT_HOOKS);
        let mut hooks = rings.fault_hooks;
        hooks.open(1)?;
        capture.spawn("faults", move || fault_windows::run(hooks, budget, &stop))?;
        take_in(&mut lock(&capture.follower), &pids, settings.follow)?;
        if let Some(release) = release {
            hold::run_until_probed(pids[0], release, || {
                let mut follower = lock(&capture.follower);
                follower.catch_up();
                follower.is_settled(pids[0])
            })?;
            lock(&capture.follower).held = None;
        }
        let (follower, stop) = (capture.follower.clone(), capture.stop.clone());
        capture.spawn("follow", move || follow(&follower, &wakeups, news_ring, &stop))?;
        Ok(capture)
    }

    /// The next events, and all the news that they depend on. Comes many times a second, with events or without.
    pub fn next(&self) -> Option<(Vec<News>, Batch)> {
        let batch = self.batches.recv().ok()?;
        let mut follower = lock(&self.follower);
        follower.catch_up();
        follower.look_for_last_members();
        Some((follower.take_news(), batch))
    }

    /// Whether more processes may come, even if none is traced now.
    pub fn expects_members(&self) -> bool {
        let follower = lock(&self.follower);
        follower.goes_on_when_empty() || (follower.membership.is_some() && follower.is_tracing_anything())
    }

    /// Looks for losses that no later event has told of. They come as news.
    pub fn audit(&self) {
        lock(&self.follower).audit();
    }

    /// Like [`Self::audit`], for when no batch will follow to bring the news.
    pub fn last_audit(&self) -> Vec<News> {
        self.audit();
        lock(&self.follower).take_news()
    }

    pub fn set_mode(&self, mode: Mode) {
        self.steer(Steering::Mode(mode));
    }

    pub fn steer(&self, steering: Steering) {
        lock(&self.follower).steer(steering);
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads.push(std::thread::Builder::new().name(name.into()).spawn(work)?);
        Ok(())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn lock(follower: &Mutex<Follower>) -> MutexGuard<'_, Follower> {
    follower.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take_in(follower: &mut Follower, pids: &[u32], follow: bool) -> Result<()> {
    follower.adopt(pids, follow)?;
    // The second finds those that were forked while the first was at work.
    follower.take_roll()?;
    follower.take_roll()?;
    follower.has_begun = true;
    if follower.is_tracing_anything() || follower.goes_on_when_empty() {
        return Ok(());
    }
    Err(problem("the process exited before tracing began", "Start it under alloctop: alloctop -- COMMAND"))
}

fn follow(follower: &Mutex<Follower>, wakeups: &Epoll, _ring: OwnedFd, stop: &AtomicBool) {
    while !stop.load(Relaxed) {
        let mut follower = lock(follower);
        follower.catch_up();
        follower.take_roll_if_due();
        let until_due_ms = follower.pace();
        let wait_ms = if follower.unprobed.is_empty() { until_due_ms } else { 0 };
        drop(follower);
        let _ = wakeups.wait(&mut [EpollEvent::empty()], wait_ms);
    }
}

/// Of the calling thread, and of those that it starts from now on.
pub fn set_niceness(niceness: i32) {
    // SAFETY: no pointers. On Linux this changes only the calling thread; without the right to, nothing changes.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) };
}

/// With perf events each process takes a descriptor for each probe, and each library takes one.
fn raise_file_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

/// The clock of the kernel's records.
pub fn now_ns() -> u64 {
    let ns = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| std::time::Duration::from(time).as_nanos());
    (ns as u64).wrapping_sub(surroundings::clock_offset_ns() as u64)
}

/// A random number between 0 and 1.
fn luck() -> f64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(0) as f64 / u64::MAX as f64
}

/// Unlike a read, this tells an empty ring from one whose next record is half written.
fn is_empty(ring: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], 0_u8) == Ok(0)
}
