//! Disjoint address ranges that can be cut anywhere.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range<T> {
    pub start: u64,
    pub end: u64,
    pub value: T,
}

impl<T> Range<T> {
    pub fn length(&self) -> u64 {
        self.end - self.start
    }
}

pub struct Ranges<T>(BTreeMap<u64, Range<T>>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy> Ranges<T> {
    /// The range must overlap none that is there.
    pub fn insert(&mut self, range: Range<T>) {
        self.0.insert(range.start, range);
    }

    pub fn find(&self, address: u64) -> Option<T> {
        let (_, range) = self.0.range(..=address).next_back()?;
        (address < range.end).then_some(range.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Range<T>> {
        self.0.values()
    }

    /// Takes out what lies between `start` and `end` of the ranges that `wanted` accepts, lowest first. `split` is
    /// called each time that cuts a range in two.
    pub fn cut(
        &mut self,
        start: u64,
        end: u64,
        wanted: impl Fn(&T) -> bool,
        mut split: impl FnMut(&T),
    ) -> Vec<Range<T>> {
        let overlapping = self.0.range(..end).rev().map(|(_, range)| *range).take_while(|range| range.end > start);
        let mut taken: Vec<_> = overlapping.filter(|range| start < end && wanted(&range.value)).collect();
        taken.reverse();
        for range in &mut taken {
            self.0.remove(&range.start);
            for rest in [Range { end: start, ..*range }, Range { start: end, ..*range }] {
                if rest.start < rest.end {
                    self.insert(rest);
                    split(&rest.value);
                }
            }
            (range.start, range.end) = (range.start.max(start), range.end.min(end));
        }
        taken
    }
}
