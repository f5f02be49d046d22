//! The locals of frames, whether they run, are suspended or have finished.

use alloctop_ebpf::python::FIRST_MARKER_OWNER;
use foldhash::HashSet;

use super::Python;
use super::types::Kind;
use crate::os::memory::LINE;
use crate::runtimes::references::{Keys, Label, Reference};

const MAX_THREADS: usize = 1 << 16;
const MAX_FRAMES: usize = 1 << 18;
const MAX_DEPTH: usize = 4096;
const MAX_STACK_SLOTS: u64 = 1 << 16;
/// In a frame object since 3.11.
const OBJECT_FRAME: u32 = 24;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunningFrame {
    pub address: u64,
    pub code: u64,
}

impl Python<'_> {
    /// The frames of each thread, outermost first.
    pub fn threads(&self) -> Vec<Vec<RunningFrame>> {
        let (memory, layout, mut left) = (self.memory, self.layout, MAX_FRAMES);
        let firsts = self.interpreters().map(|it| memory.pointer(it, layout.interpreter_threads));
        let threads =
            firsts.flat_map(|first| std::iter::successors(first, |&it| memory.pointer(it, layout.thread_next)));
        let frames_of = |thread| {
            let has_cframe = matches!(layout.minor, 11 | 12);
            let holder = if has_cframe { memory.pointer(thread, layout.thread_cframe) } else { Some(thread) };
            let innermost = holder.and_then(|it| memory.pointer(it, layout.current_frame));
            let chain = std::iter::successors(innermost, |&it| memory.pointer(it, layout.frame_previous));
            let chain: Vec<_> = chain.take(left.min(MAX_DEPTH)).collect();
            left -= chain.len();
            let is_marker = |it| {
                layout.minor >= 12
                    && memory.field(it, layout.frame_entry).is_some_and(|it| it as u8 >= FIRST_MARKER_OWNER)
            };
            let frames = chain.into_iter().rev().filter(|&it| !is_marker(it));
            frames.filter_map(|address| Some(RunningFrame { address, code: self.code_of(address)? })).collect()
        };
        let mut threads: Vec<_> = threads.take(MAX_THREADS).map(frames_of).collect();
        threads.reverse();
        threads
    }

    /// Whether running frames are objects, which others may refer to.
    pub fn frames_are_objects(&self) -> bool {
        self.layout.minor < 11
    }

    fn code_of(&self, frame: u64) -> Option<u64> {
        self.untagged(self.memory.field(frame, self.layout.frame_code)?)
    }

    /// In 3.14 the low bits mark a borrowed reference, or a number that is no object.
    fn untagged(&self, slot: u64) -> Option<u64> {
        (slot & 3 != 3).then_some(slot & !1).filter(|&address| address != 0)
    }

    /// The references that a frame has both before and after their objects are read, which are then in the cache. A
    /// local that has been dropped meanwhile may point to an object of another thread, in the block that it had.
    pub fn running_frame(&mut self, frame: RunningFrame) -> Vec<Reference> {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        self.memory.forget_all();
        self.frame(frame.address, &mut before);
        for reference in &before {
            if let Reference::Object { address, .. } = reference {
                self.object(*address);
            }
        }
        // It may lie across two pages.
        [0, LINE as u64].into_iter().for_each(|offset| self.memory.forget(frame.address.wrapping_add(offset)));
        self.frame(frame.address, &mut after);
        let is_same_call = before.first() == after.first();
        let after: HashSet<_> = after.into_iter().collect();
        before.retain(|reference| is_same_call && after.contains(reference));
        before
    }

    fn frame(&mut self, frame: u64, out: &mut Vec<Reference>) -> Option<()> {
        let (memory, offsets, minor) = (self.memory, self.offsets, self.layout.minor);
        let code =
            self.code_of(frame).and_then(|code| self.object(code)).filter(|it| it.class.kind == Kind::Code)?.address;
        out.extend([Reference::to(code, Label::Hidden), Reference::Enter(Label::Frame(code))]);
        let (names, first) = (self.slot_names(code), frame.wrapping_add(offsets.frame_locals.into()));
        let room = (memory.field(code, offsets.code_stack_size)? & 0xffff_ffff).min(MAX_STACK_SLOTS);
        let (locals, top) = (names.len() as u64, memory.field(frame, offsets.frame_stack_top)?);
        // While a frame runs, the top of its stack is in a register.
        let used = match minor {
            9 | 14.. => Some(top.wrapping_sub(first) / 8),
            10 => u64::try_from(top as i32).ok().map(|depth| locals + depth),
            _ => u64::try_from(top as i32).ok(),
        };
        let used = used.filter(|&used| used <= locals + room);
        let mut slots = vec![0; used.unwrap_or(locals) as usize];
        memory.read(first, bytemuck::cast_slice_mut(&mut slots));
        let labels = names.into_iter().map(Label::Local).chain(std::iter::repeat(Label::Temporary));
        out.extend(
            slots.into_iter().zip(labels).filter_map(|(slot, label)| Some(Reference::to(self.untagged(slot)?, label))),
        );
        if used.is_none() {
            let slot = |index: u64| first.wrapping_add((locals + index) * 8);
            let lasting = (0..room).take_while(|&index| self.is_kept_by_a_statement(slot(index))).count() as u64;
            out.extend([Reference::Words(slot(0)..slot(lasting)), Reference::Operands(slot(lasting)..slot(room))]);
        }

        // A function has this only as a copy of its locals.
        let keys = if locals == 0 { Keys::Globals } else { Keys::Data };
        let label = if locals == 0 { Label::Inside } else { Label::Hidden };
        out.push(Reference::Object { address: memory.field(frame, offsets.frame_namespace)?, label, keys });
        let (function, object) = match minor {
            ..=10 => return Some(()),
            11 => (0_u32, 40_u32),
            _ => (16, 48),
        };
        let others = [function, object].into_iter().filter_map(|offset| self.untagged(memory.field(frame, offset)?));
        out.extend(others.map(|address| Reference::to(address, Label::Hidden)));
        Some(())
    }

    /// Whether a slot has what a `for` or a `with` keeps at the bottom of the stack: an iterator, or a bound `__exit__`.
    fn is_kept_by_a_statement(&mut self, slot: u64) -> bool {
        let object = self.memory.word(slot).and_then(|address| self.object(address));
        object.is_some_and(|it| {
            let name = self.type_names.get_index(it.class.name.into());
            it.class.is_iterator || it.class.kind == Kind::BuiltinFunction || name.is_some_and(|it| it == "method")
        })
    }

    pub(super) fn frame_object(&mut self, object: u64, bytes: u64, out: &mut Vec<Reference>) -> Option<()> {
        if self.frames_are_objects() {
            out.push(Reference::to(self.memory.field(object, self.layout.frame_previous)?, Label::Inside));
            // Its builtins and globals, and the function that traces it.
            let trace = object.wrapping_add(if self.layout.minor == 9 { 80 } else { 72 });
            let parts = [object.wrapping_add(40)..object.wrapping_add(56), trace..trace.wrapping_add(8)];
            out.extend(parts.map(Reference::Internals));
            return self.frame(object, out);
        }
        out.push(Reference::to(self.field(object, 16)?, Label::Inside));
        let own = bytes.checked_sub(self.offsets.frame_locals.into())?;
        out.push(Reference::Internals(self.layout.body(object).wrapping_add(32)..object.wrapping_add(own)));
        // It has the frame only once that has finished, and then right after its own fields.
        let frame = self.field(object, OBJECT_FRAME).filter(|frame| frame.wrapping_sub(object) == own)?;
        self.frame(frame, out)
    }

    pub(super) fn generator(
        &mut self,
        object: u64,
        bytes: u64,
        weak_list: u64,
        out: &mut Vec<Reference>,
    ) -> Option<()> {
        let offsets = self.offsets;
        let end = if self.frames_are_objects() { bytes } else { u64::from(offsets.generator_state) & !7 };
        let first = if self.frames_are_objects() { 24 } else { self.first_field() };
        let parts = [first..weak_list, weak_list.saturating_add(8)..end];
        out.extend(parts.map(|it| Reference::Internals(object.wrapping_add(it.start)..object.wrapping_add(it.end))));
        if self.frames_are_objects() {
            out.push(Reference::to(self.memory.field(object, 16_u32)?, Label::Inside));
            return Some(());
        }
        // One that runs now may not have when its thread's frames were read. One that has finished has no frame.
        let has_frame = (self.memory.field(object, offsets.generator_state)? as i8) <= 0;
        has_frame.then(|| self.frame(object.wrapping_add(offsets.generator_frame.into()), out))?
    }
}
