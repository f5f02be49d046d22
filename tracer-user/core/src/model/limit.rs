//! The memory limit that a process will meet first.

use serde::Serialize;
use strum::IntoStaticStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Limit {
    pub kind: LimitKind,
    pub bytes: u64,
    /// What is left under it, counting cache that the kernel can reclaim as room.
    pub room: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LimitKind {
    #[default]
    Machine,
    Cgroup,
}

impl LimitKind {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
