//! pprof's gzipped protocol buffer. The messages hold the fields of its `profile.proto` that a heap profile needs.

use std::io::{self, Write};

use alloctop_core::analysis::{MergedSite, Profile, ShownFrame};
use alloctop_core::format::safe;
use alloctop_core::model::{Metric, Module, Numbered, ProcessInfo, Rank};
use alloctop_core::wording::warnings;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

#[derive(Clone, PartialEq, Message)]
struct Proto {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_ns: i64,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Clone, PartialEq, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, PartialEq, Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// Keeps pprof from looking for the file.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Clone, PartialEq, Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, optional, tag = "4")]
    line: Option<Line>,
}

#[derive(Clone, PartialEq, Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Clone, PartialEq, Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// A sample type's name and unit, and its value for a merged.
type Column = (&'static str, &'static str, fn(&MergedSite, Metric) -> u64);

/// Those of a Go heap profile, which pprof's options and continuous profilers know by name.
const HEAP: [Column; 4] = [
    ("alloc_objects", "count", |merged, _| merged.counters.allocations),
    ("alloc_space", "bytes", |merged, _| merged.counters.allocated_bytes),
    ("inuse_objects", "count", |merged, _| merged.counters.live_blocks),
    ("inuse_space", "bytes", |merged, _| merged.counters.live_bytes),
];

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new(profile.metric);
    writer.add(profile, out)?;
    writer.finish(&warnings::sentences(&profile.warnings()), out)
}

/// Like a Go program's own: of the processes that still run, and stamped with this moment and no duration.
pub fn write_present(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new(profile.metric);
    writer.add_of(profile, |process| process.exit.is_none(), out)?;
    writer.span = writer.span.map(|(_, end)| (end, end));
    writer.finish(&warnings::sentences(&profile.warnings()), out)
}

/// Writes each profile's samples at once, and what they refer to at the end. Messages that follow each other are one.
pub struct Writer {
    metric: Metric,
    gzip: GzEncoder<Vec<u8>>,
    tables: Tables,
    /// The earliest start and the latest end, in Unix time.
    span: Option<(u64, u64)>,
}

impl Writer {
    pub fn new(metric: Metric) -> Self {
        let mut tables = Tables::default();
        tables.string("");
        Self { metric, gzip: GzEncoder::new(Vec::new(), Compression::default()), tables, span: None }
    }

    /// The sample types, and the index of the default one.
    fn columns(&self) -> (Vec<Column>, usize) {
        match self.metric {
            Metric::Count => (HEAP.into(), 0),
            Metric::Allocated => (HEAP.into(), 1),
            Metric::Live => (HEAP.into(), 3),
            Metric::Peak | Metric::HeapGrowth | Metric::Faults | Metric::Cow | Metric::Device | Metric::DevicePeak => {
                (vec![(self.metric.name(), "bytes", MergedSite::weight)], 0)
            }
        }
    }

    pub fn add(&mut self, profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
        self.add_of(profile, |_| true, out)
    }

    fn add_of(&mut self, profile: &Profile, wanted: fn(&ProcessInfo) -> bool, out: &mut dyn Write) -> io::Result<()> {
        let (columns, _) = self.columns();
        let mut sites = match columns.len() {
            1 => profile.weighty(),
            _ => profile.merged(|site, _| site.counts_as_allocation()),
        };
        sites.retain(|merged| wanted(profile.process(&merged.site)));
        // pprof takes the first mapping for the program. It also gets the frames that have no module.
        if let Some(first) = sites.first().filter(|_| self.tables.modules.is_empty()) {
            let program = Some(&*profile.process(&first.site).name).filter(|name| !name.is_empty());
            self.tables.modules.insert(Module { path: program.unwrap_or("[unknown]").into(), ..Module::default() });
        }
        let start = profile.snapshot.trace.started_unix_ns;
        let own = (start, start.saturating_add(profile.snapshot.time_ns));
        self.span = Some(self.span.map_or(own, |span| (span.0.min(own.0), span.1.max(own.1))));
        let samples = sites.iter().map(|merged| self.tables.sample(profile, merged, &columns)).collect();
        self.gzip.write_all(&Proto { samples, ..Proto::default() }.encode_to_vec())?;
        out.write_all(&std::mem::take(self.gzip.get_mut()))
    }

    pub fn finish(mut self, comments: &[String], out: &mut dyn Write) -> io::Result<()> {
        let ((columns, default), (start, end)) = (self.columns(), self.span.unwrap_or_default());
        let tables = &mut self.tables;
        let mut proto = Proto {
            sample_types: columns.iter().map(|(name, unit, _)| tables.value_type(name, unit)).collect(),
            default_sample_type: tables.string(columns[default].0),
            period_type: Some(tables.value_type("space", "bytes")),
            time_ns: signed(start),
            duration_ns: signed(end - start),
            comments: comments.iter().map(|comment| tables.string(comment)).collect(),
            ..Proto::default()
        };
        self.tables.fill(&mut proto);
        self.gzip.write_all(&proto.encode_to_vec())?;
        out.write_all(&self.gzip.finish()?)
    }
}

/// Ids are one more than the numbers here, since 0 means none.
#[derive(Default)]
struct Tables {
    strings: Numbered<String>,
    modules: Numbered<Module>,
    /// Name and file.
    functions: Numbered<(u64, u64)>,
    /// Mapping, function and line.
    locations: Numbered<(u64, u64, u32)>,
}

impl Tables {
    fn string(&mut self, text: &str) -> u64 {
        let text = safe(text);
        self.strings.get_index_of(&*text).unwrap_or_else(|| self.strings.insert_full(text.into()).0) as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn sample(&mut self, profile: &Profile, merged: &MergedSite, columns: &[Column]) -> Sample {
        let (snapshot, process) = (profile.snapshot, profile.process(&merged.site));
        let texts = [("process", &*process.name), ("kind", merged.site.kind.name()), ("host", &snapshot.trace.host)];
        let numbers = [
            ("pid", Some(process.pid)),
            ("rank", snapshot.rank(process).and_then(Rank::global)),
            ("local_rank", process.rank_variables.local_rank),
        ];
        let numbers = numbers.into_iter().filter_map(|(key, number)| Some((key, number?.to_string())));
        let labels = numbers.chain(texts.map(|(key, text)| (key, text.to_owned())));
        Sample {
            labels: labels.map(|(key, text)| Label { key: self.string(key), text: self.string(&text) }).collect(),
            locations: profile.frames(&merged.site).iter().map(|frame| self.location(frame)).collect(),
            values: columns.iter().map(|(_, _, value)| signed(value(merged, profile.metric))).collect(),
        }
    }

    fn location(&mut self, frame: &ShownFrame) -> u64 {
        let number =
            |it: &Module| self.modules.get_index_of(it).unwrap_or_else(|| self.modules.insert_full(it.clone()).0);
        let mapping = frame.module.map_or(0, number) as u64 + 1;
        let function = (self.string(&frame.function), self.string(frame.file.unwrap_or("")));
        let function = self.functions.insert_full(function).0 as u64 + 1;
        self.locations.insert_full((mapping, function, frame.line.unwrap_or(0))).0 as u64 + 1
    }

    fn fill(mut self, proto: &mut Proto) {
        for (id, Module { path, build_id, .. }) in (1..).zip(std::mem::take(&mut self.modules)) {
            let build_id: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let (file, build_id) = (self.string(&path), self.string(&build_id));
            proto.mappings.push(Mapping { id, file, build_id, has_functions: true });
        }
        for (id, (name, file)) in (1..).zip(self.functions) {
            proto.functions.push(Function { id, name, file });
        }
        for (id, (mapping, function, line)) in (1..).zip(self.locations) {
            proto.locations.push(Location { id, mapping, line: Some(Line { function, line }) });
        }
        proto.strings = self.strings.into_iter().collect();
    }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
