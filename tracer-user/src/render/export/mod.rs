//! A trace in the formats of other tools.

use alloctop_core::analysis::frames::short_path;
use alloctop_core::analysis::{Profile, ShownFrame};
use alloctop_core::format::safe;
use alloctop_core::model::{FrameKind, Site};

pub mod csv;
pub mod folded;
pub mod perf;
pub mod pprof;
pub mod speedscope;

fn process_label(profile: &Profile, site: &Site) -> String {
    let process = profile.process(site);
    let rank = profile.snapshot.rank(process).map(|rank| format!(", {rank}")).unwrap_or_default();
    format!("pid {} ({}{rank})", process.pid, safe(&process.name))
}

/// A frame for formats that have only a name for it. A Python frame is its line: `load (data.py:33)`.
fn frame_label(frame: &ShownFrame) -> String {
    let label = match (frame.kind, frame.file, frame.line) {
        (FrameKind::Python, Some(file), Some(line)) => format!("{} ({}:{line})", frame.function, short_path(file)),
        (FrameKind::Python, Some(file), None) => format!("{} ({})", frame.function, short_path(file)),
        _ if frame.function.is_empty() => "[unnamed]".into(),
        _ => frame.function.to_string(),
    };
    safe(&label).into()
}

/// What follows a title if the weights under it are estimates.
fn estimate_mark(estimated: bool) -> &'static str {
    if estimated { " (estimated)" } else { "" }
}
