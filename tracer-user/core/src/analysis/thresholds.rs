//! What counts as lasting growth. A *share* is of the process's own size unless it says otherwise.

pub const SECOND_NS: u64 = 1_000_000_000;
pub const MIB: f64 = (1 << 20) as f64;

/// Over less time, any job that is starting seems to leak.
pub const MIN_RISE_NS: u64 = 6 * SECOND_NS;
/// The tails of a series that are tried, longest first, so that start-up and a late onset can be left out.
pub const TAILS: [f64; 11] = [1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.45, 0.4, 0.33, 0.25, 0.1];
/// A short tail is the likelier to be one tooth of a saw, so under half of the series it must last this long.
pub const MIN_SHORT_TAIL_NS: u64 = 10 * SECOND_NS;
/// Healthy trainers creep by about this share as their free lists and caches settle.
pub const MIN_RISE_SHARE: f64 = 0.01;
pub const MIN_RISE_BYTES: f64 = MIB;
/// That creep is over after this long.
pub const SETTLING_NS: u64 = 300 * SECOND_NS;
/// It comes in steps and swings. A rise with neither counts from this share of the above, if no one update
/// has more than the second share of it.
pub const MONOTONIC_SHARE: f64 = 0.4;
pub const MONOTONIC_STEP_SHARE: f64 = 0.15;
/// The fastest third of a rise may be this many times the slowest. More is a jump or a plateau.
pub const MAX_UNEVENNESS: f64 = 3.0;
/// A rise is levelling off if each third is slower than the one before, and the last is under this share of the first.
pub const LEVELLING_SHARE: f64 = 0.6;
/// The same, if the slowing had already begun before the tail. A shared machine's speed drifts by a quarter, and a
/// leak's rate with it.
pub const LONG_LEVELLING_SHARE: f64 = 0.7;
/// The same, if a longer tail has shown it to slow all along.
pub const DECAYING_SHARE: f64 = 0.85;
/// Growth has stopped once it has paused for this share of its length, and for twice as long as it ever did before.
pub const STALL_SHARE: f64 = 0.1;
/// A rise smaller than the series' usual swing counts only if its floors lie within this share of a straight line.
pub const STRAIGHT_SHARE: f64 = 0.04;
/// After a fall, a rise must be this many times the fall, begin well above it, or cover `TAIL_PAST_FALLS` of the series.
pub const RISE_OVER_FALL: f64 = 1.5;
pub const TAIL_PAST_FALLS: f64 = 0.7;
/// A pause of up to this share of the rise is put down to a teardown even if that makes the rise seem to level off.
pub const SHORT_TEARDOWN_SHARE: f64 = 0.2;
/// A smaller fall is none, and one that it climbs back from by more than this share of it is a tooth.
pub const MIN_FALL_SHARE: f64 = 0.005;
pub const CLIMB_BACK_SHARE: f64 = 0.1;
/// Growth seen for less time may still be a cache that is filling, and the finding says so.
pub const CONVINCING_NS: u64 = 60 * SECOND_NS;
/// A series pauses if it rises by under this share of that in this time. What comes before its first pause is start-up.
pub const PAUSE_SHARE: f64 = 0.1;
pub const MIN_PAUSE_NS: u64 = 2 * SECOND_NS;
/// If one step has this share of a rise, there are too few for a trend.
pub const FEW_STEPS_SHARE: f64 = 0.45;
/// Two measures of the same growth agree to within this factor.
pub const AGREEMENT: f64 = 1.25;
