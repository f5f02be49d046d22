//! The outer layer of the file: a header, then checksummed and compressed blocks.

use std::io::{self, Read};

use super::limits::{self, Allowance};

pub const VERSION: u32 = 2;
pub const HEADER_BYTES: usize = 32;
const MAGIC: &[u8; 8] = b"ALLOCTOP";
const BLOCK_HEADER_BYTES: usize = 20;

/// Why a file cannot be read.
#[derive(Debug)]
pub enum Fault {
    Empty,
    Foreign,
    TooNew(u32),
    /// It ends in the middle of the header or of a block.
    Cut,
    Corrupt(&'static str),
    TooLarge(&'static str),
    Io(io::Error),
}

pub(super) type Result<T> = std::result::Result<T, Fault>;

/// How the writer left the file. It is rewritten in place, which a full disk still allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The writer is at work, was killed, or wrote to a pipe.
    Open,
    Closed {
        length: u64,
    },
    Failed {
        errno: i32,
    },
}

pub fn header(state: State) -> Vec<u8> {
    let (code, errno, length): (u32, i32, u64) = match state {
        State::Open => (0, 0, 0),
        State::Closed { length } => (1, 0, length),
        State::Failed { errno } => (2, errno, 0),
    };
    let parts = [MAGIC, &VERSION.to_le_bytes()[..], &code.to_le_bytes(), &length.to_le_bytes(), &errno.to_le_bytes()];
    with_checksum(parts.concat())
}

pub fn read_header(input: &mut impl Read) -> Result<State> {
    let header = read_up_to(input, HEADER_BYTES)?;
    if header.is_empty() {
        return Err(Fault::Empty);
    }
    if !header.starts_with(MAGIC) && !MAGIC.starts_with(&header) {
        return Err(Fault::Foreign);
    }
    // A later version may lay out the rest in another way.
    if header.len() >= 12 && word(&header, 2) > VERSION {
        return Err(Fault::TooNew(word(&header, 2)));
    }
    if header.len() < HEADER_BYTES {
        return Err(Fault::Cut);
    }
    match (is_intact(&header), word(&header, 2), word(&header, 3)) {
        (true, 1..=VERSION, 0) => Ok(State::Open),
        (true, 1..=VERSION, 1) => Ok(State::Closed { length: u64::from_le_bytes(header.as_chunks().0[2]) }),
        (true, 1..=VERSION, 2) => Ok(State::Failed { errno: word(&header, 6) as i32 }),
        _ => Err(Fault::Corrupt("the header is damaged")),
    }
}

/// Packs whole steps into a block. `first_step` numbers the first of them, so that a missing block shows.
pub fn block(steps: &[u8], first_step: u32, level: i32) -> io::Result<Vec<u8>> {
    let stored = zstd::bulk::compress(steps, level)?;
    if steps.len().max(stored.len()) > limits::BLOCK_BYTES {
        return Err(io::Error::other("one update is larger than a recording allows"));
    }
    let words = [stored.len() as u32, steps.len() as u32, first_step, crc32fast::hash(&stored)];
    Ok([with_checksum(words.map(u32::to_le_bytes).concat()), stored].concat())
}

/// The steps of the next block, or `None` at the end of the file.
pub fn read_block(input: &mut impl Read, first_step: u32, allowance: &mut Allowance) -> Result<Option<Vec<u8>>> {
    let header = read_up_to(input, BLOCK_HEADER_BYTES)?;
    match header.len() {
        0 => return Ok(None),
        BLOCK_HEADER_BYTES if is_intact(&header) => {}
        BLOCK_HEADER_BYTES => return Err(damage(&header, input, "the header of a block is damaged")),
        _ => return Err(Fault::Cut),
    }
    let (stored_bytes, bytes) = (word(&header, 0) as usize, word(&header, 1) as usize);
    if stored_bytes.max(bytes) > limits::BLOCK_BYTES {
        return Err(Fault::TooLarge("a block is larger than 256 MiB"));
    }
    if word(&header, 2) != first_step {
        return Err(Fault::Corrupt("a block is missing or out of order"));
    }
    let stored = read_up_to(input, stored_bytes)?;
    if stored.len() < stored_bytes {
        return Err(Fault::Cut);
    }
    if crc32fast::hash(&stored) != word(&header, 3) {
        return Err(damage(&stored, input, "a block does not match its checksum"));
    }
    allowance.earn(stored_bytes);
    allowance.spend(bytes)?;
    let steps = zstd::bulk::decompress(&stored, bytes).ok().filter(|steps| steps.len() == bytes);
    steps.map(Some).ok_or(Fault::Corrupt("a block does not unpack"))
}

/// After a power cut, the part of a file that never reached the disk can read as zeros. That is a cut, not damage.
fn damage(part: &[u8], rest: &mut impl Read, what: &'static str) -> Fault {
    const MAX_UNWRITTEN: u64 = 1 << 26;
    let mut rest = io::BufReader::new(rest.take(MAX_UNWRITTEN));
    let zeros = part.ends_with(&[0; 8]) && rest.by_ref().bytes().all(|byte| matches!(byte, Ok(0)));
    if zeros && rest.get_ref().limit() > 0 { Fault::Cut } else { Fault::Corrupt(what) }
}

/// Grows with the data that is really there, whatever length the file claims.
fn read_up_to(input: &mut impl Read, length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(1 << 16));
    input.take(length as u64).read_to_end(&mut bytes).map_err(Fault::Io)?;
    Ok(bytes)
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn is_intact(bytes: &[u8]) -> bool {
    bytes.split_last_chunk().is_some_and(|(body, checksum)| crc32fast::hash(body) == u32::from_le_bytes(*checksum))
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}
