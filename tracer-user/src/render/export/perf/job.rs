//! One perf.data file for the recordings of many nodes.
//!
//! The file knows one host, so a pid that another node has taken gives way to a number that no kernel hands out. Its
//! records are in the order of the nodes and not of time, so it has no rounds and the reader sorts them all at once.

use std::io::{self, Write};

use alloctop_core::analysis::{Gains, Profile};
use alloctop_core::model::{Metric, Numbered};
use foldhash::{HashMap, HashSet};

use super::{About, MAX_SAMPLES, Native, Placing, Records, file, symbol_records};
use crate::output::Spool;

/// Above Linux's highest pid, 4,194,304.
const FIRST_SPARE_PID: u32 = 5_000_000;

pub struct JobWriter {
    native: Native,
    started_unix_ns: u64,
    nodes: usize,
    records: Spool,
    symbols: Numbered<String>,
    pids: HashSet<u32>,
    first_pid: Option<u32>,
    about: About,
}

impl JobWriter {
    /// Times count from `started_unix_ns`.
    pub fn new(native: Native, started_unix_ns: u64, nodes: usize) -> Self {
        let (records, symbols, pids, first_pid, about) = Default::default();
        Self { native, started_unix_ns, nodes, records, symbols, pids, first_pid, about }
    }

    pub fn add(&mut self, profile: &Profile, gains: Gains, node: &str) -> io::Result<()> {
        let mut pids = HashMap::default();
        for process in profile.snapshot.processes.rows().iter().filter(|process| profile.includes(&process.info)) {
            pids.entry(process.info.pid).or_insert_with_key(|&own| self.free_pid(own));
        }
        let offset_ns = profile.snapshot.trace.started_unix_ns.saturating_sub(self.started_unix_ns);
        let placing = Placing { node: Some(node), pids, offset_ns, most_samples: MAX_SAMPLES / self.nodes.max(1) };
        let records = Records::new(profile, gains, self.native, placing, &mut self.symbols);
        self.first_pid = self.first_pid.or(records.first_pid());
        self.about.add(&records);
        records.events.iter().try_for_each(|event| self.records.write_all(&records.record(event)))
    }

    pub fn finish(self, metric: Metric, out: &mut dyn Write) -> io::Result<()> {
        let names = symbol_records(&self.symbols, self.first_pid);
        let data_bytes = names.clone().map(|record| record.len() as u64).sum::<u64>() + self.records.length();
        let write_data = |out: &mut dyn Write| {
            names.into_iter().try_for_each(|record| out.write_all(&record))?;
            self.records.pour(out)
        };
        file::write(data_bytes, write_data, &self.about.features(metric), out)
    }

    fn free_pid(&mut self, own: u32) -> u32 {
        let spare = FIRST_SPARE_PID + self.pids.len() as u32;
        std::iter::once(own).chain(spare..).find(|&pid| self.pids.insert(pid)).expect("a number that is free")
    }
}
