//! The stacks that the page shows, as a tree in which each frame and each chain of callers is stored once.

use alloctop_core::analysis::{FrameId, Label, Origin, PathId, Paths, Shape};
use alloctop_core::format::{fit, safe};
use alloctop_core::model::{FrameKind, StackId};
use alloctop_core::report::Report;
use serde::Serialize;

/// Its innermost node, and the frame to blame.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Stack {
    node: PathId,
    lead: FrameId,
}

impl From<Shape> for Stack {
    fn from(shape: Shape) -> Self {
        Self { node: shape.path, lead: shape.lead }
    }
}

#[derive(Serialize)]
struct Frame {
    name: String,
    place: String,
    label: String,
    kind: &'static str,
}

#[derive(Serialize)]
pub struct Tables {
    frames: Vec<Frame>,
    /// Each is its caller's node and its own frame.
    nodes: Vec<(Option<PathId>, FrameId)>,
}

pub struct Stacks<'a> {
    report: &'a Report<'a>,
    pub paths: Paths,
}

impl<'a> Stacks<'a> {
    pub fn new(report: &'a Report) -> Self {
        Self { report, paths: Paths::default() }
    }

    pub fn add(&mut self, id: StackId) -> Stack {
        self.paths.add(&self.report.stacks, id, self.report.options.folding, self.report.options.grouping).into()
    }

    pub fn finish(self) -> Tables {
        let frame = |frame: &Label| Frame {
            name: text(&frame.function),
            place: text(&frame.whereabouts),
            label: text(&frame.text),
            kind: match frame.kind {
                _ if frame.origin == Origin::User => "user",
                FrameKind::Python => "python",
                FrameKind::Native => "native",
                FrameKind::Cut => "cut",
            },
        };
        let nodes = self.paths.steps.iter().map(|step| (step.caller, step.frame)).collect();
        Tables { frames: self.paths.labels.iter().map(|label| frame(label)).collect(), nodes }
    }
}

/// Text from a target, with controls spelt out as in the other views, and cut to a length.
pub fn text(foreign: &str) -> String {
    const MAX_COLUMNS: usize = 500;
    fit(&safe(foreign), MAX_COLUMNS).into()
}
