//! Gives processes their labels, from a stock that is bounded however many come and go.
//!
//! A seat is a name, a rank and a slot number. A process takes the lowest free slot, and the seat's counters go on
//! from where its last tenant left them. Those that get no seat share one.

use std::cmp::Reverse;

use alloctop_core::format::safe;
use alloctop_core::model::rank::Rank;
use alloctop_core::model::{Id, Process, ProcessId, ProcessInfo, Snapshot, Update};

use super::processes::COUNTERS;
use super::text::labels;

/// Any process may open one of the first few seats. The others are kept for large ones, since none is ever closed.
pub const SEATS_FOR_ANY: usize = 32;
pub const MOST_SEATS: usize = 128;
pub const LARGE_BYTES: u64 = 64 << 20;
/// A newborn waits this long, since many exec or exit at once.
const LEAST_AGE_NS: u64 = 500_000_000;
const MOST_NAME_CHARACTERS: usize = 32;
const SHARED: usize = 0;

#[derive(Default)]
pub struct Seat {
    pub labels: String,
    /// The labels but for the slot.
    kind: String,
    /// Those that run. Only the shared seat has several.
    pub tenants: Vec<ProcessId>,
    /// For each of `COUNTERS`, over all who ever sat here.
    pub counts: [Option<u64>; COUNTERS.len()],
    /// Some of the calls in `counts` were scaled up or lost.
    pub has_estimates: bool,
}

#[derive(Clone, Default)]
struct Ticket {
    seat: usize,
    /// How much of each of its counts has been added to some seat.
    counted: [u64; COUNTERS.len()],
}

pub struct Seats {
    seats: Vec<Seat>,
    /// By process id.
    tickets: Vec<Ticket>,
    running: Vec<ProcessId>,
}

impl Seats {
    pub fn new() -> Self {
        let shared = Seat { labels: labels([("process", "(other)"), ("slot", "other")]), ..Seat::default() };
        Self { seats: vec![shared], tickets: Vec::new(), running: Vec::new() }
    }

    /// Those that anyone has had.
    pub fn used(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| !seat.tenants.is_empty() || seat.counts.iter().any(Option::is_some))
    }

    /// `snapshot` has taken `update` in.
    pub fn take(&mut self, snapshot: &Snapshot, update: &Update) {
        let processes = &snapshot.processes;
        self.running.extend((self.tickets.len()..processes.len()).map(ProcessId::new));
        self.tickets.resize(processes.len(), Ticket::default());
        self.running.retain(|&id| processes[id].info.exit.is_none());
        for &id in &self.running {
            let ticket = &mut self.tickets[id.index()];
            if ticket.seat != SHARED && self.seats[ticket.seat].kind != kind(snapshot, &processes[id].info) {
                ticket.seat = SHARED;
            }
        }

        let is_newborn =
            |info: &ProcessInfo| info.started_ns > 0 && snapshot.time_ns.saturating_sub(info.started_ns) < LEAST_AGE_NS;
        let mut grown: Vec<_> = self.running.iter().copied().filter(|&id| !is_newborn(&processes[id].info)).collect();
        // Those with a seat keep it, and of the others the largest choose first.
        grown.sort_by_key(|&id| (self.tickets[id.index()].seat == SHARED, Reverse(processes[id].figures.memory.rss)));
        self.seats.iter_mut().for_each(|seat| seat.tenants.clear());
        for &id in &grown {
            if self.tickets[id.index()].seat == SHARED {
                self.tickets[id.index()].seat = self.free_seat(snapshot, &processes[id]).unwrap_or(SHARED);
            }
            self.seats[self.tickets[id.index()].seat].tenants.push(id);
        }

        let told = update.processes.iter().map(|(id, _)| *id).chain(update.process_figures.iter().map(|(id, _)| *id));
        for id in told.filter(|&id| processes[id].info.exit.is_some()).chain(grown) {
            self.count(id, &processes[id]);
        }
    }

    fn free_seat(&mut self, snapshot: &Snapshot, process: &Process) -> Option<usize> {
        let kind = kind(snapshot, &process.info);
        let alike = || self.seats.iter().enumerate().filter(|(_, seat)| seat.kind == kind);
        if let Some((index, _)) = alike().find(|(_, seat)| seat.tenants.is_empty()) {
            return Some(index);
        }
        let most = if process.figures.memory.rss >= Some(LARGE_BYTES) { MOST_SEATS } else { SEATS_FOR_ANY };
        let (index, slot) = (self.seats.len(), alike().count());
        (index <= most).then(|| {
            self.seats.push(Seat { labels: format!(r#"{kind},slot="{slot}""#), kind, ..Seat::default() });
            index
        })
    }

    /// An estimate that is revised downwards adds nothing until it has passed its old height.
    fn count(&mut self, id: ProcessId, Process { figures, .. }: &Process) {
        let Ticket { seat, counted } = &mut self.tickets[id.index()];
        let seat = &mut self.seats[*seat];
        seat.has_estimates |= figures.calls.is_some() && !figures.exact;
        for ((counter, sum), counted) in COUNTERS.iter().zip(&mut seat.counts).zip(counted) {
            let Some(now) = (counter.of)(figures) else { continue };
            *sum = Some(sum.unwrap_or(0).saturating_add(now.saturating_sub(*counted)));
            *counted = now.max(*counted);
        }
    }
}

/// A pool's workers often number themselves, as in `worker-17`, and that number is left off.
fn kind(snapshot: &Snapshot, info: &ProcessInfo) -> String {
    let stem = info.name.trim_end_matches(|c: char| c.is_ascii_digit());
    let stem = stem.strip_suffix(['-', '_', ':', '/', ' ']).filter(|stem| !stem.is_empty());
    let name: String = safe(stem.unwrap_or(&info.name)).chars().take(MOST_NAME_CHARACTERS).collect();
    let named = labels([("process", &*name)]);
    match snapshot.rank(info) {
        Some(Rank::Global(number)) => format!(r#"{named},rank="{number}""#),
        Some(Rank::Local(number)) => format!(r#"{named},local_rank="{number}""#),
        None => named,
    }
}
