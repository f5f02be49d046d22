//! Defines and deletes uprobe events in the kernel's tracing file system.
//!
//! Each event has one probe. The kernel allows several, but before Linux 7 it then frees them while they are in use if
//! anyone asks it to delete the event.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::os::access::name_of;

const USUAL_MOUNT: &str = "/sys/kernel/tracing";
const DEFINITIONS: &str = "uprobe_events";
/// Each alloctop's group of events is named so, with a random number after it.
const GROUP_PREFIX: &str = "alloctop_";

pub struct Tracefs {
    root: File,
    group: String,
    defined: usize,
}

impl Tracefs {
    pub fn open() -> io::Result<Self> {
        let group = format!("{GROUP_PREFIX}{:016x}", fastrand::u64(..));
        let writable = |root: File| {
            let tracefs = Self { root, group: group.clone(), defined: 0 };
            tracefs.definitions().map(|_| tracefs)
        };
        // On some kernels a second mount resets the permissions of the first.
        File::open(USUAL_MOUNT).and_then(writable).or_else(|_| writable(mount_detached()?.into()))
    }

    pub fn descriptor(&self) -> i32 {
        self.root.as_raw_fd()
    }

    fn path(&self, name: &str) -> PathBuf {
        name_of(&self.root).join(name)
    }

    /// Opened any other way, it deletes everybody's events.
    fn definitions(&self) -> io::Result<File> {
        File::options().append(true).open(self.path(DEFINITIONS))
    }

    /// Defines an event, and has `take_up` open it by its id before anyone can delete it as unused.
    pub fn define<T>(&mut self, file: &Path, offset: u64, take_up: impl FnOnce(u64) -> io::Result<T>) -> io::Result<T> {
        let mut definitions = self.definitions()?;
        definitions.lock_shared()?;
        self.defined += 1;
        let name = format!("{}/probe_{}", self.group, self.defined);
        definitions.write_all(format!("p:{name} {}:{offset:#x}\n", file.display()).as_bytes())?;
        take_up(fs::read_to_string(self.path(&format!("events/{name}/id")))?.trim().parse().map_err(io::Error::other)?)
    }

    /// Those of any alloctop; the kernel refuses for the ones in use. Returns whether ours are all gone.
    pub fn delete_unused(&self) -> io::Result<bool> {
        let mut definitions = self.definitions()?;
        definitions.try_lock()?;
        let (listed, mut are_gone) = (fs::read(self.path(DEFINITIONS))?, true);
        let listed = String::from_utf8_lossy(&listed);
        let names = listed.lines().filter_map(|line| line.strip_prefix("p:")?.split(' ').next());
        for name in names.filter(|name| name.starts_with(GROUP_PREFIX)) {
            are_gone &=
                definitions.write_all(format!("-:{name}\n").as_bytes()).is_ok() || !name.starts_with(&self.group);
        }
        Ok(are_gone)
    }
}

/// A mount that is in nobody's tree of directories, and goes with its descriptor.
fn mount_detached() -> io::Result<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}
