//! Which probes one process has, and from when its calls can be trusted.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::binary::Binary;
use crate::bpf::{Links, Prober, Scope};
use crate::os::clock::now_ns;

/// A file with an allocator that a process has mapped, or is likely to map again after an exec.
struct Library {
    binary: Arc<Binary>,
    mapped_ns: Option<u64>,
    /// Probes belong to a file and a process, so they outlast an exec.
    probed: Option<(Links, u64)>,
}

pub struct Attachment {
    pub pid: u32,
    /// The thread that the probes were set through; they stop working when it exits.
    pub anchor: u32,
    libraries: Vec<Library>,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Since its birth or exec, so that the wait is a gap.
    Awaited,
    /// Since we came to it, or since its probes stopped working.
    Wanted,
    Probed,
    /// Between windows, or in light mode.
    Paused,
    Impossible,
}

/// The probes that belong to no one process.
pub struct SharedProbes {
    /// With `--gapless`: the files that are probed for everyone, and since when.
    everyone: Option<Vec<(Arc<Binary>, Links, u64)>>,
    /// Files whose breakpoints a process may have inherited that we do not probe.
    inherited: Vec<Arc<Binary>>,
    swept_ns: u64,
    /// Until some process has been probed, there is nothing to inherit.
    any_set: bool,
}

impl Attachment {
    pub fn adopted(pid: u32) -> Self {
        Self { pid, anchor: pid, libraries: Vec::new(), state: State::Wanted }
    }

    pub fn inherited(&self, pid: u32, born_ns: u64) -> Self {
        let libraries = self.mapped().map(|library| Library {
            binary: library.binary.clone(),
            mapped_ns: Some(born_ns),
            probed: None,
        });
        Self { pid, anchor: pid, libraries: libraries.collect(), state: State::Awaited }
    }

    fn mapped(&self) -> impl Iterator<Item = &Library> {
        self.libraries.iter().filter(|library| library.mapped_ns.is_some())
    }

    /// Until then the loader is still at work, and more allocators may come before any code runs.
    pub fn has_libc(&self) -> bool {
        self.mapped().any(|library| library.binary.has_libc())
    }

    pub fn expect_exec(&mut self) {
        self.libraries.iter_mut().for_each(|library| library.mapped_ns = None);
        if self.state != State::Paused {
            self.state = State::Awaited;
        }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.state, State::Probed | State::Paused | State::Impossible)
    }

    pub fn is_paused(&self) -> bool {
        self.state == State::Paused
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
    pub fn share(&mut self, shared: &SharedProbes) {
        for library in self.libraries.iter_mut().filter(|library| library.probed.is_none()) {
            let found = shared.everyone.iter().flatten().find(|(binary, ..)| Arc::ptr_eq(binary, &library.binary));
            library.probed = found.map(|&(_, _, since_ns)| (Links::default(), since_ns));
        }
    }

    pub fn attach(&mut self, prober: &mut Prober, shared: &mut SharedProbes) -> Result<()> {
        self.share(shared);
        let scope = if shared.is_gapless() { Scope::Everyone } else { self.scope() };
        self.drop_duplicates();
        for library in self.libraries.iter_mut().filter(|library| library.probed.is_none()) {
            let (image, path) = (&library.binary.image, &library.binary.image.path);
            if image.may_be_copied_up() {
                bail!("{}", copied_up(path));
            }
            if shared.everyone.iter().flatten().any(|(other, ..)| other.image.may_be_same_as(image)) {
                bail!("several overlays may share {path}; leave out --gapless, or run alloctop as root on the host");
            }
            let links = prober.probe_allocator(&image.open_path(), library.binary.probes(), scope)?;
            shared.any_set = true;
            match &mut shared.everyone {
                Some(files) => files.push((library.binary.clone(), links, now_ns())),
                None => library.probed = Some((links, now_ns())),
            }
        }
        Ok(())
    }

    pub fn scope(&self) -> Scope {
        if self.anchor == self.pid { Scope::Process(self.pid) } else { Scope::ProcessOf(self.anchor) }
    }

    /// Forgets a file from before the exec that may be one that it maps now, or that can no longer be probed. Its
    /// probes are closed here and now, since they must be gone before the others are set.
    fn drop_duplicates(&mut self) {
        let mapped: Vec<_> = self.mapped().map(|it| it.binary.clone()).collect();
        self.libraries.retain(|library| {
            let image = &library.binary.image;
            library.mapped_ns.is_some()
                || !(image.may_be_copied_up() || mapped.iter().any(|other| other.image.may_be_same_as(image)))
        });
    }

    /// Has the calls of a paused process counted for as long as the links live.
    pub fn count_calls(&self, prober: &mut Prober) -> Option<Links> {
        let count = |Library { binary, .. }: &Library| {
            let path = (!binary.image.may_be_copied_up()).then(|| binary.image.open_path())?;
            prober.count_calls(&path, binary.probes(), self.scope()).ok()
        };
        self.mapped().map(count).collect()
    }

    /// When its calls began to be seen, and whether any could have been made before that.
    pub fn probed_since(&self) -> Option<(u64, bool)> {
        let mapped_ns = self.mapped().filter_map(|library| library.mapped_ns).max().filter(|_| self.has_libc())?;
        let probed_ns = self.mapped().try_fold(0, |latest, library| Some(library.probed.as_ref()?.1.max(latest)))?;
        Some((mapped_ns.max(probed_ns), probed_ns > mapped_ns))
    }
}

impl SharedProbes {
    pub fn new(gapless: bool) -> Self {
        Self { everyone: gapless.then(Vec::new), inherited: Vec::new(), swept_ns: 0, any_set: false }
    }

    pub fn note_inherited(&mut self, from: &Attachment) {
        for library in from.libraries.iter().filter(|_| self.any_set && self.everyone.is_none()) {
            if !self.inherited.iter().any(|binary| Arc::ptr_eq(binary, &library.binary)) {
                self.inherited.push(library.binary.clone());
            }
        }
    }

    /// One sweep serves all the children born since the last.
    pub fn clear_inherited(&mut self, prober: &mut Prober) {
        const SWEEP_EVERY_NS: u64 = 100_000_000;
        if self.inherited.is_empty() || now_ns() < self.swept_ns + SWEEP_EVERY_NS {
            return;
        }
        self.swept_ns = now_ns();
        for binary in std::mem::take(&mut self.inherited) {
            prober.clear_inherited_probes(&binary.image.open_path(), binary.probes());
        }
    }

    pub fn is_gapless(&self) -> bool {
        self.everyone.is_some()
    }

    pub fn take_links(&mut self) -> Links {
        self.everyone.iter_mut().flat_map(std::mem::take).map(|(_, links, _)| links).collect()
    }
}

pub fn copied_up(path: &str) -> String {
    format!(
        "{path} was changed on an overlay while in use, and the old file cannot be reached for its calls and names; \
         run alloctop as root on the host"
    )
}
