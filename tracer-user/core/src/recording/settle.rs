//! The lasting form of a trace: every step, but with site figures only as often as a byte allowance permits.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::deltas::{Deltas, grown_to};
use super::wire::Out;
use super::{container, encode};
use crate::model::{Id, ProcessId, SiteCounters, SiteId, Update, checkpoints};

/// Lets a short run keep every update. Like the rates below, it counts bytes before compression.
const FIRST_BYTES: f64 = 256.0 * 1024.0;
/// 52 MB a day, which leaves room under 100 MB for the figures of three processes.
const BYTES_A_SECOND: f64 = 600.0;
const BYTES_A_SECOND_AND_PROCESS: f64 = 150.0;
/// Savings are spread over this long, so that a burst at the start does not take them all.
const SPREAD_SECONDS: f64 = 30.0;
/// Sites are stored at round times, which are the ones that people give to `--from` and `--to`.
const ROUND_SECONDS: [u64; 9] = [600, 300, 120, 60, 30, 10, 5, 2, 1];
/// A truncated file loses its last block, so blocks stay small where they can.
const BLOCK_BYTES: usize = 256 << 10;
const MAX_OPEN_BYTES: usize = 8 << 20;
const LEVEL: i32 = 9;

#[derive(Default)]
pub struct Settler {
    /// Finished blocks that are not yet in the file.
    pub blocks: Vec<u8>,
    /// The steps that follow `blocks`.
    open: Out,
    first_open_step: u32,
    steps: u32,
    /// The length of `open` and the number of steps when the sites were last stored.
    stored_at: (usize, u32),
    time_ns: u64,
    living: BTreeSet<ProcessId>,
    held_back: BTreeMap<SiteId, SiteCounters>,
    deltas: Deltas<SiteCounters>,
    /// A site's first figures must be stored some time, so only later ones count against the allowance.
    ever_stored: Vec<bool>,
    repeats: usize,
    bytes_a_site: f64,
    /// Earned less spent.
    balance: f64,
}

impl Settler {
    /// Takes an update, and its step as the encoder gave it.
    pub fn take(&mut self, update: &Update, step: &Out) {
        self.open.0.extend_from_slice(&step.0);
        self.steps = self.steps.wrapping_add(1);
        self.balance += self.rate() * update.time_ns.saturating_sub(self.time_ns) as f64 / 1e9;
        self.time_ns = update.time_ns;
        for (id, info) in &update.processes {
            match info.exit {
                Some(_) => self.living.remove(id),
                None => self.living.insert(*id),
            };
        }
        for (id, counters) in &update.site_counters {
            let newly = self.held_back.insert(*id, *counters).is_none();
            self.repeats += usize::from(newly && *grown_to(&mut self.ever_stored, id.index()));
        }
    }

    /// Whether the last step should carry the sites, given the time of the next.
    pub fn is_due(&mut self, next_ns: u64) -> bool {
        // Checkpoints come ever more rarely, so they are outside the allowance.
        if checkpoints::between(self.time_ns, next_ns).is_some() {
            self.repeats = 0;
        }
        let passes = |seconds: &&u64| {
            let period = **seconds * 1_000_000_000;
            self.time_ns.div_ceil(period) < next_ns.div_ceil(period)
        };
        let roundness = ROUND_SECONDS.iter().find(passes).map_or(0.5, |&seconds| seconds as f64);
        let savings = (FIRST_BYTES + self.balance) * (roundness / SPREAD_SECONDS).min(1.0);
        self.repeats == 0
            || self.repeats as f64 * self.bytes_a_site <= roundness * self.rate() + savings
            || roundness == ROUND_SECONDS[0] as f64
            || self.open.0.len() > MAX_OPEN_BYTES
    }

    /// Adds all that was held back to the last step.
    pub fn store_sites(&mut self) -> io::Result<()> {
        if self.stored_at.1 == self.steps {
            return Ok(());
        }
        let rows: Vec<_> = std::mem::take(&mut self.held_back).into_iter().collect();
        let start = self.open.0.len();
        encode::site_counters(&mut self.open, &mut self.deltas, &rows);
        if !rows.is_empty() {
            self.bytes_a_site = (self.open.0.len() - start) as f64 / rows.len() as f64;
        }
        self.balance -= std::mem::take(&mut self.repeats) as f64 * self.bytes_a_site;
        rows.iter().for_each(|(id, _)| *grown_to(&mut self.ever_stored, id.index()) = true);
        self.stored_at = (self.open.0.len(), self.steps);
        if self.open.0.len() >= BLOCK_BYTES { self.seal() } else { Ok(()) }
    }

    /// Makes a block of the steps up to the last that carries the sites.
    pub fn seal(&mut self) -> io::Result<()> {
        let (length, steps) = self.stored_at;
        if length > 0 {
            self.blocks.extend(container::block(&self.open.0[..length], self.first_open_step, LEVEL)?);
            self.open.0.drain(..length);
            (self.first_open_step, self.stored_at) = (steps, (0, steps));
        }
        Ok(())
    }

    fn rate(&self) -> f64 {
        BYTES_A_SECOND.max(BYTES_A_SECOND_AND_PROCESS * self.living.len() as f64)
    }
}
