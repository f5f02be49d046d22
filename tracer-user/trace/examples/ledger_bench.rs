//! The ledger on scripted events: its speed, its memory for each live block, and a week of windows.

use std::time::Instant;

use alloctop_core::model::{Blocks, Bounds, ProcessId, SizeClass, Snapshot, StackId, Update};
use alloctop_trace::ledger::{Block, Census, Event, Ledger, Sample};

const BLOCKS: u64 = 10_000_000;
const WEEK_SECONDS: u64 = 7 * 24 * 3600;

fn main() {
    let (mut ledger, before) = (Ledger::new(StackId(0)), resident_bytes());
    let process = probed_process(&mut ledger);
    rate("filling 10 million blocks", BLOCKS, || {
        (0..BLOCKS).for_each(|index| ledger.apply(process, 0, allocated(index)))
    });
    row("bytes for each live block", (resident_bytes() - before) as f64 / BLOCKS as f64);
    rate("churn among them, a thousand in flight", BLOCKS * 2, || {
        for index in 0..BLOCKS {
            ledger.apply(process, 0, freeing(index % 1000 * 7919));
            ledger.apply(process, 0, allocated(index % 1000 * 7919));
        }
    });
    rate("freeing them in random order", BLOCKS, || {
        (0..BLOCKS).for_each(|index| ledger.apply(process, 0, freeing(index * 2_654_435_761 % BLOCKS)));
    });
    drop(ledger);
    week();
}

/// A window every second that leaks twenty blocks, and a census every minute.
fn week() {
    let (mut ledger, mut snapshot, before) = (Ledger::new(StackId(0)), Snapshot::default(), resident_bytes());
    let process = probed_process(&mut ledger);
    snapshot.apply(&Update { processes: vec![(process, Default::default())], ..Update::default() });
    let start = Instant::now();
    for second in 1..=WEEK_SECONDS {
        let time_ns = second * 1_000_000_000;
        ledger.apply(process, time_ns, Event::Probed { after_gap: false });
        (0..20).for_each(|index| ledger.apply(process, time_ns, allocated(second * 20 + index)));
        ledger.apply(process, time_ns + 1, Event::Unprobed);
        ledger.apply(process, time_ns + 2, Event::Unseen(Bounds::exactly(second * 600)));
        if second % 60 == 0 {
            let leaked = Blocks { class: SizeClass::of_request(40), count: second * 620, bytes: second * 620 * 48 };
            ledger.reconcile_with_census(process, Census::of_glibc(&[leaked]), StackId(0), time_ns + 3);
        }
        let mut update = Update { time_ns, ..Update::default() };
        ledger.publish(time_ns, &mut update);
        snapshot.apply(&update);
        if second == WEEK_SECONDS / 7 || second == WEEK_SECONDS {
            let days = second * 7 / WEEK_SECONDS;
            row(&format!("{days} simulated days: s"), start.elapsed().as_secs_f64());
            row(&format!("{days} simulated days: MB more"), resident_bytes().saturating_sub(before) as f64 / 1e6);
        }
    }
}

fn probed_process(ledger: &mut Ledger) -> ProcessId {
    let process = ledger.open_account(0, 0, true);
    ledger.apply(process, 0, Event::Probed { after_gap: false });
    process
}

fn address(index: u64) -> u64 {
    0x5555_0000_0000 + index * 48
}

/// One in 256 has a stack, of which there are a thousand.
fn allocated(index: u64) -> Event {
    let stack = StackId((index / 256 % 1000) as u32);
    let sample = index.is_multiple_of(256).then_some(Sample { stack, weight: 256, taken: true });
    Event::Allocated(Block { address: address(index), size: 40, caller: index as u16, sample })
}

fn freeing(index: u64) -> Event {
    Event::Freeing { address: address(index), collecting: false }
}

fn resident_bytes() -> u64 {
    let statm = procfs::process::Process::myself().and_then(|me| me.statm());
    statm.expect("/proc is mounted").resident * procfs::page_size()
}

fn rate(name: &str, events: u64, work: impl FnOnce()) {
    let start = Instant::now();
    work();
    row(&format!("{name}, million events a second"), events as f64 / 1e6 / start.elapsed().as_secs_f64());
}

fn row(name: &str, value: f64) {
    println!("{name:<64} {value:>10.1}");
}
