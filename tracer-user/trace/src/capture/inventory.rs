//! Which allocators a process has, and which of them serves `malloc`.

use std::cmp::Reverse;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use alloctop_core::model::Allocator;

use super::allocator::Allocators;
use super::binary::Binary;
use super::files::{MappedCode, Trouble};
use super::follower::Follower;
use super::news::Change;
use super::privileges::{CHECKPOINT_RESTORE, SYS_PTRACE};

/// A process can map one file after another without end.
const MOST_FILES: usize = 32;

/// Its files that have any, in the order in which the loader searches them.
#[derive(Clone, Default)]
pub(super) struct Inventory {
    files: Vec<Arc<Binary>>,
    is_incomplete: bool,
}

impl Inventory {
    pub fn names(&self) -> Vec<Allocator> {
        let mut files: Vec<&Allocators> = self.files.iter().filter_map(|file| file.allocators.as_ref()).collect();
        // musl is its own loader, and so is mapped before the libraries that take its place.
        files.sort_by_key(|file| (!file.defines_malloc, file.families[0] == Allocator::Musl));
        let mut names = Vec::new();
        for name in files.iter().flat_map(|file| &file.families).copied() {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// Some of its calls cannot be seen.
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }
}

/// For a process whose loading was not watched. The C library's own calls of `malloc` tell who serves it, unless they
/// go through the program. Else libraries that were loaded earlier lie higher, as a rule.
pub(super) fn sort_by_precedence(thread: u32, mapped: &mut [MappedCode]) {
    let malloc = mapped.iter().filter(|code| code.binary.has_libc()).find_map(|libc| {
        let (slot, mut address) = (libc.binary.malloc_slot?.wrapping_add(libc.bias), [0; 8]);
        std::fs::File::open(format!("/proc/{thread}/mem")).ok()?.read_exact_at(&mut address, slot).ok()?;
        Some(u64::from_ne_bytes(address))
    });
    let serves = |code: &MappedCode| malloc.is_some_and(|malloc| (code.start..code.end).contains(&malloc));
    mapped.sort_by_key(|code| code.binary.allocators.as_ref().map(|_| (!serves(code), Reverse(code.start))));
}

fn explain(trouble: &Trouble) -> String {
    match trouble {
        Trouble::OutOfDescriptors => {
            "too many open files, so some calls and names are missing; raise `ulimit -Hn`".into()
        }
        Trouble::ProcessDenied => format!(
            "alloctop may not look into some processes, so their calls and names are missing; {}",
            if SYS_PTRACE.is_held() { "a security module forbids it" } else { "it needs CAP_SYS_PTRACE" }
        ),
        Trouble::FileDenied(path) => format!(
            "{} is deleted or closed to alloctop, so its calls and names are missing; it needs CAP_DAC_READ_SEARCH{}",
            path.display(),
            if CHECKPOINT_RESTORE.is_held() { "" } else { " and CAP_CHECKPOINT_RESTORE" }
        ),
        Trouble::CopiedUp(path) => copied_up(&path.to_string_lossy()) + ", or restart the job",
    }
}

pub(super) fn copied_up(path: &str) -> String {
    format!(
        "{path} was changed on an overlay while in use, and the old file cannot be reached for its calls and names; \
         run alloctop as root on the host"
    )
}

impl Follower {
    /// Whether all its files could be opened just now. One that could not may hold an allocator.
    pub(super) fn check_files(&mut self, serial: u32, time_ns: u64) -> bool {
        let Some(trouble) = self.files.trouble.take() else { return true };
        if let Some(process) = self.processes.get_mut(&serial) {
            process.inventory.is_incomplete = true;
            self.tell(serial, time_ns, Change::Incomplete);
            self.notice(explain(&trouble));
        }
        false
    }

    pub(super) fn allocators_mapped(&mut self, serial: u32, time_ns: u64, code: &MappedCode) -> Option<()> {
        let (binary, process) = (&code.binary, self.processes.get_mut(&serial)?);
        let (allocators, inventory) = (binary.allocators.as_ref()?, &mut process.inventory);
        let is_new = !inventory.files.iter().any(|file| Arc::ptr_eq(file, binary));
        let is_too_many = is_new && inventory.files.len() >= MOST_FILES;
        let is_probed = !allocators.probes.is_empty() && !is_too_many;
        let is_late = is_probed && process.probing.library_mapped(binary, time_ns, &self.shared);
        let path = &binary.path;
        let notice = if allocators.is_incomplete || is_too_many {
            Some(format!("{path} has a malloc of its own, whose calls are not traced; its memory shows as mappings"))
        } else {
            let is_held = self.held == Some(process.pid);
            (is_late && !is_held).then(|| format!("{path} was loaded while traced, so its first calls may be missing"))
        };
        inventory.is_incomplete |= allocators.is_incomplete || is_too_many;
        if is_new && !is_too_many {
            inventory.files.push(binary.clone());
            let change = Change::Allocators(inventory.names());
            self.tell(serial, time_ns, change);
        }
        if let Some(notice) = notice {
            self.tell(serial, time_ns, Change::Incomplete);
            self.notice(notice);
        }
        if is_probed {
            self.unprobed.push_back(serial);
            self.announce_probes(serial);
        }
        Some(())
    }
}
