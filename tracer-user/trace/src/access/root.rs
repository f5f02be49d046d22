//! Where a process's paths lead, and whose it is. Both outlast the process.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use super::{User, handle};
use crate::capture::target::living_thread;

/// The device and inode of the directory, and the mount namespace.
type Place = (u64, u64, u64);

pub struct Root {
    pub(super) directory: File,
    place: Place,
    /// `None` if it is not known, and then it has only the rights that anybody has.
    pub owner: Option<User>,
}

impl Root {
    /// Processes that are alike in both share one, and so one descriptor.
    pub fn of(pid: u32) -> Option<Arc<Self>> {
        static IN_USE: Mutex<Vec<Weak<Root>>> = Mutex::new(Vec::new());
        let of_thread = |thread: u32| {
            let status = crate::status::of(thread)?;
            Self::open(&thread.to_string(), User::of(&status))
        };
        let root = of_thread(pid).or_else(|| of_thread(living_thread(pid)?))?;
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|known| known.strong_count() > 0);
        let known = in_use.iter().filter_map(Weak::upgrade).find(|it| it.place == root.place && it.owner == root.owner);
        known.or_else(|| Some(Arc::new(root)).inspect(|root| in_use.push(Arc::downgrade(root))))
    }

    /// alloctop's own, without an owner.
    pub fn ours() -> Option<Arc<Self>> {
        static OURS: LazyLock<Option<Arc<Root>>> = LazyLock::new(|| Root::open("self", None).map(Arc::new));
        OURS.clone()
    }

    /// It is in a container, or has mounts of its own.
    pub fn is_elsewhere(&self) -> bool {
        Self::ours().is_none_or(|ours| ours.place != self.place)
    }

    fn open(process: &str, owner: Option<User>) -> Option<Self> {
        let directory = handle(format!("/proc/{process}/root")).ok()?;
        let (status, mounts) = (directory.metadata().ok()?, fs::metadata(format!("/proc/{process}/ns/mnt")).ok()?);
        Some(Self { directory, place: (status.dev(), status.ino(), mounts.ino()), owner })
    }
}
