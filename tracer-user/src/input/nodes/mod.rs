//! The recordings of a job's nodes: which of them to read, which of their processes, and over what stretch.
//!
//! Each is read twice. The first time finds the damaged ones before anything is written, and is all that the choice
//! needs.

mod glance;
mod twins;

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};

use alloctop_core::error::problem;
use alloctop_core::format::{counted, fit, listed, safe};
use alloctop_core::model::ProcessId;
use alloctop_core::recording::filter::Sieve;
use alloctop_core::recording::range::Stretch;
use alloctop_core::report::ran_together;
use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;

use self::glance::Glance;
use super::load::{self, Loaded};
use super::open::{Input, Progress, Tee, name_of};

const MOST_RECORDINGS: usize = 4096;
const MOST_PROCESSES: usize = 1_000_000;
const MOST_NAMED: usize = 10;
const WIDEST_NAME: usize = 100;

pub struct Nodes {
    pub chosen: Vec<Node>,
    /// On what was left out, and on the meaning of the stretch. They are safe to print.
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
    glance: Glance,
    stretch: Stretch,
    left_out: Vec<ProcessId>,
}

impl Nodes {
    pub fn choose(files: &[PathBuf], stretch: Stretch) -> Result<Self> {
        if files.len() > MOST_RECORDINGS {
            let cause = format!("{} recordings are more than the {MOST_RECORDINGS} that one run reads", files.len());
            return Err(problem(cause, "Give them in groups."));
        }
        let mut nodes = Self { chosen: look_at(files, stretch)?, warnings: Vec::new(), is_one: false };
        if stretch != Stretch::default() {
            nodes.cut(stretch)?;
        }
        let in_stretch = nodes.chosen.len();
        nodes.leave_out_twins();
        nodes.is_one = nodes.chosen.len() == 1 && in_stretch == files.len();
        nodes.name();
        Ok(nodes)
    }

    pub fn for_each(&self, mut read: impl FnMut(&Node) -> Result<()>) -> Result<()> {
        let mut progress = Progress::new("reading", self.chosen.len() as u64)?;
        self.chosen.iter().try_for_each(|node| read(node).map(|()| progress.advance(1)))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> + Clone {
        self.chosen.iter().flat_map(|node| node.glance.lives.iter().map(|life| life.pid))
    }

    /// When the earliest stretch begins.
    pub fn started_unix_ns(&self) -> u64 {
        let start = |node: &Node| node.glance.span().0.saturating_add(node.stretch.from_ns.unwrap_or(0));
        self.chosen.iter().map(start).min().unwrap_or(0)
    }

    /// Gives each its own part of the stretch, and leaves out those that have none.
    fn cut(&mut self, Stretch { from_ns, to_ns }: Stretch) -> Result<()> {
        let spans = || self.chosen.iter().map(|node| node.glance.span());
        let earliest = spans().map(|(start, _)| start).min().filter(|_| ran_together(spans()));
        let clock = match earliest {
            Some(_) => "the start of the earliest recording",
            None => "the start of each recording, since they never all ran at once",
        };
        self.warnings.push(format!("--from and --to count from {clock}"));
        let mut outside = Vec::new();
        self.chosen.retain_mut(|node| {
            let late_ns = earliest.map_or(0, |earliest| node.glance.span().0 - earliest);
            let [from_ns, to_ns] = [from_ns, to_ns].map(|time_ns| Some(time_ns?.saturating_sub(late_ns)));
            node.stretch = Stretch { from_ns, to_ns };
            outside.extend((node.length_ns() == 0).then(|| shown(&node.path)));
            node.length_ns() > 0
        });
        if self.chosen.is_empty() {
            let cause = "the stretch is empty: none of the recordings has any of it";
            return Err(problem(cause, format!("Give an earlier --from or a later --to. They count from {clock}.")));
        }
        self.warn(&outside, "left out, having nothing in the stretch");
        Ok(())
    }

    fn leave_out_twins(&mut self) {
        let glances: Vec<_> = self.chosen.iter().map(|node| (&node.glance, node.length_ns())).collect();
        let twins = twins::find(&glances);
        let (mut wholly, mut partly, mut twins) = (Vec::new(), Vec::new(), twins.into_iter());
        self.chosen.retain_mut(|node| {
            node.left_out = twins.next().unwrap_or_default();
            let (gone, all) = (node.left_out.len(), node.glance.lives.len());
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
        self.warnings.extend((!about.is_empty()).then(|| format!("{text}: {}", listed(about, MOST_NAMED))));
    }

    fn name(&mut self) {
        let host = |node: &Node| fit(&safe(&node.glance.trace.host), WIDEST_NAME).into_owned();
        let mut sharing: HashMap<String, usize> = HashMap::default();
        self.chosen.iter().for_each(|node| *sharing.entry(host(node)).or_default() += 1);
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
        let Stretch { from_ns, to_ns } = self.stretch;
        to_ns.unwrap_or(u64::MAX).min(self.glance.duration_ns).saturating_sub(from_ns.unwrap_or(0))
    }

    pub fn load(&self, observe: load::Observer) -> Result<Loaded> {
        let name = name_of(&self.path);
        let file = match &self.copy {
            Some(copy) => copy.try_clone().and_then(|mut copy| copy.rewind().map(|()| copy)),
            None => File::open(&self.path),
        };
        let sieve = Sieve::without(self.left_out.clone());
        let loaded = file
            .map_err(Into::into)
            .and_then(|it| load::read_part(BufReader::new(it), &name, sieve, self.stretch, observe));
        loaded.with_context(|| format!("while reading {name}"))
    }
}

/// Fails with the faults of all those that cannot be read.
fn look_at(files: &[PathBuf], stretch: Stretch) -> Result<Vec<Node>> {
    let mut progress = Progress::new("checking", files.len() as u64)?;
    let (mut nodes, mut faults, mut processes) = (Vec::new(), Vec::new(), 0);
    for path in files {
        match look_at_one(path, stretch) {
            Ok(node) => processes += nodes.push_mut(node).glance.lives.len(),
            Err(fault) => faults.push((path, fault)),
        }
        if processes > MOST_PROCESSES {
            let cause = format!("the recordings have more than the {MOST_PROCESSES} processes that one run reads");
            return Err(problem(cause, "Give them in groups."));
        }
        progress.advance(1);
    }
    if faults.is_empty() {
        return Ok(nodes);
    }
    let (told, rest) = faults.split_at(faults.len().min(MOST_NAMED));
    let rest =
        (!rest.is_empty()).then(|| format!("Likewise {}.", listed(rest.iter().map(|it| shown(it.0)), usize::MAX)));
    let lines: Vec<_> = told.iter().map(|(_, fault)| format!("{fault:#}")).chain(rest).collect();
    let others = if nodes.is_empty() { "" } else { "\nThe others can be read if you give only them." };
    Err(anyhow!(
        "{} of {} cannot be read:\n{}{others}",
        faults.len(),
        counted(files.len() as u64, "recording"),
        lines.join("\n")
    ))
}

fn look_at_one(path: &Path, stretch: Stretch) -> Result<Node> {
    let name = name_of(path);
    let (glance, copy) = match Input::open(path)? {
        Input::File(file) => (Glance::at(BufReader::new(file), &name, stretch.to_ns)?, None),
        Input::Stream(stream) => {
            let mut tee = Tee::new(stream)?;
            (Glance::at(BufReader::new(&mut tee), &name, stretch.to_ns)?, Some(tee.copy))
        }
    };
    Ok(Node { name, path: path.into(), copy, glance, stretch: Stretch::default(), left_out: Vec::new() })
}

fn shown(path: &Path) -> String {
    safe(&name_of(path)).into()
}
