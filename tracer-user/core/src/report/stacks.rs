//! Stacks that outlive the snapshots that they came from. What several have in common is stored once.

use foldhash::HashMap;

use crate::model::{Frame, FrameKind, Location, LocationId, ModuleId, StackId, StackNode, Stacks};

#[derive(Default)]
pub struct Store {
    pub stacks: Stacks,
    modules: HashMap<String, ModuleId>,
    locations: HashMap<(Option<ModuleId>, u64, Vec<Frame>), LocationId>,
    nodes: HashMap<StackNode, StackId>,
}

impl Store {
    pub fn copy(&mut self, from: &Stacks, stack: StackId) -> StackId {
        let mut caller = None;
        for location in from.walk(stack).collect::<Vec<_>>().into_iter().rev() {
            let Location { module, offset, frames } = &from.locations[location];
            let module = module.map(|id| &from.modules[id]).map(|module| match self.modules.get(&module.path) {
                Some(known) => *known,
                None => *self.modules.entry(module.path.clone()).or_insert(self.stacks.modules.push(module.clone())),
            });
            caller = Some(self.call(caller, Location { module, offset: *offset, frames: frames.clone() }));
        }
        caller.expect("a stack has a call")
    }

    /// A stack that only says why there is none.
    pub fn mark(&mut self, why: &str) -> StackId {
        let frame = Frame { kind: FrameKind::Cut, function: why.into(), file: None, line: None };
        self.call(None, Location { frames: vec![frame], ..Location::default() })
    }

    fn call(&mut self, caller: Option<StackId>, Location { module, offset, frames }: Location) -> StackId {
        let location = *self.locations.entry((module, offset, frames)).or_insert_with_key(|(_, _, frames)| {
            self.stacks.locations.push(Location { module, offset, frames: frames.clone() })
        });
        let node = StackNode { caller, location };
        *self.nodes.entry(node).or_insert_with(|| self.stacks.nodes.push(node))
    }
}
