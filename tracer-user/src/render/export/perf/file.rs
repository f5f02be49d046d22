//! The bytes of a perf.data file, as `linux/perf_event.h` and perf's own description of its file lay them out.

use std::io::{self, Write};

use alloctop_core::model::{Mapping, Module};

pub const CONTEXT_KERNEL: u64 = -128_i64 as u64;
pub const CONTEXT_USER: u64 = -512_i64 as u64;
/// A record's size has 16 bits.
pub const LONGEST_CHAIN: usize = 8100;
pub const SYMBOL_BYTES: u32 = 16;
const LONGEST_NAME: usize = 1000;
const LONGEST_PATH: usize = 4095;
const BUILD_ID_BYTES: usize = 20;

const HEADER_BYTES: u64 = 104;
const ATTRIBUTE_BYTES: u32 = 128;
const EVENT_ID: u64 = 1;

const MISC_KERNEL: u16 = 1;
const MISC_USER: u16 = 2;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

#[derive(Clone, Copy)]
pub enum Kind {
    Comm = 3,
    Exit = 4,
    Fork = 7,
    Sample = 9,
    Mmap2 = 10,
    Ksymbol = 17,
    FinishedRound = 68,
}

/// Sections after the data, in the order of these bits.
#[derive(Clone, Copy)]
pub enum Feature {
    BuildIds = 2,
    Host = 3,
    Kernel = 4,
    Version = 5,
    Architecture = 6,
    Cpus = 7,
    Events = 12,
    SampleTimes = 21,
}

/// Whose record it is, and when.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub pid: u32,
    pub time_ns: u64,
}

#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    pub fn u32s(mut self, words: &[u32]) -> Self {
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self
    }

    pub fn u64s(mut self, words: &[u64]) -> Self {
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self
    }

    /// A feature's string: its length and then its padded bytes.
    pub fn string(self, text: &str) -> Self {
        let padded = Self::default().name(text, LONGEST_NAME);
        self.u32s(&[padded.0.len() as u32]).raw(&padded.0)
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// Ends in NULs, up to a multiple of eight bytes.
    fn name(self, text: &str, longest: usize) -> Self {
        let text = &text.as_bytes()[..text.floor_char_boundary(longest)];
        self.raw(text).raw(&[0; 8][text.len() % 8..])
    }

    fn build_id(self, id: &[u8]) -> Self {
        self.raw(id).raw(&[0; BUILD_ID_BYTES][id.len()..])
    }

    fn headed(self, kind: u32, misc: u16) -> Vec<u8> {
        let size = self.0.len() as u32 + 8;
        Self::default().u32s(&[kind, u32::from(misc) | size << 16]).raw(&self.0).0
    }

    fn record(self, kind: Kind, misc: u16, Stamp { pid, time_ns }: Stamp) -> Vec<u8> {
        self.u32s(&[pid, pid]).u64s(&[time_ns, EVENT_ID]).headed(kind as u32, misc)
    }
}

pub fn comm(stamp: Stamp, name: &str) -> Vec<u8> {
    Bytes::default().u32s(&[stamp.pid, stamp.pid]).name(name, LONGEST_NAME).record(Kind::Comm, 0, stamp)
}

/// A fork or an exit.
pub fn task(kind: Kind, stamp: Stamp, ppid: u32) -> Vec<u8> {
    Bytes::default().u32s(&[stamp.pid, ppid, stamp.pid, ppid]).u64s(&[stamp.time_ns]).record(kind, 0, stamp)
}

pub fn mmap(stamp: Stamp, mapping: &Mapping, path: &str, module: &Module) -> Vec<u8> {
    let id = short_build_id(module);
    let misc = if id.is_empty() { MISC_USER } else { MISC_USER | MISC_MMAP_BUILD_ID };
    Bytes::default()
        .u32s(&[stamp.pid, stamp.pid])
        .u64s(&[mapping.start, mapping.end.saturating_sub(mapping.start), mapping.file_offset])
        .u32s(&[id.len() as u32])
        .build_id(id)
        .u32s(&[(libc::PROT_READ | libc::PROT_EXEC) as u32, libc::MAP_PRIVATE as u32])
        .name(path, LONGEST_PATH)
        .record(Kind::Mmap2, misc, stamp)
}

pub fn symbol(stamp: Stamp, address: u64, name: &str) -> Vec<u8> {
    const TYPE_BPF: u32 = 1;
    let place = Bytes::default().u64s(&[address]).u32s(&[SYMBOL_BYTES, TYPE_BPF]);
    place.name(name, LONGEST_NAME).record(Kind::Ksymbol, 0, stamp)
}

/// `chain` starts with a context and an address.
pub fn sample(stamp: Stamp, period: u64, chain: &[u64]) -> Vec<u8> {
    let misc = if chain[0] == CONTEXT_KERNEL { MISC_KERNEL } else { MISC_USER };
    let start = Bytes::default().u64s(&[EVENT_ID, chain[1]]).u32s(&[stamp.pid, stamp.pid]);
    start.u64s(&[stamp.time_ns, period, chain.len() as u64]).u64s(chain).headed(Kind::Sample as u32, misc)
}

/// Lets a reader pass on the records that it has sorted so far.
pub fn finished_round() -> Vec<u8> {
    Bytes::default().headed(Kind::FinishedRound as u32, 0)
}

pub fn build_id_entry(path: &str, module: &Module) -> Vec<u8> {
    const HOST: u32 = u32::MAX;
    let id = short_build_id(module);
    let entry = Bytes::default().u32s(&[HOST]).build_id(id).u32s(&[id.len() as u32]);
    entry.name(path, LONGEST_PATH).headed(0, MISC_USER | MISC_BUILD_ID_SIZE)
}

pub fn event_description(name: &str) -> Bytes {
    Bytes::default().u32s(&[1, ATTRIBUTE_BYTES]).raw(&attribute()).u32s(&[1]).string(name).u64s(&[EVENT_ID])
}

fn short_build_id(module: &Module) -> &[u8] {
    &module.build_id[..module.build_id.len().min(BUILD_ID_BYTES)]
}

fn attribute() -> Vec<u8> {
    // perf script prints no frames for the dummy event, so this poses as page faults under a name of its own.
    const SOFTWARE: u32 = 1;
    const PAGE_FAULTS: u64 = 2;
    let bits = |bits: &[u32]| bits.iter().map(|bit| 1_u64 << bit).sum();
    // ip, tid, time, callchain, period, identifier
    let sample_type = bits(&[0, 1, 2, 5, 8, 16]);
    // exclude_kernel (or perf warns about kernel maps), exclude_hv, mmap, comm, task, sample_id_all, mmap2, ksymbol
    let flags = bits(&[5, 6, 8, 9, 13, 18, 23, 29]);
    let mut bytes =
        Bytes::default().u32s(&[SOFTWARE, ATTRIBUTE_BYTES]).u64s(&[PAGE_FAULTS, 1, sample_type, 0, flags]).0;
    bytes.resize(ATTRIBUTE_BYTES as usize, 0);
    bytes
}

/// The header states the size of the records, and the output may be a pipe, so that must be known beforehand.
pub fn write(
    data_bytes: u64,
    write_records: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    features: &[(Feature, Bytes)],
    out: &mut dyn Write,
) -> io::Result<()> {
    let (ids_at, attribute_at, attribute_bytes) = (HEADER_BYTES, HEADER_BYTES + 8, u64::from(ATTRIBUTE_BYTES) + 16);
    let data_at = attribute_at + attribute_bytes;
    let feature_bits = features.iter().map(|(feature, _)| 1_u64 << *feature as u32).sum();
    let start = Bytes::default()
        .raw(b"PERFILE2")
        .u64s(&[HEADER_BYTES, attribute_bytes, attribute_at, attribute_bytes, data_at, data_bytes, 0, 0])
        .u64s(&[feature_bits, 0, 0, 0])
        .u64s(&[EVENT_ID])
        .raw(&attribute())
        .u64s(&[ids_at, 8]);
    out.write_all(&start.0)?;
    write_records(out)?;
    let mut offset = data_at + data_bytes + 16 * features.len() as u64;
    for (_, bytes) in features {
        out.write_all(&Bytes::default().u64s(&[offset, bytes.0.len() as u64]).0)?;
        offset += bytes.0.len() as u64;
    }
    features.iter().try_for_each(|(_, bytes)| out.write_all(&bytes.0))
}
