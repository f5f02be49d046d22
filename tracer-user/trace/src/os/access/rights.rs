//! What the kernel would let a user do with a file.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use procfs::process::Status;

use super::handles::name_of;

pub const READ: u32 = 4;
pub const SEARCH: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub id: u32,
    pub groups: Vec<u32>,
}

impl User {
    /// A set-uid program is of two users, so neither is lent the other's rights.
    pub(super) fn of(process: &Status) -> Option<Self> {
        let groups = process.groups.iter().copied().chain([process.rgid]).collect();
        (process.ruid == process.fuid).then_some(Self { id: process.ruid, groups })
    }
}

/// `None` stands for anybody. An access list can deny what the mode grants, so under one only the owner's bits count.
pub fn permits(status: &Metadata, has_list: bool, user: Option<&User>, right: u32) -> bool {
    let [owner, group, others] = [6, 3, 0].map(|shift| status.mode() >> shift & right != 0);
    match user {
        Some(user) if user.id == 0 => true,
        Some(user) if user.id == status.uid() => owner,
        _ if has_list => false,
        Some(user) if user.groups.contains(&status.gid()) => group,
        Some(_) => others,
        None => owner && group && others,
    }
}

pub fn has_access_list(file: &File) -> bool {
    rustix::fs::getxattr(name_of(file), c"system.posix_acl_access", &mut [0_u8; 0]).is_ok_and(|size| size > 0)
}
