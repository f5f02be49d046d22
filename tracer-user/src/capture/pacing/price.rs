//! What one probed call takes from a process. Auto mode's budget and its estimates of call rates both rest on this.
//!
//! The kernel side times the *crossing* from an allocation's entry probe to its return probe, in the process itself.
//! That follows the machine's speed and the number of probed processes from moment to moment.

/// A malloc and a free cross into the kernel three times for two calls, and run our programs besides.
const HIT_OVER_CROSSING: f64 = 1.78;
/// What other probed processes add to a crossing, they add to each of those three traps and to nothing else.
const HIT_OVER_CROWDING: f64 = 1.5;
/// A counted call is one trap, with a smaller program and no return to prepare.
const COUNTED_OVER_CROSSING: f64 = 0.87;
/// While any process has a return probe on a function, the kernel sends every other's probed call of it through a
/// second trap too.
const COUNTED_BESIDE_OTHERS: f64 = 1.5;
/// An interpreter also runs slower between the traps, which drive it out of the caches and the branch predictor.
const IN_PYTHON: f64 = 1.15;
/// For a process that has had no call timed: our programs over the trial's.
const HIT_OVER_TRIAL: f64 = 1.25;
/// What each other probed process adds to a trap.
const SHARE_OF_EACH_OTHER: f64 = 1.0 / 28.0;

/// The last that was timed. A count may come many seconds after the window, and among other processes.
#[derive(Clone, Copy, Default)]
pub struct Crossing {
    /// 0 until it is known.
    pub ns: f64,
    pub others_probed: usize,
}

#[derive(Clone, Copy)]
pub struct Price {
    trial_ns: f64,
}

impl Price {
    pub fn new(trial_ns: f64) -> Self {
        log::info!("a probed call costs about {trial_ns:.0} ns");
        Self { trial_ns }
    }

    /// The price of a hit in a window, and of a call that is only counted.
    pub fn of(self, timed: Crossing, others_probed: usize, is_python: bool) -> (f64, f64) {
        let crowding = |others: usize| 1.0 + others as f64 * SHARE_OF_EACH_OTHER;
        let modelled_ns = self.trial_ns * HIT_OVER_TRIAL;
        let alone_ns =
            if timed.ns > 0.0 { timed.ns / crowding(timed.others_probed) } else { modelled_ns / HIT_OVER_CROSSING };
        let crossing_ns = alone_ns * crowding(others_probed);
        let hit_ns = alone_ns * HIT_OVER_CROSSING + (crossing_ns - alone_ns) * HIT_OVER_CROWDING;
        // Where an entry probe has to be single-stepped, the crossing holds most of a pair's cost and not a third.
        let hit_ns = hit_ns.min(crossing_ns + modelled_ns * crowding(others_probed));
        let counted_ns = crossing_ns * if others_probed > 0 { COUNTED_BESIDE_OTHERS } else { COUNTED_OVER_CROSSING };
        (if is_python { hit_ns * IN_PYTHON } else { hit_ns }, counted_ns.min(hit_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_priced_for_the_present_crowd_and_not_for_that_of_its_window() {
        let counted = |ns, others_probed| Price::new(700.0).of(Crossing { ns, others_probed }, 2, false).1;
        assert_eq!(counted(1000.0, 28), counted(500.0, 0));
    }
}
