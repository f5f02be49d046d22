//! Plans the probes on one allocator: one at each entry point, and those that see its calls end.

use std::ops::Range;

use alloctop_ebpf::probe::{self, NO_REGISTER, signature};

use super::functions::Function;
use crate::arch::{self, STUB_BYTES, Target, Text, place_exits, place_probe};
use crate::bpf::Probe;
use crate::elf::{FrameEntries, Image, Symbols};

/// mimalloc takes about 150. The file may be anything, and each probe costs the kernel memory.
const MAX_PROBES: usize = 512;
const MAX_ENTRY_BYTES: u64 = 4 << 20;

struct Entry {
    code: Range<u64>,
    signature: u8,
    arguments: String,
}

pub struct Planner<'a> {
    image: &'a Image,
    symbols: &'a Symbols<'a>,
    entries: Vec<Entry>,
    frames: FrameEntries,
    /// For glibc: the code of its malloc, or nothing where that cannot be told.
    glibc_code: Option<Range<u64>>,
}

impl<'a> Planner<'a> {
    pub fn new(image: &'a Image, symbols: &'a Symbols<'a>, glibc_code: Option<Range<u64>>) -> Self {
        Self { image, symbols, entries: Vec::new(), frames: FrameEntries::default(), glibc_code }
    }

    /// Adds those of `functions` that the file has under this prefix, with `leading` arguments before theirs.
    pub fn add(&mut self, prefix: &str, leading: &str, functions: &[&[Function]]) {
        for &(name, signature, arguments) in functions.iter().copied().flatten() {
            // Aliases share their code, and one probe serves both.
            let code = self.symbols.get(&format!("{prefix}{name}")).filter(|code| self.entry_at(code.start).is_none());
            let arguments = [leading, arguments].concat();
            self.entries.extend(code.map(|code| Entry { code: code.clone(), signature, arguments }));
        }
    }

    /// In the order to set them, so that no block is seen to come before it can be seen to go, and no call to begin
    /// before it can be seen to end. `None` if some function cannot be probed with certainty, since half of an
    /// allocator would give wrong figures.
    pub fn plan(mut self) -> Option<Vec<Probe>> {
        let bytes = self.entries.iter().fold(0_u64, |sum, it| sum.saturating_add(it.code.end - it.code.start));
        (bytes <= MAX_ENTRY_BYTES).then_some(())?;
        let (mut probes, mut allocating) = (Vec::new(), Vec::new());
        for entry in &self.entries {
            if self.only_passes_on(entry)? {
                continue;
            }
            let probe = self.entry_probe(entry)?;
            let has_result_in_memory = matches!(entry.signature, signature::POSIX_MEMALIGN | signature::COPY_TEXT);
            let seen = arch::Entry { start: entry.code.start, probe: probe.address, has_result_in_memory };
            allocating.extend(signature::allocates(entry.signature).then_some(seen));
            probes.push(probe);
        }
        for (address, shape) in place_exits(&mut self, &allocating)? {
            probes.push(self.probe(address, address, shape)?);
        }
        probes.sort_by_key(|probe| probe.address);
        let is_sound = probes.len() <= MAX_PROBES && probes.windows(2).all(|pair| pair[0].address != pair[1].address);
        probes.sort_by_key(|probe| signature::allocates(probe.shape.signature));
        is_sound.then_some(probes)
    }

    fn entry_at(&self, address: u64) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.code.start == address)
    }

    /// Such a function needs no probe: the ones that it jumps to have theirs.
    fn only_passes_on(&self, entry: &Entry) -> Option<bool> {
        let code = self.image.code(entry.code.clone()).filter(|code| !code.is_empty())?;
        let flow = arch::flow_of(code, entry.code.start)?;
        let is_entry = |&target| self.resolve(target).is_some_and(|to| self.entry_at(to).is_some());
        let does_more = !flow.returns.is_empty() || flow.has_calls || flow.has_computed_jumps;
        let jumps_to_entries = !flow.jumps_out.is_empty() && flow.jumps_out.iter().all(is_entry);
        Some(entry.signature != signature::FREE_MANY && !does_more && jumps_to_entries)
    }

    fn entry_probe(&self, entry: &Entry) -> Option<Probe> {
        let is_read = entry.arguments.bytes().enumerate().filter(|&(_, letter)| letter != b'-');
        let arguments = is_read.map(|(index, _)| 1 << index).sum();
        let placement = place_probe(self.image.code(entry.code.clone())?, arguments)?;
        let register = |letter| entry.arguments.find(letter).map_or(NO_REGISTER, |index| placement.registers[index]);
        let address = entry.code.start + placement.offset;
        let own_code = self.glibc_code.clone().filter(|own| own.contains(&address)).unwrap_or(address..address);
        let shape = probe::Probe {
            signature: entry.signature,
            stack_words: placement.stack_words,
            stepped: placement.stepped.into(),
            block: register('b'),
            count: register('c'),
            size: register('s'),
            own_code_before: (address - own_code.start) as u32,
            own_code_length: (own_code.end - own_code.start) as u32,
            ..probe::Probe::EXIT
        };
        self.probe(entry.code.start, address, shape)
    }

    fn probe(&self, function: u64, address: u64, shape: probe::Probe) -> Option<Probe> {
        let shape = probe::Probe { is_glibc: self.glibc_code.is_some().into(), ..shape };
        Some(Probe { function, address, file_offset: self.image.file_offset(address)?, shape })
    }
}

impl Text for Planner<'_> {
    fn bytes(&self, addresses: Range<u64>) -> Option<&[u8]> {
        self.image.code(addresses)
    }

    fn function(&mut self, address: u64) -> Option<Range<u64>> {
        let entry = self.entries.iter().find(|entry| entry.code.contains(&address));
        entry.map(|entry| entry.code.clone()).or_else(|| self.frames.function(self.image, address))
    }

    fn resolve(&self, target: Target) -> Option<u64> {
        let stub = |address: u64| arch::stub_slot(self.image.code(address..address.checked_add(STUB_BYTES)?)?, address);
        match target {
            Target::Code(address) if self.entry_at(address).is_some() => Some(address),
            Target::Code(address) => stub(address).map_or(Some(address), |slot| self.symbols.in_slot(slot)),
            Target::Slot(slot) => self.symbols.in_slot(slot),
        }
    }

    /// A C library's own `memset` may have no symbol, but `calloc` ends in nothing else.
    fn is_jump_to_memset(&self, from: u64, to: u64) -> bool {
        let leaves = |calloc: &Range<u64>| calloc.contains(&from) && !calloc.contains(&to);
        self.symbols.get("calloc").is_some_and(leaves) && self.entry_at(to).is_none()
    }

    /// glibc's malloc has no other strings. Not all the functions that it passes them to are seen never to return.
    fn is_fatal_message(&self, address: u64) -> bool {
        self.glibc_code.is_some() && self.image.segment_at(address).is_some_and(|segment| !segment.writable)
    }
}
