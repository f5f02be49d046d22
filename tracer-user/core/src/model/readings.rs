//! Detailed readings of a process, of which only a few are kept.

/// A process keeps at most this many, and always the newest few.
const MAX_KEPT: usize = 12;
const NEWEST_KEPT: usize = 4;

pub trait Timed {
    fn time_ns(&self) -> u64;
}

/// Oldest first, and spread over the whole trace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readings<T>(Vec<T>);

impl<T: Timed> Readings<T> {
    pub(super) fn push(&mut self, reading: T) {
        self.0.push(reading);
        if self.0.len() > MAX_KEPT {
            let gap = |index: &usize| self.0[index + 1].time_ns().saturating_sub(self.0[index - 1].time_ns());
            let least_missed = (1..self.0.len() - NEWEST_KEPT).min_by_key(gap).unwrap_or(0);
            self.0.remove(least_missed);
        }
    }

    pub fn all(&self) -> &[T] {
        &self.0
    }

    /// The last one at or before a time.
    pub fn at(&self, time_ns: u64) -> Option<&T> {
        self.0.iter().rfind(|reading| reading.time_ns() <= time_ns)
    }
}
