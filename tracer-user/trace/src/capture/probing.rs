//! Which probes each process has, and from when its calls can be trusted.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::allocator::Probe;
use super::binary::Binary;
use super::follower::Follower;
use super::inventory::copied_up;
use super::kernel::{Kernel, Links, Scope};
use super::news::Change;
use super::{now_ns, target};

/// A file with an allocator that a process has mapped, or is likely to map again after an exec.
struct Library {
    binary: Arc<Binary>,
    mapped_ns: Option<u64>,
    /// Probes belong to a file and a process, so they outlast an exec.
    probed: Option<(Links, u64)>,
}

pub(super) struct Probing {
    pid: u32,
    /// The thread that the probes were set through; they stop working when it exits.
    anchor: u32,
    libraries: Vec<Library>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Since its birth or exec, so that the wait is a gap.
    Awaited,
    /// Since we came to it, or since its probes stopped working.
    Wanted,
    Probed,
    /// Between windows, or in light mode.
    Resting,
    Impossible,
}

/// What is not any one process's.
pub(super) struct SharedProbes {
    /// With `--gapless`: the files that are probed for everyone, and since when.
    everyone: Option<Vec<(Arc<Binary>, Links, u64)>>,
    /// Files whose breakpoints a process may have inherited that we do not probe.
    inherited: Vec<Arc<Binary>>,
    swept_ns: u64,
    /// Until some process has been probed, there is nothing to inherit.
    any_set: bool,
}

pub(super) fn probes_of(binary: &Binary) -> &[Probe] {
    binary.allocators.as_ref().map_or(&[], |allocators| &allocators.probes)
}

impl Probing {
    pub fn adopted(pid: u32) -> Self {
        Self { pid, anchor: pid, libraries: Vec::new(), state: State::Wanted }
    }

    pub fn inherited(&self, pid: u32, born_ns: u64) -> Self {
        let mapped = self.libraries.iter().filter(|library| library.mapped_ns.is_some());
        let libraries =
            mapped.map(|library| Library { binary: library.binary.clone(), mapped_ns: Some(born_ns), probed: None });
        Self { pid, anchor: pid, libraries: libraries.collect(), state: State::Awaited }
    }

    pub fn anchor(&self) -> u32 {
        self.anchor
    }

    pub fn anchor_on(&mut self, thread: u32) {
        self.anchor = thread;
    }

    /// Until then the loader is still at work, and more allocators may come before any code runs.
    pub fn has_libc(&self) -> bool {
        self.libraries.iter().any(|library| library.mapped_ns.is_some() && library.binary.has_libc())
    }

    pub fn expect_exec(&mut self) {
        self.libraries.iter_mut().for_each(|library| library.mapped_ns = None);
        if self.state != State::Resting {
            self.state = State::Awaited;
        }
    }

    pub fn give_up(&mut self) {
        self.state = State::Impossible;
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.state, State::Probed | State::Resting | State::Impossible)
    }

    pub fn is_resting(&self) -> bool {
        self.state == State::Resting
    }

    pub fn has_probes(&self) -> bool {
        self.libraries.iter().any(|library| library.probed.is_some())
    }

    /// Returns whether calls of it can go unseen, though the process counts as probed.
    pub fn library_mapped(&mut self, binary: &Arc<Binary>, time_ns: u64, shared: &SharedProbes) -> bool {
        let index =
            self.libraries.iter().position(|library| Arc::ptr_eq(&library.binary, binary)).unwrap_or_else(|| {
                self.libraries.push(Library { binary: binary.clone(), mapped_ns: None, probed: None });
                self.libraries.len() - 1
            });
        self.share(shared);
        let library = &mut self.libraries[index];
        library.mapped_ns.get_or_insert(time_ns);
        self.state == State::Probed && library.probed.is_none()
    }

    pub fn take_links(&mut self) -> Links {
        self.libraries.iter_mut().filter_map(|library| library.probed.take()).map(|(links, _)| links).collect()
    }

    /// Takes note of the probes that are set for everyone.
    fn share(&mut self, shared: &SharedProbes) {
        for library in self.libraries.iter_mut().filter(|library| library.probed.is_none()) {
            let found = shared.everyone.iter().flatten().find(|(binary, ..)| Arc::ptr_eq(binary, &library.binary));
            library.probed = found.map(|&(_, _, since_ns)| (Links::default(), since_ns));
        }
    }

    fn attach(&mut self, kernel: &mut Kernel, shared: &mut SharedProbes) -> Result<()> {
        self.share(shared);
        let scope = match shared.everyone {
            Some(_) => Scope::Everyone,
            None if self.anchor == self.pid => Scope::Process(self.pid),
            None => Scope::ProcessOf(self.anchor),
        };
        self.drop_doubles();
        for library in self.libraries.iter_mut().filter(|library| library.probed.is_none()) {
            let Binary { path, image, .. } = &*library.binary;
            if image.may_be_copied_up() {
                bail!("{}", copied_up(path));
            }
            if shared.everyone.iter().flatten().any(|(other, ..)| other.image.may_be_same_as(image)) {
                bail!("several overlays may share {path}; leave out --gapless, or run alloctop as root on the host");
            }
            let links = kernel.probe_allocator(&library.binary.image.open_path(), probes_of(&library.binary), scope)?;
            shared.any_set = true;
            match &mut shared.everyone {
                Some(files) => files.push((library.binary.clone(), links, now_ns())),
                None => library.probed = Some((links, now_ns())),
            }
        }
        Ok(())
    }

    /// Forgets a file from before the exec that may be one that it maps now, or that can no longer be probed. Its
    /// probes are closed here and now, since they must be gone before the others are set.
    fn drop_doubles(&mut self) {
        let mapped: Vec<_> =
            self.libraries.iter().filter(|it| it.mapped_ns.is_some()).map(|it| it.binary.clone()).collect();
        self.libraries.retain(|library| {
            let image = &library.binary.image;
            library.mapped_ns.is_some()
                || !(image.may_be_copied_up() || mapped.iter().any(|other| other.image.may_be_same_as(image)))
        });
    }

    /// Has the calls of a resting process counted for as long as the links live.
    pub fn count_calls(&self, kernel: &mut Kernel) -> Option<Links> {
        let scope = if self.anchor == self.pid { Scope::Process(self.pid) } else { Scope::ProcessOf(self.anchor) };
        let mapped = self.libraries.iter().filter(|it| it.mapped_ns.is_some()).map(|it| &it.binary);
        let mut count = |binary: &Binary| kernel.count_calls(&binary.image.open_path(), probes_of(binary), scope).ok();
        mapped
            .map(|binary| Some(&**binary).filter(|it| !it.image.may_be_copied_up()))
            .map(|it| it.and_then(&mut count))
            .collect()
    }

    /// When its calls began to be seen, and whether any could have been made before that.
    fn probed_since(&self) -> Option<(u64, bool)> {
        let mapped = || self.libraries.iter().filter(|library| library.mapped_ns.is_some());
        let mapped_ns = mapped().filter_map(|library| library.mapped_ns).max().filter(|_| self.has_libc())?;
        let probed_ns = mapped().try_fold(0, |latest, library| Some(library.probed.as_ref()?.1.max(latest)))?;
        Some((mapped_ns.max(probed_ns), probed_ns > mapped_ns))
    }
}

impl SharedProbes {
    pub fn new(gapless: bool) -> Self {
        Self { everyone: gapless.then(Vec::new), inherited: Vec::new(), swept_ns: 0, any_set: false }
    }

    pub fn note_inherited(&mut self, from: &Probing) {
        for library in from.libraries.iter().filter(|_| self.any_set && self.everyone.is_none()) {
            if !self.inherited.iter().any(|binary| Arc::ptr_eq(binary, &library.binary)) {
                self.inherited.push(library.binary.clone());
            }
        }
    }

    pub fn is_gapless(&self) -> bool {
        self.everyone.is_some()
    }

    pub fn take_links(&mut self) -> Links {
        self.everyone.iter_mut().flat_map(std::mem::take).map(|(_, links, _)| links).collect()
    }
}

impl Follower {
    pub(super) fn set_probes(&mut self, serial: u32) -> Option<()> {
        let probing = &mut self.processes.get_mut(&serial)?.probing;
        if matches!(probing.state, State::Impossible | State::Resting) {
            return None;
        }
        if let Err(error) = probing.attach(&mut self.kernel, &mut self.shared) {
            let (pid, anchor, was_probed) = (probing.pid, probing.anchor, probing.state == State::Probed);
            // The thread went while the probes were being set through it, and another will do.
            if !self.shared.is_gapless() && !target::thread_lives(anchor) && target::living_thread(pid).is_some() {
                return self.thread_exited(serial, anchor, now_ns());
            }
            probing.give_up();
            self.shared.note_inherited(probing);
            if was_probed {
                self.tell(serial, now_ns(), Change::Incomplete);
            }
            if target::living_thread(pid).is_some() {
                self.notice(format!("allocator calls of some processes are not traced: {}", error.root_cause()));
            }
        }
        Some(())
    }

    /// Tells from when the process's calls are seen, if they are by now.
    pub(super) fn announce_probes(&mut self, serial: u32) -> Option<()> {
        let probing = &mut self.processes.get_mut(&serial)?.probing;
        probing.share(&self.shared);
        let (time_ns, late) = probing.probed_since().filter(|_| !probing.is_settled())?;
        let after_gap = late && probing.state == State::Awaited && self.held != Some(probing.pid);
        probing.state = State::Probed;
        self.tell(serial, time_ns, Change::Probed { after_gap });
        Some(())
    }

    /// Takes its probes away until [`Self::wake`].
    pub(super) fn rest(&mut self, serial: u32, time_ns: u64) -> Option<()> {
        let probing = &mut self.processes.get_mut(&serial)?.probing;
        if matches!(probing.state, State::Impossible | State::Resting) {
            return None;
        }
        if !probing.has_probes() && probing.state == State::Awaited {
            self.shared.note_inherited(probing);
        }
        probing.state = State::Resting;
        self.kernel.prober.close(probing.take_links());
        self.tell(serial, time_ns, Change::Unprobed);
        Some(())
    }

    pub(super) fn wake(&mut self, serial: u32) -> Option<()> {
        let probing = &mut self.processes.get_mut(&serial)?.probing;
        probing.is_resting().then(|| {
            probing.state = State::Wanted;
            self.unprobed.push_back(serial);
        })
    }

    pub(super) fn thread_exited(&mut self, serial: u32, thread: u32, time_ns: u64) -> Option<()> {
        let probing = &mut self.processes.get_mut(&serial)?.probing;
        if probing.anchor != thread {
            return None;
        }
        probing.anchor = target::living_thread(probing.pid).unwrap_or(probing.pid);
        if self.shared.everyone.is_some() {
            return None;
        }
        self.kernel.prober.close(probing.take_links());
        self.unprobed.push_back(serial);
        if probing.state == State::Probed {
            probing.state = State::Wanted;
            self.tell(serial, time_ns, Change::Unprobed);
        }
        Some(())
    }

    /// One sweep serves all the children born since the last.
    pub(super) fn clear_inherited_probes(&mut self) {
        const SWEEP_EVERY_NS: u64 = 100_000_000;
        if self.shared.inherited.is_empty() || now_ns() < self.shared.swept_ns + SWEEP_EVERY_NS {
            return;
        }
        self.shared.swept_ns = now_ns();
        for binary in std::mem::take(&mut self.shared.inherited) {
            self.kernel.clear_inherited_probes(&binary.image.open_path(), probes_of(&binary));
        }
    }

    /// Whether the process is probed, or never will be.
    pub fn is_settled(&self, pid: u32) -> bool {
        self.processes.values().filter(|process| process.pid == pid).all(|process| process.probing.is_settled())
    }
}
