//! Looks at a process from outside, through `/proc`: no probe, no stop, and no change to its pages.
//!
//! A full survey lists the mappings, asks `pagemap` which pages are resident, reads the allocators' structures in
//! those pages, and adds up the resident bytes under each thing that it recognised.

mod backed;
mod census;
mod content;
mod huge;
mod layout;
mod limit;
mod maps;
mod pagemap;
mod pieces;
mod process;
mod residency;
mod sharing;
mod slabs;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use alloctop_core::model::{
    Allocator, Breakdown, Category, Cost, Heap, HeapFigures, Memory, NoCensus, Part, Survey, VmCounters,
};
pub use backed::{Backed, pattern};
use census::CensusBuilder;
pub use content::Content;
use layout::LayoutBuilder;
pub use layout::{Layout, Pin};
pub use limit::{RecentLimit, is_limit_hidden, limit};
use maps::Filesystems;
pub(crate) use maps::{Backing, Mapping};
use pagemap::{Pagemap, ResidentMemory};
use process::{Meter, Process, ProgramImage};
pub(crate) use residency::{Kind, Residency};
pub use sharing::SharingSource;
pub use slabs::Rounding;
use slabs::{SlabCensus, Totals};

use crate::allocators::glibc::heap::{self, Contents, SearchAreas, Visitor};
use crate::allocators::slabs::{Found, Instance, Visitor as SlabVisitor, read as read_slabs, taken};

/// A survey is taken again, once, if more than one part in this many of RSS is unexplained while RSS is moving.
const TOLERATED_DRIFT: u64 = 50;

/// What a survey sees besides its totals. It names addresses, which only the ledger can put stacks to.
#[derive(Debug, Default)]
pub struct Details {
    pub layout: Layout,
    pub backed: Backed,
    pub rounding: Rounding,
    /// Empty unless it was asked for.
    pub contents: Vec<Content>,
    /// The process is so large that most of it was only sampled.
    pub is_sampled: bool,
    /// The part of the cost that later surveys will not have: a first look at every page of such a process.
    pub one_off: Cost,
}

/// Surveys one process. It holds one file descriptor, which ties it to that process whoever gets the pid later.
///
/// Its methods fail with `ESRCH` once the process has exited, and all but `quick` also if it execs meanwhile.
pub struct Surveyor {
    process: Process,
    filesystems: Filesystems,
    sharing: SharingSource,
    /// The allocators that it has besides glibc's, which only its files tell of.
    pub instances: Vec<Instance>,
    /// With more than this in memory, most of it is only sampled.
    pub most_read: u64,
    pieces: Option<Vec<Range<u64>>>,
}

impl Surveyor {
    pub fn new(pid: u32) -> io::Result<Self> {
        let (process, sharing) = (Process::open(pid)?, SharingSource::best());
        Ok(Self {
            process,
            filesystems: Filesystems::default(),
            sharing,
            instances: Vec::new(),
            most_read: pieces::MOST_READ,
            pieces: None,
        })
    }

    /// Overrides the choice of where proportional shares come from.
    pub fn with_sharing(self, sharing: SharingSource) -> Self {
        Self { sharing, ..self }
    }

    /// Reads the kernel's counters, which never makes the target wait.
    pub fn quick(&mut self) -> io::Result<VmCounters> {
        self.process.vm()
    }

    /// Takes the census and the breakdown. Setting `cancel` ends it early with [`io::ErrorKind::Interrupted`].
    pub fn full(&mut self, cancel: &AtomicBool) -> io::Result<Survey> {
        self.full_with(cancel, || ()).map(|(survey, ())| survey)
    }

    /// Like [`Self::full`], and shows every chunk to a visitor. A second attempt gets a new visitor.
    pub fn full_with<V: Visitor>(&mut self, cancel: &AtomicBool, visitor: impl Fn() -> V) -> io::Result<(Survey, V)> {
        self.survey(cancel, false, visitor).map(|(survey, _, seen)| (survey, seen))
    }

    /// Like [`Self::full`], with the details. Contents are sampled only if there is something to `compare` them with.
    pub fn detailed(&mut self, cancel: &AtomicBool, compare: bool) -> io::Result<(Survey, Details)> {
        self.survey(cancel, compare, || ()).map(|(survey, details, ())| (survey, details))
    }

    /// Shows every chunk to a visitor, and keeps the means to read what they hold.
    pub(crate) fn open_heap(
        &mut self,
        cancel: &AtomicBool,
        visitor: &mut (impl Visitor + SlabVisitor),
    ) -> io::Result<OpenHeap> {
        let meter = Meter::start(cancel);
        let Pages { image, mem, mappings, pagemap, areas, residency, vm, .. } = self.pages(&meter, Vec::new())?;
        let memory = ResidentMemory { mem: &mem, pagemap: &pagemap, residency: &residency };
        let slabs = read_slabs(&memory, &areas.anonymous, &self.instances, visitor);
        let contents = heap::read(&memory, &areas, &mut taken(&slabs), visitor);
        meter.check_cancelled()?;
        Ok(OpenHeap {
            image,
            mem,
            pagemap: self.process.file("pagemap")?,
            mappings,
            areas,
            residency,
            vm,
            contents,
            slabs,
        })
    }

    pub(crate) fn visit_slabs(&mut self, cancel: &AtomicBool, visitor: &mut impl SlabVisitor) -> io::Result<()> {
        let meter = Meter::start(cancel);
        let Pages { mem, pagemap, areas, residency, .. } = &self.pages(&meter, Vec::new())?;
        read_slabs(&ResidentMemory { mem, pagemap, residency }, &areas.anonymous, &self.instances, visitor);
        meter.check_cancelled()
    }

    /// Fails if the process has exited or execed since.
    pub(crate) fn check_unchanged(&self, heap: &OpenHeap) -> io::Result<()> {
        self.process.check_unchanged(&heap.image, &heap.mem)
    }

    fn survey<V: Visitor>(
        &mut self,
        cancel: &AtomicBool,
        compare: bool,
        visitor: impl Fn() -> V,
    ) -> io::Result<(Survey, Details, V)> {
        let meter = Meter::start(cancel);
        let mut seen = visitor();
        let (mut survey, mut details) = self.attempt(&meter, compare, &mut seen)?;
        if self.was_disturbed(&survey)? {
            seen = visitor();
            let one_off = details.one_off;
            (survey, details) = self.attempt(&meter, compare, &mut seen)?;
            details.one_off = one_off;
        }
        survey.cost = meter.cost();
        Ok((survey, details, seen))
    }

    fn was_disturbed(&mut self, survey: &Survey) -> io::Result<bool> {
        let tolerated = survey.vm.rss / TOLERATED_DRIFT;
        let moving = self.quick()?.rss != survey.vm.rss;
        Ok(survey.no_census == Some(NoCensus::Unsettled)
            || moving && survey.breakdown.unexplained.unsigned_abs() > tolerated)
    }

    fn pages<'a>(&mut self, meter: &'a Meter, mut pieces: Vec<Range<u64>>) -> io::Result<Pages<'a>> {
        let before = self.process.vm()?;
        let image = self.process.image()?;
        let mem = self.process.file("mem")?;
        let mappings = maps::read(&self.process, &mut self.filesystems, meter)?;
        let pagemap = Pagemap::open(&self.process, before.swap > 0, meter)?;
        let mut sharing = self.sharing.open(&self.process, before.rss, meter)?;
        let residency = pagemap.residency(&mappings, &mut sharing, &mut pieces)?;
        let (vm, areas) =
            (self.process.vm()?, SearchAreas { sampled: pieces, ..maps::search_areas(&mappings, &image) });
        Ok(Pages { image, mem, mappings, pagemap, areas, residency, vm, pss_sampled: sharing.sampled() })
    }

    /// Also returns the one-off cost.
    fn sampled_pages<'a>(&mut self, meter: &'a Meter) -> io::Result<(Pages<'a>, Cost)> {
        let mut pages = self.pages(meter, self.pieces.clone().unwrap_or_default())?;
        // Pages have gone where the samples do not show it.
        let rss = pages.vm.rss;
        if !pages.residency.assumed.is_empty() && pages.resident().rss > rss + rss / TOLERATED_DRIFT {
            pages = self.pages(meter, Vec::new())?;
        }
        let more = pieces::more(&pages.areas.sampled, &pages.mappings, &pages.residency, self.most_read);
        let one_off = if self.pieces.is_none() && !more.is_empty() { meter.cost() } else { Cost::default() };
        pages.areas.sampled.extend(more);
        pages.areas.sampled.sort_unstable_by_key(|piece| piece.start);
        if self.pieces.is_some() || !pages.areas.sampled.is_empty() {
            self.pieces = Some(pages.areas.sampled.clone());
        }
        Ok((pages, one_off))
    }

    fn attempt(&mut self, meter: &Meter, compare: bool, visitor: &mut impl Visitor) -> io::Result<(Survey, Details)> {
        let (pages, one_off) = self.sampled_pages(meter)?;
        let memory = ResidentMemory { mem: &pages.mem, pagemap: &pages.pagemap, residency: &pages.residency };
        let mut census_builder = CensusBuilder::new(&pages.residency);
        let mut builder = LayoutBuilder::new(&pages.residency);
        let mut slabs = SlabCensus::new(&pages.residency, self.instances.len());
        let found = read_slabs(&memory, &pages.areas.anonymous, &self.instances, &mut slabs);
        let visitors = &mut (&mut (&mut census_builder, &mut builder), visitor);
        let contents = heap::read(&memory, &pages.areas, &mut taken(&found), visitors);
        let mut slabs = slabs.finish(&self.instances, found);
        let mut details = Details {
            layout: builder.finish(),
            backed: backed::group(&self.process, &pages.mappings, &pages.residency),
            rounding: std::mem::take(&mut slabs.rounding),
            contents: Vec::new(),
            is_sampled: !pages.areas.sampled.is_empty(),
            one_off,
        };
        if compare {
            let others = contents.other.iter().flat_map(|other| pages.anonymous_within(other));
            let blocks =
                details.layout.large_blocks.drain(..).chain(slabs.large_blocks.drain(..)).chain(others).collect();
            details.contents = content::sample(&memory, &pages.residency, blocks);
        }
        let empty_huge_bytes = huge::empty_bytes(&memory);
        meter.check_cancelled()?;
        self.process.check_unchanged(&pages.image, &pages.mem)?;

        let breakdown = break_down(&pages, &contents, &census_builder, &slabs);
        let census = contents.heap.and_then(|heap| census_builder.into_census(&heap, &pages.vm));
        let glibc = census.as_ref().ok().map(|it| {
            let (in_use, resident_free) = (it.counters.held(), it.resident_free);
            let figures =
                Some(HeapFigures { in_use, resident_free, fragmented: resident_free.saturating_sub(it.trimmable) });
            Heap { figures, ..Heap::of(Allocator::Glibc) }
        });
        let census = slabs.add_to(census, pages.vm.mapped);
        if census.is_err() {
            details.layout = Layout::default();
        }
        let survey = Survey {
            vm: pages.vm,
            memory: pages.memory(),
            no_census: census.as_ref().err().copied(),
            census: census.ok(),
            heaps: glibc.into_iter().chain(slabs.heaps).collect(),
            breakdown,
            empty_huge_bytes,
            cost: meter.cost(),
        };
        Ok((survey, details))
    }
}

pub(crate) struct OpenHeap {
    image: ProgramImage,
    pub mem: File,
    pub pagemap: File,
    pub mappings: Vec<Mapping>,
    pub areas: SearchAreas,
    pub residency: Residency,
    pub vm: VmCounters,
    pub contents: Contents,
    pub slabs: Vec<Found>,
}

/// What the kernel says about a process's pages, and the means to read them.
struct Pages<'a> {
    image: ProgramImage,
    mem: File,
    mappings: Vec<Mapping>,
    pagemap: Pagemap<'a>,
    areas: SearchAreas,
    residency: Residency,
    vm: VmCounters,
    pss_sampled: bool,
}

impl Pages<'_> {
    /// The writable anonymous areas inside a range that have much in memory.
    fn anonymous_within(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let areas = &self.areas.anonymous[self.areas.anonymous.partition_point(|area| area.end <= range.start)..];
        let inside = areas.iter().take_while(|area| area.start < range.end);
        let inside = inside.map(|area| area.start.max(range.start)..area.end.min(range.end));
        inside.filter(|area| self.residency.anonymous_in(area.clone()).rss >= layout::LARGE_BLOCK)
    }

    fn resident(&self) -> Part {
        let [anonymous, shared, file] =
            [Kind::Anonymous, Kind::SharedMemory, Kind::File].map(|kind| self.residency.total(kind));
        anonymous + shared + file
    }

    fn memory(&self) -> Memory {
        let Part { pss, uss, .. } = self.resident();
        Memory { rss: Some(self.vm.rss), pss: Some(pss), uss: Some(uss) }
    }
}

fn break_down(pages: &Pages, contents: &Contents, census_builder: &CensusBuilder, slabs: &Totals) -> Breakdown {
    let Pages { residency, vm, .. } = pages;
    let resident = |ranges: &[Range<u64>]| {
        ranges.iter().fold(Part::default(), |sum, range| sum + residency.anonymous_in(range.clone()))
    };
    let anonymous = residency.total(Kind::Anonymous);
    let has_heap = contents.heap.is_ok() || (slabs.any_read() && contents.heap == Err(NoCensus::NoGlibc));
    // What a failed census has not put in a category counts as other memory.
    let unsorted = if has_heap { Part::default() } else { slabs.malloc_live + slabs.free };
    let mut breakdown = Breakdown {
        parts: Category::ALL.map(|category| match category {
            Category::MallocLive => has_heap.then(|| census_builder.live() + slabs.malloc_live),
            Category::MallocFree => has_heap.then(|| census_builder.free() + slabs.free),
            Category::PythonArenas => Some(resident(&contents.python_pools) + slabs.python_live),
            Category::OtherAnonymous => Some(resident(&contents.other) + unsorted),
            Category::SharedMemory => Some(residency.total(Kind::SharedMemory)),
            Category::File => Some(residency.total(Kind::File)),
        }),
        swap: vm.swap,
        anonymous_private: anonymous.uss,
        anonymous_shared: anonymous.rss.saturating_sub(anonymous.uss),
        pss_sampled: pages.pss_sampled || !pages.areas.sampled.is_empty(),
        unexplained: 0,
    };
    breakdown.unexplained = vm.rss as i64 - breakdown.explained().rss as i64;
    breakdown
}
