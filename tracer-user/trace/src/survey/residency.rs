//! Which addresses are in memory, and how much of each page is this process's.

use std::ops::Range;

use alloctop_core::model::Part;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Anonymous,
    SharedMemory,
    File,
    Hugetlb,
}

/// What a byte counts towards RSS, PSS and USS, in parts of [`Weight::ONE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight {
    pub rss: u32,
    pub pss: u32,
    pub uss: u32,
}

impl Weight {
    pub const ONE: u32 = 1 << 24;
    pub const PRIVATE: Self = Self { rss: Self::ONE, pss: Self::ONE, uss: Self::ONE };
    /// The kernel's page of zeros can be read, but is nobody's memory.
    pub const NOTHING: Self = Self { rss: 0, pss: 0, uss: 0 };

    pub fn shared(rss: u32, pss: u32) -> Self {
        Self { rss, pss, uss: 0 }
    }

    pub fn mean(all: &[Self]) -> Self {
        let mean = |of: fn(&Self) -> u32| {
            (all.iter().map(|it| u64::from(of(it))).sum::<u64>() / all.len().max(1) as u64) as u32
        };
        Self { rss: mean(|it| it.rss), pss: mean(|it| it.pss), uss: mean(|it| it.uss) }
    }

    fn of(self, bytes: u64) -> Part {
        let scale = |weight: u32| ((u128::from(bytes) * u128::from(weight)) / u128::from(Self::ONE)) as u64;
        Part { rss: scale(self.rss), pss: scale(self.pss), uss: scale(self.uss) }
    }
}

/// Neighbouring resident pages that are alike.
#[derive(Clone, Debug)]
pub struct Run {
    pub range: Range<u64>,
    pub kind: Kind,
    pub weight: Weight,
}

#[derive(Default)]
pub struct Residency {
    runs: Vec<Run>,
    /// The same pages, with all neighbours joined.
    extents: Vec<Range<u64>>,
    /// Those of them that are only taken to be resident, since a sample before them is.
    pub assumed: Vec<Range<u64>>,
}

impl Residency {
    /// Adds pages above all that came before.
    pub fn push(&mut self, run: Run) {
        match self.extents.last_mut() {
            Some(last) if last.end == run.range.start => last.end = run.range.end,
            _ => self.extents.push(run.range.clone()),
        }
        match self.runs.last_mut() {
            Some(last) if (last.range.end, last.kind, last.weight) == (run.range.start, run.kind, run.weight) => {
                last.range.end = run.range.end;
            }
            _ => self.runs.push(run),
        }
    }

    /// The resident extent that holds `address`, or else the next one.
    pub fn extent_from(&self, address: u64) -> Option<Range<u64>> {
        self.extents.get(self.extents.partition_point(|extent| extent.end <= address)).cloned()
    }

    /// How many bytes from an address on were seen to be resident.
    pub fn seen_at(&self, address: u64) -> u64 {
        let assumed = self.assumed.get(self.assumed.partition_point(|it| it.end <= address));
        let end = self.extent_from(address).filter(|it| it.contains(&address)).map_or(0, |it| it.end);
        end.min(assumed.map_or(u64::MAX, |it| it.start)).saturating_sub(address)
    }

    pub fn bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }

    pub fn anonymous_in(&self, range: Range<u64>) -> Part {
        self.sum(Kind::Anonymous, range)
    }

    pub fn total(&self, kind: Kind) -> Part {
        self.sum(kind, 0..u64::MAX)
    }

    /// The resident pieces of a range.
    pub fn anonymous_parts(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Part)> {
        self.parts(Kind::Anonymous, range)
    }

    pub fn sum(&self, kind: Kind, range: Range<u64>) -> Part {
        self.parts(kind, range).fold(Part::default(), |sum, (_, part)| sum + part)
    }

    fn parts(&self, kind: Kind, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Part)> {
        let first = self.runs.partition_point(|run| run.range.end <= range.start);
        let overlapping = self.runs[first..].iter().take_while(move |run| run.range.start < range.end);
        overlapping.filter(move |run| run.kind == kind).map(move |run| {
            let part = run.range.start.max(range.start)..run.range.end.min(range.end);
            (part.clone(), run.weight.of(part.end.saturating_sub(part.start)))
        })
    }
}
