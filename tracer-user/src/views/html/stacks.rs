//! The stacks that the page shows, as a tree in which each frame and each chain of callers is stored once.

use alloctop_core::model::{self, FrameKind, Numbered, Origin, ShownFrame, StackId};
use foldhash::HashMap;
use serde::Serialize;

use super::text;
use crate::views::{ReportOptions, labels};

/// Its innermost node, and the frame to blame.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Stack {
    node: usize,
    lead: usize,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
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
    nodes: Vec<(Option<usize>, usize)>,
}

/// What a shown frame's words follow from, which is cheaper to look up than those are to make.
type Source<'a> = (model::LocationId, std::borrow::Cow<'a, str>, Option<&'a str>, Option<u32>, bool);

pub struct Stacks<'a> {
    of: &'a model::Stacks,
    options: &'a ReportOptions,
    stacks: HashMap<StackId, Stack>,
    sources: HashMap<Source<'a>, usize>,
    frames: Numbered<Frame>,
    nodes: Numbered<(Option<usize>, usize)>,
}

impl<'a> Stacks<'a> {
    pub fn new(of: &'a model::Stacks, options: &'a ReportOptions) -> Self {
        let (stacks, sources, frames, nodes) = Default::default();
        Self { of, options, stacks, sources, frames, nodes }
    }

    /// Later ids are those of other stacks.
    pub fn turn_to(&mut self, of: &'a model::Stacks) {
        (self.of, self.stacks, self.sources) = (of, HashMap::default(), HashMap::default());
    }

    pub fn add(&mut self, id: StackId) -> Stack {
        if let Some(known) = self.stacks.get(&id) {
            return *known;
        }
        let shown = self.of.show(id, self.options.folding);
        let mut caller = None;
        for frame in shown.grouped(self.options.grouping).iter().rev() {
            let frame = self.shown_frame(frame);
            caller = Some(self.nodes.insert_full((caller, frame)).0);
        }
        let stack = Stack { node: caller.expect("a shown stack has a frame"), lead: self.shown_frame(shown.lead()) };
        self.stacks.insert(id, stack);
        stack
    }

    /// A stack of one frame that stands for frames which are left out.
    pub fn placeholder(&mut self, name: &str) -> Stack {
        let (lead, _) =
            self.frames.insert_full(Frame { name: name.into(), place: String::new(), label: name.into(), kind: "cut" });
        Stack { node: self.nodes.insert_full((None, lead)).0, lead }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn finish(self) -> Tables {
        Tables { frames: self.frames.into_iter().collect(), nodes: self.nodes.into_iter().collect() }
    }

    fn shown_frame(&mut self, shown: &ShownFrame<'a>) -> usize {
        let users = shown.origin == Origin::User;
        let source = (shown.location, shown.function.clone(), shown.file, shown.line, users);
        if let Some(known) = self.sources.get(&source) {
            return *known;
        }
        let (index, _) = self.frames.insert_full(Frame {
            name: text(&shown.function),
            place: text(&labels::whereabouts(shown)),
            label: text(&labels::short_frame(shown)),
            kind: match shown.kind {
                _ if users => "user",
                FrameKind::Python => "python",
                FrameKind::Native => "native",
                FrameKind::Cut => "cut",
            },
        });
        self.sources.insert(source, index);
        index
    }
}
