//! Names addresses on a thread of its own, since the first look into a large library takes a while.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use addr2line::Location;
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{Input, Symbolizer};
use foldhash::{HashMap, HashSet};

use super::debug_files;
use super::dwarf::{Dwarf, Elf};
use super::perf_map::{PerfMapFile, PerfMaps};
use crate::capture::binary::Binary;
use crate::snapshot::{Frame, FrameKind, LocationId};

/// Templates make longer names, and nobody reads those to the end.
const MOST_NAME_BYTES: usize = 1024;
const MOST_INLINED: usize = 64;

pub enum Query {
    File { binary: Arc<Binary>, address: u64 },
    Generated { perf_map: Arc<PerfMapFile>, address: u64 },
}

pub struct Symbols {
    queries: Sender<(LocationId, Query)>,
    answers: Receiver<(LocationId, Vec<Frame>)>,
    unanswered: usize,
}

impl Symbols {
    pub fn start() -> std::io::Result<Self> {
        let ((queries, asked), (answer, answers)) = (channel(), channel());
        std::thread::Builder::new().name("symbols".into()).spawn(move || {
            let mut namer = Namer::new();
            for (location, query) in asked {
                let frames = survived(|| Some(namer.name(&query))).unwrap_or_default();
                if answer.send((location, frames)).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { queries, answers, unanswered: 0 })
    }

    pub fn ask(&mut self, location: LocationId, query: Query) {
        self.unanswered += usize::from(self.queries.send((location, query)).is_ok());
    }

    /// The names found since the last call; with `wait`, all that are outstanding.
    pub fn answers(&mut self, wait: bool) -> Vec<(LocationId, Vec<Frame>)> {
        let mut answers: Vec<_> =
            if wait { self.answers.iter().take(self.unanswered).collect() } else { self.answers.try_iter().collect() };
        self.unanswered -= answers.len();
        answers.retain(|(_, frames)| !frames.is_empty());
        answers
    }
}

struct Namer {
    symbolizer: Symbolizer,
    /// By the address of the binary, which is kept so that no other comes to lie there.
    debug: HashMap<usize, (Arc<Binary>, DebugInformation)>,
    perf_maps: PerfMaps,
    texts: HashSet<Arc<str>>,
}

#[derive(Default)]
struct DebugInformation {
    separate: Option<Elf>,
    dwarf: Option<Dwarf>,
}

impl DebugInformation {
    fn of(binary: &Binary) -> Option<Self> {
        let own = Elf::map(binary.image.file().try_clone().ok()?)?;
        let separate = if own.has_dwarf() { None } else { debug_files::separate(binary, &own) };
        let (file, path) = separate.as_ref().map_or((&own, Path::new(&binary.path)), |(file, path)| (file, path));
        let dwarf = Dwarf::load(file, debug_files::supplement(binary, file, path).as_ref());
        Some(Self { separate: separate.map(|(file, _)| file), dwarf })
    }
}

impl Namer {
    fn new() -> Self {
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).build();
        Self { symbolizer, debug: HashMap::default(), perf_maps: PerfMaps::default(), texts: HashSet::default() }
    }

    fn name(&mut self, query: &Query) -> Vec<Frame> {
        match query {
            Query::File { binary, address } => self.in_file(binary, *address),
            Query::Generated { perf_map, address } => {
                let name = self.perf_maps.name(perf_map, *address);
                name.map(|name| frame(&mut self.texts, name, None)).into_iter().collect()
            }
        }
    }

    /// Damaged or unsupported debug information does not hide the symbol table.
    fn in_file(&mut self, binary: &Arc<Binary>, address: u64) -> Vec<Frame> {
        let (_, debug) = self
            .debug
            .entry(Arc::as_ptr(binary) as usize)
            .or_insert_with(|| (binary.clone(), survived(|| DebugInformation::of(binary)).unwrap_or_default()));
        let mut calls = survived(|| debug.dwarf.as_ref()?.calls(address)).unwrap_or_default();
        let outermost = calls.pop().unwrap_or_default();
        let Some(function) = outermost.function.or_else(|| {
            let mut files = debug.separate.iter().map(Elf::open_path).chain([binary.image.open_path()]);
            files.find_map(|file| symbol(&self.symbolizer, file, address))
        }) else {
            return Vec::new();
        };
        let inlined = calls.into_iter().filter_map(|call| Some((call.function?, call.place))).take(MOST_INLINED);
        let calls = inlined.chain([(function, outermost.place)]);
        calls.map(|(function, place)| frame(&mut self.texts, &function, place)).collect()
    }
}

/// Targets choose these files, and a parser's panic on one must cost only what that parser would have told.
fn survived<T>(parse: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(parse)).ok()?
}

/// blazesym is given no debug information to read, since it would open whatever path a debug link names.
fn symbol(symbolizer: &Symbolizer, file: PathBuf, address: u64) -> Option<String> {
    let source = Source::Elf(source::Elf { debug_syms: false, ..source::Elf::new(file) });
    Some(symbolizer.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym()?.name.into())
}

fn frame(texts: &mut HashSet<Arc<str>>, function: &str, place: Option<Location>) -> Frame {
    let mut share = |text: &str| {
        let text = &text[..text.floor_char_boundary(MOST_NAME_BYTES)];
        texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            texts.insert(text.clone());
            text
        })
    };
    Frame {
        kind: FrameKind::Native,
        function: share(function),
        file: place.as_ref().and_then(|place| place.file).map(share),
        line: place.and_then(|place| place.line).filter(|&line| line != 0),
    }
}
