//! How many processes share a page. `pagemap` says only whether it is more than one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::LazyLock;

use super::process::{Meter, Process, field};
use super::residency::{Run, Weight};
use crate::os::maps::{self, MapsLine};
use crate::os::pages::{PageEntry, page_size};
use crate::os::process::read_word;

/// How many pages' counts a survey looks up, beside the first of each mapping.
const SAMPLES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharingSource {
    /// `/proc/kpagecount`, which takes no lock of the target's. It needs root with `CAP_SYS_ADMIN`.
    PageCounts,
    /// `smaps`, which holds up the target's `mmap` or `brk` for a whole mapping at a time.
    Smaps,
}

impl SharingSource {
    pub fn best() -> Self {
        if FRAMES.is_some() { Self::PageCounts } else { Self::Smaps }
    }

    pub(super) fn open(self, process: &Process, rss: u64, meter: &Meter) -> io::Result<Sharing> {
        Ok(match (self, &*FRAMES) {
            (Self::PageCounts, Some(frames)) => Sharing::Counts(Sampler::new(frames, rss)),
            _ => Sharing::Smaps(shared_by_mapping(&process.locking_text("smaps", meter)?)),
        })
    }
}

struct Frames {
    counts: File,
    zero_page: u64,
}

static FRAMES: LazyLock<Option<Frames>> = LazyLock::new(|| {
    let counts = File::open("/proc/kpagecount").ok()?;
    // Reading a fresh page of our own maps the zero page, whose frame number shows if we may see any.
    let fresh = memmap2::MmapMut::map_anon(1).ok()?;
    std::hint::black_box(std::hint::black_box(&fresh)[0]);
    let pagemap = File::open("/proc/self/pagemap").ok()?;
    let zero_page = PageEntry(word_at(&pagemap, fresh.as_ptr() as u64 / page_size())?).frame();
    // A container may have /dev/null mounted over the file.
    (zero_page != 0 && word_at(&counts, zero_page).is_some()).then_some(Frames { counts, zero_page })
});

fn word_at(file: &File, index: u64) -> Option<u64> {
    read_word(file, index * 8)
}

/// Looks up one shared page in every few, and takes those that follow to be like it.
pub struct Sampler {
    frames: &'static Frames,
    stride: u64,
    until_next: u64,
    latest: Weight,
    skipped_any: bool,
}

impl Sampler {
    fn new(frames: &'static Frames, rss: u64) -> Self {
        // An odd stride does not fall in step with data laid out in powers of two.
        let stride = (rss / page_size() / SAMPLES) | 1;
        Self { frames, stride, until_next: 0, latest: Weight::NOTHING, skipped_any: false }
    }

    fn weigh(&mut self, entry: PageEntry) -> Weight {
        if entry.frame() == self.frames.zero_page {
            return Weight::NOTHING;
        }
        if self.until_next == 0 {
            // It was shared a moment ago, whatever the count is by now.
            let sharers = word_at(&self.frames.counts, entry.frame()).unwrap_or(0).max(2);
            self.latest = Weight::shared(Weight::ONE, (u64::from(Weight::ONE) / sharers) as u32);
            self.until_next = self.stride;
        } else {
            self.skipped_any = true;
        }
        self.until_next -= 1;
        self.latest
    }
}

/// The RSS and PSS of a mapping's shared pages.
#[derive(Clone, Copy)]
pub struct Shared {
    end: u64,
    rss: u64,
    pss: u64,
}

fn shared_by_mapping(smaps: &str) -> BTreeMap<u64, Shared> {
    let mut mappings = BTreeMap::new();
    for line in smaps.lines() {
        if let Some(MapsLine { range, .. }) = maps::parse(line.as_bytes()) {
            mappings.insert(range.start, Shared { end: range.end, rss: 0, pss: 0 });
        } else if let Some(mut mapping) = mappings.last_entry() {
            let bytes = |key| field(line, key).unwrap_or(0) * 1024;
            let (shared, private) = (mapping.get_mut(), bytes("Private_Clean:") + bytes("Private_Dirty:"));
            shared.rss += bytes("Shared_Clean:") + bytes("Shared_Dirty:");
            shared.pss = (shared.pss + bytes("Pss:")).saturating_sub(private);
        }
    }
    mappings
}

pub enum Sharing {
    Counts(Sampler),
    Smaps(BTreeMap<u64, Shared>),
}

impl Sharing {
    /// The weight of a page that is not this process's alone, until [`Self::settle`] has its say.
    pub fn weigh(&mut self, entry: PageEntry) -> Weight {
        match self {
            Self::Counts(sampler) => sampler.weigh(entry),
            Self::Smaps(_) => Weight::shared(Weight::ONE, Weight::ONE / 2),
        }
    }

    /// Ends a mapping. With `smaps`, spreads its shared bytes evenly over its shared pages, zero pages among them.
    pub fn settle(&mut self, mapping: &Range<u64>, runs: &mut [Run]) {
        let mappings = match self {
            Self::Counts(sampler) => return sampler.until_next = 0,
            Self::Smaps(mappings) => mappings,
        };
        let Some(shared) = mappings.get(&mapping.start).filter(|shared| shared.end == mapping.end) else { return };
        let is_shared = |run: &Run| run.weight != Weight::PRIVATE && run.weight != Weight::NOTHING;
        let bytes: u64 = runs.iter().filter(|run| is_shared(run)).map(|run| run.range.end - run.range.start).sum();
        let share = |part: u64| ((part as f64 / bytes as f64).min(1.0) * f64::from(Weight::ONE)) as u32;
        for run in runs.iter_mut().filter(|run| is_shared(run)) {
            run.weight = Weight::shared(share(shared.rss), share(shared.pss).min(Weight::ONE / 2));
        }
    }

    /// Whether pages may be left out before the next. `smaps` has gone through them all anyway.
    pub fn allows_gap(&mut self) -> bool {
        let Self::Counts(sampler) = self else { return false };
        (sampler.until_next, sampler.skipped_any) = (0, true);
        true
    }

    pub fn sampled(&self) -> bool {
        matches!(self, Self::Counts(sampler) if sampler.skipped_any)
    }
}
