//! perf.data, with the metric as each sample's period.
//!
//! perf looks names up in the binaries, which Python frames lack and another machine may too. The one kind of name
//! that the file can hold is that of kernel code made at run time, so a named frame poses as such code.

mod file;
mod timeline;

use std::io::{self, Write};

use foldhash::HashMap;

pub use timeline::Timeline;

use self::file::{Bytes, CONTEXT_KERNEL, CONTEXT_USER, Feature, Kind, Stamp};
use super::{Numbered, Profile, estimate_mark, frame_label, metric_name};
use crate::snapshot::{FrameKind, Mapping, Process, ProcessId, ShownFrame, Site, SiteId};
use crate::views::format::safe;

/// At a hundred frames each, this many make a file of 85 MB.
const MOST_SAMPLES: usize = 100_000;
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

/// `timeline` has followed the updates that made the profile's snapshot.
pub fn write(profile: &Profile, timeline: Timeline, native: Native, out: &mut dyn Write) -> io::Result<()> {
    let snapshot = profile.snapshot;
    let events = events(profile, timeline);
    let mut symbols = Numbered::default();
    let mut chains = HashMap::default();
    for (time_ns, _, event) in &events {
        if let Event::Sample(id, _) = event {
            let site = &snapshot.sites[*id].0;
            chains.entry(*id).or_insert_with(|| chain(profile, site, *time_ns, native, &mut symbols));
        }
    }
    let record = |&(time_ns, process, event): &(u64, ProcessId, Event)| {
        let info = &snapshot.processes[process].info;
        let stamp = Stamp { pid: info.pid, time_ns };
        match event {
            Event::Fork => file::task(Kind::Fork, stamp, info.ppid),
            Event::Comm => file::comm(stamp, &safe(&info.name)),
            Event::Mmap(mapping) => {
                let module = &snapshot.stacks.modules[mapping.module];
                file::mmap(stamp, mapping, &safe(&module.path), module)
            }
            Event::Sample(site, period) => file::sample(stamp, period, &chains[&site]),
            Event::Exit => file::task(Kind::Exit, stamp, info.ppid),
        }
    };
    let stamp = Stamp { pid: events.first().map_or(0, |event| snapshot.processes[event.1].info.pid), time_ns: 1 };
    let names = symbols.items.iter().enumerate().map(|(number, name)| file::symbol(stamp, address_of(number), name));
    let rounds =
        events.chunks(RECORDS_A_ROUND).flat_map(|round| round.iter().map(record).chain([file::finished_round()]));
    file::write(names.chain(rounds), &features(profile, &events), out)
}

/// In the order of time, and never outside their process's life, after which its pid may be another's.
fn events<'a>(profile: &Profile<'a>, timeline: Timeline) -> Vec<(u64, ProcessId, Event<'a>)> {
    let snapshot = profile.snapshot;
    let mut events = Vec::new();
    let included = || snapshot.processes.iter().filter(|(_, process)| profile.includes(&process.info));
    for (id, Process { info, mappings, .. }) in included() {
        let forked = info.parent.is_some_and(|parent| profile.includes(&snapshot.processes[parent].info));
        events.extend(forked.then_some((0, id, Event::Fork)));
        events.push((0, id, Event::Comm));
        events.extend(mappings.iter().map(|mapping| (mapping.time_ns, id, Event::Mmap(mapping))));
    }
    let gains = timeline.gains(|site| profile.includes(profile.process(&snapshot.sites[site].0)), MOST_SAMPLES);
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
    const MOST_FRAMES: usize = file::LONGEST_CHAIN / 2;
    let mut named = |label| (CONTEXT_KERNEL, address_of(symbols.number(label)));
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
    if entries.len() > MOST_FRAMES {
        entries.splice(MOST_FRAMES / 2..=entries.len() - MOST_FRAMES / 2, [named("[too deep for perf.data]".into())]);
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

fn features(profile: &Profile, events: &[(u64, ProcessId, Event)]) -> Vec<(Feature, Bytes)> {
    let modules = profile.snapshot.stacks.modules.rows().iter().filter(|module| !module.build_id.is_empty());
    let build_ids = Bytes(modules.flat_map(|module| file::build_id_entry(&safe(&module.path), module)).collect());
    let times = || events.iter().filter(|(.., event)| matches!(event, Event::Sample(..))).map(|event| event.0);
    let times = [times().next(), times().next_back()].map(Option::unwrap_or_default);
    let (trace, string) = (&profile.snapshot.trace, |text: &str| Bytes::default().string(&safe(text)));
    let mut features = vec![
        (Feature::BuildIds, build_ids),
        (Feature::Host, string(&trace.host)),
        (Feature::Kernel, string(&trace.kernel)),
        (
            Feature::Version,
            string(&format!("alloctop {}{}", env!("CARGO_PKG_VERSION"), estimate_mark(profile.is_estimated()))),
        ),
        (Feature::Architecture, string(std::env::consts::ARCH)),
        (Feature::Cpus, Bytes::default().u32s(&[1, 1])),
        (Feature::Events, file::event_description(&format!("alloctop:{}", metric_name(profile.metric)))),
        (Feature::SampleTimes, Bytes::default().u64s(&times)),
    ];
    features.retain(|(_, bytes)| !bytes.0.is_empty());
    features
}
