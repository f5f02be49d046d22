//! The metrics that each seat has.

use alloctop_core::analysis::timeline::Total;
use alloctop_core::model::survey::{Category, Limit};
use alloctop_core::model::{Process, ProcessFigures, Snapshot};

use super::seats::{Seat, Seats};
use super::text::Text;
use super::{SECOND_NS, flag};

pub struct Figure {
    name: &'static str,
    help: &'static str,
    /// In nanoseconds if the name speaks of seconds.
    pub of: fn(&ProcessFigures) -> Option<u64>,
}

pub const COUNTERS: [Figure; 7] = [
    Figure {
        name: "alloctop_allocations_total",
        help: "Calls of the malloc family that succeeded. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.counted_calls()?.allocations),
    },
    Figure {
        name: "alloctop_allocated_bytes_total",
        help: "Bytes that those calls asked for. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.counted_calls()?.allocated_bytes),
    },
    Figure {
        name: "alloctop_frees_total",
        help: "Frees of blocks that were seen allocated. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.counted_calls()?.frees),
    },
    Figure {
        name: "alloctop_unmatched_frees_total",
        help: "Frees of older or inherited blocks. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.counted_calls()?.unmatched_frees),
    },
    Figure {
        name: "alloctop_heap_top_grown_bytes_total",
        help: "How far the program break has moved up.",
        of: |it| Some(it.heap_top?.grown),
    },
    Figure {
        name: "alloctop_heap_top_shrunk_bytes_total",
        help: "How far the program break has moved down.",
        of: |it| Some(it.heap_top?.shrunk),
    },
    Figure {
        name: "alloctop_overhead_seconds_total",
        help: "Time that tracing has taken from the process. An estimate.",
        of: |it| Some(it.overhead_ns),
    },
];

/// The shared seat has the sum over those of its processes that were measured.
const SUMS: [Figure; 8] = [
    Figure {
        name: "alloctop_live_bytes",
        help: "Bytes allocated while traced and not yet freed. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.calls?.live_bytes),
    },
    Figure {
        name: "alloctop_live_blocks",
        help: "Blocks allocated while traced and not yet freed. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.calls?.live_blocks),
    },
    Figure {
        name: "alloctop_unknown_fate_bytes",
        help: "Bytes that were live when calls went unseen, and may have been freed since.",
        of: |it| Some(it.calls?.unknown_bytes),
    },
    Figure {
        name: "alloctop_mapped_bytes",
        help: "Anonymous ranges mapped while traced and still mapped.",
        of: |it| it.heap_top.map(|_| it.mapped_bytes),
    },
    Figure { name: "alloctop_rss_bytes", help: "Resident memory, shared pages in full.", of: |it| it.memory.rss },
    Figure {
        name: "alloctop_pss_bytes",
        help: "Resident memory, shared pages divided among their users. An estimate unless alloctop_pss_exact is 1.",
        of: |it| it.memory.pss,
    },
    Figure { name: "alloctop_uss_bytes", help: "Resident memory that nobody else maps.", of: |it| it.memory.uss },
    Figure {
        name: "alloctop_swap_bytes",
        help: "Private memory that is swapped out.",
        of: |it| Some(it.resident?.swapped),
    },
];

/// A label's value, and the figure that it stands for.
type Share<Of> = (&'static str, fn(&Of) -> Option<u64>);

const CENSUS: [Share<ProcessFigures>; 3] = [
    ("in_use", |it| Some(it.census?.in_use)),
    ("free", |it| Some(it.census?.free)),
    ("mmapped", |it| Some(it.census?.mmapped)),
];

/// A seat with the processes in it.
struct Row<'a> {
    seat: &'a Seat,
    tenants: Vec<&'a Process>,
}

impl<'a> Row<'a> {
    fn sum(&self, of: impl Fn(&Process) -> Option<u64>) -> Option<f64> {
        self.tenants.iter().filter_map(|process| of(process)).reduce(u64::saturating_add).map(|sum| sum as f64)
    }

    /// For what cannot be summed.
    fn only(&self) -> Option<&'a Process> {
        self.tenants.first().copied().filter(|_| self.tenants.len() == 1)
    }

    /// A count that has stopped being measured is left out, since it would read as a rate of 0.
    fn count(&self, index: usize) -> Option<u64> {
        let is_measured = self.tenants.is_empty() || self.sum(|it| (COUNTERS[index].of)(&it.figures)).is_some();
        self.seat.counts[index].filter(|_| is_measured)
    }

    fn tightest_limit(&self) -> Option<Limit> {
        self.tenants.iter().filter_map(|process| process.figures.limit).min_by_key(|limit| limit.room)
    }

    fn labelled(&self, name: &str, value: &str) -> String {
        format!(r#"{},{name}="{value}""#, self.seat.labels)
    }
}

pub fn write(out: &mut Text, snapshot: &Snapshot, seats: &Seats) {
    let tenants = |seat: &Seat| seat.tenants.iter().map(|&id| &snapshot.processes[id]).collect();
    let rows: Vec<_> = seats.used().map(|seat| Row { seat, tenants: tenants(seat) }).collect();
    write_plain(out, snapshot, &rows);
    write_divided(out, &rows);
}

fn write_plain(out: &mut Text, snapshot: &Snapshot, rows: &[Row]) {
    let mut each = |name: &str, help: &str, of: &dyn Fn(&Row) -> Option<f64>| {
        out.metric(name, help, rows.iter().filter_map(|row| Some((&row.seat.labels, of(row)?))));
    };
    each("alloctop_processes", "Running processes with these labels.", &|row| Some(row.tenants.len() as f64));
    each("alloctop_pid", "The pid of the process that has these labels now.", &|row| Some(row.only()?.info.pid.into()));
    for (index, Figure { name, help, .. }) in COUNTERS.iter().enumerate() {
        let unit = if name.contains("_seconds") { SECOND_NS } else { 1.0 };
        each(name, help, &|row| Some(row.count(index)? as f64 / unit));
    }
    for Figure { name, help, of } in &SUMS {
        each(name, help, &|row| row.sum(|process| of(&process.figures)));
    }
    each("alloctop_calls_exact", "1 if every call since the probes were set was seen, and 0 for estimates.", &|row| {
        let is_exact = !row.seat.has_estimates && row.tenants.iter().all(|process| process.figures.exact);
        row.count(0).map(drop).or(row.sum(|it| Some(it.figures.calls?.live_bytes)).map(drop)).map(|()| flag(is_exact))
    });
    each("alloctop_coverage_ratio", "The share of its traced time during which calls were probed.", &|row| {
        Some(row.only()?.figures.coverage())
    });
    each("alloctop_heap_top_address", "The program break.", &|row| Some(row.only()?.figures.heap_top?.last as f64));
    each("alloctop_copied_since_fork_bytes", "Anonymous memory that a forked child has made its own.", &|row| {
        row.sum(|process| Total::of(snapshot, process).copied)
    });
    each(
        "alloctop_pss_exact",
        "1 if PSS is one process's and rests on all of its pages, and 0 for estimates.",
        &|row| {
            let is_exact = row.only().is_some_and(|process| Total::of(snapshot, process).is_exact());
            row.sum(|process| process.figures.memory.pss).map(|_| flag(is_exact))
        },
    );
    each("alloctop_survey_age_seconds", "The age of PSS, USS, the breakdown, the census and the limit.", &|row| {
        let oldest_ns = row.tenants.iter().filter_map(|process| process.figures.surveyed_ns).min()?;
        Some(snapshot.time_ns.saturating_sub(oldest_ns) as f64 / SECOND_NS)
    });
    each("alloctop_limit_room_bytes", "What is left under the tightest limit, counting cache as room.", &|row| {
        Some(row.tightest_limit()?.room as f64)
    });
}

/// Those with a further label.
fn write_divided(out: &mut Text, rows: &[Row]) {
    let parts = rows.iter().flat_map(|row| {
        Category::ALL.into_iter().filter_map(move |category| {
            let pss = row.sum(|process| Some(process.figures.breakdown?[category]?.pss))?;
            Some((row.labelled("part", category.names().key), pss))
        })
    });
    out.metric("alloctop_breakdown_bytes", "PSS by what holds it. An estimate unless alloctop_pss_exact is 1.", parts);
    let states = rows.iter().flat_map(|row| {
        CENSUS
            .iter()
            .filter_map(move |(state, of)| Some((row.labelled("state", state), row.sum(|it| of(&it.figures))?)))
    });
    out.metric("alloctop_census_bytes", "glibc's heap as read from outside, older blocks included.", states);
    let limits = rows.iter().filter_map(|row| {
        row.tightest_limit().map(|limit| (row.labelled("kind", limit.kind.name()), limit.bytes as f64))
    });
    out.metric("alloctop_limit_bytes", "The memory limit with the least room.", limits);
}
