//! Sets and removes uprobes, with multi-uprobe links where those are sound and with perf events elsewhere.

use std::io::ErrorKind;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use alloctop_ebpf::state::tuning;
use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use aya::programs::{ProgramError, UProbe};

use super::closing::{Closer, Links};
use super::multi::When;
use super::{Kernel, descriptors, is_switched_off, multi, program, refused, stepping, trials};
use crate::capture::allocator::{Probe, Program};
use crate::capture::privileges::SYS_ADMIN;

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
    OtherEntry,
    OtherReturn,
    Trial,
    TrialReturn,
    Count,
    Session,
    OtherSession,
    TrialSession,
}

impl Handler {
    const NAMES: [&str; 10] = [
        "allocator_entry",
        "allocator_return",
        "other_entry",
        "other_return",
        "trial",
        "trial_return",
        "count_call",
        "allocator_session",
        "other_session",
        "trial_session",
    ];

    fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    fn when(self) -> When {
        match self {
            Self::Return | Self::OtherReturn | Self::TrialReturn => When::Return,
            Self::Session | Self::OtherSession | Self::TrialSession => When::Session,
            Self::Entry | Self::OtherEntry | Self::Trial | Self::Count => When::Entry,
        }
    }
}

pub struct Prober {
    /// First, so that the links are gone before anything else is dropped.
    closer: Closer,
    multi: Option<multi::Loader>,
    /// By handler. Each is loaded when it is first needed, since verifying them is much of alloctop's start.
    for_multi: [Option<OwnedFd>; Handler::NAMES.len()],
    has_sessions: bool,
    has_timed_steps: bool,
    /// Whether a process under a seccomp filter survives a return probe, once that has been tried.
    pub(super) safe_under_seccomp: Option<bool>,
}

impl Prober {
    /// Needs the maps to be in `ebpf` still. Wherever they go from there, they must stay open as long as this lives.
    pub(super) fn new(ebpf: &Ebpf) -> Self {
        let multi = (!is_switched_off("multi")).then(|| multi::Loader::new(ebpf)).and_then(|loader| {
            loader.inspect_err(|error| log::info!("using perf events, for want of multi-uprobe links: {error:#}")).ok()
        });
        let (closer, for_multi) = Default::default();
        Self { closer, multi, for_multi, has_sessions: false, has_timed_steps: false, safe_under_seccomp: None }
    }

    fn program_for_multi(&mut self, handler: Handler) -> Result<BorrowedFd<'_>> {
        let (loader, place) =
            (self.multi.as_ref().context("no multi-uprobe links")?, &mut self.for_multi[handler as usize]);
        let program = place.take().map_or_else(|| loader.load(handler.name(), handler.when()), Ok)?;
        Ok(OwnedFd::as_fd(place.insert(program)))
    }

    pub(super) fn has_multi(&self) -> bool {
        self.multi.is_some()
    }

    pub fn has_sessions(&self) -> bool {
        self.has_sessions
    }

    pub(super) fn give_up_multi(&mut self) {
        self.multi = None;
    }

    /// Removes the probes in the background.
    pub fn close(&mut self, links: Links) {
        self.closer.close(links);
    }
}

impl Kernel {
    pub fn probe_allocator(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        if probes.iter().any(Probe::is_stepped) && !std::mem::replace(&mut self.prober.has_timed_steps, true) {
            let hits = stepping::hits_in_a_step(self);
            self.tune(tuning::HITS_IN_A_STEP, hits);
        }
        let has_sessions = self.prober.has_sessions && !matches!(scope, Scope::ProcessOf(_));
        self.probe_with(file, probes, scope, |program| match program {
            Program::Glibc if has_sessions => [Handler::Session, Handler::Entry],
            Program::Others if has_sessions => [Handler::OtherSession, Handler::OtherEntry],
            Program::Glibc => [Handler::Return, Handler::Entry],
            Program::Others => [Handler::OtherReturn, Handler::OtherEntry],
        })
    }

    /// Returns come first, so that no call is seen to begin and not to end.
    fn probe_with(
        &mut self,
        file: &Path,
        probes: &[Probe],
        scope: Scope,
        handlers: impl Fn(Program) -> [Handler; 2],
    ) -> Result<Links> {
        let mut places = Vec::new();
        for program in [Program::Glibc, Program::Others] {
            let [for_returns, for_entries] = handlers(program);
            for handler in [for_returns, for_entries] {
                let serves = |probe: &&Probe| match handler.when() {
                    When::Entry => !probe.has_return || for_returns.when() != When::Session,
                    When::Return | When::Session => probe.has_return,
                };
                let its = probes.iter().filter(|probe| probe.program == program).filter(serves);
                places.push((handler, its.map(|probe| (probe.file_offset, probe.cookie)).collect::<Vec<_>>()));
            }
        }
        let sets = places.iter().filter(|(_, places)| !places.is_empty());
        self.set_probes(file, &sets.map(|(handler, places)| (*handler, places.as_slice())).collect::<Vec<_>>(), scope)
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
        if self.prober.has_multi() && trials::probes_see_all_threads(self).is_err() {
            log::info!("using perf events, since multi-uprobe links are missing or unsound here");
            self.prober.give_up_multi();
        }
        self.prober.has_sessions = self.prober.has_multi() && !is_switched_off("session") && trials::has_sessions(self);
        if !self.prober.has_sessions {
            log::info!("no return probe can be declined, for want of session links");
        }
        // Now, so that no newborn waits for the verifier. A refusal is told when a probe is to be set.
        let _ = self.load_allocator_programs();
    }

    pub(super) fn load_allocator_programs(&mut self) -> Result<()> {
        let second = if self.prober.has_sessions { Handler::Session } else { Handler::Return };
        [Handler::Entry, second].into_iter().try_for_each(|handler| match self.prober.has_multi() {
            true => self.prober.program_for_multi(handler).map(drop),
            false => self.program_for_perf(handler).map(drop),
        })
    }

    fn program_for_perf(&mut self, handler: Handler) -> Result<&mut UProbe> {
        let program = program::<UProbe>(&mut self.ebpf, handler.name())?;
        if program.fd().is_err() {
            program.load().map_err(refused(handler.name()))?;
        }
        Ok(program)
    }

    /// What a probed call costs here before our own program runs.
    pub fn measure_probe_ns(&mut self) -> f64 {
        // If the trial cannot be made, assume a slow virtual machine.
        trials::probe_cost_ns(self).unwrap_or(2000.0)
    }

    /// Probes that only count the calls which would have a return probe.
    pub fn count_calls(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        let places: Vec<_> = probes.iter().filter(|it| it.has_return).map(|it| (it.file_offset, 0)).collect();
        if places.is_empty() {
            Ok(Links::default())
        } else {
            self.set_probes(file, &[(Handler::Count, &places)], scope)
        }
    }

    /// Probes that do nothing, in the places of the real ones: the least that tracing every call can cost.
    pub fn probe_emptily(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        self.probe_with(file, probes, scope, |_| [Handler::TrialReturn, Handler::Trial])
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
        if self.prober.has_multi() && !matches!(scope, Scope::ProcessOf(_)) {
            descriptors::check_room()?;
            let program = self.prober.program_for_multi(handler)?;
            let link = multi::attach(program, file, places, handler.when(), pid.map_or(0, NonZeroU32::get))?;
            links.push(link);
            return Ok(());
        }
        let has_multi = self.prober.has_multi();
        let program = self.program_for_perf(handler)?;
        for &(offset, cookie) in places {
            descriptors::check_room()?;
            let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
            let link = match program.attach(point, file, pid.map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess))
            {
                Err(ProgramError::SyscallError(refusal))
                    if refusal.io_error.kind() == ErrorKind::PermissionDenied && !SYS_ADMIN.is_held() =>
                {
                    let why =
                        if has_multi { "a process's main thread has exited" } else { "multi-uprobe links are missing" };
                    bail!("probes need CAP_SYS_ADMIN where {why}")
                }
                link => link?,
            };
            links.push(program.take_link(link)?);
        }
        Ok(())
    }
}
