//! The JSON report of many recordings. It has the fields of one recording's, with those of a single node moved to
//! `recordings`.

use std::io::{self, Write};

use alloctop_core::diagnosis::Diagnosis;
use alloctop_core::merge::{self, Job};
use alloctop_core::model::{Reach, Snapshot};
use serde::Serialize;

use super::findings::{Concerned, Finding};
use super::memory::{Limit, nanoseconds};
use super::ranks::Ranks;
use super::{Recording, SCHEMA, Source, cgroup, ending, ending_signal, processes, sites, sorted_places};
use crate::output::Spool;
use crate::views::{ReportOptions, labels};

/// Writes each recording's sites at once, and holds its processes until those are done.
pub struct JobWriter<'a> {
    options: &'a ReportOptions,
    sites: List,
    processes: (List, Spool),
    recordings: (List, Spool),
    /// For each recording, the id of its first process.
    first_ids: Vec<usize>,
}

/// The items of an array, without its brackets.
#[derive(Default)]
struct List {
    length: usize,
}

impl List {
    fn extend(&mut self, items: impl IntoIterator<Item: Serialize>, out: &mut dyn Write) -> io::Result<()> {
        let mut text = Vec::new();
        for item in items {
            text.clear();
            text.extend((self.length > 0).then_some(b','));
            serde_json::to_writer(&mut text, &item)?;
            out.write_all(&text)?;
            self.length += 1;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct Listed<'a> {
    id: usize,
    file: &'a str,
    #[serde(flatten)]
    recording: Recording<'a>,
}

#[derive(Serialize)]
struct Rest<'a> {
    host: Option<&'a str>,
    kernel: Option<&'a str>,
    mode: Option<&'static str>,
    all: Option<bool>,
    cgroup: Option<&'a str>,
    started_unix_ns: u64,
    duration_ns: u64,
    ending: Option<&'static str>,
    ending_signal: Option<i32>,
    lost_events: u64,
    notices: Vec<super::Notice<'a>>,
    /// A tree has one host.
    tree: (),
    hosts: Vec<Host<'a>>,
    verdict: &'a str,
    caveats: &'a [String],
    findings: Vec<Merged<'a>>,
    #[serde(flatten)]
    ranks: Ranks<'a>,
}

#[derive(Serialize)]
struct Host<'a> {
    host: &'a str,
    recordings: &'a [usize],
    ranks: Option<Vec<u32>>,
    pss: Option<u64>,
    growth_bytes_per_second: Option<f64>,
    limit: Option<Limit>,
    time_left_ns: Option<u64>,
}

#[derive(Serialize)]
struct Merged<'a> {
    #[serde(flatten)]
    finding: Finding<'a>,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
struct Part<'a> {
    recording: usize,
    #[serde(flatten)]
    concerned: Concerned<'a>,
    bytes: u64,
    bytes_per_second: Option<f64>,
    from_ns: u64,
    to_ns: u64,
}

impl<'a> JobWriter<'a> {
    pub fn new(options: &'a ReportOptions) -> Self {
        let (sites, processes, recordings, first_ids) = Default::default();
        Self { options, sites, processes, recordings, first_ids }
    }

    pub fn add(
        &mut self,
        file: &str,
        snapshot: &Snapshot,
        diagnosis: &Diagnosis,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (id, first_id) = (self.first_ids.len(), self.processes.0.length);
        if id == 0 {
            write!(out, r#"{{"schema":{SCHEMA},"sites":["#)?;
        }
        self.first_ids.push(first_id);
        let source = Source { recording: id, host: &snapshot.trace.host, first_id };
        self.sites.extend(sites::list(snapshot, source, &sorted_places(snapshot, self.options), self.options), out)?;
        self.processes.0.extend(processes::list(snapshot, source), &mut self.processes.1)?;
        let listed = Listed { id, file, recording: Recording::new(snapshot, diagnosis) };
        self.recordings.0.extend([listed], &mut self.recordings.1)
    }

    /// `job` is made of the same recordings, in the same order. There was at least one.
    pub fn finish(self, job: &Job, out: &mut dyn Write) -> io::Result<()> {
        for (name, spool) in [("processes", self.processes.1), ("recordings", self.recordings.1)] {
            write!(out, r#"],"{name}":["#)?;
            spool.pour(out)?;
        }
        let sources = job.nodes.iter().zip(self.first_ids).enumerate();
        let sources: Vec<_> = sources
            .map(|(recording, (node, first_id))| Source { recording, host: &node.trace.host, first_id })
            .collect();
        let rest = serde_json::to_vec(&Rest::new(job, &sources, self.options))?;
        out.write_all(b"],")?;
        // Its opening brace has long been written.
        out.write_all(&rest[1..])?;
        writeln!(out)
    }
}

impl<'a> Rest<'a> {
    fn new(job: &'a Job, sources: &[Source<'a>], options: &ReportOptions) -> Self {
        let host = |host: &'a merge::Host| Host {
            host: &host.name,
            recordings: &host.nodes,
            ranks: super::findings::numbers(host.ranks.iter().copied()),
            pss: host.pss,
            growth_bytes_per_second: host.bytes_per_second,
            limit: host.limit.map(Limit::from),
            time_left_ns: host.time_left.map(nanoseconds),
        };
        Self {
            host: job.common(|node| &*node.trace.host),
            kernel: job.common(|node| &*node.trace.kernel),
            mode: job.common(|node| labels::mode(node.trace.mode)),
            all: job.common(|node| node.trace.reach == Reach::Everyone),
            cgroup: job.common(|node| cgroup(&node.trace.reach)).flatten(),
            started_unix_ns: job.started_unix_ns,
            duration_ns: job.duration_ns,
            ending: job.common(|node| ending(node.ending)),
            ending_signal: job.common(|node| ending_signal(node.ending)).flatten(),
            lost_events: job.lost_events(),
            notices: job.warnings.iter().map(|text| super::Notice { time_ns: 0, text }).collect(),
            tree: (),
            hosts: job.hosts.iter().map(host).collect(),
            verdict: &job.verdict,
            caveats: &job.caveats,
            findings: job.findings.iter().map(|merged| Merged::new(job, merged, sources, options)).collect(),
            ranks: Ranks::new(&job.comparison, sources),
        }
    }
}

impl<'a> Merged<'a> {
    fn new(job: &'a Job, merged: &'a merge::Merged, sources: &[Source<'a>], options: &ReportOptions) -> Self {
        let concerned = |parts: &[merge::Part]| {
            Concerned::new(parts.iter().flat_map(|part| part.processes.iter().map(|it| (sources[part.node], *it))))
        };
        let part = |part: &merge::Part| Part {
            recording: part.node,
            concerned: concerned(std::slice::from_ref(part)),
            bytes: part.bytes,
            bytes_per_second: part.bytes_per_second,
            from_ns: part.during_ns.start,
            to_ns: part.during_ns.end,
        };
        let finding = Finding::new(&job.stacks, &merged.finding, concerned(&merged.parts), options);
        Self { finding, parts: merged.parts.iter().map(part).collect() }
    }
}
