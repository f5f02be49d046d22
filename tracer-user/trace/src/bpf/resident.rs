//! Asks the kernel's side for a process's exact counts of resident pages.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use aya::programs::Iter;
use aya::{Btf, Ebpf};

use super::object::program;
use super::sys;
use crate::os::pages::{ResidentBytes, page_size};

pub struct ResidentSums(OwnedFd);

impl ResidentSums {
    pub(super) fn load(ebpf: &mut Ebpf, btf: &Btf) -> Result<Self> {
        let iterator = program::<Iter>(ebpf, "sum_resident")?;
        iterator.load("task", btf)?;
        Ok(Self(iterator.fd()?.as_fd().try_clone_to_owned()?))
    }

    /// Of the process of a thread that has not exited.
    pub fn of(&self, thread: u32) -> Option<ResidentBytes> {
        let (mut task, mut pages) = (File::from(sys::open_iterator(self.0.as_fd(), Some(thread)).ok()?), [0_i64; 4]);
        task.read_exact(bytemuck::cast_slice_mut(&mut pages)).ok()?;
        let [file, anonymous, swap, shared_memory] = pages.map(|pages| pages.max(0) as u64 * page_size());
        Some(ResidentBytes { file, anonymous, swap, shared_memory })
    }
}
