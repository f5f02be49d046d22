//! Names addresses on a thread of its own, since the first look into a large library takes a while.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use alloctop_core::model::{Frame, FrameKind, LocationId};
use foldhash::HashSet;
use indexmap::IndexMap;

use super::lookup::Name;
use super::perf_map::{PerfMapFile, PerfMaps};
use super::symbolizer::FileSymbolizer;
use crate::binary::Binary;
use crate::os::scheduling::{BACKGROUND, set_niceness};

/// Each request to the helper waits for the scheduler twice, so one holds many addresses.
const MAX_AT_ONCE: usize = 512;
/// The helper frees its tables after this long without a question. They take time to make again, so it waits twice as
/// long each time.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);

pub enum Query {
    File { binary: Arc<Binary>, address: u64 },
    Generated { perf_map: Arc<PerfMapFile>, address: u64 },
}

pub struct Symbols {
    queries: Sender<(LocationId, Query)>,
    answers: Receiver<(LocationId, Vec<Frame>)>,
    notices: Receiver<String>,
    unanswered: usize,
}

impl Symbols {
    pub fn start() -> std::io::Result<Self> {
        let ((queries, asked), (answer, answers), (tell, notices)) = (channel(), channel(), channel());
        std::thread::Builder::new().name("symbols".into()).spawn(move || serve(&asked, &answer, &tell))?;
        Ok(Self { queries, answers, notices, unanswered: 0 })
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

    pub fn notices(&self) -> Vec<String> {
        self.notices.try_iter().collect()
    }
}

fn serve(
    asked: &Receiver<(LocationId, Query)>,
    answers: &Sender<(LocationId, Vec<Frame>)>,
    notices: &Sender<String>,
) -> Option<()> {
    set_niceness(BACKGROUND);
    let (mut symbolizer, mut perf_maps, mut texts) = (FileSymbolizer::new(), PerfMaps::default(), HashSet::default());
    let mut answer = |location, names: Vec<Name>| {
        answers.send((location, names.iter().map(|name| frame(&mut texts, name)).collect())).ok()
    };
    let mut patience = FIRST_PATIENCE;
    loop {
        let first = asked.recv_timeout(patience).or_else(|_| {
            symbolizer.rest();
            patience = (patience * 2).min(LONGEST_PATIENCE);
            asked.recv()
        });
        let first = first.ok()?;
        let mut by_file = IndexMap::new();
        for (location, query) in [first].into_iter().chain(asked.try_iter()).take(MAX_AT_ONCE) {
            match query {
                Query::File { binary, address } => {
                    by_file.entry(Arc::as_ptr(&binary)).or_insert((binary, Vec::new())).1.push((location, address));
                }
                Query::Generated { perf_map, address } => {
                    let name = perf_maps.name(&perf_map, address).map(|name| Name::new(name, None));
                    answer(location, name.into_iter().collect())?;
                }
            }
        }
        for (binary, places) in by_file.into_values() {
            let (locations, addresses): (Vec<_>, Vec<_>) = places.into_iter().unzip();
            let mut names = symbolizer.names(&binary, &addresses).unwrap_or_default().into_iter();
            // Whoever has waited for the answers then has these too.
            symbolizer.notices.drain(..).try_for_each(|notice| notices.send(notice)).ok()?;
            locations.into_iter().try_for_each(|location| answer(location, names.next().unwrap_or_default()))?;
        }
    }
}

fn frame(texts: &mut HashSet<Arc<str>>, name: &Name) -> Frame {
    let mut share = |text: &str| {
        texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            texts.insert(text.clone());
            text
        })
    };
    let (function, file) = (share(&name.function), name.file.as_deref().map(share));
    Frame { kind: FrameKind::Native, function, file, line: name.line }
}
