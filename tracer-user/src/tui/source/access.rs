//! Reads a file that a target has named, without lending the target or the viewer our rights.
//!
//! A file is read only if both the viewer and the target's owner could read it; where the owner is not known, only if
//! anybody could.

use std::io::Read;
use std::time::SystemTime;

pub use alloctop_trace::os::access::User;
use alloctop_trace::os::access::{Denial, Root, reopen};

const MAX_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Missing,
    Private,
    NotPublic,
    NotText,
    TooLarge,
}

impl Refusal {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Missing => "the file is not here",
            Self::Private => "you or the job's owner may not read the file",
            Self::NotPublic => "the job's owner is unknown, and not everyone may read the file",
            Self::NotText => "it is not a text file",
            Self::TooLarge => "the file is over 2 MiB",
        }
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Missing => Self::Missing,
            Denial::Private => Self::Private,
            Denial::NotPublic => Self::NotPublic,
            Denial::NotPlain => Self::NotText,
        }
    }
}

/// Whose a process is, and where its paths lead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub owner: User,
    /// It is in a container, or has mounts of its own.
    pub elsewhere: bool,
}

impl Origin {
    pub fn of(pid: u32) -> Option<Self> {
        let root = Root::of(pid)?;
        Some(Self { owner: root.owner.clone()?, elsewhere: root.is_elsewhere() })
    }
}

/// The text, and when it was last written. `pid` is that of the process, if it still runs.
pub fn read(
    path: &str,
    viewer: &User,
    origin: Option<&Origin>,
    pid: Option<u32>,
) -> Result<(String, SystemTime), Refusal> {
    let root = if origin.is_some_and(|origin| origin.elsewhere) { pid.and_then(Root::of) } else { Root::ours() };
    let readers = [origin.map(|origin| &origin.owner), Some(viewer)];
    let (file, status) = root.ok_or(Refusal::Missing)?.find(path.as_ref(), &readers)?;
    if status.len() > MAX_BYTES {
        return Err(Refusal::TooLarge);
    }
    let mut bytes = Vec::new();
    reopen(&file).and_then(|file| file.take(status.len()).read_to_end(&mut bytes)).map_err(|_| Refusal::Private)?;
    if bytes.contains(&0) {
        return Err(Refusal::NotText);
    }
    Ok((String::from_utf8_lossy(&bytes).into(), status.modified().unwrap_or(SystemTime::UNIX_EPOCH)))
}
