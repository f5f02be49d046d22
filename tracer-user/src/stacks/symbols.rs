//! Names addresses on a thread of its own, since the first look into a large library takes a while.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use foldhash::HashSet;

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
                // Targets choose these files, and a parser's panic on one must cost only its names.
                let frames = catch_unwind(AssertUnwindSafe(|| namer.name(&query))).unwrap_or_default();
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
    perf_maps: PerfMaps,
    texts: HashSet<Arc<str>>,
}

impl Namer {
    fn new() -> Self {
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).build();
        Self { symbolizer, perf_maps: PerfMaps::default(), texts: HashSet::default() }
    }

    fn name(&mut self, query: &Query) -> Vec<Frame> {
        match query {
            Query::File { binary, address } => {
                // Damaged or unsupported debug information should not hide the symbol table.
                [true, false].into_iter().find_map(|debug| self.in_file(binary, *address, debug)).unwrap_or_default()
            }
            Query::Generated { perf_map, address } => {
                let name = self.perf_maps.name(perf_map, *address);
                name.map(|name| frame(&mut self.texts, name, None)).into_iter().collect()
            }
        }
    }

    fn in_file(&mut self, binary: &Binary, address: u64, debug_syms: bool) -> Option<Vec<Frame>> {
        let source = Source::Elf(Elf { debug_syms, ..Elf::new(binary.image.open_path()) });
        let symbol = self.symbolizer.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym()?;
        let inlined = symbol.inlined.iter().rev().take(MOST_INLINED).map(|call| (&*call.name, call.code_info.as_ref()));
        let calls = inlined.chain([(&*symbol.name, symbol.code_info.as_deref())]);
        Some(calls.map(|(name, code)| frame(&mut self.texts, name, code)).collect())
    }
}

fn frame(texts: &mut HashSet<Arc<str>>, function: &str, code: Option<&CodeInfo>) -> Frame {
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
        file: code.map(|code| share(&code.to_path().to_string_lossy())),
        line: code.and_then(|code| code.line).filter(|&line| line != 0),
    }
}
