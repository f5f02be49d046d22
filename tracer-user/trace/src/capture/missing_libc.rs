//! Tells a program that has no C library from one whose loader has yet to map it.
//!
//! What a process has mapped cannot decide that, since we may come to it at any point of an exec. Its program does.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use alloctop_core::model::Mode;

use super::binary::Binary;
use super::follower::Follower;
use super::probing::probes_of;

/// A loader takes milliseconds, unless its files are on a slow file system.
pub(super) const LONGEST_LOADING_NS: u64 = 3_000_000_000;

/// `program` is `None` if the file is no 64-bit program.
fn can_have_libc(path: &Path, program: Option<&Binary>) -> bool {
    let is_loader = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-"));
    program.is_some_and(|program| is_loader || program.image.loader.is_some() || is_libc_to_probe(program))
}

pub(super) fn is_libc_to_probe(binary: &Binary) -> bool {
    binary.has_libc() && !probes_of(binary).is_empty()
}

impl Follower {
    /// Gives up on a process until its next exec, if that program will never have calls to probe.
    pub(super) fn check_program(&mut self, serial: u32, path: &Path, program: Option<&Binary>) -> Option<()> {
        if can_have_libc(path, program) {
            return None;
        }
        let process = self.processes.get_mut(&serial)?;
        process.probing.give_up();
        process.libc_due_ns = None;
        // Among all of a machine's processes, many are like that, and in light mode it changes nothing.
        if self.membership.is_none() || self.modes.of(process) != Mode::Light {
            self.notice(format!(
                "{} has no 64-bit C library with symbols, so its allocator calls are not traced; only mappings are",
                path.display()
            ));
        }
        Some(())
    }

    pub(super) fn tell_of_overdue_libc(&mut self, serial: u32, time_ns: u64) -> Option<()> {
        let process = self.processes.get_mut(&serial).filter(|process| self.modes.of(process) != Mode::Light)?;
        process.libc_due_ns.take_if(|due_ns| *due_ns <= time_ns)?;
        // A file that could not be opened or probed has a notice of its own.
        if !process.probing.has_libc() && !process.inventory.is_incomplete() {
            let program = process.command.split(' ').next().unwrap_or_default().to_owned();
            self.notice(format!(
                "{program} has not loaded a C library that alloctop knows; until it does, only its mappings are traced"
            ));
        }
        Some(())
    }
}
