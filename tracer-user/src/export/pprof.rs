//! pprof's gzipped protocol buffer. The messages hold the fields of its `profile.proto` that a heap profile needs.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::{Numbered, Profile, metric_name};
use crate::snapshot::query::Place;
use crate::snapshot::{Metric, Module, ProcessInfo, ShownFrame};
use crate::views::format::safe;
use crate::views::labels;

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

/// A sample type's name and unit, and its value for a place.
type Column = (&'static str, &'static str, fn(&Place, Metric) -> u64);

/// Those of a Go heap profile, which pprof's options and continuous profilers know by name.
const HEAP: [Column; 4] = [
    ("alloc_objects", "count", |place, _| place.figures.allocations),
    ("alloc_space", "bytes", |place, _| place.figures.allocated_bytes),
    ("inuse_objects", "count", |place, _| place.figures.live_blocks),
    ("inuse_space", "bytes", |place, _| place.figures.live_bytes),
];

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    compress(&build(profile, |_| true), out)
}

/// Like a Go program's own: of the processes that still run, and stamped with this moment and no duration.
pub fn write_present(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let whole = build(profile, |process| process.exit.is_none());
    compress(&Proto { time_ns: whole.time_ns.saturating_add(whole.duration_ns), duration_ns: 0, ..whole }, out)
}

fn build(profile: &Profile, wanted: fn(&ProcessInfo) -> bool) -> Proto {
    let own: [Column; 1] = [(metric_name(profile.metric), "bytes", Place::weight)];
    let heap = |default| (&HEAP[..], default, profile.places(|site, _| site.counts_as_allocation()));
    let (columns, default, mut places) = match profile.metric {
        Metric::Count => heap(0),
        Metric::Allocated => heap(1),
        Metric::Live => heap(3),
        Metric::Peak | Metric::HeapGrowth | Metric::Faults | Metric::Cow => (&own[..], 0, profile.weighty_places()),
    };
    places.retain(|place| wanted(profile.process(&place.site)));
    let mut tables = Tables::default();
    tables.string("");
    // pprof takes the first mapping for the program. It also gets the frames that have no module.
    let program = places.first().map(|place| &*profile.process(&place.site).name).filter(|name| !name.is_empty());
    tables.modules.number((program.unwrap_or("[unknown]"), &[]));
    let mut proto = Proto {
        sample_types: columns.iter().map(|(name, unit, _)| tables.value_type(name, unit)).collect(),
        default_sample_type: tables.string(columns[default].0),
        period_type: Some(tables.value_type("space", "bytes")),
        time_ns: signed(profile.snapshot.trace.started_unix_ns),
        duration_ns: signed(profile.snapshot.time_ns),
        comments: profile.warnings().iter().map(|warning| tables.string(warning)).collect(),
        samples: places.iter().map(|place| tables.sample(profile, place, columns)).collect(),
        ..Proto::default()
    };
    tables.fill(&mut proto);
    proto
}

fn compress(proto: &Proto, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&proto.encode_to_vec())?;
    gzip.finish().map(drop)
}

/// Ids are one more than the numbers here, since 0 means none.
#[derive(Default)]
struct Tables<'a> {
    strings: Numbered<String>,
    modules: Numbered<(&'a str, &'a [u8])>,
    /// Name and file.
    functions: Numbered<(u64, u64)>,
    /// Mapping, function and line.
    locations: Numbered<(u64, u64, u32)>,
}

impl<'a> Tables<'a> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.number(safe(text).into()) as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn sample(&mut self, profile: &Profile<'a>, place: &Place, columns: &[Column]) -> Sample {
        let process = profile.process(&place.site);
        let labels =
            [("pid", &*process.pid.to_string()), ("process", &process.name), ("kind", labels::kind(place.site.kind))]
                .map(|(key, text)| Label { key: self.string(key), text: self.string(text) });
        Sample {
            locations: profile.frames(&place.site).iter().map(|frame| self.location(frame)).collect(),
            values: columns.iter().map(|(_, _, value)| signed(value(place, profile.metric))).collect(),
            labels: labels.into(),
        }
    }

    fn location(&mut self, frame: &ShownFrame<'a>) -> u64 {
        let mapping = |Module { path, build_id, .. }: &'a Module| self.modules.number((path, build_id)) as u64 + 1;
        let mapping = frame.module.map_or(1, mapping);
        let function = (self.string(&frame.function), self.string(frame.file.unwrap_or("")));
        let function = self.functions.number(function) as u64 + 1;
        self.locations.number((mapping, function, frame.line.unwrap_or(0))) as u64 + 1
    }

    fn fill(mut self, proto: &mut Proto) {
        for (id, (path, build_id)) in (1..).zip(std::mem::take(&mut self.modules.items)) {
            let build_id: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let (file, build_id) = (self.string(path), self.string(&build_id));
            proto.mappings.push(Mapping { id, file, build_id, has_functions: true });
        }
        for (id, (name, file)) in (1..).zip(self.functions.items) {
            proto.functions.push(Function { id, name, file });
        }
        for (id, (mapping, function, line)) in (1..).zip(self.locations.items) {
            proto.locations.push(Location { id, mapping, line: Some(Line { function, line }) });
        }
        proto.strings = self.strings.items;
    }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
