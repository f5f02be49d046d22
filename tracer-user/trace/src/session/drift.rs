//! Tells from the kernel's free counters whether a process has changed enough to be worth another survey.

/// The floor is the lowest of this many readings, since a healthy job's size swings with each step.
const READINGS: usize = 5;
/// A floor this much of RSS above all earlier surveys is growth. A huge process's is held to that of a smaller one.
const NEW_HIGH: f64 = 0.005;
const LARGEST_RSS: u64 = 1 << 30;
/// A move by this much, either way, is a new phase.
const NEW_PHASE: f64 = 0.1;

#[derive(Default)]
pub struct Floor(Vec<u64>);

impl Floor {
    pub fn after(&mut self, reading: u64) -> u64 {
        self.0.truncate(READINGS - 1);
        self.0.insert(0, reading);
        self.get().unwrap_or(reading)
    }

    fn get(&self) -> Option<u64> {
        self.0.iter().min().copied()
    }
}

#[derive(Default)]
pub struct Drift {
    floor: Floor,
    /// The floor at the last survey, and the highest at any.
    surveyed: Option<u64>,
    highest: u64,
}

impl Drift {
    pub fn note_survey(&mut self) {
        self.surveyed = self.floor.get();
        self.highest = self.highest.max(self.surveyed.unwrap_or(0));
    }

    /// `size` is whatever grows when a survey would find more.
    pub fn has_changed(&mut self, size: u64, rss: u64) -> bool {
        let floor = self.floor.after(size);
        let surveyed = *self.surveyed.get_or_insert(floor);
        let above = floor.saturating_sub(self.highest.max(surveyed));
        above as f64 > rss.min(LARGEST_RSS) as f64 * NEW_HIGH
            || floor.abs_diff(surveyed) as f64 > rss as f64 * NEW_PHASE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn surveys(size: impl Fn(u64) -> u64) -> usize {
        let mut drift = Drift::default();
        let is_surveyed =
            |&tick: &u64| drift.has_changed(size(tick), size(tick)).then(|| drift.note_survey()).is_some();
        (0..200).filter(is_surveyed).count()
    }

    #[test]
    fn a_slow_rise_asks_for_surveys_and_a_steady_swing_does_not() {
        assert!(surveys(|tick| 10_000 + tick * 7919 % 800) <= 3);
        assert!(surveys(|tick| 10_000 + tick * 7919 % 800 + tick * 10) >= 15);
    }
}
