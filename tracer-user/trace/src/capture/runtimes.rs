//! Chooses whose frames are read among a process's copies of the Python runtime, and says why a Python has none.
//!
//! A statically linked interpreter gets a second copy with any extension that is linked against libpython. That one
//! is never started, so the copy to read is the one that has threads.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use alloctop_ebpf::python::PythonLayout;

use super::files::MappedCode;
use super::follower::Follower;
use super::target;

/// A host may load and unload a runtime without end, each time at another address.
const MOST_COPIES: usize = 8;
/// Audits in a row without a running interpreter, before that is not put down to its start or its exit.
const MOST_IDLE_LOOKS: u8 = 4;

#[derive(Clone, Default)]
pub(super) struct Runtimes {
    /// The program's own comes first, since its symbols take precedence.
    copies: Vec<MappedCode>,
    idle_looks: u8,
    /// A copy was seen to run, or there has been a notice.
    is_settled: bool,
}

pub(super) fn layout_at(code: &MappedCode) -> Option<PythonLayout> {
    let layout = *code.binary.interpreter.as_ref()?.layout.as_ref().ok()?;
    Some(PythonLayout { runtime: layout.runtime.wrapping_add(code.bias), ..layout })
}

impl Follower {
    /// Faults and system calls are traced already, and reading all of a large job's libraries takes seconds.
    pub(super) fn find_python_first(&mut self, serial: u32, thread: u32) {
        let is_likely = |path: &Path| is_named_like_python(&path.to_string_lossy().replace("/libpython", "/python"));
        for code in self.files.scan_only(thread, is_likely).unwrap_or_default() {
            self.python_mapped(serial, &code);
        }
    }

    /// Takes in any code: an import is also the first sign that a copy has been started.
    pub(super) fn python_mapped(&mut self, serial: u32, code: &MappedCode) -> Option<()> {
        let process = self.processes.get_mut(&serial)?;
        let runtimes = &mut process.runtimes;
        if code.binary.interpreter.is_some() {
            runtimes.copies.retain(|copy| copy.bias != code.bias);
            if runtimes.copies.len() == MOST_COPIES {
                runtimes.copies.remove(1);
            }
            runtimes.copies.insert(if code.binary.image.is_program { 0 } else { runtimes.copies.len() }, code.clone());
            runtimes.is_settled = false;
            // A process may be gone by the next audit.
            if let Some(text) = unsupported(code).filter(|_| process.python.is_none()) {
                self.notice(text);
            }
        } else if runtimes.copies.len() < 2 || runtimes.is_settled {
            return None;
        }
        self.choose_runtime(serial).map(drop)
    }

    pub(super) fn audit_python(&mut self, serial: u32) -> Option<()> {
        let process = self.processes.get(&serial)?;
        let program = process.command.split(' ').next().unwrap_or_default();
        let copies = &process.runtimes.copies;
        let is_python = is_named_like_python(program) || copies.first().is_some_and(|it| it.binary.image.is_program);
        // One that has several may finish one and start another.
        if copies.len() < 2 && (process.runtimes.is_settled || !is_python) {
            return None;
        }
        let program = program.to_owned();
        let is_idle = self.choose_runtime(serial)?;
        let runtimes = &mut self.processes.get_mut(&serial)?.runtimes;
        runtimes.idle_looks = if is_idle { runtimes.idle_looks.saturating_add(1) } else { 0 };
        if runtimes.idle_looks < MOST_IDLE_LOOKS || std::mem::replace(&mut runtimes.is_settled, true) {
            return None;
        }
        let text = match runtimes.copies.first() {
            _ if let Some(text) = runtimes.copies.iter().find_map(unsupported) => text,
            None => format!(
                "{program} has no CPython that alloctop can find by its symbols, so its stacks are native only; it \
                 reads the usual builds of CPython 3.9 to 3.14"
            ),
            Some(first) => format!(
                "no thread was found in the Python of {}: it has not been started, or its build has moved its fields; \
                 until one is found, its stacks are native only",
                first.binary.path
            ),
        };
        self.notice(text);
        Some(())
    }

    /// Returns whether no copy has threads, unless the process's memory is closed to us.
    fn choose_runtime(&mut self, serial: u32) -> Option<bool> {
        let process = self.processes.get_mut(&serial)?;
        let memory = target::living_thread(process.pid).and_then(|it| File::open(format!("/proc/{it}/mem")).ok());
        let readable = || process.runtimes.copies.iter().filter_map(|copy| Some((copy, layout_at(copy)?)));
        let running: Vec<_> =
            readable().filter(|(_, it)| memory.as_ref().is_some_and(|m| has_threads(m, it))).collect();
        let present = process.python.as_ref().and_then(layout_at).map(|layout| layout.runtime);
        let is_present = |(_, layout): &(_, PythonLayout)| Some(layout.runtime) == present;
        // The present one stays while it runs, and after it has finished.
        let chosen = (running.iter().copied().find(is_present).or(running.first().copied()))
            .or_else(|| readable().find(is_present))
            .or_else(|| readable().next());
        let unread = chosen.and_then(|(chosen, _)| running.iter().find(|(other, _)| other.bias != chosen.bias));
        let text = chosen.zip(unread).map(|((chosen, _), (other, _))| {
            let (chosen, other) = (&chosen.binary.path, &other.binary.path);
            format!("two Pythons run in one process; the frames of {chosen} are read, and those of {other} are not")
        });
        let is_idle = running.is_empty();
        if let Some((code, layout)) = chosen.filter(|it| !is_present(it)) {
            self.kernel.set_python(process.image, Some(layout));
            process.python = Some(code.clone());
        }
        process.runtimes.is_settled |= !is_idle;
        text.into_iter().for_each(|text| self.notice(text));
        memory.map(|_| is_idle)
    }
}

fn has_threads(memory: &File, layout: &PythonLayout) -> bool {
    let pointer = |base: u64, offset: u32| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, base.checked_add(offset.into())?).ok()?;
        Some(u64::from_ne_bytes(bytes)).filter(|&address| address != 0)
    };
    // The main interpreter is the last, and the others may have no thread for a while.
    let first = pointer(layout.runtime, layout.runtime_interpreters);
    let interpreters = std::iter::successors(first, |&interpreter| pointer(interpreter, layout.interpreter_next));
    interpreters.take(1024).any(|interpreter| pointer(interpreter, layout.interpreter_threads).is_some())
}

fn unsupported(code: &MappedCode) -> Option<String> {
    let which = code.binary.interpreter.as_ref()?.layout.as_ref().err()?;
    Some(format!(
        "{} is {which}, whose frames alloctop cannot read, so its stacks are native only; it reads the usual builds \
         of CPython 3.9 to 3.14",
        code.binary.path
    ))
}

fn is_named_like_python(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    let stem = name.split(|it: char| it.is_ascii_digit()).next().unwrap_or_default();
    ["python", "pypy", "graalpy"].contains(&stem)
}
