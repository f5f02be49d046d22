//! Looks at a process from outside, through `/proc`: no probe, no stop, and no change to its pages.
//!
//! A full survey lists the mappings, asks `pagemap` which pages are resident, reads glibc's and CPython's headers in
//! those pages, and adds up the resident bytes under each thing that it recognised.

mod census;
pub mod heap;
mod limit;
mod maps;
mod pagemap;
mod process;
mod residency;
mod sharing;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;

use crate::snapshot::Memory;
use crate::snapshot::survey::{Breakdown, Cost, Counters, NoCensus, Part, Survey};
use census::Tally;
use heap::{Contents, Outline, Visitor};
pub use limit::limit;
use maps::Filesystems;
use pagemap::{Pagemap, ResidentMemory};
use process::{Image, Meter, Process};
use residency::{Kind, Residency};
pub use sharing::SharingSource;

/// A survey is taken again, once, if more than one part in this many of RSS is unexplained while RSS is moving.
const TOLERATED_DRIFT: u64 = 50;

fn page_size() -> u64 {
    static SIZE: LazyLock<u64> = LazyLock::new(procfs::page_size);
    *SIZE
}

/// Surveys one process. It holds one file descriptor, which ties it to that process whoever gets the pid later.
///
/// Its methods fail with `ESRCH` once the process has exited, and all but `quick` also if it execs meanwhile.
pub struct Surveyor {
    process: Process,
    filesystems: Filesystems,
    sharing: SharingSource,
}

impl Surveyor {
    pub fn new(pid: u32) -> io::Result<Self> {
        Ok(Self { process: Process::open(pid)?, filesystems: Filesystems::default(), sharing: SharingSource::best() })
    }

    /// Overrides the choice of where proportional shares come from.
    pub fn with_sharing(self, sharing: SharingSource) -> Self {
        Self { sharing, ..self }
    }

    /// Reads the kernel's counters, which never makes the target wait.
    pub fn quick(&mut self) -> io::Result<Counters> {
        self.process.counters()
    }

    /// Measures RSS, PSS and USS alone. It reads none of the target's memory, and so costs far less than `full`.
    pub fn memory(&mut self, cancel: &AtomicBool) -> io::Result<(Memory, Cost)> {
        let meter = Meter::start(cancel);
        let pages = self.pages(&meter)?;
        self.process.check_unchanged(&pages.image, &pages.mem)?;
        Ok((pages.memory(), meter.cost()))
    }

    /// Takes the census and the breakdown. Setting `cancel` ends it early with [`io::ErrorKind::Interrupted`].
    pub fn full(&mut self, cancel: &AtomicBool) -> io::Result<Survey> {
        self.full_with(cancel, || ()).map(|(survey, ())| survey)
    }

    /// Like [`Self::full`], and shows every chunk to a visitor. A second attempt gets a new visitor.
    pub fn full_with<V: Visitor>(&mut self, cancel: &AtomicBool, visitor: impl Fn() -> V) -> io::Result<(Survey, V)> {
        let meter = Meter::start(cancel);
        let mut seen = visitor();
        let mut survey = self.attempt(&meter, &mut seen)?;
        if self.was_disturbed(&survey)? {
            seen = visitor();
            survey = self.attempt(&meter, &mut seen)?;
        }
        survey.cost = meter.cost();
        Ok((survey, seen))
    }

    fn was_disturbed(&mut self, survey: &Survey) -> io::Result<bool> {
        let tolerated = survey.counters.rss / TOLERATED_DRIFT;
        let moving = self.quick()?.rss != survey.counters.rss;
        Ok(survey.no_census == Some(NoCensus::Unsettled)
            || moving && survey.breakdown.unexplained.unsigned_abs() > tolerated)
    }

    fn pages<'a>(&mut self, meter: &'a Meter) -> io::Result<Pages<'a>> {
        let before = self.process.counters()?;
        let image = self.process.image()?;
        let mem = self.process.file("mem")?;
        let mappings = maps::read(&self.process, &mut self.filesystems, meter)?;
        let pagemap = Pagemap::open(&self.process, meter)?;
        let mut sharing = self.sharing.open(&self.process, before.rss, meter)?;
        let residency = pagemap.residency(&mappings, &mut sharing)?;
        let (counters, outline) = (self.process.counters()?, maps::outline(&mappings, &image));
        Ok(Pages { image, mem, pagemap, outline, residency, counters, pss_sampled: sharing.sampled() })
    }

    fn attempt(&mut self, meter: &Meter, visitor: &mut impl Visitor) -> io::Result<Survey> {
        let pages = self.pages(meter)?;
        let memory = ResidentMemory { mem: &pages.mem, pagemap: &pages.pagemap, residency: &pages.residency };
        let mut tally = Tally::new(&pages.residency);
        let contents = heap::read(&memory, &pages.outline, &mut (&mut tally, visitor));
        meter.check_cancelled()?;
        self.process.check_unchanged(&pages.image, &pages.mem)?;

        let breakdown = break_down(&pages, &contents, &tally);
        let census = contents.heap.and_then(|heap| tally.into_census(&heap, pages.counters.swap));
        Ok(Survey {
            counters: pages.counters,
            memory: pages.memory(),
            no_census: census.as_ref().err().copied(),
            census: census.ok(),
            breakdown,
            cost: meter.cost(),
        })
    }
}

/// What the kernel says about a process's pages, and the means to read them.
struct Pages<'a> {
    image: Image,
    mem: File,
    pagemap: Pagemap<'a>,
    outline: Outline,
    residency: Residency,
    counters: Counters,
    pss_sampled: bool,
}

impl Pages<'_> {
    fn memory(&self) -> Memory {
        let [anonymous, shared, file] =
            [Kind::Anonymous, Kind::SharedMemory, Kind::File].map(|kind| self.residency.total(kind));
        let Part { pss, uss, .. } = anonymous + shared + file;
        Memory { rss: Some(self.counters.rss), pss: Some(pss), uss: Some(uss) }
    }
}

fn break_down(pages: &Pages, contents: &Contents, tally: &Tally) -> Breakdown {
    let Pages { residency, counters, .. } = pages;
    let resident = |ranges: &[Range<u64>]| {
        ranges.iter().fold(Part::default(), |sum, range| sum + residency.anonymous_in(range.clone()))
    };
    let anonymous = residency.total(Kind::Anonymous);
    let mut breakdown = Breakdown {
        malloc_live: contents.heap.is_ok().then(|| tally.live()),
        malloc_free: contents.heap.is_ok().then(|| tally.free()),
        python_arenas: resident(&contents.python_pools),
        other_anonymous: resident(&contents.other),
        shared_memory: residency.total(Kind::SharedMemory),
        file: residency.total(Kind::File),
        swap: counters.swap,
        anonymous_private: anonymous.uss,
        anonymous_shared: anonymous.rss.saturating_sub(anonymous.uss),
        pss_sampled: pages.pss_sampled,
        unexplained: 0,
    };
    breakdown.unexplained = counters.rss as i64 - breakdown.explained().rss as i64;
    breakdown
}
