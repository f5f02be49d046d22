//! Sets and removes uprobes, with multi-uprobe links where those are sound and with perf events elsewhere.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::links::FdLink;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};

use super::{Kernel, is_switched_off, multi, program, refused, trials};
use crate::capture::allocator::Probe;

/// Closing a link waits for the kernel's grace periods, tens of milliseconds, so many are closed at once.
const MOST_CLOSERS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Process(u32),
    /// The process of this thread, whose first thread has exited.
    ProcessOf(u32),
    /// Every process that maps the file.
    Everyone,
}

#[derive(Clone, Copy)]
pub(super) enum Handler {
    Entry,
    Return,
    Trial,
    TrialReturn,
}

impl Handler {
    const ALL: [Self; 4] = [Self::Entry, Self::Return, Self::Trial, Self::TrialReturn];

    fn name(self) -> &'static str {
        ["allocator_entry", "allocator_return", "trial", "trial_return"][self as usize]
    }

    fn on_return(self) -> bool {
        matches!(self, Self::Return | Self::TrialReturn)
    }
}

/// Probes that stay in place as long as this does. Give it to [`Prober::close`], since dropping it is slow.
#[derive(Default)]
pub struct Links(Vec<Box<dyn Send>>);

impl From<Vec<FdLink>> for Links {
    fn from(links: Vec<FdLink>) -> Self {
        Self(links.into_iter().map(|link| Box::new(link) as _).collect())
    }
}

pub struct Prober {
    /// By handler.
    multi: Option<Vec<OwnedFd>>,
    closing: Arc<Mutex<Closing>>,
    closers: Vec<JoinHandle<()>>,
    /// Whether a process under a seccomp filter survives a return probe, once that has been tried.
    pub(super) safe_under_seccomp: Option<bool>,
}

#[derive(Default)]
struct Closing {
    waiting: VecDeque<Box<dyn Send>>,
    closers: usize,
}

impl Prober {
    pub(super) fn load(ebpf: &mut Ebpf) -> Result<Self> {
        for handler in Handler::ALL {
            program::<UProbe>(ebpf, handler.name())?.load().map_err(refused(handler.name()))?;
        }
        let multi = (!is_switched_off("multi")).then(|| load_for_multi(ebpf)).and_then(|loaded| {
            loaded.inspect_err(|error| log::info!("using perf events, for want of multi-uprobe links: {error:#}")).ok()
        });
        Ok(Self { multi, closing: Arc::default(), closers: Vec::new(), safe_under_seccomp: None })
    }

    pub(super) fn has_multi(&self) -> bool {
        self.multi.is_some()
    }

    pub(super) fn give_up_multi(&mut self) {
        self.multi = None;
    }

    /// Removes the probes in the background.
    pub fn close(&mut self, links: Links) {
        self.closers.retain(|closer| !closer.is_finished());
        for link in links.0 {
            let mut closing = self.closing.lock().unwrap_or_else(PoisonError::into_inner);
            closing.waiting.push_back(link);
            if closing.closers < MOST_CLOSERS {
                let shared = self.closing.clone();
                let closer = std::thread::Builder::new().name("close".into()).stack_size(64 << 10);
                if let Ok(closer) = closer.spawn(move || close_waiting(&shared)) {
                    closing.closers += 1;
                    self.closers.push(closer);
                }
            }
        }
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        for closer in self.closers.drain(..) {
            let _ = closer.join();
        }
    }
}

fn close_waiting(shared: &Mutex<Closing>) {
    loop {
        let mut closing = shared.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(link) = closing.waiting.pop_front() else {
            closing.closers -= 1;
            return;
        };
        drop(closing);
        drop(link);
    }
}

fn load_for_multi(ebpf: &Ebpf) -> Result<Vec<OwnedFd>> {
    let loader = multi::Loader::new(ebpf)?;
    Handler::ALL.iter().map(|handler| loader.load(handler.name())).collect()
}

impl Kernel {
    pub fn probe_allocator(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        self.probe_with([Handler::Return, Handler::Entry], file, probes, scope)
    }

    /// Returns come first, so that no call is seen to begin and not to end.
    fn probe_with(&mut self, handlers: [Handler; 2], file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        let place = |probe: &Probe| (probe.file_offset, probe.cookie.pack());
        let returns: Vec<_> = probes.iter().filter(|probe| probe.has_return()).map(place).collect();
        let entries: Vec<_> = probes.iter().map(place).collect();
        self.set_probes(file, &[(handlers[0], &returns), (handlers[1], &entries)], scope)
    }

    /// A forked child inherits its parent's breakpoints. Under perf events the kernel clears them at their first hit.
    /// Under multi-uprobe links it does so only when some probe at that place is removed, so one is set and removed.
    pub fn clear_inherited_probes(&mut self, file: &Path, probes: &[Probe]) {
        if self.prober.has_multi() {
            let places: Vec<_> = probes.iter().map(|probe| (probe.file_offset, 0)).collect();
            let links = self.set_probes(file, &[(Handler::Trial, &places)], Scope::Process(std::process::id()));
            self.prober.close(links.unwrap_or_default());
        }
    }

    pub fn choose_links(&mut self) {
        if self.prober.has_multi() && !trials::multi_links_see_all_threads(self) {
            log::info!("using perf events, since multi-uprobe links are missing or unsound here");
            self.prober.give_up_multi();
        }
    }

    /// What a probed call costs here before our own program runs.
    pub fn measure_probe_ns(&mut self) -> f64 {
        // If the trial cannot be made, assume a slow virtual machine.
        trials::probe_cost_ns(self).unwrap_or(2000.0)
    }

    /// Probes that do nothing, in the places of the real ones: the least that tracing every call can cost.
    pub fn probe_emptily(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        self.probe_with([Handler::TrialReturn, Handler::Trial], file, probes, scope)
    }

    pub fn is_safe_under_seccomp(&mut self) -> bool {
        let safe = self.prober.safe_under_seccomp.unwrap_or_else(|| trials::return_probes_pass_seccomp(self));
        *self.prober.safe_under_seccomp.insert(safe)
    }

    pub(super) fn set_probes(&mut self, file: &Path, sets: &[(Handler, &[(u64, u64)])], scope: Scope) -> Result<Links> {
        let mut links = Links::default();
        let result = sets.iter().try_for_each(|&(handler, places)| self.add(&mut links, handler, file, places, scope));
        match result {
            Ok(()) => Ok(links),
            Err(error) => {
                self.prober.close(links);
                Err(error)
            }
        }
    }

    fn add(
        &mut self,
        links: &mut Links,
        handler: Handler,
        file: &Path,
        places: &[(u64, u64)],
        scope: Scope,
    ) -> Result<()> {
        // To the kernel a pid of 0 means everyone, which must never happen by accident.
        let pid = match scope {
            Scope::Process(pid) | Scope::ProcessOf(pid) => Some(NonZeroU32::new(pid).context("it has no pid here")?),
            Scope::Everyone => None,
        };
        if let Some(programs) = self.prober.multi.as_ref().filter(|_| !matches!(scope, Scope::ProcessOf(_))) {
            let program = programs[handler as usize].as_fd();
            let link = multi::attach(program, file, places, handler.on_return(), pid.map_or(0, NonZeroU32::get))?;
            links.0.push(Box::new(link));
            return Ok(());
        }
        let program = program::<UProbe>(&mut self.ebpf, handler.name())?;
        for &(offset, cookie) in places {
            let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
            let link = program.attach(point, file, pid.map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess))?;
            links.0.push(Box::new(program.take_link(link)?));
        }
        Ok(())
    }
}

impl FromIterator<Links> for Links {
    fn from_iter<All: IntoIterator<Item = Links>>(all: All) -> Self {
        Self(all.into_iter().flat_map(|links| links.0).collect())
    }
}
