//! The memory limit that a process will meet first.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limit {
    pub kind: LimitKind,
    pub bytes: u64,
    /// What is left under it, counting cache that the kernel can reclaim as room.
    pub room: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LimitKind {
    #[default]
    Machine,
    Cgroup,
}

impl LimitKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Machine => "machine",
            Self::Cgroup => "cgroup",
        }
    }
}
