//! Stacks as they are shown, stored as one tree of frames. Stacks that look the same end at the same node.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use alloctop_core::format::safe;
use alloctop_core::model::{
    FrameKind, Id, LocationId, ModuleId, Origin, ShownFrame, SiteId, Snapshot, StackId, Stacks,
};
use foldhash::HashMap;

use super::ranking::Selection;
use crate::views::labels;

/// However late it is, so that there is always progress.
const LEAST_LEARNT: usize = 100;
/// More than can be learnt in one go.
const MOST_SORTED: usize = 4000;

pub type FrameId = u32;
pub type PathId = u32;

/// What makes two frames one. The text is as the target gave it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub kind: FrameKind,
    pub function: Box<str>,
    pub file: Option<Box<str>>,
    pub line: Option<u32>,
    module: Option<ModuleId>,
}

#[derive(Debug)]
pub struct Label {
    pub identity: Arc<Identity>,
    pub origin: Origin,
    /// Safe to print.
    pub text: String,
    /// All that a filter may match, in lower case.
    words: String,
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
    pub steps: Vec<Step>,
    frames: HashMap<Arc<Identity>, FrameId>,
    /// Spares hashing a frame's text for each stack that passes through it.
    frames_at: HashMap<LocationId, Vec<FrameId>>,
    step_ids: HashMap<Step, PathId>,
    shapes: HashMap<StackId, Shape>,
    learnt: u64,
}

impl Paths {
    pub fn shape(&self, stack: StackId) -> Option<&Shape> {
        self.shapes.get(&stack)
    }

    /// Rises with every stack that is learnt.
    pub fn learnt(&self) -> u64 {
        self.learnt
    }

    /// Learns the stacks of the heaviest sites first, and tells whether all are known now.
    pub fn learn(&mut self, snapshot: &Snapshot, sites: &[SiteId], selection: &Selection, deadline: Instant) -> bool {
        let unknown = sites.iter().map(|&id| &snapshot.sites[id]).filter(|(site, _)| self.shape(site.stack).is_none());
        let weighed = unknown.map(|(site, it)| (Reverse(selection.weighing.metric().weigh(site, it)), site.stack));
        let mut waiting: Vec<_> = weighed.collect();
        let sorted = waiting.len().min(MOST_SORTED);
        if sorted < waiting.len() {
            waiting.select_nth_unstable(sorted);
        }
        waiting[..sorted].sort_unstable();
        for (done, (_, stack)) in waiting.into_iter().enumerate() {
            if done >= LEAST_LEARNT && Instant::now() > deadline {
                return false;
            }
            if self.shape(stack).is_none() {
                self.learn_one(&snapshot.stacks, stack, selection);
            }
        }
        true
    }

    fn learn_one(&mut self, stacks: &Stacks, stack: StackId, selection: &Selection) {
        let shown = stacks.show(stack, selection.folding);
        let mut path = None;
        for frame in shown.frames.iter().rev() {
            let step = Step { caller: path, frame: self.frame(stacks, frame) };
            path = Some(*self.step_ids.entry(step).or_insert_with(|| {
                self.steps.push(step);
                self.steps.len() as PathId - 1
            }));
        }
        let (lead, lead_location) = (self.frame(stacks, shown.lead()), shown.lead().location);
        self.shapes.extend(path.map(|path| (stack, Shape { path, lead, lead_location, importing: shown.importing })));
        self.learnt += 1;
    }

    fn frame(&mut self, stacks: &Stacks, frame: &ShownFrame) -> FrameId {
        let here = self.frames_at.entry(frame.location).or_default();
        let is_it = |known: &Identity| {
            known.line == frame.line && *known.function == *frame.function && known.file.as_deref() == frame.file
        };
        if let Some(&id) = here.iter().find(|&&id| is_it(&self.labels[id as usize].identity)) {
            return id;
        }
        let identity = Arc::new(Identity {
            kind: frame.kind,
            function: frame.function.as_ref().into(),
            file: frame.file.map(Into::into),
            line: frame.line,
            module: stacks.locations[frame.location].module,
        });
        let id = *self.frames.entry(Arc::clone(&identity)).or_insert_with(|| {
            // In a library's native code, the function says more than its file.
            let is_foreign = frame.kind == FrameKind::Native && frame.origin != Origin::User && frame.file.is_some();
            let text = if is_foreign { safe(&frame.function).into() } else { labels::short_frame(frame) };
            let words = format!("{text}\n{}", labels::whereabouts(frame)).to_lowercase();
            self.labels.push(Arc::new(Label { identity, origin: frame.origin, text, words }));
            self.labels.len() as FrameId - 1
        });
        here.push(id);
        id
    }

    /// Forgets the stacks that pass through locations whose names have changed.
    pub fn forget(&mut self, stacks: &Stacks, renamed: &[LocationId]) {
        if renamed.is_empty() || self.shapes.is_empty() {
            return;
        }
        renamed.iter().for_each(|location| drop(self.frames_at.remove(location)));
        let stale = stacks.passing_through(renamed.iter().copied());
        self.shapes.retain(|stack, _| !stale[stack.index()]);
    }

    /// For each path, whether any of its frames holds the text.
    pub fn matching(&self, text: &str) -> Vec<bool> {
        let text = text.to_lowercase();
        let frames: Vec<_> = self.labels.iter().map(|label| label.words.contains(&text)).collect();
        let mut paths = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            paths.push(frames[step.frame as usize] || step.caller.is_some_and(|caller| paths[caller as usize]));
        }
        paths
    }
}
