//! Sets and removes uprobes, with multi-uprobe links where those are sound and with perf events elsewhere.

use std::num::NonZeroU32;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use alloctop_ebpf::probe::{self, signature};
use alloctop_ebpf::state::tuning;
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, MapData};
use aya::programs::UProbe;
use foldhash::HashMap;

use super::closing::{Closer, Links, SMOOTHING};
use super::perf_events::PerfEvents;
use super::{Kernel, Plain, descriptors, is_switched_off, multi, program, refused, take, trials};
use crate::capture::allocator::Probe;
use crate::cpu_time;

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
    Allocator,
    Count,
    Trial,
}

impl Handler {
    const NAMES: [&str; 3] = ["allocator_probe", "count_call", "trial"];

    fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

pub struct Prober {
    /// First, so that the links are gone before anything else is dropped.
    closer: Closer,
    multi: Option<multi::Loader>,
    /// By handler. Each is loaded when it is first needed, since verifying them is much of alloctop's start.
    for_multi: [Option<OwnedFd>; Handler::NAMES.len()],
    perf_events: Option<PerfEvents>,
    /// What the kernel side is told of each probe, and the cookie that each has there.
    shapes: Array<MapData, Plain<probe::Probe>>,
    cookies: HashMap<probe::Probe, u64>,
    /// A running mean of the CPU time that setting one file's probes takes.
    setting_ns: f64,
}

impl Prober {
    /// Needs the maps to be in `ebpf` still. Wherever they go from there, they must stay open as long as this lives.
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let multi = (!is_switched_off("multi")).then(|| multi::Loader::new(ebpf)).and_then(|loader| {
            loader.inspect_err(|error| log::info!("using perf events, for want of multi-uprobe links: {error:#}")).ok()
        });
        let (closer, for_multi, cookies) = Default::default();
        let shapes = take(ebpf, "PROBES")?;
        Ok(Self { closer, multi, for_multi, perf_events: None, shapes, cookies, setting_ns: 0.0 })
    }

    fn program_for_multi(&mut self, handler: Handler) -> Result<BorrowedFd<'_>> {
        let (loader, place) =
            (self.multi.as_ref().context("no multi-uprobe links")?, &mut self.for_multi[handler as usize]);
        let program = place.take().map_or_else(|| loader.load(handler.name()), Ok)?;
        Ok(OwnedFd::as_fd(place.insert(program)))
    }

    fn cookie(&mut self, shape: probe::Probe) -> Result<u64> {
        if let Some(&cookie) = self.cookies.get(&shape) {
            return Ok(cookie);
        }
        let cookie = self.cookies.len() as u32;
        self.shapes.set(cookie, Plain(shape), 0).ok().context("too many different allocators have been probed")?;
        Ok(*self.cookies.entry(shape).or_insert(cookie.into()))
    }

    pub fn has_multi(&self) -> bool {
        self.multi.is_some()
    }

    /// The CPU time that it takes to set a process's probes and remove them. For each probe the kernel visits every
    /// process that maps the file.
    pub fn handling_ns(&self) -> f64 {
        self.setting_ns + self.closer.cpu_ns().max(self.setting_ns)
    }

    /// Removes the probes in the background.
    pub fn close(&mut self, links: Links) {
        self.closer.close(links);
    }
}

impl Kernel {
    pub fn probe_allocator(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        let places = probes.iter().map(|probe| Ok((probe.file_offset, self.prober.cookie(probe.shape)?)));
        let places = places.collect::<Result<Vec<_>>>()?;
        let (links, took) = cpu_time::taken_by(|| self.set_probes(file, Handler::Allocator, &places, scope));
        self.prober.setting_ns += (took.as_nanos() as f64 - self.prober.setting_ns) * SMOOTHING;
        links
    }

    /// Probes that only count the calls that allocate.
    pub fn count_calls(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        let entries = probes.iter().filter(|probe| signature::allocates(probe.shape.signature));
        self.set_probes(file, Handler::Count, &without_cookies(entries), scope)
    }

    /// Probes that do nothing, in the places of the real ones: the least that tracing every call can cost.
    pub fn probe_emptily(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        self.set_probes(file, Handler::Trial, &without_cookies(probes), scope)
    }

    /// A forked child inherits its parent's breakpoints. Under perf events the kernel clears them at their first hit.
    /// Under multi-uprobe links it does so only when some probe at that place is removed, so one is set and removed.
    pub fn clear_inherited_probes(&mut self, file: &Path, probes: &[Probe]) {
        if self.prober.has_multi() {
            let links = self.probe_emptily(file, probes, Scope::Process(std::process::id()));
            self.prober.close(links.unwrap_or_default());
        }
    }

    pub fn choose_links(&mut self) {
        if self.prober.has_multi() && trials::probes_see_all_threads(self).is_err() {
            log::info!("using perf events, since multi-uprobe links are missing or unsound here");
            self.prober.multi = None;
        }
        // Now, so that no newborn waits for the verifier. A refusal is told when a probe is to be set.
        let _ = self.load_allocator_program();
    }

    pub(super) fn load_allocator_program(&mut self) -> Result<()> {
        match self.prober.has_multi() {
            true => self.prober.program_for_multi(Handler::Allocator).map(drop),
            false => program_for_perf(&mut self.ebpf, Handler::Allocator).map(drop),
        }
    }

    /// What a trap costs here before our own program runs. The kernel side is told what a step adds to that.
    pub fn measure_trap_ns(&mut self) -> f64 {
        // If the trial cannot be made, assume a slow virtual machine.
        let trap_ns = trials::trap_ns(self).unwrap_or(1500.0);
        let hits = trials::hits_in_a_step(self, trap_ns);
        self.tune(tuning::HITS_IN_A_STEP, hits);
        trap_ns
    }

    pub(super) fn set_probes(
        &mut self,
        file: &Path,
        handler: Handler,
        places: &[(u64, u64)],
        scope: Scope,
    ) -> Result<Links> {
        // To the kernel a pid of 0 means everyone, which must never happen by accident.
        let pid = match scope {
            Scope::Process(pid) | Scope::ProcessOf(pid) => Some(NonZeroU32::new(pid).context("it has no pid here")?),
            Scope::Everyone => None,
        };
        let (pid, mut links) = (pid.map(NonZeroU32::get), Links::default());
        if places.is_empty() {
            return Ok(links);
        }
        if self.prober.has_multi() && !matches!(scope, Scope::ProcessOf(_)) {
            descriptors::check_room()?;
            links.push(multi::attach(self.prober.program_for_multi(handler)?, file, places, pid.unwrap_or(0))?);
        } else {
            let program = program_for_perf(&mut self.ebpf, handler)?;
            let events = self.prober.perf_events.take().map_or_else(PerfEvents::new, Ok)?;
            links.push(self.prober.perf_events.insert(events).attach(program, file, places, pid)?);
        }
        Ok(links)
    }
}

fn program_for_perf(ebpf: &mut Ebpf, handler: Handler) -> Result<BorrowedFd<'_>> {
    let program = program::<UProbe>(ebpf, handler.name())?;
    if program.fd().is_err() {
        program.load().map_err(refused(handler.name()))?;
    }
    Ok(program.fd()?.as_fd())
}

fn without_cookies<'a>(probes: impl IntoIterator<Item = &'a Probe>) -> Vec<(u64, u64)> {
    probes.into_iter().map(|probe| (probe.file_offset, 0)).collect()
}
