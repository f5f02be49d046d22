//! Which files each process has mapped: it finds the allocators to probe, and the interpreter whose frames to read.

mod allocators;
mod files;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use allocators::{AllocatorFiles, sort_by_precedence};
use alloctop_core::model::{Allocator, Mode};
use alloctop_ebpf::lifecycle::{CodeEvent, ProcessEvent};
use alloctop_ebpf::python::Text;
pub use files::Files;
use files::OpenFailure;
use foldhash::HashMap;

use crate::binary::{Binary, MappedCode};
use crate::bpf::PythonMap;
use crate::ledger::Event;
use crate::lifecycle::{Change, Emitter, LifecycleEvent};
use crate::os::privileges::{CHECKPOINT_RESTORE, SYS_PTRACE};
use crate::probes::{Scheduler, copied_up};
use crate::runtimes::cpython::{Instances, PythonText, is_named_like_python};

/// A loader takes milliseconds, unless its files are on a slow file system.
const LONGEST_LOADING_NS: u64 = 3_000_000_000;

pub struct Inventory {
    files: Files,
    processes: HashMap<u32, Loaded>,
    python_map: PythonMap,
    /// A cgroup or the whole machine is traced.
    is_for_a_group: bool,
    events: Emitter,
}

/// What one process has loaded since its last exec.
#[derive(Clone, Default)]
struct Loaded {
    pid: u32,
    image: u32,
    allocators: AllocatorFiles,
    pythons: Instances,
    /// When to look whether its loader has mapped a C library.
    libc_due_ns: Option<u64>,
}

impl Loaded {
    fn nothing(pid: u32, event: &ProcessEvent) -> Self {
        Self { pid, image: event.image, libc_due_ns: Some(event.time_ns + LONGEST_LOADING_NS), ..Self::default() }
    }
}

impl Inventory {
    pub fn new(python_map: PythonMap, is_for_a_group: bool, events: Emitter) -> Self {
        Self { files: Files::default(), processes: HashMap::default(), python_map, is_for_a_group, events }
    }

    pub fn allocators(&self, serial: u32) -> Vec<Allocator> {
        self.processes.get(&serial).map(|process| process.allocators.allocators()).unwrap_or_default()
    }

    /// A forked process has all that its parent has.
    pub fn add(&mut self, born: &ProcessEvent) {
        let process = match self.processes.get(&born.parent) {
            Some(parent) => Loaded { pid: born.pid, image: born.image, libc_due_ns: None, ..parent.clone() },
            None => Loaded::nothing(born.pid, born),
        };
        if process.allocators.is_incomplete {
            self.events.account(born.process, born.time_ns, Event::Incomplete);
        }
        // The kernel copies the parent's, but that may not have been set when the fork happened.
        if let Some(layout) = process.pythons.layout() {
            self.python_map.insert(born.image, layout);
        }
        self.processes.insert(born.process, process);
    }

    pub fn executed(&mut self, exec: &ProcessEvent) {
        if let Some(pid) = self.remove(exec.process) {
            self.processes.insert(exec.process, Loaded::nothing(pid, exec));
        }
    }

    /// Returns its pid.
    pub fn remove(&mut self, serial: u32) -> Option<u32> {
        let process = self.processes.remove(&serial)?;
        if process.pythons.layout().is_some() {
            self.python_map.remove(process.image);
        }
        Some(process.pid)
    }

    /// Adds the code that a process had mapped before we looked. `thread` is a living one of its threads.
    pub fn scan(&mut self, serial: u32, thread: u32, time_ns: u64, probes: &mut Scheduler) {
        // Python comes first: faults and system calls are traced already, and a large job's libraries take seconds.
        let is_likely = |path: &Path| is_named_like_python(&path.to_string_lossy().replace("/libpython", "/python"));
        for code in self.files.scan_only(thread, is_likely).unwrap_or_default() {
            self.note_python(serial, &code, probes);
        }
        let mut found = self.files.scan(thread).unwrap_or_default();
        let lacks_libc = !found.iter().any(|code| is_libc_to_probe(&code.binary)) && !self.is_held(serial, probes);
        let program = lacks_libc.then(|| self.files.executable(thread)).flatten();
        let is_whole = self.check_files(serial, time_ns);
        sort_by_precedence(thread, &mut found);
        found.into_iter().for_each(|code| self.add_code(serial, time_ns, code, probes));
        probes.attacher.set_anchor(serial, thread);
        if is_whole && let Some((path, program)) = program {
            self.check_program(serial, &path, program.as_deref(), probes);
        }
    }

    pub fn code_mapped(&mut self, event: &CodeEvent, path: &Path, probes: &mut Scheduler) {
        let Some(thread) = probes.attacher.get(event.process).map(|it| it.anchor) else { return };
        let mapped = self.files.mapped(thread, event, path);
        self.check_files(event.process, event.time_ns);
        mapped.into_iter().for_each(|code| self.add_code(event.process, event.time_ns, code, probes));
    }

    pub fn program_loaded(&mut self, event: &CodeEvent, path: &Path, probes: &mut Scheduler) {
        let Some(thread) = probes.attacher.get(event.process).map(|it| it.anchor) else { return };
        let mapped = self.files.program(thread, event, path);
        let is_whole = self.check_files(event.process, event.time_ns);
        let program = mapped.first().map(|code| code.binary.clone());
        mapped.into_iter().for_each(|code| self.add_code(event.process, event.time_ns, code, probes));
        if is_whole {
            self.check_program(event.process, path, program.as_deref(), probes);
        }
    }

    pub fn python_text(&self, header: Text, bytes: Vec<u8>) {
        let unread_in = self.processes.get(&header.process).filter(|_| header.width == 0);
        let from_file = unread_in.and_then(|process| process.pythons.text_from_file(header));
        self.events.emit(LifecycleEvent::PythonText(from_file.unwrap_or(PythonText { header, bytes })));
    }

    /// Says so if a process still lacks a C library, or a Python whose frames can be read.
    pub fn audit(&mut self, serial: u32, program: &str, time_ns: u64, probes: &mut Scheduler) {
        let Some(process) = self.processes.get_mut(&serial) else { return };
        let is_due =
            probes.mode_of(serial) != Mode::Light && process.libc_due_ns.take_if(|it| *it <= time_ns).is_some();
        // A file that could not be opened or probed has a notice of its own.
        if is_due && !probes.attacher.get(serial).is_some_and(|it| it.has_libc()) && !process.allocators.is_incomplete {
            self.events.notice(format!(
                "{program} has not loaded a C library that alloctop knows; until it does, only its mappings are traced"
            ));
        }
        self.update_pythons(serial, probes, |pythons, pid, notice| pythons.audit(pid, program, notice));
    }

    pub fn audit_python_map(&mut self) {
        if self.python_map.was_full {
            self.events.notice("some stacks lack their Python frames: too many interpreters were alive at once");
        }
        self.python_map.retry_waiting();
    }

    fn is_held(&self, serial: u32, probes: &Scheduler) -> bool {
        self.processes.get(&serial).is_some_and(|process| probes.attacher.held == Some(process.pid))
    }

    fn add_code(&mut self, serial: u32, time_ns: u64, code: MappedCode, probes: &mut Scheduler) {
        self.note_python(serial, &code, probes);
        self.note_allocators(serial, time_ns, &code.binary, probes);
        if !code.binary.device_probes.is_empty() {
            probes.device_library_mapped(serial, &code.binary);
        }
        self.events.change(serial, time_ns, Change::Mapped(code));
    }

    fn note_python(&mut self, serial: u32, MappedCode { binary, bias, .. }: &MappedCode, probes: &mut Scheduler) {
        self.update_pythons(serial, probes, |pythons, pid, notice| {
            pythons.code_mapped(pid, &binary.image, *bias, binary.interpreter.as_ref(), notice);
        });
    }

    /// Tells the eBPF side if `update` has chosen another interpreter.
    fn update_pythons(
        &mut self,
        serial: u32,
        probes: &mut Scheduler,
        update: impl FnOnce(&mut Instances, u32, &dyn Fn(String)),
    ) {
        let Some(process) = self.processes.get_mut(&serial) else { return };
        let before = process.pythons.layout();
        update(&mut process.pythons, process.pid, &|text| self.events.notice(text));
        if let Some(layout) = process.pythons.layout().filter(|&layout| Some(layout) != before) {
            self.python_map.insert(process.image, layout);
            probes.note_python(serial);
        }
    }

    fn note_allocators(&mut self, serial: u32, time_ns: u64, binary: &Arc<Binary>, probes: &mut Scheduler) {
        let is_held = self.is_held(serial, probes);
        let (Some(found), Some(process)) = (&binary.allocators, self.processes.get_mut(&serial)) else { return };
        let is_new = process.allocators.insert(binary);
        let is_probed = !found.probes.is_empty() && is_new.is_some();
        let is_late = is_probed && probes.attacher.library_mapped(serial, binary, time_ns);
        let path = &binary.image.path;
        let notice = if found.is_incomplete || is_new.is_none() {
            process.allocators.is_incomplete = true;
            Some(format!("{path} has a malloc of its own, whose calls are not traced; its memory shows as mappings"))
        } else {
            (is_late && !is_held).then(|| format!("{path} was loaded while traced, so its first calls may be missing"))
        };
        if is_new == Some(true) {
            self.events.change(serial, time_ns, Change::Allocators(process.allocators.allocators()));
        }
        if let Some(notice) = notice {
            self.events.account(serial, time_ns, Event::Incomplete);
            self.events.notice(notice);
        }
        if is_probed {
            probes.attacher.announce(serial);
        }
    }

    /// Whether all its files could be opened just now. One that could not may hold an allocator.
    fn check_files(&mut self, serial: u32, time_ns: u64) -> bool {
        let Some(failure) = self.files.failure.take() else { return true };
        if let Some(process) = self.processes.get_mut(&serial) {
            process.allocators.is_incomplete = true;
            self.events.account(serial, time_ns, Event::Incomplete);
            self.events.notice(explain(&failure));
        }
        false
    }

    /// Gives up on a process until its next exec, if its program will never have calls to probe. What it has mapped
    /// cannot decide that, since we may come to it at any point of an exec. `program` is `None` unless it is a 64-bit
    /// one.
    fn check_program(&mut self, serial: u32, path: &Path, program: Option<&Binary>, probes: &mut Scheduler) {
        let is_loader = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-"));
        if program.is_some_and(|program| is_loader || program.image.loader.is_some() || is_libc_to_probe(program)) {
            return;
        }
        let Some(process) = self.processes.get_mut(&serial) else { return };
        probes.attacher.give_up(serial);
        process.libc_due_ns = None;
        // Among all of a machine's processes, many are like that, and in light mode it changes nothing.
        if !self.is_for_a_group || probes.mode_of(serial) != Mode::Light {
            self.events.notice(format!(
                "{} has no 64-bit C library with symbols, so its allocator calls are not traced; only mappings are",
                path.display()
            ));
        }
    }
}

fn is_libc_to_probe(binary: &Binary) -> bool {
    binary.has_libc() && !binary.probes().is_empty()
}

fn explain(failure: &OpenFailure) -> String {
    match failure {
        OpenFailure::OutOfDescriptors => {
            "too many open files, so some calls and names are missing; raise `ulimit -Hn`".into()
        }
        OpenFailure::ProcessDenied => format!(
            "alloctop may not look into some processes, so their calls and names are missing; {}",
            if SYS_PTRACE.is_held() { "a security module forbids it" } else { "it needs CAP_SYS_PTRACE" }
        ),
        OpenFailure::FileDenied(path) => format!(
            "{} is deleted or closed to alloctop, so its calls and names are missing; it needs CAP_DAC_READ_SEARCH{}",
            path.display(),
            if CHECKPOINT_RESTORE.is_held() { "" } else { " and CAP_CHECKPOINT_RESTORE" }
        ),
        OpenFailure::CopiedUp(path) => copied_up(&path.to_string_lossy()) + ", or restart the job",
    }
}
