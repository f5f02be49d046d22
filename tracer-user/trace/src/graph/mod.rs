//! Reads the object graph of a running process, and says what holds its memory.
//!
//! The blocks of the allocators' heaps and of Python's pools are the nodes. Python's objects are read by their layouts, and in
//! any other block each word that points into a block is an edge. The process is not stopped, and nothing in it changes.

mod blocks;
mod charges;
mod choice;
mod devices;
mod dominators;
mod files;
mod index;
mod lost;
mod names;
mod native;
mod newer;
mod nodes;
mod paths;
mod request;
mod roots;
mod sizes;
mod source;
mod space;
mod statics;
mod summary;
#[cfg(test)]
mod tests;
mod threads;
mod unreached;
mod uses;
mod walk;

use std::cell::RefCell;

use alloctop_core::model::{GraphSummary, NoCensus};
use alloctop_ebpf::python::PythonLayout;
use blocks::Blocks;
use choice::Choice;
use devices::Handles;
use files::{Files, VariableCache};
use lost::Suspects;
use names::{Demangled, Names};
use nodes::Graph;
pub use request::{Control, Failure, Request, Sample};
use request::{Limits, Sampling};
use sizes::Sizes;
use source::ProcessPages;
use space::Space;
use summary::Findings;
use uses::Sources;
use walk::Walk;

use crate::binary::heaps_of;
use crate::os::clock::now_ns;
use crate::os::memory::{Memory, Source};
use crate::runtimes::cpython::objects::Python;
use crate::survey::{Kind, Surveyor, limit};

/// A read takes at most one part in so many of the room under the process's limit, and of its private memory.
const PARTS_OF_ROOM: u64 = 4;
const PARTS_OF_PRIVATE: u64 = 3;
/// A small process with many libraries needs more than that part of its own size.
const ALWAYS_ALLOWED: u64 = 256 << 20;
/// What a block costs in the best of graphs, and a node of a sample in the worst.
const LEAST_BYTES_A_BLOCK: u64 = 8;
const BYTES_A_SAMPLED_NODE: u64 = 200;

/// What reads have in common, whichever process they are of.
#[derive(Default)]
pub struct Reader {
    variables: VariableCache,
    demangled: Demangled,
}

/// What the next read of a process needs of the last.
#[derive(Default)]
pub struct Memo {
    suspects: Suspects,
    /// How many attempts had failed for lack of memory.
    too_large: usize,
}

impl Memo {
    /// Whether another read would tell what is lost.
    pub fn has_candidates(&self) -> bool {
        self.suspects.are_any()
    }
}

impl Reader {
    /// The summary's time is that of the system's monotonic clock.
    pub fn read(&mut self, request: &Request, memo: &mut Memo, control: &Control) -> Result<GraphSummary, Failure> {
        let summary = self.read_through(request, memo, control, |pages| Box::new(pages));
        crate::os::own_processes::trim_heap();
        summary
    }

    /// `wrap` can put something between the reader and the process.
    fn read_through(
        &mut self,
        request: &Request,
        memo: &mut Memo,
        control: &Control,
        wrap: impl for<'a> FnOnce(ProcessPages<'a>) -> Box<dyn Source + 'a>,
    ) -> Result<GraphSummary, Failure> {
        let (mut surveyor, began_ns) = (Surveyor::new(request.pid)?, now_ns());
        surveyor.instances = heaps_of(&request.files);
        let room = (limit(request.pid)?.room / PARTS_OF_ROOM).min(control.most_bytes.unwrap_or(u64::MAX));
        let mut blocks = Blocks::new(Limits::new(room, control)?.most_bytes() / 2);
        let heap = surveyor.open_heap(control.cancel, &mut blocks)?;
        let private = heap.residency.total(Kind::Anonymous).uss;
        let limits = Limits::new(room.min((private / PARTS_OF_PRIVATE).max(ALWAYS_ALLOWED)), control)?;
        let files = Files::new(&request.files, &heap.mappings, &self.variables);
        let source = wrap(ProcessPages { heap: &heap, files: &files });
        let memory = Memory::new(&*source, limits.cache_bytes.min(4 * heap.vm.rss));
        let (surveyor, most_bytes) = (&RefCell::new(surveyor), limits.most_bytes() / 8);
        let count_slabs = || {
            let mut blocks = Blocks::new(most_bytes);
            surveyor.borrow_mut().visit_slabs(control.cancel, &mut blocks).ok()?;
            blocks.finish();
            Some(blocks).filter(|blocks| !blocks.is_full())
        };
        let space = Space::new(&heap, &memory, &files, blocks, request.pid, &count_slabs);
        let read = Read { request, surveyor, space: &space, limits: &limits, began_ns };
        let summary = read.with_what_fits(memo, &mut self.demangled);
        read.surveyor.borrow().check_unchanged(&heap)?;
        summary
    }
}

struct Read<'a> {
    request: &'a Request,
    surveyor: &'a RefCell<Surveyor>,
    space: &'a Space<'a>,
    limits: &'a Limits<'a>,
    began_ns: u64,
}

impl<'a> Read<'a> {
    fn with_what_fits(&self, memo: &mut Memo, demangled: &mut Demangled) -> Result<GraphSummary, Failure> {
        let (python, blocks, room) = (self.python()?, &self.space.blocks, self.limits.most_bytes());
        match self.space.heap.contents.heap {
            _ if blocks.is_full() => return Err(Failure::TooLarge),
            // Python's objects can be read without malloc's blocks.
            Ok(_) | Err(NoCensus::NoGlibc) if python.is_some() || self.space.knows_malloc() => {}
            Ok(_) => return Err(Failure::NoCensus(NoCensus::NoGlibc)),
            Err(why) => return Err(Failure::NoCensus(why)),
        }
        let one_in = (blocks.count() as u64 * BYTES_A_SAMPLED_NODE).div_ceil(room.max(1)).max(2);
        let samplings = [(one_in, 256 * one_in), (4 * one_in, 4 * one_in)];
        let samplings = samplings.map(|(one_in, least_length)| Some(Sampling { one_in, least_length }));
        memo.too_large = memo.too_large.max(usize::from(blocks.count() as u64 * LEAST_BYTES_A_BLOCK > room));
        for sampling in [None].into_iter().chain(samplings).skip(memo.too_large) {
            match self.attempt(python, sampling, memo, demangled) {
                Err(Failure::TooLarge) => memo.too_large += 1,
                outcome => return outcome,
            }
        }
        memo.too_large = 0;
        Err(Failure::TooLarge)
    }

    /// Of several copies of the runtime, the one that has been started.
    fn python(&self) -> Result<Option<PythonLayout>, Failure> {
        let files = self.space.files.all.iter();
        let copies: Vec<_> =
            files.filter_map(|file| Some((&file.binary.interpreter.as_ref()?.layout, file.bias))).collect();
        let readable = copies.iter().filter_map(|(layout, bias)| {
            layout.as_ref().ok().map(|it| PythonLayout { runtime: it.runtime.wrapping_add(*bias), ..*it })
        });
        let has_modules = |&layout: &PythonLayout| {
            Python::new(self.space.memory, layout).is_some_and(|mut it| !it.modules().is_empty())
        };
        match (readable.into_iter().find(has_modules), copies.first()) {
            (Some(layout), _) => Ok(Some(layout)),
            (None, Some((Err(which), _))) => Err(Failure::Unsupported(which.clone())),
            // A program that embeds Python may not have started it.
            (None, Some(_)) if !self.space.heap.contents.python_pools.is_empty() => Err(Failure::NotRunning),
            _ => Ok(None),
        }
    }

    fn attempt(
        &self,
        python: Option<PythonLayout>,
        sampling: Option<Sampling>,
        memo: &mut Memo,
        demangled: &mut Demangled,
    ) -> Result<GraphSummary, Failure> {
        let Self { request, space, limits, .. } = *self;
        let python = python.and_then(|layout| Python::new(space.memory, layout));
        let mut walk = Walk::new(space, python, sampling, &request.samples, limits);
        walk.handles = Handles::new(&request.buffers);
        let libraries = roots::python(&mut walk)?;
        // Stale words would lead to the elements that a sample has left out.
        let has_native_roots = sampling.is_none() || walk.python.is_none();
        has_native_roots.then(|| roots::globals(&mut walk)).transpose()?;
        roots::libraries(&mut walk, libraries)?;
        has_native_roots.then(|| roots::the_rest(&mut walk)).transpose()?;
        walk.claim_guessed_buffers();
        let (reached, time_ns) = (walk.next_node(), self.began_ns.midpoint(now_ns()));
        let path = roots::unreached_path(&mut walk);
        let is_whole = match (sampling.is_none() && space.is_whole()).then(|| unreached::add(&mut walk, path)) {
            None | Some(Err(Failure::TooLarge)) => false,
            Some(outcome) => outcome.map(|_| true)?,
        };
        walk.charge_handles();
        let (mut graph, mut python, first_doubtful) = walk.finish();
        graph.nodes.truncate(if is_whole { usize::MAX } else { reached as usize });
        graph.paths.close();
        let room = |graph: &Graph| limits.most_bytes().saturating_sub(graph.footprint() + space.blocks.footprint());
        let unreached = is_whole
            .then(|| unreached::classify(&graph, first_doubtful.unwrap_or(reached), reached, room(&graph)))
            .flatten();
        unreached.iter().flat_map(|it| &it.misplaced).for_each(|&id| graph.move_to(id, path));
        let Graph { nodes, edges, on_devices, paths, .. } = &mut graph;
        for (node, bytes) in
            on_devices.by_node.iter().filter_map(|(&id, &bytes)| Some((nodes.get(id as usize)?, bytes)))
        {
            let sum = &mut paths.extras(node.path).device_bytes;
            *sum = sum.saturating_add(bytes);
        }
        edges.retain(|edge| edge.from.max(edge.to) < reached && nodes[edge.from as usize].path != path);
        let (suspects, census) = (unreached.as_ref().map(|it| &*it.lost), || self.census_again(room(&graph)));
        let lost = memo.suspects.confirm((&graph, space, python.as_ref()), suspects, time_ns, census);

        let most_bytes = room(&graph);
        let sizes = Sizes::of(&mut graph, reached, sampling, most_bytes)?;
        space.memory.forget_all();
        let choice = Choice::new(&graph, &sizes, reached, python.as_mut());
        let mut names = Names::new(python.as_ref(), (space.memory, space.files), &graph, demangled);
        let findings =
            Findings { graph: &graph, sizes: &sizes, choice: &choice, reached, unreached: unreached.as_ref(), lost };
        let summary = findings.summarise(&mut names, &mut Sources::of(request.pid));
        let (nodes, edges, pages) = (graph.nodes.len(), graph.edges.len(), space.memory.lines_read());
        log::debug!("{} blocks, {nodes} nodes, {edges} further edges, {pages} pages read", space.blocks.count());
        // Elements that are linked to each other lead out of a sample, which then counts for too much.
        let vm = &space.heap.vm;
        if sampling.is_some() && summary.bytes > (vm.anonymous + vm.shared_memory) / 4 * 5 {
            return Err(Failure::TooLarge);
        }
        Ok(GraphSummary { time_ns, ..summary })
    }

    fn census_again(&self, most_bytes: u64) -> Option<Blocks> {
        let mut blocks = Blocks::new(most_bytes);
        let heap = self.surveyor.borrow_mut().open_heap(self.limits.control.cancel, &mut blocks).ok()?;
        self.space.memory.forget_all();
        blocks.finish_with(self.space.memory, &heap.contents.python_pools);
        Some(blocks)
            .filter(|blocks| !blocks.is_full() && heap.contents.heap.err() == self.space.heap.contents.heap.err())
    }
}
