//! Seeded tests that are quick in the suite, and as long as one likes by hand.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// The usual number of cases, multiplied by `$ALLOCTOP_FUZZ_TIMES`.
pub fn fuzz_cases(usual: u64) -> u64 {
    usual * std::env::var("ALLOCTOP_FUZZ_TIMES").map_or(1, |times| times.parse().expect("a whole number"))
}

/// Names the seed of a case that panics.
pub fn for_each_seed(usual: u64, mut case: impl FnMut(u64)) {
    for seed in 0..fuzz_cases(usual) {
        assert!(catch_unwind(AssertUnwindSafe(|| case(seed))).is_ok(), "seed {seed} failed");
    }
}
