//! speedscope's JSON, with one sampled profile for each process.

use std::io::{self, Write};

use alloctop_core::analysis::{MergedSite, Profile};
use alloctop_core::format::safe;
use alloctop_core::model::{Metric, Numbered};
use serde::Serialize;
use serde_json::json;

use super::{estimate_mark, frame_label, process_label};

const OPENING: &str = r#"{"$schema":"https://www.speedscope.app/file-format-schema.json","profiles":["#;

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Frame {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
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
    let mut writer = Writer::default();
    writer.add(profile, None, out)?;
    writer.finish(profile.metric, &safe(&profile.snapshot.trace.host), out)
}

/// Writes each profile at once, and the frames that they share at the end.
#[derive(Default)]
pub struct Writer {
    frames: Numbered<Frame>,
    profiles: usize,
    /// Its weight and its index.
    heaviest: (u64, usize),
}

impl Writer {
    /// `node` names the recording, if there are several.
    pub fn add(&mut self, profile: &Profile, node: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
        for sites in profile.weighty().chunk_by(|a, b| a.site.process == b.site.process) {
            let sampled = self.sampled(profile, node, sites);
            out.write_all(if self.profiles == 0 { OPENING } else { "," }.as_bytes())?;
            serde_json::to_writer(&mut *out, &sampled)?;
            if sampled.end_value > self.heaviest.0 {
                self.heaviest = (sampled.end_value, self.profiles);
            }
            self.profiles += 1;
        }
        Ok(())
    }

    pub fn finish(self, metric: Metric, hosts: &str, out: &mut dyn Write) -> io::Result<()> {
        match self.profiles {
            0 => write!(out, "{OPENING}]")?,
            _ => write!(out, r#"],"activeProfileIndex":{}"#, self.heaviest.1)?,
        }
        let name = json!(format!("{} on {hosts}", metric.name()));
        write!(out, r#","name":{name},"exporter":"alloctop@{}","shared":{{"frames":"#, env!("CARGO_PKG_VERSION"))?;
        serde_json::to_writer(&mut *out, &self.frames.iter().collect::<Vec<_>>())?;
        writeln!(out, "}}}}")
    }

    fn sampled(&mut self, profile: &Profile, node: Option<&str>, sites: &[MergedSite]) -> Sampled {
        let stack = |merged: &MergedSite| {
            let shown = profile.frames(&merged.site).into_iter().rev();
            let described = shown.map(|frame| Frame {
                name: frame_label(&frame),
                file: frame.file.or(frame.module.map(|module| &*module.path)).map(String::from),
                line: frame.line,
            });
            described.map(|frame| self.frames.insert_full(frame).0).collect()
        };
        let weights: Vec<u64> = sites.iter().map(|merged| merged.weight(profile.metric)).collect();
        let node = node.map(|node| format!("{node}: ")).unwrap_or_default();
        let mark = estimate_mark(sites.iter().any(|merged| !merged.counters.exact));
        Sampled {
            name: format!("{node}{}{mark}", process_label(profile, &sites[0].site)),
            unit: if profile.metric == Metric::Count { "none" } else { "bytes" },
            start_value: 0,
            end_value: weights.iter().fold(0, |sum, &weight| weight.saturating_add(sum)),
            samples: sites.iter().map(stack).collect(),
            weights,
        }
    }
}
