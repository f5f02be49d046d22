//! What one probed call takes from a process. Auto mode's budget and its estimates of call rates both rest on this.
//!
//! The kernel side times the *crossing* from an allocation's entry probe to its return probe, in the process itself.
//! That follows the machine's speed and the number of probed processes from moment to moment.

/// A malloc and a free cross into the kernel three times for two calls, and run our programs besides.
const HIT_OVER_CROSSING: f64 = 1.78;
/// A counted call is one trap, with a smaller program and no return to prepare.
const COUNTED_OVER_CROSSING: f64 = 0.87;
/// While any process has a return probe on a function, the kernel sends every other's probed call of it through a
/// second trap too.
const COUNTED_BESIDE_OTHERS: f64 = 1.5;
/// An interpreter also runs slower between the traps, which drive it out of the caches and the branch predictor.
const IN_PYTHON: f64 = 1.15;
/// For a process that has had no call timed: our programs over the trial's, and each other probed process's share.
const HIT_OVER_TRIAL: f64 = 1.25;
const SHARE_OF_EACH_OTHER: f64 = 1.0 / 28.0;

#[derive(Clone, Copy)]
pub struct Price {
    trial_ns: f64,
}

impl Price {
    pub fn new(trial_ns: f64) -> Self {
        log::info!("a probed call costs about {trial_ns:.0} ns");
        Self { trial_ns }
    }

    /// The price of a hit in a window, and of a call that is only counted. `crossing_ns` is 0 until it is known.
    pub fn of(self, crossing_ns: f64, others_probed: usize, is_python: bool) -> (f64, f64) {
        let modelled_ns = self.trial_ns * HIT_OVER_TRIAL * (1.0 + others_probed as f64 * SHARE_OF_EACH_OTHER);
        let crossing_ns = if crossing_ns > 0.0 { crossing_ns } else { modelled_ns / HIT_OVER_CROSSING };
        // Where an entry probe has to be single-stepped, the crossing holds most of a pair's cost and not a third.
        let hit_ns = (crossing_ns * HIT_OVER_CROSSING).min(crossing_ns + modelled_ns);
        let counted_ns = crossing_ns * if others_probed > 0 { COUNTED_BESIDE_OTHERS } else { COUNTED_OVER_CROSSING };
        (if is_python { hit_ns * IN_PYTHON } else { hit_ns }, counted_ns.min(hit_ns))
    }
}
