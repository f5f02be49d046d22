//! The stacks that the page shows, as a tree in which each frame and each chain of callers is stored once.

use foldhash::HashMap;
use serde::Serialize;

use super::text;
use crate::snapshot::query::Grouping;
use crate::snapshot::{self, FrameKind, Origin, ShownFrame, StackId};
use crate::views::{ReportOptions, labels};

/// Its innermost node, and the frame to blame.
#[derive(Clone, Copy, Serialize)]
pub struct Stack {
    node: usize,
    lead: usize,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Frame {
    name: String,
    place: String,
    label: String,
    kind: &'static str,
}

#[derive(Default, Serialize)]
pub struct Tables {
    frames: Vec<Frame>,
    /// Each is its caller's node and its own frame.
    nodes: Vec<(Option<usize>, usize)>,
}

/// What a shown frame's words follow from, which is cheaper to look up than those are to make.
type Source<'a> = (snapshot::LocationId, std::borrow::Cow<'a, str>, Option<&'a str>, Option<u32>, bool);

pub struct Stacks<'a> {
    of: &'a snapshot::Stacks,
    options: &'a ReportOptions,
    tables: Tables,
    stacks: HashMap<StackId, Stack>,
    sources: HashMap<Source<'a>, usize>,
    frames: HashMap<Frame, usize>,
    nodes: HashMap<(Option<usize>, usize), usize>,
}

impl<'a> Stacks<'a> {
    pub fn new(of: &'a snapshot::Stacks, options: &'a ReportOptions) -> Self {
        let (tables, stacks, sources, frames, nodes) = Default::default();
        Self { of, options, tables, stacks, sources, frames, nodes }
    }

    pub fn add(&mut self, id: StackId) -> Stack {
        if let Some(known) = self.stacks.get(&id) {
            return *known;
        }
        let shown = self.of.show(id, self.options.folding);
        let frames = match self.options.grouping {
            Grouping::Stack => &shown.frames,
            Grouping::Line => std::slice::from_ref(shown.lead()),
        };
        let mut caller = None;
        for frame in frames.iter().rev() {
            let frame = self.shown_frame(frame);
            caller = Some(self.node(caller, frame));
        }
        let stack = Stack { node: caller.expect("a shown stack has a frame"), lead: self.shown_frame(shown.lead()) };
        self.stacks.insert(id, stack);
        stack
    }

    /// A stack of one frame that stands for frames which are left out.
    pub fn placeholder(&mut self, name: &str) -> Stack {
        let lead = self.frame(Frame { name: name.into(), place: String::new(), label: name.into(), kind: "cut" });
        Stack { node: self.node(None, lead), lead }
    }

    pub fn node_count(&self) -> usize {
        self.tables.nodes.len()
    }

    pub fn finish(self) -> Tables {
        self.tables
    }

    fn shown_frame(&mut self, shown: &ShownFrame<'a>) -> usize {
        let users = shown.origin == Origin::User;
        let source = (shown.location, shown.function.clone(), shown.file, shown.line, users);
        if let Some(known) = self.sources.get(&source) {
            return *known;
        }
        let index = self.frame(Frame {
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

    fn frame(&mut self, frame: Frame) -> usize {
        *self.frames.entry(frame).or_insert_with_key(|frame| {
            self.tables.frames.push(frame.clone());
            self.tables.frames.len() - 1
        })
    }

    fn node(&mut self, caller: Option<usize>, frame: usize) -> usize {
        *self.nodes.entry((caller, frame)).or_insert_with(|| {
            self.tables.nodes.push((caller, frame));
            self.tables.nodes.len() - 1
        })
    }
}
