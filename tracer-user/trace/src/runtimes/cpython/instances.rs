//! Chooses whose frames are read among a process's copies of the Python runtime, and says why a Python has none.
//!
//! A statically linked interpreter gets a second copy with any extension that is linked against libpython. That one
//! is never started, so the copy to read is the one that has threads.

use std::fs::File;
use std::sync::Arc;

use alloctop_ebpf::python::{PythonLayout, Text};

use super::code::PythonText;
use super::interpreter::{Interpreter, static_text};
use crate::elf::Image;
use crate::os::process::{living_thread, read_word};

/// A host may load and unload a runtime without end, each time at another address.
const MAX_COPIES: usize = 8;
/// Audits in a row without a running interpreter, before that is not put down to its start or its exit.
const MAX_IDLE_AUDITS: u8 = 4;
const NATIVE_ONLY: &str = "so its stacks are native only; it reads CPython 3.9 to 3.14";

/// One copy of the runtime, at its addresses in one process.
#[derive(Clone)]
struct Instance {
    image: Arc<Image>,
    bias: u64,
    layout: Result<PythonLayout, String>,
}

/// Those of one process.
#[derive(Clone, Default)]
pub struct Instances {
    /// The program's own comes first, since its symbols take precedence.
    copies: Vec<Instance>,
    /// The one whose frames are read.
    chosen: Option<Instance>,
    idle_audits: u8,
    /// A copy was seen to run, or there has been a notice.
    is_settled: bool,
}

impl Instances {
    /// That of the copy whose frames are read.
    pub fn layout(&self) -> Option<PythonLayout> {
        self.chosen.as_ref()?.layout.as_ref().ok().copied()
    }

    /// For any code, with an interpreter or without: an import is also the first sign that a copy has been started.
    pub fn code_mapped(
        &mut self,
        pid: u32,
        image: &Arc<Image>,
        bias: u64,
        interpreter: Option<&Interpreter>,
        notice: &dyn Fn(String),
    ) {
        if let Some(interpreter) = interpreter {
            let layout =
                interpreter.layout.clone().map(|it| PythonLayout { runtime: it.runtime.wrapping_add(bias), ..it });
            let copy = Instance { image: image.clone(), bias, layout };
            // A process may be gone by the next audit.
            if let Some(text) = unsupported(&copy).filter(|_| self.chosen.is_none()) {
                notice(text);
            }
            self.copies.retain(|copy| copy.bias != bias);
            if self.copies.len() == MAX_COPIES {
                self.copies.remove(1);
            }
            self.copies.insert(if image.is_program { 0 } else { self.copies.len() }, copy);
            self.is_settled = false;
        } else if self.copies.len() < 2 || self.is_settled {
            return;
        }
        self.choose(pid, notice);
    }

    pub fn audit(&mut self, pid: u32, program: &str, notice: &dyn Fn(String)) {
        let is_python = is_named_like_python(program) || self.copies.first().is_some_and(|it| it.image.is_program);
        // One that has several may finish one and start another.
        if self.copies.len() < 2 && (self.is_settled || !is_python) {
            return;
        }
        let Some(is_idle) = self.choose(pid, notice) else { return };
        self.idle_audits = if is_idle { self.idle_audits.saturating_add(1) } else { 0 };
        if self.idle_audits < MAX_IDLE_AUDITS || std::mem::replace(&mut self.is_settled, true) {
            return;
        }
        notice(match self.copies.first() {
            _ if let Some(text) = self.copies.iter().find_map(unsupported) => text,
            None => format!("{program} has no CPython that alloctop can find by its symbols, {NATIVE_ONLY}"),
            Some(first) => format!(
                "no thread was found in the Python of {}: it has not been started, or its build has moved its fields; \
                 until one is found, its stacks are native only",
                first.image.path
            ),
        });
    }

    /// Reads from the interpreter's file a text whose pages were not in memory.
    pub fn text_from_file(&self, header: Text) -> Option<PythonText> {
        let Instance { image, bias, .. } = self.chosen.as_ref()?;
        let (bytes, width) = static_text(image, &self.layout()?, header.part, header.object.wrapping_sub(*bias))?;
        Some(PythonText { header: Text { width, ..header }, bytes: bytes.into() })
    }

    /// Returns whether no copy has threads, unless the process's memory is closed to us.
    fn choose(&mut self, pid: u32, notice: &dyn Fn(String)) -> Option<bool> {
        let memory = living_thread(pid).and_then(|it| File::open(format!("/proc/{it}/mem")).ok());
        let readable = || self.copies.iter().filter_map(|copy| Some((copy, *copy.layout.as_ref().ok()?)));
        let running: Vec<_> =
            readable().filter(|(_, it)| memory.as_ref().is_some_and(|m| has_threads(m, it))).collect();
        let present = self.layout().map(|layout| layout.runtime);
        let is_present = |(_, layout): &(_, PythonLayout)| Some(layout.runtime) == present;
        // The present one stays while it runs, and after it has finished.
        let chosen = (running.iter().copied().find(is_present).or(running.first().copied()))
            .or_else(|| readable().find(is_present))
            .or_else(|| readable().next());
        if let Some((chosen, _)) = chosen
            && let Some((other, _)) = running.iter().find(|(other, _)| other.bias != chosen.bias)
        {
            let (chosen, other) = (&chosen.image.path, &other.image.path);
            notice(format!(
                "two Pythons run in one process; the frames of {chosen} are read, and those of {other} are not"
            ));
        }
        let is_idle = running.is_empty();
        if let Some((copy, _)) = chosen.filter(|it| !is_present(it)) {
            self.chosen = Some(copy.clone());
        }
        self.is_settled |= !is_idle;
        memory.map(|_| is_idle)
    }
}

fn has_threads(memory: &File, layout: &PythonLayout) -> bool {
    let pointer = |base: u64, offset: u32| read_word(memory, base.checked_add(offset.into())?).filter(|&it| it != 0);
    // The main interpreter is the last, and the others may have no thread for a while.
    let first = pointer(layout.runtime, layout.runtime_interpreters);
    let interpreters = std::iter::successors(first, |&interpreter| pointer(interpreter, layout.interpreter_next));
    interpreters.take(1024).any(|interpreter| pointer(interpreter, layout.interpreter_threads).is_some())
}

fn unsupported(copy: &Instance) -> Option<String> {
    let which = copy.layout.as_ref().err()?;
    Some(format!("{} is {which}, whose frames alloctop cannot read, {NATIVE_ONLY}", copy.image.path))
}

pub fn is_named_like_python(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    let stem = name.split(|it: char| it.is_ascii_digit()).next().unwrap_or_default();
    ["python", "pypy", "graalpy"].contains(&stem)
}
