//! The metrics that each slot has.

use alloctop_core::analysis::Total;
use alloctop_core::model::{Category, DeviceCounters, Limit, Process, ProcessCounters, Snapshot};
use itertools::{Itertools, iproduct};

use super::series::{COUNTERS, SUMS, Series};
use super::slots::{Slot, Slots};
use super::text::Text;
use super::{SECOND_NS, flag};

/// A label's value, and the figure that it stands for.
type Share = (&'static str, fn(&ProcessCounters) -> Option<u64>);

const CENSUS: [Share; 3] = [
    ("in_use", |it| Some(it.census?.in_use)),
    ("free", |it| Some(it.census?.free)),
    ("mmapped", |it| Some(it.census?.mmapped)),
];

/// A metric's name and help, and its figure.
type OnDevice = (&'static str, &'static str, fn(&DeviceCounters) -> u64);

const ON_DEVICES: [OnDevice; 4] = [
    ("alloctop_device_live_bytes", "Device memory in use.", |it| it.live_bytes),
    ("alloctop_device_reserved_bytes", "Device memory in use, or kept for later by a cache or a pool.", |it| {
        it.reserved_bytes
    }),
    ("alloctop_device_peak_live_bytes", "The most device memory that was seen in use.", |it| it.peak_live_bytes),
    ("alloctop_device_out_of_memory_errors", "Those of the running processes.", |it| {
        it.exhaustion.map_or(0, |it| it.count)
    }),
];

/// A slot with the processes in it.
struct Row<'a> {
    slot: &'a Slot,
    processes: Vec<&'a Process>,
}

impl<'a> Row<'a> {
    fn sum(&self, of: impl Fn(&Process) -> Option<u64>) -> Option<f64> {
        self.processes.iter().filter_map(|process| of(process)).reduce(u64::saturating_add).map(|sum| sum as f64)
    }

    /// For what cannot be summed.
    fn only(&self) -> Option<&'a Process> {
        self.processes.first().copied().filter(|_| self.processes.len() == 1)
    }

    /// A count that has stopped being measured is left out, since it would read as a rate of 0.
    fn count(&self, index: usize) -> Option<u64> {
        let is_measured = self.processes.is_empty() || self.sum(|it| (COUNTERS[index].of)(&it.counters)).is_some();
        self.slot.counts[index].filter(|_| is_measured)
    }

    fn tightest_limit(&self) -> Option<Limit> {
        self.processes.iter().filter_map(|process| process.counters.limit).min_by_key(|limit| limit.room)
    }

    fn labelled(&self, name: &str, value: &str) -> String {
        format!(r#"{},{name}="{value}""#, self.slot.labels)
    }
}

pub fn write(out: &mut Text, snapshot: &Snapshot, slots: &Slots) {
    let processes = |slot: &Slot| slot.processes.iter().map(|&id| &snapshot.processes[id]).collect();
    let rows: Vec<_> = slots.used().map(|slot| Row { slot, processes: processes(slot) }).collect();
    write_plain(out, snapshot, &rows);
    write_divided(out, &rows);
}

fn write_plain(out: &mut Text, snapshot: &Snapshot, rows: &[Row]) {
    let mut each = |name: &str, help: &str, of: &dyn Fn(&Row) -> Option<f64>| {
        out.metric(name, help, rows.iter().filter_map(|row| Some((&row.slot.labels, of(row)?))));
    };
    each("alloctop_processes", "Running processes with these labels.", &|row| Some(row.processes.len() as f64));
    each("alloctop_pid", "The pid of the process that has these labels now.", &|row| Some(row.only()?.info.pid.into()));
    for (index, Series { name, help, .. }) in COUNTERS.iter().enumerate() {
        let unit = if name.contains("_seconds") { SECOND_NS } else { 1.0 };
        each(name, help, &|row| Some(row.count(index)? as f64 / unit));
    }
    for Series { name, help, of } in &SUMS {
        each(name, help, &|row| row.sum(|process| of(&process.counters)));
    }
    each("alloctop_calls_exact", "1 if every call since the probes were set was seen, and 0 for estimates.", &|row| {
        let is_exact = !row.slot.has_estimates && row.processes.iter().all(|process| process.counters.exact);
        row.count(0).map(drop).or(row.sum(|it| Some(it.counters.calls?.live_bytes)).map(drop)).map(|()| flag(is_exact))
    });
    each("alloctop_coverage_ratio", "The share of its traced time during which calls were probed.", &|row| {
        Some(row.only()?.counters.coverage())
    });
    each("alloctop_heap_top_address", "The program break.", &|row| Some(row.only()?.counters.heap_top?.last as f64));
    each("alloctop_copied_since_fork_bytes", "Anonymous memory that a forked child has made its own.", &|row| {
        row.sum(|process| Total::of(snapshot, process).copied)
    });
    let help = "1 if PSS is one process's and rests on all of its pages, and 0 for estimates.";
    each("alloctop_pss_exact", help, &|row| {
        let is_exact = row.only().is_some_and(|process| Total::of(snapshot, process).is_exact());
        row.sum(|process| process.counters.memory.pss).map(|_| flag(is_exact))
    });
    each("alloctop_survey_age_seconds", "The age of PSS, USS, the breakdown, the census and the limit.", &|row| {
        let oldest_ns = row.processes.iter().filter_map(|process| process.counters.surveyed_ns).min()?;
        Some(snapshot.time_ns.saturating_sub(oldest_ns) as f64 / SECOND_NS)
    });
    each("alloctop_limit_room_bytes", "What is left under the tightest limit, counting cache as room.", &|row| {
        Some(row.tightest_limit()?.room as f64)
    });
}

/// Those with a further label.
fn write_divided(out: &mut Text, rows: &[Row]) {
    let parts = iproduct!(rows, Category::ALL).filter_map(|(row, category)| {
        let pss = row.sum(|process| Some(process.counters.breakdown?[category]?.pss))?;
        Some((row.labelled("part", category.names().key), pss))
    });
    out.metric("alloctop_breakdown_bytes", "PSS by what holds it. An estimate unless alloctop_pss_exact is 1.", parts);
    let states = iproduct!(rows, CENSUS)
        .filter_map(|(row, (state, of))| Some((row.labelled("state", state), row.sum(|it| of(&it.counters))?)));
    out.metric("alloctop_census_bytes", "The allocators' heaps as read from outside, older blocks included.", states);
    let limits = rows.iter().filter_map(|row| {
        row.tightest_limit().map(|limit| (row.labelled("kind", limit.kind.name()), limit.bytes as f64))
    });
    out.metric("alloctop_limit_bytes", "The memory limit with the least room.", limits);
    for (name, help, of) in ON_DEVICES {
        let figures = rows.iter().flat_map(|row| {
            let devices = row.processes.iter().flat_map(|it| &it.counters.devices).map(|it| it.device).unique();
            devices.filter_map(move |device| {
                Some((row.labelled("device", &device.to_string()), row.sum(|it| it.counters.device(device).map(of))?))
            })
        });
        out.metric(name, help, figures);
    }
}
