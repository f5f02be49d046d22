//! Gives each location and each stack an id, and remembers which are new.

use alloctop_core::model::{Frame, FrameKind, Id, Location, LocationId, StackId, StackNode, Update};
use foldhash::HashMap;

/// Past either, new stacks become one.
const MAX_NODES: usize = 1_500_000;
const MAX_LOCATIONS: usize = 400_000;

#[derive(Default)]
pub struct StackTable {
    published_locations: usize,
    new_locations: Vec<Location>,
    named: HashMap<Frame, LocationId>,
    cuts: HashMap<&'static str, LocationId>,
    nodes: HashMap<StackNode, StackId>,
    new_nodes: Vec<StackNode>,
    /// The last stack, outermost first. The next one usually begins the same.
    last: Vec<(LocationId, StackId)>,
}

impl StackTable {
    pub fn is_full(&self) -> bool {
        self.nodes.len() >= MAX_NODES || self.published_locations + self.new_locations.len() >= MAX_LOCATIONS
    }

    pub fn add_location(&mut self, location: Location) -> LocationId {
        self.new_locations.push(location);
        LocationId::new(self.published_locations + self.new_locations.len() - 1)
    }

    /// The location of a frame that has a name and no address.
    pub fn named(&mut self, frame: Frame) -> LocationId {
        if let Some(&known) = self.named.get(&frame) {
            return known;
        }
        let location = self.add_location(Location { module: None, offset: 0, frames: vec![frame.clone()] });
        self.named.insert(frame, location);
        location
    }

    pub fn cut(&mut self, reason: &'static str) -> LocationId {
        if let Some(&known) = self.cuts.get(reason) {
            return known;
        }
        let location = self.named(Frame { kind: FrameKind::Cut, function: reason.into(), file: None, line: None });
        *self.cuts.entry(reason).or_insert(location)
    }

    /// A stack that is only a mark. There is always room for one.
    pub fn mark(&mut self, reason: &'static str) -> StackId {
        let node = StackNode { caller: None, location: self.cut(reason) };
        self.node(node)
    }

    fn node(&mut self, node: StackNode) -> StackId {
        let next = StackId::new(self.nodes.len());
        *self.nodes.entry(node).or_insert_with(|| {
            self.new_nodes.push(node);
            next
        })
    }

    /// `locations` is innermost first, and not empty. `None` if the stack is new and there is no room for it.
    pub fn stack(&mut self, locations: &[LocationId]) -> Option<StackId> {
        let shared = locations.iter().rev().zip(&self.last).take_while(|(new, (old, _))| *new == old).count();
        self.last.truncate(shared);
        for &location in locations.iter().rev().skip(shared) {
            let node = StackNode { caller: self.last.last().map(|&(_, stack)| stack), location };
            let stack = if self.is_full() { *self.nodes.get(&node)? } else { self.node(node) };
            self.last.push((location, stack));
        }
        Some(self.last[locations.len() - 1].1)
    }

    pub fn publish(&mut self, names: Vec<(LocationId, Vec<Frame>)>, update: &mut Update) {
        for (location, frames) in names {
            match location.index().checked_sub(self.published_locations) {
                Some(new) => self.new_locations[new].frames = frames,
                None => update.names.push((location, frames)),
            }
        }
        self.published_locations += self.new_locations.len();
        update.locations.append(&mut self.new_locations);
        update.stacks.append(&mut self.new_nodes);
    }
}
