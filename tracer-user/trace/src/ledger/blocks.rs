//! A process's malloc blocks by address, in sixteen bytes each unless they carry a stack.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use super::sites::WeightedSite;

/// The table has 31 bits for an epoch.
pub const EPOCH_MASK: u32 = u32::MAX >> 1;
const SAMPLED: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockRecord {
    pub size: u64,
    /// An epoch ends whenever a free may have gone unseen. Only the blocks of the present one are known to be live.
    pub epoch: u32,
    pub share: Option<WeightedSite>,
    /// Kept only along with a share.
    pub since_ns: u64,
}

#[derive(Default)]
pub struct Blocks {
    /// The epoch and the size; or [`SAMPLED`] and an index into `sampled`.
    packed: HashMap<u64, u64, BuildHasherDefault<NearbyHasher>>,
    sampled: Vec<BlockRecord>,
    vacant: Vec<u32>,
}

/// Keeps the blocks of one page near each other in the table, as they are in time, which spares cache misses.
#[derive(Default)]
struct NearbyHasher(u64);

impl Hasher for NearbyHasher {
    #[inline]
    fn write_u64(&mut self, address: u64) {
        // The table picks a bucket by the low bits, and tells its keys apart by the top seven.
        const TAG: u64 = 0x7f << 57;
        let stir = |bits: u64| bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bucket = (stir(address >> 12) >> 24) + (address >> 4 & 0xff) * 3;
        self.0 = stir(address) & TAG | bucket;
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 ^ u64::from(byte)));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

impl Blocks {
    /// Returns the block that was thought to be at that address.
    #[inline]
    pub fn insert(&mut self, address: u64, block: BlockRecord) -> Option<BlockRecord> {
        let packed = match (block.share, u32::try_from(block.size)) {
            (None, Ok(size)) => u64::from(block.epoch) << 32 | u64::from(size),
            _ => SAMPLED | self.keep(block) as u64,
        };
        self.packed.insert(address, packed).map(|old| self.unpack(old))
    }

    #[inline]
    pub fn remove(&mut self, address: u64) -> Option<BlockRecord> {
        self.packed.remove(&address).map(|packed| self.unpack(packed))
    }

    pub fn get(&self, address: u64) -> Option<BlockRecord> {
        self.packed.get(&address).map(|&packed| self.peek(packed))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, BlockRecord)> {
        self.packed.iter().map(|(&address, &packed)| (address, self.peek(packed)))
    }

    /// Those that carry a stack, with their addresses.
    pub fn sampled(&self) -> impl Iterator<Item = (u64, BlockRecord)> {
        self.packed
            .iter()
            .filter(|(_, packed)| **packed & SAMPLED != 0)
            .map(|(&address, &packed)| (address, self.peek(packed)))
    }

    /// Takes out the blocks that `forget` picks.
    pub fn extract(&mut self, forget: impl Fn(&BlockRecord) -> bool) -> Vec<BlockRecord> {
        let picked: Vec<u64> =
            self.packed.iter().filter(|(_, packed)| forget(&self.peek(**packed))).map(|(at, _)| *at).collect();
        picked.into_iter().filter_map(|address| self.remove(address)).collect()
    }

    fn keep(&mut self, block: BlockRecord) -> usize {
        let Some(index) = self.vacant.pop() else {
            self.sampled.push(block);
            return self.sampled.len() - 1;
        };
        self.sampled[index as usize] = block;
        index as usize
    }

    #[inline]
    fn unpack(&mut self, packed: u64) -> BlockRecord {
        if packed & SAMPLED != 0 {
            self.vacant.push(packed as u32);
        }
        self.peek(packed)
    }

    #[inline]
    fn peek(&self, packed: u64) -> BlockRecord {
        if packed & SAMPLED == 0 {
            let (size, epoch) = (packed & u64::from(u32::MAX), (packed >> 32) as u32);
            return BlockRecord { size, epoch, share: None, since_ns: 0 };
        }
        self.sampled[packed as u32 as usize]
    }
}
