//! What one probe hit takes from a process. Auto mode's budget and its estimates of call rates both rest on this.
//!
//! The kernel side times an allocation from its entry probe to its exit probe, in the process itself.
//! That follows the machine's speed and the number of probed processes from moment to moment.

/// The timed span holds a whole trap, but only a part of our programs, and none of the slower running afterwards.
const HIT_OVER_TIMED: f64 = 1.25;
/// A counted call is one trap, with a smaller program.
const COUNTED_OVER_TIMED: f64 = 1.0;
/// An interpreter also runs slower between the traps, which drive it out of the caches and the branch predictor.
const IN_PYTHON: f64 = 1.15;
/// For a process that has had no call timed.
const TIMED_OVER_TRIAL: f64 = 1.15;
/// What each other process's multi-uprobe link adds to a trap.
const SHARE_OF_EACH_OTHER: f64 = 1.0 / 28.0;

/// The last that was timed. A count may come many seconds after the window, and among other processes.
#[derive(Clone, Copy, Default)]
pub struct TrapTiming {
    /// 0 until it is known.
    pub ns: f64,
    pub others_probed: usize,
}

#[derive(Clone, Copy)]
pub struct HitCost {
    trial_ns: f64,
}

impl HitCost {
    pub fn new(trial_ns: f64) -> Self {
        log::info!("a probed call costs about {:.0} ns", trial_ns * 1.5);
        Self { trial_ns }
    }

    /// The price of a hit in a window, and of a call that is only counted.
    pub fn of(self, timed: TrapTiming, others_probed: usize, is_python: bool) -> (f64, f64) {
        let contention = |others: usize| 1.0 + others as f64 * SHARE_OF_EACH_OTHER;
        let modelled_ns = self.trial_ns * TIMED_OVER_TRIAL;
        let alone_ns = if timed.ns > 0.0 { timed.ns / contention(timed.others_probed) } else { modelled_ns };
        let timed_ns = alone_ns * contention(others_probed) * if is_python { IN_PYTHON } else { 1.0 };
        (timed_ns * HIT_OVER_TIMED, timed_ns * COUNTED_OVER_TIMED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_priced_for_the_processes_probed_now_and_not_for_those_of_its_window() {
        let counted = |ns, others_probed| HitCost::new(700.0).of(TrapTiming { ns, others_probed }, 2, false).1;
        assert_eq!(counted(1000.0, 28), counted(500.0, 0));
    }
}
