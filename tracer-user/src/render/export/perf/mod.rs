//! perf.data, with the metric as each sample's period.
//!
//! perf looks names up in the binaries, which Python frames lack and another machine may too. The one kind of name
//! that the file can hold is that of kernel code made at run time, so a named frame poses as such code.

mod about;
mod file;
mod job;

use std::io::{self, Write};

use alloctop_core::analysis::Gains;
use foldhash::HashMap;

pub use job::JobWriter;

use alloctop_core::analysis::{Profile, ShownFrame};
use alloctop_core::format::safe;
use alloctop_core::model::{FrameKind, Mapping, Numbered, Process, ProcessId, ProcessInfo, Site, SiteId};

use self::about::About;
use self::file::{CONTEXT_KERNEL, CONTEXT_USER, Kind, Stamp};
use super::frame_label;

/// At a hundred frames each, this many make a file of 85 MB.
const MAX_SAMPLES: usize = 100_000;
const RECORDS_A_ROUND: usize = 4096;
/// In the kernel's half of the address space, and far from its code.
const FIRST_SYMBOL: u64 = 0xffff_a000_0000_0000;

/// How native frames are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Native {
    /// Their names, so that the file reads anywhere
    #[default]
    Names,
    /// Their addresses, for tools that have the job's binaries
    Addresses,
}

/// At one time, events are written in this order.
#[derive(Clone, Copy)]
enum Event<'a> {
    Fork,
    Comm,
    Mmap(&'a Mapping),
    Sample(SiteId, u64),
    Exit,
}

/// `gains` has followed the updates that made the profile's snapshot.
pub fn write(profile: &Profile, gains: Gains, native: Native, out: &mut dyn Write) -> io::Result<()> {
    let mut symbols = Numbered::default();
    let placing = Placing { node: None, pids: HashMap::default(), offset_ns: 0, most_samples: MAX_SAMPLES };
    let (records, mut about) = (Records::new(profile, gains, native, placing, &mut symbols), About::default());
    about.add(&records);
    let rounds = records.events.chunks(RECORDS_A_ROUND);
    let rounds = rounds.flat_map(|round| round.iter().map(|it| records.record(it)).chain([file::finished_round()]));
    let all = symbol_records(&symbols, records.first_pid()).chain(rounds);
    let data_bytes = all.clone().map(|record| record.len() as u64).sum();
    let write_records = |out: &mut dyn Write| all.into_iter().try_for_each(|record| out.write_all(&record));
    file::write(data_bytes, write_records, &about.features(profile.metric), out)
}

/// How one recording fits into a file that may hold others.
struct Placing<'a> {
    node: Option<&'a str>,
    /// What stands for each pid; one that is not here stands for itself.
    pids: HashMap<u32, u32>,
    offset_ns: u64,
    most_samples: usize,
}

/// What one recording adds to the file.
struct Records<'a> {
    profile: &'a Profile<'a>,
    placing: Placing<'a>,
    events: Vec<(u64, ProcessId, Event<'a>)>,
    chains: HashMap<SiteId, Vec<u64>>,
}

impl<'a> Records<'a> {
    fn new(
        profile: &'a Profile<'a>,
        gains: Gains,
        native: Native,
        placing: Placing<'a>,
        symbols: &mut Numbered<String>,
    ) -> Self {
        let (events, mut chains) = (events(profile, gains, placing.most_samples), HashMap::default());
        for (time_ns, _, event) in &events {
            if let Event::Sample(id, _) = event {
                let site = &profile.snapshot.sites[*id].0;
                chains.entry(*id).or_insert_with(|| chain(profile, site, *time_ns, native, symbols));
            }
        }
        Self { profile, placing, events, chains }
    }

    fn record(&self, &(time_ns, process, event): &(u64, ProcessId, Event)) -> Vec<u8> {
        let snapshot = self.profile.snapshot;
        let info = &snapshot.processes[process].info;
        let stamp = Stamp { pid: self.pid(info.pid), time_ns: self.time(time_ns) };
        match event {
            Event::Fork => file::task(Kind::Fork, stamp, self.pid(info.ppid)),
            Event::Comm => file::comm(stamp, &self.name(info)),
            Event::Mmap(mapping) => {
                let module = &snapshot.stacks.modules[mapping.module];
                file::mmap(stamp, mapping, &safe(&module.path), module)
            }
            Event::Sample(site, period) => file::sample(stamp, period, &self.chains[&site]),
            Event::Exit => file::task(Kind::Exit, stamp, self.pid(info.ppid)),
        }
    }

    /// `python`, `python:rank3`, or among other nodes `python:rank3@node1/4242`.
    fn name(&self, info: &ProcessInfo) -> String {
        let rank = self.profile.snapshot.rank(info).map(|rank| format!(":{rank}").replace(' ', ""));
        let node = self.placing.node.map(|node| format!("@{node}/{}", info.pid));
        format!("{}{}{}", safe(&info.name), rank.unwrap_or_default(), node.unwrap_or_default())
    }

    fn pid(&self, own: u32) -> u32 {
        self.placing.pids.get(&own).copied().unwrap_or(own)
    }

    fn time(&self, own_ns: u64) -> u64 {
        own_ns.saturating_add(self.placing.offset_ns)
    }

    fn first_pid(&self) -> Option<u32> {
        Some(self.pid(self.profile.snapshot.processes[self.events.first()?.1].info.pid))
    }
}

/// `pid` is of any process in the file.
fn symbol_records(symbols: &Numbered<String>, pid: Option<u32>) -> impl Iterator<Item = Vec<u8>> + Clone {
    let stamp = Stamp { pid: pid.unwrap_or(0), time_ns: 1 };
    symbols.iter().enumerate().map(move |(number, name)| file::symbol(stamp, address_of(number), name))
}

/// In the order of time, and never outside their process's life, after which its pid may be another's.
fn events<'a>(profile: &Profile<'a>, gains: Gains, most_samples: usize) -> Vec<(u64, ProcessId, Event<'a>)> {
    let snapshot = profile.snapshot;
    let mut events = Vec::new();
    let included = || snapshot.processes.iter().filter(|(_, process)| profile.includes(&process.info));
    for (id, Process { info, mappings, .. }) in included() {
        let forked = info.parent.is_some_and(|parent| profile.includes(&snapshot.processes[parent].info));
        events.extend(forked.then_some((0, id, Event::Fork)));
        events.push((0, id, Event::Comm));
        events.extend(mappings.iter().map(|mapping| (mapping.time_ns, id, Event::Mmap(mapping))));
    }
    let gains = gains.finish(|site| profile.includes(profile.process(&snapshot.sites[site].0)), most_samples);
    for (time_ns, site, gain) in gains {
        events.push((time_ns, snapshot.sites[site].0.process, Event::Sample(site, gain)));
    }
    events.extend(included().filter_map(|(id, process)| Some((process.info.exit?.time_ns, id, Event::Exit))));
    for (time_ns, process, _) in &mut events {
        let info = &snapshot.processes[*process].info;
        *time_ns = (*time_ns).min(info.exit.map_or(u64::MAX, |exit| exit.time_ns)).max(info.started_ns);
    }
    events.sort_by_key(|&(time_ns, ..)| time_ns);
    // Ties move on by a nanosecond: samply drops a sample that repeats a time, and perf takes 0 for no time at all.
    let mut last_ns = 0_u64;
    for (time_ns, ..) in &mut events {
        *time_ns = last_ns.saturating_add(1).max(*time_ns);
        last_ns = *time_ns;
    }
    events
}

/// Innermost first, with a context mark before each run of names or of addresses.
fn chain(profile: &Profile, site: &Site, time_ns: u64, native: Native, symbols: &mut Numbered<String>) -> Vec<u64> {
    // Each frame may need a mark of its own.
    const MAX_FRAMES: usize = file::LONGEST_CHAIN / 2;
    let mut named = |label| (CONTEXT_KERNEL, address_of(symbols.insert_full(label).0));
    let frames = profile.frames(site);
    let mut entries = Vec::new();
    for (depth, frame) in frames.iter().enumerate() {
        let address = (native == Native::Addresses).then(|| address(profile, site, frame, time_ns)).flatten();
        // The reader finds the calls that were inlined at an address by itself.
        let outer = frames.get(depth + 1).filter(|outer| outer.location == frame.location);
        let inlined = outer.is_some() && profile.snapshot.stacks.locations[frame.location].frames.len() > 1;
        match address {
            Some(_) if inlined => {}
            Some(address) => entries.push((CONTEXT_USER, address)),
            None => entries.push(named(frame_label(frame))),
        }
    }
    if entries.len() > MAX_FRAMES {
        entries.splice(MAX_FRAMES / 2..=entries.len() - MAX_FRAMES / 2, [named("[too deep for perf.data]".into())]);
    }
    let runs = entries.chunk_by(|a, b| a.0 == b.0);
    runs.flat_map(|run| std::iter::once(run[0].0).chain(run.iter().map(|(_, address)| *address))).collect()
}

/// Where a native frame's code was in its process at that time, if that is known.
fn address(profile: &Profile, site: &Site, frame: &ShownFrame, time_ns: u64) -> Option<u64> {
    let location = &profile.snapshot.stacks.locations[frame.location];
    let module = location.module.filter(|_| frame.kind == FrameKind::Native)?;
    let mappings = profile.snapshot.processes[site.process].mappings.iter().rev();
    mappings.filter(|mapping| mapping.module == module && mapping.time_ns <= time_ns).find_map(|mapping| {
        let address = mapping.start.checked_add(location.offset.checked_sub(mapping.file_offset)?)?;
        (address < mapping.end).then_some(address)
    })
}

fn address_of(symbol: usize) -> u64 {
    FIRST_SYMBOL + symbol as u64 * u64::from(file::SYMBOL_BYTES)
}
