//! What windows can make of a queue beside a leak, second by second. None of it may get the queue blamed.

use itertools::izip;

use super::diagnose;
use super::finding::Cause;
use super::queue_tests::{LOADER, QUEUE, blamed};
use super::tests::{LINE, holding};
use crate::model::script::{Call, SECOND, Script};
use crate::model::{Origin, ProcessCounters, SiteCounters, SiteKind, SiteRole};

const BLOCK: u64 = 4000;
const LEAKED: u64 = 200;

/// The live blocks of each line at each second. A row that is too short goes on with its last figure.
#[derive(Default)]
struct Trace<'a> {
    seconds: u64,
    /// A running total, in tenths of a second.
    probed: &'a [u64],
    /// What the heap holds besides the leak.
    length: u64,
    leak: &'a [u64],
    queue: &'a [u64],
    loader: &'a [u64],
    no_stack: &'a [u64],
    /// The queue's own line has filled it.
    fills_itself: bool,
    /// The queue is the first to touch the new pages.
    touches: bool,
    /// Of the leak's and the queue's samples, those that each read finds anew in the holder that grows, and in all.
    samples: Option<[(u64, u64); 2]>,
    /// Each read finds the queue's samples in a holder of one size.
    has_holder: bool,
}

impl Trace<'_> {
    #[track_caller]
    fn blames_no_queue(self) {
        let (mut script, process) = Script::with_process("job");
        let sites = [&LINE[..], &QUEUE, &LOADER, &[Call::Cut("no stack")]].map(|it| script.malloc_site(process, it));
        let faults = script.site(process, SiteKind::Fault, SiteRole::Program, &QUEUE);
        let stacks = sites.map(|site| script.tick(0).sites[site].0.stack);
        for second in 1..=self.seconds {
            let at = |row: &[u64]| row.get(second as usize - 1).or(row.last()).copied().unwrap_or(0);
            let counters = holding(second, (self.length + second * LEAKED) * BLOCK);
            script.counters(process, ProcessCounters { probed_ns: at(self.probed) * SECOND / 10, ..counters });
            let loaded = if self.fills_itself { [0, self.length, 0, 0] } else { [0, 0, self.length, 0] };
            for (site, row, loaded) in izip!(sites, [self.leak, self.queue, self.loader, self.no_stack], loaded) {
                let most = row.iter().take(second as usize).copied().max().unwrap_or(0);
                let (live_blocks, allocated_bytes) = (at(row), most.max(loaded) * BLOCK);
                let live = SiteCounters { live_blocks, live_bytes: live_blocks * BLOCK, ..SiteCounters::default() };
                script.site_counters(site, SiteCounters { allocated_bytes, ..live });
            }
            let resident_bytes = u64::from(self.touches) * second * LEAKED * BLOCK;
            script.site_counters(faults, SiteCounters { resident_bytes, ..SiteCounters::default() });
            if let Some(found) = self.samples.filter(|_| second % 3 == 0) {
                let origin = |(stack, (here, all))| {
                    let [samples, all_samples] = [here, all].map(|each: u64| each * second / 3);
                    Origin { stack, samples, all_samples, bytes: samples * BLOCK }
                };
                let holder = &mut script.graph(process, &[("kept", second * LEAKED * BLOCK)]).holders[0];
                holder.origins = stacks.into_iter().zip(found).map(origin).collect();
            }
            if self.has_holder && second % 3 == 0 {
                let origin = Origin { stack: stacks[1], samples: 9, all_samples: 9, bytes: 9 * BLOCK };
                script.graph(process, &[("recent", self.length * BLOCK)]).holders[0].origins = vec![origin];
            }
            script.tick(second * SECOND);
        }
        // A checkpoint is taken at the update after it.
        let snapshot = script.tick(self.seconds * SECOND + SECOND / 2);
        assert_eq!(diagnose(snapshot).findings[0].cause(), Cause::Leak);
        assert!(blamed(snapshot).iter().all(|it| it == "job.py:7 (log)"), "{:?}", blamed(snapshot));
    }
}

#[test]
fn an_estimate_that_rises_enough_only_at_the_last_checkpoint() {
    let queue = &[0, 0, 0, 0, 0, 200, 400, 600];
    Trace { seconds: 8, probed: &[1], length: 300, queue, ..Trace::default() }.blames_no_queue();
}

#[test]
fn a_load_that_censuses_hand_to_its_line_bit_by_bit() {
    Trace {
        seconds: 11,
        probed: &[2],
        length: 5000,
        queue: &[130, 130, 130, 130, 700, 1100, 1500, 1900, 2300, 2700, 3100],
        no_stack: &[5070, 5270, 5470, 5670, 5300, 5100, 4900, 4700, 4500, 4300, 4100],
        fills_itself: true,
        ..Trace::default()
    }
    .blames_no_queue();
}

#[test]
fn lines_that_outgrow_the_process_once_every_call_is_seen() {
    let both = &[0, 0, 0, 0, 0, 0, 200, 400, 600, 800, 1000, 1200];
    let probed = &[5, 5, 5, 5, 5, 5, 15, 25, 35, 45, 55, 65];
    Trace { seconds: 12, probed, length: 20_000, leak: both, queue: both, no_stack: &[20_000], ..Trace::default() }
        .blames_no_queue();
}

#[test]
fn a_load_that_drained_while_every_call_was_seen_and_then_a_pause() {
    Trace {
        seconds: 9,
        probed: &[5, 15, 25, 35, 45, 55, 58],
        length: 2000,
        leak: &[4, 186, 414, 603, 804, 923, 960],
        queue: &[4, 132, 285, 501, 720, 851, 885, 990, 1100],
        loader: &[2189, 1989, 1787, 1570, 1373, 1137],
        touches: true,
        ..Trace::default()
    }
    .blames_no_queue();
}

#[test]
fn a_few_reused_addresses_in_the_holder_that_grows() {
    let step = |before, after| [[before; 16], [after; 16]].concat();
    Trace {
        seconds: 18,
        probed: &[1],
        length: 1000,
        leak: &step(7, 968),
        queue: &step(4, 388),
        touches: true,
        samples: Some([(11, 15), (4, 8)]),
        ..Trace::default()
    }
    .blames_no_queue();
}

#[test]
fn a_short_queue_whose_old_addresses_are_most_of_the_samples_in_the_holder() {
    let queue = &[0, 184, 367, 363, 453, 463, 253, 246, 241, 247, 240, 499, 264];
    for seconds in 9..=13 {
        let samples = Some([(21, 21), (36, 40)]);
        Trace { seconds, probed: &[5], length: 300, leak: &[150], queue, samples, ..Trace::default() }
            .blames_no_queue();
    }
}

#[test]
fn a_short_queue_whose_estimate_moves_once_by_a_tenth() {
    let (queue, samples) = (&[294, 294, 294, 294, 294, 326], Some([(13, 13), (60, 61)]));
    Trace { seconds: 10, probed: &[2], length: 300, leak: &[11], queue, samples, ..Trace::default() }.blames_no_queue();
}

#[test]
fn a_long_queue_whose_blocks_are_known_only_while_a_window_lasts() {
    let queue = &[1841, 1841, 1841, 171, 0, 1229, 0, 1199, 2667, 0, 1300, 2573, 3066];
    Trace { seconds: 13, probed: &[1], length: 5600, queue, touches: true, ..Trace::default() }.blames_no_queue();
}

#[test]
fn a_queue_that_one_long_window_has_seen_whole() {
    let queue = &[106, 906, 686, 778, 670, 852];
    Trace { seconds: 7, probed: &[5, 15, 16], length: 2000, queue, ..Trace::default() }.blames_no_queue();
}

#[test]
fn a_queue_that_has_filled_itself_and_is_given_the_growth_of_the_next_pauses() {
    let queue = &[3850, 4800, 4800, 9100, 9100, 9500, 9700, 9900, 10_050, 10_250];
    Trace { seconds: 10, probed: &[5, 7], length: 10_000, queue, touches: true, ..Trace::default() }.blames_no_queue();
}

#[test]
fn an_estimate_that_rises_just_like_the_process_while_its_holder_does_not() {
    let queue = &[200, 400, 600, 800, 1000, 1200, 1400, 1600];
    Trace { seconds: 8, probed: &[2], length: 5000, queue, has_holder: true, ..Trace::default() }.blames_no_queue();
}

#[test]
fn a_short_queue_whose_estimate_fell_just_after_the_first_read_and_has_come_back() {
    let (queue, samples) = (&[341, 341, 0, 0, 0, 0, 0, 255], Some([(14, 14), (11, 12)]));
    Trace { seconds: 12, probed: &[6], length: 300, leak: &[221], queue, samples, ..Trace::default() }
        .blames_no_queue();
}
