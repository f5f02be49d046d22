//! speedscope's JSON, with one sampled profile for each process.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use super::{Numbered, Profile, estimate_mark, frame_label, metric_name, process_label};
use crate::snapshot::Metric;
use crate::snapshot::query::Place;
use crate::views::format::safe;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    name: String,
    exporter: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    active_profile_index: Option<usize>,
    profiles: Vec<Sampled>,
    shared: Shared<'a>,
}

#[derive(Serialize)]
struct Shared<'a> {
    frames: Vec<Frame<'a>>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Frame<'a> {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", tag = "type", rename = "sampled")]
struct Sampled {
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    /// Each is a stack of indices into the shared frames, outermost first.
    samples: Vec<Vec<usize>>,
    weights: Vec<u64>,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut frames = Numbered::default();
    let places = profile.weighty_places();
    let by_process = places.chunk_by(|a, b| a.site.process == b.site.process);
    let profiles: Vec<_> = by_process.map(|places| sampled(profile, places, &mut frames)).collect();
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        name: format!("{} on {}", metric_name(profile.metric), safe(&profile.snapshot.trace.host)),
        exporter: concat!("alloctop@", env!("CARGO_PKG_VERSION")),
        active_profile_index: (0..profiles.len()).min_by_key(|&index| Reverse(profiles[index].end_value)),
        profiles,
        shared: Shared { frames: frames.items },
    };
    serde_json::to_writer(&mut *out, &file)?;
    writeln!(out)
}

fn sampled<'a>(profile: &Profile<'a>, places: &[Place], frames: &mut Numbered<Frame<'a>>) -> Sampled {
    let stack = |place: &Place| {
        let shown = profile.frames(&place.site).into_iter().rev();
        let described = shown.map(|frame| Frame {
            name: frame_label(&frame),
            file: frame.file.or(frame.module.map(|module| &*module.path)),
            line: frame.line,
        });
        described.map(|frame| frames.number(frame)).collect()
    };
    let weights: Vec<u64> = places.iter().map(|place| place.weight(profile.metric)).collect();
    Sampled {
        name: process_label(profile.process(&places[0].site))
            + estimate_mark(places.iter().any(|place| !place.figures.exact)),
        unit: if profile.metric == Metric::Count { "none" } else { "bytes" },
        start_value: 0,
        end_value: weights.iter().fold(0, |sum, &weight| weight.saturating_add(sum)),
        samples: places.iter().map(stack).collect(),
        weights,
    }
}
