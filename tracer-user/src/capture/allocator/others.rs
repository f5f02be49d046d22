//! Plans the probes on the allocators other than glibc's.
//!
//! A return probe replaces the return address, which an exception cannot be unwound through. So a `new` gets none:
//! each `ret` that can end it is probed instead, those of the functions that it jumps to included.

use std::collections::BTreeSet;
use std::ops::Range;

use alloctop_ebpf::probe::{NO_REGISTER, Shape, signature};

use super::functions::Function;
use super::{Probe, Program};
use crate::arch::{self, Flow, Needs, Target, place_probe};
use crate::capture::binary::{Image, Symbols};
use crate::capture::frames::FrameEntries;

/// Real ones reach three or four. The file may be anything, and each probe costs the kernel memory.
const MOST_REACHED_FUNCTIONS: usize = 64;
const MOST_EXITS: usize = 256;
const MOST_DECODED_BYTES: u64 = 4 << 20;
const STUB_BYTES: u64 = 11;

struct Entry {
    code: Range<u64>,
    signature: u8,
    arguments: String,
}

pub struct Planner<'a> {
    image: &'a Image,
    symbols: &'a Symbols,
    entries: Vec<Entry>,
    frames: FrameEntries,
    decoded_bytes: u64,
}

impl<'a> Planner<'a> {
    pub fn new(image: &'a Image, symbols: &'a Symbols) -> Self {
        Self { image, symbols, entries: Vec::new(), frames: FrameEntries::default(), decoded_bytes: 0 }
    }

    /// Takes in those of `functions` that the file has under this prefix, with `leading` arguments before theirs.
    pub fn add(&mut self, prefix: &str, leading: &str, functions: &[Function]) {
        for &(name, signature, arguments) in functions {
            // Aliases share their code, and one probe serves both.
            let code = self.symbols.get(&format!("{prefix}{name}")).filter(|code| self.entry_at(code.start).is_none());
            let arguments = [leading, arguments].concat();
            self.entries.extend(code.map(|code| Entry { code: code.clone(), signature, arguments }));
        }
    }

    /// `None` if some function cannot be probed with certainty. Half of an allocator would give wrong figures.
    pub fn plan(mut self) -> Option<Vec<Probe>> {
        let (mut probes, mut exits) = (Vec::new(), BTreeSet::new());
        self.entries.sort_by_key(|entry| entry.signature != signature::FREE);
        for index in 0..self.entries.len() {
            let flow = self.flow(self.entries[index].code.clone())?;
            let entry = &self.entries[index];
            if self.only_passes_on(entry, &flow) {
                continue;
            }
            probes.push(self.entry_probe(entry)?);
            if entry.signature == signature::NEW {
                self.find_exits(entry.code.start, flow, &mut exits)?;
            }
        }
        let shape = Shape { signature: signature::EXIT_OF_NEW, stepped: 1, ..Shape::NO_ARGUMENTS };
        for (address, function) in exits {
            probes.push(self.probe(function, address, shape)?);
        }
        Some(probes)
    }

    fn entry_at(&self, address: u64) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.code.start == address)
    }

    fn flow(&mut self, addresses: Range<u64>) -> Option<Flow> {
        let code = self.image.code(addresses.clone()).filter(|code| !code.is_empty())?;
        self.decoded_bytes += code.len() as u64;
        arch::flow_of(code, addresses.start).filter(|_| self.decoded_bytes <= MOST_DECODED_BYTES)
    }

    /// Where a jump ends up in this file; `None` if in another.
    fn resolve(&self, target: Target) -> Option<u64> {
        let stub = |address: u64| arch::stub_slot(self.image.code(address..address.checked_add(STUB_BYTES)?)?, address);
        match target {
            Target::Code(address) if self.entry_at(address).is_some() => Some(address),
            Target::Code(address) => stub(address).map_or(Some(address), |slot| self.symbols.in_slot(slot)),
            Target::Slot(slot) => self.symbols.in_slot(slot),
        }
    }

    /// Such a function needs no probe: the ones that it jumps to have theirs.
    fn only_passes_on(&self, entry: &Entry, flow: &Flow) -> bool {
        let is_entry = |&target| self.resolve(target).is_some_and(|to| self.entry_at(to).is_some());
        let leaves_otherwise = !flow.returns.is_empty() || flow.has_other_branches || flow.jumps_out.is_empty();
        entry.signature != signature::FREE_MANY && !leaves_otherwise && flow.jumps_out.iter().all(is_entry)
    }

    fn entry_probe(&self, entry: &Entry) -> Option<Probe> {
        let is_read = entry.arguments.bytes().enumerate().filter(|&(_, letter)| letter != b'-');
        let arguments = is_read.map(|(index, _)| 1 << index).sum();
        let needs = Needs { arguments, may_move: true, return_probe: signature::has_return_probe(entry.signature) };
        let placement = place_probe(self.image.code(entry.code.clone())?, needs);
        let register = |letter| entry.arguments.find(letter).map_or(NO_REGISTER, |index| placement.registers[index]);
        let shape = Shape {
            signature: entry.signature,
            stack_words: placement.stack_words,
            stepped: placement.stepped.into(),
            block: register('b'),
            count: register('c'),
            size: register('s'),
        };
        self.probe(entry.code.start, entry.code.start + placement.offset, shape)
    }

    fn probe(&self, function: u64, address: u64, shape: Shape) -> Option<Probe> {
        let (file_offset, has_return) =
            (self.image.file_offset(address)?, signature::has_return_probe(shape.signature));
        Some(Probe { function, address, file_offset, program: Program::Others, cookie: shape.pack(), has_return })
    }

    /// Adds each `ret` with the start of its function. A jump to another entry point is left to that one's probes.
    fn find_exits(&mut self, start: u64, flow: Flow, exits: &mut BTreeSet<(u64, u64)>) -> Option<()> {
        let (mut reached, mut waiting) = (vec![start], vec![(start, flow)]);
        while let Some((start, flow)) = waiting.pop() {
            exits.extend(flow.returns.iter().map(|&address| (address, start)));
            for target in flow.jumps_out {
                let Some(address) = self.resolve(target).filter(|&to| self.entry_at(to).is_none()) else { continue };
                let function = self.frames.function(self.image, address)?;
                if !reached.contains(&function.start) {
                    let flow = self.flow(function.clone()).filter(|flow| flow.instructions.contains(&address))?;
                    reached.push(function.start);
                    waiting.push((function.start, flow));
                }
                (reached.len() <= MOST_REACHED_FUNCTIONS).then_some(())?;
            }
        }
        (exits.len() <= MOST_EXITS).then_some(())
    }
}
