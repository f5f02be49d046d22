//! What counts as lasting growth. A *share* is of the process's own size unless it says otherwise.

pub const SECOND_NS: u64 = 1_000_000_000;
pub const MIB: f64 = (1 << 20) as f64;

/// Over less time, any job that is starting seems to leak.
pub const MIN_RISE_NS: u64 = 6 * SECOND_NS;
/// The shares of a series' length whose trends are tried.
pub const TAILS: [f64; 10] = [1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.33, 0.25, 0.1];
/// A short tail is the likelier to be one tooth of a saw, so under half of the series it must last this long.
pub const MIN_SHORT_TAIL_NS: u64 = 10 * SECOND_NS;
/// A tail with less than this share of the longest that rises may be a single burst.
pub const MIN_STRAIGHT_SHARE: f64 = 0.55;
/// Growth that was clear at one of these shares of the series' length stands until it stalls or falls back. Else the
/// verdict would come and go with where the trace happens to end between two steps.
pub const ENDS: [f64; 3] = [1.0, 0.92, 0.84];
/// This comes to 30 MiB an hour.
pub const NEGLIGIBLE_PER_SECOND: f64 = MIB / 120.0;
/// It is not known to be flat while it may have grown by more than this share.
pub const MAX_DOUBT_SHARE: f64 = 0.25;
/// Healthy trainers creep by about this share in this time as their free lists and caches settle, and then ever less.
pub const SETTLING_SHARE: f64 = 0.01;
pub const SETTLING_NS: u64 = 20 * SECOND_NS;
/// What a process has beyond this is data, and its free lists and caches are no larger for that.
pub const LARGEST_SETTLING_BYTES: f64 = 2048.0 * MIB;
pub const MIN_RISE_BYTES: f64 = MIB;
/// A rise levels off if its last third has less than this share of the rate of its first. A shared machine's speed
/// drifts by a quarter, and a leak's rate with it.
pub const LEVELLING_SHARE: f64 = 0.6;
/// Growth has stopped once it has paused for this share of its length, and for twice as long as it ever did before.
pub const STALL_SHARE: f64 = 0.1;
/// After a fall, a rise must be this many times the fall, begin well above it, or cover `TAIL_PAST_FALLS` of the series.
pub const RISE_OVER_FALL: f64 = 1.5;
pub const TAIL_PAST_FALLS: f64 = 0.7;
/// A shorter calm after a rise may lie between two steps.
pub const MIN_CALM_NS: u64 = 45 * SECOND_NS;
/// Growth seen for less time may still be a cache that is filling, and the finding says so.
pub const CONVINCING_NS: u64 = 60 * SECOND_NS;
/// A series pauses if it rises by under this share of the least rise in this time.
pub const PAUSE_SHARE: f64 = 0.1;
pub const MIN_PAUSE_NS: u64 = 2 * SECOND_NS;
/// If one step has this share of a rise, there are too few for a trend.
pub const FEW_STEPS_SHARE: f64 = 0.45;
/// A rise is in steps if one update has this share of it.
pub const STEP_SHARE: f64 = 0.1;
/// Two measures of the same growth agree to within this factor.
pub const AGREEMENT: f64 = 1.25;

/// A window that comes this soon after a fork or an exec is no sample of what the process does later.
pub const START_UP_NS: u64 = 2 * SECOND_NS;
