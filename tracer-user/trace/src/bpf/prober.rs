//! Sets and removes uprobes, with multi-uprobe links where those are sound and with perf events elsewhere.

use std::num::NonZeroU32;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use alloctop_ebpf::probe::{self, signature};
use alloctop_ebpf::state::counter;
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, MapData};
use aya::programs::UProbe;
use foldhash::HashMap;

use super::links::{Closer, Links, SMOOTHING};
use super::object::{Plain, program, refused, take};
use super::perf_events::{Cookies, PerfEvents};
use super::{multi, sys};
use crate::os::{cpu_time, descriptors};

/// Where in a file a probe goes, and what its program is to do there.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// For an entry's probe, where the function starts. Like `address`, as the file was linked.
    pub function: u64,
    pub address: u64,
    pub file_offset: u64,
    pub shape: probe::Probe,
}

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
    Device,
    Count,
    Trial,
}

impl Handler {
    const NAMES: [&str; 4] = ["allocator_probe", "device_probe", "count_call", "trial"];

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
    /// It holds the programs for perf events, and those of the hooks.
    ebpf: Ebpf,
    /// What the kernel side is told of each probe, and the cookie that each has there.
    shapes: Array<MapData, Plain<probe::Probe>>,
    cookies: HashMap<probe::Probe, u64>,
    by_event: Option<Cookies>,
    counters: Array<MapData, u64>,
    tuning: Array<MapData, u64>,
    /// A running mean of the CPU time that setting one file's probes takes.
    setting_ns: f64,
}

impl Prober {
    pub(super) fn new(mut ebpf: Ebpf, multi: Option<multi::Loader>, has_cookies: bool) -> Result<Self> {
        let by_event = (!has_cookies).then(|| take(&mut ebpf, "COOKIES")).transpose()?;
        let (closer, for_multi, cookies, perf_events, setting_ns) = Default::default();
        let (shapes, counters, tuning) =
            (take(&mut ebpf, "PROBES")?, take(&mut ebpf, "COUNTERS")?, take(&mut ebpf, "TUNING")?);
        Ok(Self {
            closer,
            multi,
            for_multi,
            perf_events,
            ebpf,
            shapes,
            cookies,
            by_event,
            counters,
            tuning,
            setting_ns,
        })
    }

    /// `index` is one of [`alloctop_ebpf::state::tuning`].
    pub fn tune(&mut self, index: u32, value: u64) {
        let _ = self.tuning.set(index, value, 0);
    }

    pub(super) fn trial_hits(&self) -> u64 {
        self.counters.get(&counter::TRIAL_HITS, 0).unwrap_or(0)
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

    pub fn probe_allocator(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        let places = self.with_cookies(probes)?;
        let (links, took) = cpu_time::taken_by(|| self.set_probes(file, Handler::Allocator, &places, scope));
        self.setting_ns += (took.as_nanos() as f64 - self.setting_ns) * SMOOTHING;
        links
    }

    pub fn probe_devices(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        let places = self.with_cookies(probes)?;
        self.set_probes(file, Handler::Device, &places, scope)
    }

    fn with_cookies(&mut self, probes: &[Probe]) -> Result<Vec<(u64, u64)>> {
        probes.iter().map(|probe| Ok((probe.file_offset, self.cookie(probe.shape)?))).collect()
    }

    /// Probes that only count the calls that allocate.
    pub fn count_calls(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        let entries = probes.iter().filter(|probe| signature::allocates(probe.shape.signature));
        self.set_probes(file, Handler::Count, &without_cookies(entries), scope)
    }

    /// Probes that do nothing, in the places of the real ones: the least that tracing every call can cost.
    pub fn attach_empty_probes(&mut self, file: &Path, probes: &[Probe], scope: Scope) -> Result<Links> {
        self.set_probes(file, Handler::Trial, &without_cookies(probes), scope)
    }

    /// A forked child inherits its parent's breakpoints. Under perf events the kernel clears them at their first hit.
    /// Under multi-uprobe links it does so only when some probe at that place is removed, so one is set and removed.
    pub fn clear_inherited_probes(&mut self, file: &Path, probes: &[Probe]) {
        if self.has_multi() {
            let links = self.attach_empty_probes(file, probes, Scope::Process(std::process::id()));
            self.close(links.unwrap_or_default());
        }
    }

    pub(super) fn give_up_multi(&mut self) {
        self.multi = None;
    }

    pub fn load_allocator_program(&mut self) -> Result<()> {
        match self.has_multi() {
            true => self.program_for_multi(Handler::Allocator).map(drop),
            false => program_for_perf(&mut self.ebpf, Handler::Allocator).map(drop),
        }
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
        if self.has_multi() && !matches!(scope, Scope::ProcessOf(_)) {
            descriptors::check_room()?;
            links.push(sys::attach_uprobes(self.program_for_multi(handler)?, file, places, pid.unwrap_or(0))?);
        } else {
            let program = program_for_perf(&mut self.ebpf, handler)?;
            let events = self.perf_events.take().map_or_else(PerfEvents::new, Ok)?;
            links.push(self.perf_events.insert(events).attach(program, file, places, pid, self.by_event.as_mut())?);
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
