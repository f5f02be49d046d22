//! Every threshold of the rules, with its reason. A *share* is of the process's own size unless it says otherwise.
//!
//! The few absolute sizes only keep tiny programs, in which any library call is a large share, from raising alarms.

pub use crate::analysis::thresholds::*;

// Start-up and growth of unknown cause.

/// Growth is looked for from the time when less than this share of it was still to come from imports.
pub const IMPORTS_SHARE: f64 = 0.1;
/// Imports take minutes on a slow file system. Growth that lasts longer is a program that runs inside one.
pub const LONGEST_IMPORT_NS: u64 = 300 * SECOND_NS;
/// A time is near the end if less than this share of the trace comes after it.
pub const NEAR_THE_END_SHARE: f64 = 0.2;
/// Growth of unknown cause is a problem once it has lasted this long, is this many times the least rise, and its
/// rate is known within this factor. Until then it is a note, which still makes the verdict.
pub const LASTING_NS: u64 = 30 * SECOND_NS;
pub const LASTING_OVER_MIN: f64 = 2.0;
pub const CLEAR_RATE: f64 = 1.5;

// Leaks.

/// Live memory must have this share of the growth. Less may be what was in flight at a survey.
pub const KEPT_SHARE: f64 = 0.25;
/// A line with this share of the growth has a finding of its own.
pub const LINE_SHARE: f64 = 0.2;
/// Growth that no line has that share of is told at the first, if lines have this share of it between them.
pub const SPREAD_SHARE: f64 = 0.5;
/// Page faults and new arenas that come to this share of the growth stand for all of it.
pub const EXPLAINED_SHARE: f64 = 0.25;
/// Windows may miss all but one part in this many of what a line keeps, and its page faults then tell the rest.
pub const MAX_UNDERESTIMATE: f64 = 4.0;
/// A line's page faults in the heap may be those of blocks that it has freed, if it frees this share of them.
pub const FREED_IN_HEAP_SHARE: f64 = 0.5;
/// Outside the heap its frees are unseen, and it is taken to churn there if it frees this many times as much in malloc.
/// A list that grows frees up to about half of that, as it is moved.
pub const FREED_BESIDE_HEAP: f64 = 4.0;
/// With this coverage, a line's live bytes are measured and no longer estimated.
pub const ALL_SEEN_SHARE: f64 = 0.97;
/// An estimate of a line's live bytes moves by up to this share of itself from one census to the next.
pub const ESTIMATE_DRIFT_SHARE: f64 = 0.05;
/// With sampling, a gain of under this share of what a line holds may be chance, or blocks that it took earlier.
pub const SLIGHT_GAIN_SHARE: f64 = 0.25;
/// Sampled stacks may put two lines' equal rates apart by this factor, and windows by the second.
pub const SAMPLED_RATE_ERROR: f64 = 1.4;
pub const ESTIMATED_RATE_ERROR: f64 = 2.0;
/// A line's blocks pile up only if they have gained this many times their largest fall.
pub const GAIN_OVER_WAVERING: f64 = 2.5;
/// A line has stopped if it has less than this share of its part of the growth in the last third of a rise.
pub const STOPPED_SHARE: f64 = 0.25;
/// That shows only in a time with this share of the rise. Between two steps nothing gains.
pub const TELLING_GROWTH_SHARE: f64 = 0.125;
/// A line's gain is a single step if one step has this share of it.
pub const ONE_STEP_SHARE: f64 = 0.75;
/// With less than this in new arenas, the line that happened to map each says little.
pub const MIN_PYTHON_ARENA_BYTES: f64 = 8.0 * MIB;
/// Memory grows by first touch if the address space and the heap take under this share of its rise.
pub const NEW_SPACE_SHARE: f64 = 0.25;
/// Growth is in huge pages that are almost empty if this share of it holds only zeros.
pub const EMPTY_HUGE_SHARE: f64 = 0.5;
/// A pool starts a few threads as it warms up.
pub const MIN_NEW_THREADS: f64 = 8.0;

// Holders.

/// A holder that has this share of a finding's growth is that finding's.
pub const HOLDER_SHARE: f64 = 0.4;
/// A container that gets longer between this many reads grows, whatever the process's size does.
pub const LASTING_RISES: usize = 4;
/// A line's blocks lie in a holder if this share of the sampled ones do, and at least so many. A block may have been
/// freed unseen, and its address used again.
pub const TIED_SHARE: f64 = 0.8;
pub const MIN_TIED_SAMPLES: u64 = 3;

// Fragmentation. Shares are of free, resident memory that small blocks pin.

/// Pinned memory that keeps growing is a problem from here on, if half of that came during the growth.
pub const GROWING_PINNED_SHARE: f64 = 0.1;
pub const MIN_PINNED_BYTES: f64 = 16.0 * MIB;
/// Free memory grows with the process if it has this share of the process's growth.
pub const FREE_GROWTH_SHARE: f64 = 0.3;
/// A steady amount is a problem only if it is this much of the process, and a note from half of that. A healthy
/// trainer keeps up to a fifth for its next step.
pub const STEADY_PINNED_SHARE: f64 = 0.4;
pub const MIN_STEADY_PINNED_BYTES: f64 = 48.0 * MIB;
/// Free memory that falls by this share between surveys is being reused.
pub const REUSE_SHARE: f64 = 0.25;
/// A verdict of fragmentation rests on this many surveys if there are, so that one moment between two phases does not decide.
pub const MIN_SURVEYS: usize = 3;
/// Another allocator can be holding only what it has handed out: at least this share of the growth.
pub const TURNOVER_SHARE: f64 = 0.75;

// Cycles.

/// On average, this share of the process must be blocks that wait for the collector.
pub const WAITING_SHARE: f64 = 0.15;
pub const MIN_WAITING_BYTES: f64 = 8.0 * MIB;
/// On average this many must wait at once: a single one is the working set, whoever frees it.
pub const MIN_WAITING_BLOCKS: f64 = 2.5;
/// The collector must free this share of the line's large blocks.
pub const COLLECTED_SHARE: f64 = 0.3;

// Copies. Shares are of the whole tree's PSS.

/// Workers always duplicate some tables that their libraries build.
pub const DUPLICATED_SHARE: f64 = 0.1;
pub const MIN_DUPLICATED_BYTES: f64 = 8.0 * MIB;
/// Copying that goes on is a problem from here. It goes on if `RECENT_COPIES_SHARE` of it is in each recent third.
pub const COPYING_SHARE: f64 = 0.03;
pub const MIN_COPYING_BYTES: f64 = 12.0 * MIB;
pub const RECENT_COPIES_SHARE: f64 = 0.08;
/// Any forked interpreter copies some tens of MiB as it starts, so copying that is over must be more than that.
pub const COPIED_SHARE: f64 = 0.15;
pub const MIN_COPIED_BYTES: f64 = 64.0 * MIB;
/// Sampling may miss all but one part in this many of a burst. Beyond that, the lines that it saw say nothing.
pub const MAX_MISSED_COPIES: f64 = 4.0;
/// Copies add at least half their size to the writer's PSS, and the rest to that of others once they are surveyed.
pub const COPIES_IN_PSS_SHARE: f64 = 0.4;

// Shared memory and notes.

/// Queues keep a few segments in flight, so fewer new ones than this are no pile.
pub const MIN_NEW_SEGMENTS: f64 = 4.0;
/// What one line or one kind of file must hold to be worth a note.
pub const NOTE_SHARE: f64 = 0.2;
pub const MIN_NOTE_BYTES: f64 = 16.0 * MIB;
/// One line churns if it makes this share of the process's calls, and this many, or a tenth of that by an estimate
/// while they are too many to probe.
pub const CHURN_SHARE: f64 = 0.5;
pub const MIN_CHURN_PER_SECOND: f64 = 5_000.0;
pub const MIN_WINDOWED_CHURN_PER_SECOND: f64 = 500.0;
pub const CHURN_COVERAGE: f64 = 0.25;
/// A line has at least this much of the share that its sampled stacks give it.
pub const SURE_SHARE: f64 = 0.75;
