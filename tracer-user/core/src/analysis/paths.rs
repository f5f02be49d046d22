//! Stacks as they are shown, stored as one tree of frames. Stacks that look the same end at the same node.

use std::sync::Arc;

use foldhash::HashMap;

use super::frames::{Folding, Grouping, Origin, ShownFrame, digest};
use crate::format::safe;
use crate::model::{FrameKind, Id, LocationId, Numbered, StackId, Stacks};

pub type FrameId = u32;
pub type PathId = u32;

/// A [`ShownFrame`] that outlives its snapshot.
#[derive(Debug)]
pub struct Label {
    pub kind: FrameKind,
    pub origin: Origin,
    /// As the target gave it, and so not safe to print like the texts below.
    pub file: Option<Box<str>>,
    pub line: Option<u32>,
    pub function: Box<str>,
    pub text: Box<str>,
    pub whereabouts: Box<str>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    /// Always a lower id.
    pub caller: Option<PathId>,
    pub frame: FrameId,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub path: PathId,
    /// The frame to blame.
    pub lead: FrameId,
    pub lead_location: LocationId,
    pub importing: bool,
}

#[derive(Default)]
pub struct Paths {
    pub labels: Vec<Arc<Label>>,
    pub steps: Numbered<Step>,
    /// Rises with every stack that is added.
    pub added: u64,
    frames: HashMap<u64, FrameId>,
    /// For each label, all that a filter may match, in lower case.
    words: Vec<String>,
    shapes: HashMap<StackId, Shape>,
}

impl Paths {
    pub fn shape(&self, stack: StackId) -> Option<Shape> {
        self.shapes.get(&stack).copied()
    }

    /// The folding and the grouping must be the same for all.
    pub fn add(&mut self, stacks: &Stacks, stack: StackId, folding: Folding, grouping: Grouping) -> Shape {
        if let Some(known) = self.shape(stack) {
            return known;
        }
        let (shown, mut caller) = (stacks.show(stack, folding), None);
        for frame in shown.grouped(grouping).iter().rev() {
            let frame = self.frame(frame);
            caller = Some(self.steps.insert_full(Step { caller, frame }).0 as PathId);
        }
        let (lead, lead_location) = (self.frame(shown.lead()), shown.lead().location);
        let shape = Shape { path: caller.unwrap_or(0), lead, lead_location, importing: shown.importing };
        self.shapes.insert(stack, shape);
        self.added += 1;
        shape
    }

    /// A stack of one frame, which stands for some that are left out.
    pub fn add_cut(&mut self, why: &str) -> Shape {
        let (kind, origin, location) = (FrameKind::Cut, Origin::Library, LocationId(0));
        let frame = ShownFrame { kind, function: why.into(), file: None, line: None, module: None, origin, location };
        let lead = self.frame(&frame);
        let path = self.steps.insert_full(Step { caller: None, frame: lead }).0 as PathId;
        Shape { path, lead, lead_location: location, importing: false }
    }

    fn frame(&mut self, frame: &ShownFrame) -> FrameId {
        *self.frames.entry(digest([frame.key()])).or_insert_with(|| {
            let ShownFrame { kind, origin, line, .. } = *frame;
            let (function, text, whereabouts) = (safe(&frame.function), frame.label(), frame.whereabouts());
            // Sentences name a line as `file:line (function)`.
            let in_sentences = text.split_once(' ').map(|(place, function)| format!("{place} ({function})"));
            self.words.push(format!("{text}\n{whereabouts}\n{}", in_sentences.unwrap_or_default()).to_lowercase());
            let [function, text, whereabouts] = [&*function, &text, &whereabouts].map(Box::from);
            let file = frame.file.map(Box::from);
            self.labels.push(Arc::new(Label { kind, origin, file, line, function, text, whereabouts }));
            self.labels.len() as FrameId - 1
        })
    }

    /// Forgets the stacks that pass through locations whose names have changed.
    pub fn forget(&mut self, stacks: &Stacks, renamed: &[LocationId]) {
        if !renamed.is_empty() && !self.shapes.is_empty() {
            let stale = stacks.passing_through(renamed.iter().copied());
            self.shapes.retain(|stack, _| !stale[stack.index()]);
        }
    }

    /// For each path, whether any of its frames holds the text.
    pub fn matching(&self, text: &str) -> Vec<bool> {
        let text = text.to_lowercase();
        let frames: Vec<_> = self.words.iter().map(|words| words.contains(&text)).collect();
        let mut paths = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            paths.push(frames[step.frame as usize] || step.caller.is_some_and(|caller| paths[caller as usize]));
        }
        paths
    }
}
