//! The tree of paths. The objects that the same steps lead to share a path, and their figures are summed there.

use foldhash::HashMap;

use crate::runtimes::references::Label;

pub type PathId = u32;
pub const ROOT: PathId = 0;
const MAX_DEPTH: usize = 24;
/// How often a step may occur in one path, as `next` does in a linked list.
const MAX_REPEATS: usize = 4;
/// Past this many, new paths below the first steps are cut short.
const MAX_PATHS: usize = 1 << 19;

pub struct Path {
    pub parent: PathId,
    pub label: Label,
    /// The objects that its last step leads to, and the sum of their lengths.
    pub members: u64,
    pub length: Option<u64>,
    /// Of those and their parts.
    pub bytes: u64,
    pub private_bytes: u64,
}

/// What only few paths have.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// Of the containers inside its members, which have none of their own.
    pub inner_length: u64,
    pub views: u64,
    pub viewed_bytes: u64,
    pub device_bytes: u64,
    pub autograd_nodes: u64,
    /// Of buffers whose sizes are guessed.
    pub guessed_bytes: u64,
}

/// A path's parent has a lower id.
pub struct Paths {
    pub all: Vec<Path>,
    pub extras: HashMap<PathId, Extras>,
    children: HashMap<(PathId, Label), PathId>,
}

impl Paths {
    pub fn new() -> Self {
        let mut paths = Self { all: Vec::new(), extras: HashMap::default(), children: HashMap::default() };
        paths.add(ROOT, Label::Inside);
        paths
    }

    pub fn footprint(&self) -> u64 {
        (size_of_val(&*self.all) + self.children.capacity() * 33 + self.extras.capacity() * 57) as u64
    }

    fn add(&mut self, parent: PathId, label: Label) -> PathId {
        self.all.push(Path { parent, label, members: 0, length: None, bytes: 0, private_bytes: 0 });
        (self.all.len() - 1) as PathId
    }

    #[inline]
    pub fn child(&mut self, parent: PathId, label: Label) -> PathId {
        if matches!(label, Label::Inside | Label::Hidden | Label::Content) {
            return parent;
        }
        self.children.get(&(parent, label)).copied().unwrap_or_else(|| self.new_child(parent, label))
    }

    #[cold]
    fn new_child(&mut self, parent: PathId, label: Label) -> PathId {
        let (depth, is_full) = (self.lineage(parent).count(), self.all.len() >= MAX_PATHS);
        let repeats = self.lineage(parent).filter(|&it| self[it].label == label).count();
        let child = match label {
            _ if self[parent].label == Label::Deeper => parent,
            Label::Deeper => self.add(parent, label),
            _ if depth >= MAX_DEPTH || repeats >= MAX_REPEATS || (is_full && depth > 1) => {
                self.child(parent, Label::Deeper)
            }
            _ => self.add(parent, label),
        };
        if !is_full || self[child].label == label {
            self.children.insert((parent, label), child);
        }
        child
    }

    /// A path and those before it, without the root.
    pub fn lineage(&self, path: PathId) -> impl Iterator<Item = PathId> {
        std::iter::successors(Some(path), |&it| Some(self[it].parent)).take_while(|&it| it != ROOT)
    }

    pub fn is_within(&self, path: PathId, outer: PathId) -> bool {
        self.lineage(path).any(|it| it == outer)
    }

    pub fn extras(&mut self, path: PathId) -> &mut Extras {
        self.extras.entry(path).or_default()
    }

    /// For each path, the sum of a figure over it and all that follow from it.
    pub fn totals<T: Copy + std::ops::AddAssign>(&self, mut own: Vec<T>) -> Vec<T> {
        for (id, path) in self.all.iter().enumerate().skip(1).rev() {
            let total = own[id];
            own[path.parent as usize] += total;
        }
        own
    }

    /// Frees what only adding needs.
    pub fn close(&mut self) {
        self.children = HashMap::default();
    }
}

impl std::ops::Index<PathId> for Paths {
    type Output = Path;

    fn index(&self, id: PathId) -> &Path {
        &self.all[id as usize]
    }
}

impl std::ops::IndexMut<PathId> for Paths {
    fn index_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.all[id as usize]
    }
}
