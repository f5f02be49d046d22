//! A number of blocks and their bytes.

use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        *self = Self { count: self.count.saturating_add(more.count), bytes: self.bytes.saturating_add(more.bytes) };
    }
}

impl Tally {
    pub fn times(self, factor: f64) -> Self {
        Self { count: (self.count as f64 * factor).round() as u64, bytes: (self.bytes as f64 * factor).round() as u64 }
    }

    pub fn less(self, other: Self) -> Self {
        Self { count: self.count.saturating_sub(other.count), bytes: self.bytes.saturating_sub(other.bytes) }
    }
}
