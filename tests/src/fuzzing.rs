//! Tests that make up their input: seeded and quick in the suite, and guided by coverage under `cargo xtask fuzz`.

use std::ops::{Bound, RangeBounds};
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

/// Like [`for_each_seed`], for a case that makes all of its choices with the dice.
pub fn for_each_case(usual: u64, mut case: impl FnMut(&mut Dice)) {
    #[cfg(guided)]
    guided::run(&mut |loaded| case(&mut Dice { loaded, fair: fastrand::Rng::with_seed(0) }));
    for_each_seed(usual, |seed| case(&mut Dice { loaded: &[], fair: fastrand::Rng::with_seed(seed) }));
}

pub struct Dice<'a> {
    /// The fuzzer's input, which decides the first throws.
    loaded: &'a [u8],
    fair: fastrand::Rng,
}

macro_rules! throws {
    ($($type:ident),*) => {$(
        pub fn $type(&mut self, range: impl RangeBounds<$type>) -> $type {
            let least = if let Bound::Included(&least) = range.start_bound() { least } else { 0 };
            let most = match range.end_bound() {
                Bound::Included(&most) => most,
                Bound::Excluded(&end) => end - 1,
                Bound::Unbounded => $type::MAX,
            };
            least + self.up_to((most - least) as u64) as $type
        }
    )*};
}

impl Dice<'_> {
    throws!(u8, u32, u64, usize);

    pub fn bool(&mut self) -> bool {
        self.up_to(1) == 1
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())].clone()
    }

    fn up_to(&mut self, most: u64) -> u64 {
        let width = (u64::BITS - most.leading_zeros()).div_ceil(8) as usize;
        let Some(bytes) = self.loaded.split_off(..width) else { return self.fair.u64(..=most) };
        let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        most.checked_add(1).map_or(number, |choices| number % choices)
    }
}

#[cfg(guided)]
mod guided {
    use std::cell::Cell;
    use std::ffi::{CString, c_char, c_int};

    use nix::sys::signal::{SigSet, Signal};

    type Case<'a> = &'a mut dyn FnMut(&[u8]);
    type Callback = extern "C" fn(*const u8, usize) -> c_int;

    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(count: *mut c_int, arguments: *mut *const *const c_char, case: Callback) -> c_int;
    }

    thread_local!(static CASE: Cell<*mut ()> = const { Cell::new(std::ptr::null_mut()) });

    /// A panic cannot leave this function, so it aborts, and libFuzzer keeps the input.
    extern "C" fn one(bytes: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer passes that many bytes, on the thread whose `run` holds the case.
        unsafe { (*CASE.get().cast::<Case>())(std::slice::from_raw_parts(bytes, length)) };
        0
    }

    /// Hands the process over to libFuzzer, whose flags are the lines of `$ALLOCTOP_LIBFUZZER`.
    pub fn run(mut case: Case) {
        let flags = std::env::var("ALLOCTOP_LIBFUZZER").expect("libFuzzer's flags");
        let words: Vec<_> = ["fuzz"].into_iter().chain(flags.lines()).map(|it| CString::new(it).unwrap()).collect();
        let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
        CASE.set((&raw mut case).cast());
        // libFuzzer notices a hang only if this thread gets the alarm, so xtask has blocked it in the others.
        SigSet::from(Signal::SIGALRM).thread_unblock().expect("a valid signal");
        // SAFETY: the arguments are C strings, and outlive the call.
        let status = unsafe { LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut pointers.as_ptr(), one) };
        std::process::exit(status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loaded_dice_follow_their_input_and_stay_in_range_after_it() {
        let mut dice = Dice { loaded: &[7, 0x34, 0x12, 1], fair: fastrand::Rng::with_seed(0) };
        assert_eq!((dice.u8(10..15), dice.usize(..=0xffff), dice.u32(3..4), dice.bool()), (12, 0x1234, 3, true));
        assert!((0..100).all(|_| (5..9).contains(&dice.u64(5..9))));
    }
}
