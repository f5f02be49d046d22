//! The recordings of a job's nodes: which of them to read, which of their processes, and over what time range.
//!
//! Each is read twice. The first time finds the damaged ones before anything is written, and is all that the choice
//! needs.

mod duplicates;
mod preview;

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};

use alloctop_core::error::problem;
use alloctop_core::format::{counted, fit, listed, safe};
use alloctop_core::model::ProcessId;
use alloctop_core::recording::filter::ProcessFilter;
use alloctop_core::recording::range::TimeRange;
use alloctop_core::report::ran_together;
use anyhow::{Context, Result, anyhow};
use itertools::Itertools;

use self::preview::Preview;
use super::load::{self, Loaded};
use super::open::{Input, Progress, Tee, name_of};

const MAX_RECORDINGS: usize = 4096;
const MAX_PROCESSES: usize = 1_000_000;
const MAX_NAMED: usize = 10;
const WIDEST_NAME: usize = 100;

pub struct Nodes {
    pub chosen: Vec<Node>,
    /// On what was left out, and on the meaning of the time range. They are safe to print.
    pub warnings: Vec<String>,
    /// Only one recording is left, and the others add nothing to it.
    pub is_one: bool,
}

pub struct Node {
    /// Its host's name, and where that is not enough its file's. It is safe to print.
    pub name: String,
    pub path: PathBuf,
    /// Of a stream.
    copy: Option<File>,
    preview: Preview,
    time_range: TimeRange,
    left_out: Vec<ProcessId>,
}

impl Nodes {
    pub fn choose(files: &[PathBuf], time_range: TimeRange) -> Result<Self> {
        if files.len() > MAX_RECORDINGS {
            let cause = format!("{} recordings are more than the {MAX_RECORDINGS} that one run reads", files.len());
            return Err(problem(cause, "Give them in groups."));
        }
        let mut nodes = Self { chosen: look_at(files, time_range)?, warnings: Vec::new(), is_one: false };
        if time_range != TimeRange::default() {
            nodes.cut(time_range)?;
        }
        let in_range = nodes.chosen.len();
        nodes.leave_out_duplicates();
        nodes.is_one = nodes.chosen.len() == 1 && in_range == files.len();
        nodes.name();
        Ok(nodes)
    }

    pub fn for_each(&self, mut read: impl FnMut(&Node) -> Result<()>) -> Result<()> {
        let mut progress = Progress::new("reading", self.chosen.len() as u64)?;
        self.chosen.iter().try_for_each(|node| read(node).map(|()| progress.advance(1)))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> + Clone {
        self.chosen.iter().flat_map(|node| node.preview.lives.iter().map(|life| life.pid))
    }

    /// When the earliest time range begins.
    pub fn started_unix_ns(&self) -> u64 {
        let start = |node: &Node| node.preview.span().0.saturating_add(node.time_range.from_ns.unwrap_or(0));
        self.chosen.iter().map(start).min().unwrap_or(0)
    }

    /// Gives each its own part of the time range, and leaves out those that have none.
    fn cut(&mut self, TimeRange { from_ns, to_ns }: TimeRange) -> Result<()> {
        let spans = || self.chosen.iter().map(|node| node.preview.span());
        let earliest = spans().map(|(start, _)| start).min().filter(|_| ran_together(spans()));
        let clock = match earliest {
            Some(_) => "the start of the earliest recording",
            None => "the start of each recording, since they never all ran at once",
        };
        self.warnings.push(format!("--from and --to count from {clock}"));
        let mut outside = Vec::new();
        self.chosen.retain_mut(|node| {
            let late_ns = earliest.map_or(0, |earliest| node.preview.span().0 - earliest);
            let [from_ns, to_ns] = [from_ns, to_ns].map(|time_ns| Some(time_ns?.saturating_sub(late_ns)));
            node.time_range = TimeRange { from_ns, to_ns };
            outside.extend((node.length_ns() == 0).then(|| shown(&node.path)));
            node.length_ns() > 0
        });
        if self.chosen.is_empty() {
            let cause = "the time range is empty: none of the recordings has any of it";
            return Err(problem(cause, format!("Give an earlier --from or a later --to. They count from {clock}.")));
        }
        self.warn(&outside, "left out, having nothing in the time range");
        Ok(())
    }

    fn leave_out_duplicates(&mut self) {
        let glances: Vec<_> = self.chosen.iter().map(|node| (&node.preview, node.length_ns())).collect();
        let duplicates = duplicates::find(&glances);
        let (mut wholly, mut partly, mut duplicates) = (Vec::new(), Vec::new(), duplicates.into_iter());
        self.chosen.retain_mut(|node| {
            node.left_out = duplicates.next().unwrap_or_default();
            let (gone, all) = (node.left_out.len(), node.preview.lives.len());
            match gone {
                0 => {}
                _ if gone == all => wholly.push(shown(&node.path)),
                _ => partly.push(format!("{gone} of {all} in {}", shown(&node.path))),
            }
            gone == 0 || gone < all
        });
        self.warn(&wholly, "left out, since another recording has the same processes");
        self.warn(&partly, "processes left out, since another recording has them too");
    }

    fn warn(&mut self, about: &[String], text: &str) {
        self.warnings.extend((!about.is_empty()).then(|| format!("{text}: {}", listed(about, MAX_NAMED))));
    }

    fn name(&mut self) {
        let host = |node: &Node| fit(&safe(&node.preview.trace.host), WIDEST_NAME).into_owned();
        let sharing = self.chosen.iter().map(host).counts();
        for node in &mut self.chosen {
            node.name = match host(node) {
                host if host.is_empty() => shown(&node.path),
                host if sharing[&host] > 1 => format!("{host} ({})", shown(&node.path)),
                host => host,
            };
        }
    }
}

impl Node {
    fn length_ns(&self) -> u64 {
        let TimeRange { from_ns, to_ns } = self.time_range;
        to_ns.unwrap_or(u64::MAX).min(self.preview.duration_ns).saturating_sub(from_ns.unwrap_or(0))
    }

    pub fn load(&self, observe: load::Observer) -> Result<Loaded> {
        let name = name_of(&self.path);
        let file = match &self.copy {
            Some(copy) => copy.try_clone().and_then(|mut copy| copy.rewind().map(|()| copy)),
            None => File::open(&self.path),
        };
        let filter = ProcessFilter::without(self.left_out.clone());
        let loaded = file
            .map_err(Into::into)
            .and_then(|it| load::read_part(BufReader::new(it), &name, filter, self.time_range, observe));
        loaded.with_context(|| format!("while reading {name}"))
    }
}

/// Fails with the faults of all those that cannot be read.
fn look_at(files: &[PathBuf], time_range: TimeRange) -> Result<Vec<Node>> {
    let mut progress = Progress::new("checking", files.len() as u64)?;
    let (mut nodes, mut faults, mut processes) = (Vec::new(), Vec::new(), 0);
    for path in files {
        match look_at_one(path, time_range) {
            Ok(node) => processes += nodes.push_mut(node).preview.lives.len(),
            Err(fault) => faults.push((path, fault)),
        }
        if processes > MAX_PROCESSES {
            let cause = format!("the recordings have more than the {MAX_PROCESSES} processes that one run reads");
            return Err(problem(cause, "Give them in groups."));
        }
        progress.advance(1);
    }
    if faults.is_empty() {
        return Ok(nodes);
    }
    let (told, rest) = faults.split_at(faults.len().min(MAX_NAMED));
    let rest =
        (!rest.is_empty()).then(|| format!("Likewise {}.", listed(rest.iter().map(|it| shown(it.0)), usize::MAX)));
    let lines: Vec<_> = told.iter().map(|(_, fault)| format!("{fault:#}")).chain(rest).collect();
    let others = if nodes.is_empty() { "" } else { "\nThe others can be read if you give only them." };
    let all = counted(files.len() as u64, "recording");
    Err(anyhow!("{} of {all} cannot be read:\n{}{others}", faults.len(), lines.join("\n")))
}

fn look_at_one(path: &Path, time_range: TimeRange) -> Result<Node> {
    let name = name_of(path);
    let (preview, copy) = match Input::open(path)? {
        Input::File(file) => (Preview::at(BufReader::new(file), &name, time_range.to_ns)?, None),
        Input::Stream(stream) => {
            let mut tee = Tee::new(stream)?;
            (Preview::at(BufReader::new(&mut tee), &name, time_range.to_ns)?, Some(tee.copy))
        }
    };
    Ok(Node { name, path: path.into(), copy, preview, time_range: TimeRange::default(), left_out: Vec::new() })
}

fn shown(path: &Path) -> String {
    safe(&name_of(path)).into()
}
