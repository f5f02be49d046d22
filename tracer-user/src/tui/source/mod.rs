//! Lines of source for the frames on the screen. They are read on a thread of their own, since a file system may hang.

mod access;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use alloctop_core::format::{fit, safe};
use alloctop_core::model::{ProcessId, Snapshot};
use foldhash::HashMap;

use self::access::{Origin, Refusal};

/// Lines before and after the one that is asked for.
const CONTEXT: u32 = 3;
const LONGEST_LINE: usize = 300;
const MAX_REMEMBERED: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    /// It named the file, so its owner's rights count.
    pub process: ProcessId,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    /// Numbered, safe to print, and without the indentation that they share.
    pub lines: Vec<(u32, String)>,
    /// The file was written after tracing began, so these may not be the lines that ran.
    pub edited: bool,
}

/// The lines, or why they are not shown.
pub type Lookup = Result<Excerpt, &'static str>;

/// What has been read, and what the last drawing missed.
#[derive(Default)]
pub struct Excerpts {
    known: BTreeMap<Spot, Lookup>,
    wanted: RefCell<BTreeSet<Spot>>,
}

impl Excerpts {
    /// `None` until it has been read.
    pub fn get(&self, process: ProcessId, file: Option<&str>, line: Option<u32>) -> Option<&Lookup> {
        let spot = Spot { process, file: file?.into(), line: line? };
        let known = self.known.get(&spot);
        if known.is_none() {
            self.wanted.borrow_mut().insert(spot);
        }
        known
    }

    pub fn are_wanted(&self) -> bool {
        self.wanted.borrow().iter().any(|spot| !self.known.contains_key(spot))
    }

    /// `live` says that the pids of the snapshot are this machine's, now.
    pub fn request(&mut self, snapshot: &Snapshot, live: bool) -> SourceRequest {
        let running = snapshot.processes.iter().filter(|(_, process)| live && process.info.exit.is_none());
        SourceRequest {
            spots: self.wanted.take().into_iter().filter(|spot| !self.known.contains_key(spot)).collect(),
            running: running.map(|(id, process)| (id, process.info.pid)).collect(),
            trace_began: SystemTime::UNIX_EPOCH + Duration::from_nanos(snapshot.trace.started_unix_ns),
        }
    }

    pub fn take(&mut self, found: Vec<(Spot, Lookup)>) {
        if self.known.len() > MAX_REMEMBERED {
            self.known.clear();
        }
        self.known.extend(found);
    }
}

pub struct SourceRequest {
    spots: Vec<Spot>,
    running: Vec<(ProcessId, u32)>,
    trace_began: SystemTime,
}

/// Remembers whose each process was, since its last figures are read after it has gone.
#[derive(Default)]
pub struct SourceReader {
    origins: HashMap<ProcessId, Origin>,
}

impl SourceReader {
    pub fn run(&mut self, SourceRequest { spots, running, trace_began }: SourceRequest) -> Vec<(Spot, Lookup)> {
        self.origins.extend(running.iter().filter_map(|&(id, pid)| Some((id, Origin::of(pid)?))));
        let mut found = Vec::new();
        for spots in spots.chunk_by(|one, next| (one.process, &one.file) == (next.process, &next.file)) {
            let Spot { process, file, .. } = &spots[0];
            let pid = running.iter().find(|(id, _)| id == process).map(|(_, pid)| *pid);
            let viewer = crate::launch::viewer().ok_or(Refusal::Private);
            let read = viewer.and_then(|viewer| access::read(file, &viewer, self.origins.get(process), pid));
            found.extend(spots.iter().map(|spot| {
                let lookup = read.as_ref().map_err(|refusal| refusal.reason()).and_then(|(text, written)| {
                    Ok(Excerpt { lines: around(text, spot.line)?, edited: *written > trace_began })
                });
                (spot.clone(), lookup)
            }));
        }
        found
    }
}

/// One line, for a report. `is_live` says that the pids of the snapshot are this machine's, now.
pub fn line_of(snapshot: Option<&Snapshot>, is_live: bool, file: &str, line: u32) -> Option<String> {
    const PATIENCE: Duration = Duration::from_secs(1);
    let root = snapshot.and_then(|it| it.processes.iter().find(|(_, process)| is_live && process.is_running()));
    let began_ns = snapshot.map_or(u64::MAX, |it| it.trace.started_unix_ns);
    let request = SourceRequest {
        spots: vec![Spot { process: root.map_or(ProcessId(0), |(id, _)| id), file: file.into(), line }],
        running: root.map(|(id, process)| (id, process.info.pid)).into_iter().collect(),
        trace_began: SystemTime::UNIX_EPOCH + Duration::from_nanos(began_ns),
    };
    let (found, read) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || found.send(SourceReader::default().run(request))).ok()?;
    let excerpt = read.recv_timeout(PATIENCE).ok()?.pop()?.1.ok().filter(|excerpt| !excerpt.edited)?;
    excerpt.lines.into_iter().find(|(number, _)| *number == line).map(|(_, text)| text.trim().into())
}

fn around(text: &str, line: u32) -> Result<Vec<(u32, String)>, &'static str> {
    let near = (1..).zip(text.lines()).filter(|(number, _)| line.abs_diff(*number) <= CONTEXT);
    let near: Vec<_> = near.map(|(number, text)| (number, text.trim_end().replace('\t', "    "))).collect();
    if near.iter().all(|(number, _)| *number != line) {
        return Err("the file here has no such line");
    }
    let indents = near.iter().filter_map(|(_, text)| text.find(|c| c != ' '));
    let shared = indents.min().unwrap_or(0);
    let shown = |text: &str| safe(&fit(text.get(shared..).unwrap_or_default(), LONGEST_LINE)).into_owned();
    Ok(near.iter().map(|(number, text)| (*number, shown(text))).collect())
}
