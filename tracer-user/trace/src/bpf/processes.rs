//! The map of traced processes, and the task iterator that adds running ones to it.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};

use alloctop_ebpf::state::{MAX_PROCESSES, Process};
use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData};
use aya::programs::Iter;
use aya::{Btf, Ebpf};

use super::object::{Plain, program, refused, take};
use super::sys;

pub struct ProcessMap(pub(super) HashMap<MapData, u32, Plain<Process>>);

impl ProcessMap {
    /// `None` once the process is gone, even if another has its key by now.
    pub fn get(&self, key: u32, serial: u32) -> Option<Process> {
        self.0.get(&key, 0).ok().map(|process| process.0).filter(|process| process.serial == serial)
    }

    pub fn remove(&mut self, key: u32) {
        let _ = self.0.remove(&key);
    }

    pub fn has_room(&mut self) -> bool {
        const NO_PID: u32 = u32::MAX;
        self.0.insert(NO_PID, Plain(bytemuck::Zeroable::zeroed()), 0).inspect(|()| self.remove(NO_PID)).is_ok()
    }
}

pub struct Adopter {
    program: OwnedFd,
    wanted: HashMap<MapData, u32, u8>,
}

impl Adopter {
    pub(super) fn load(ebpf: &mut Ebpf, btf: &Btf) -> Result<Self> {
        let iterator = program::<Iter>(ebpf, "adopt_wanted")?;
        iterator.load("task", btf).map_err(refused("adopt_wanted"))?;
        Ok(Self { program: iterator.fd()?.as_fd().try_clone_to_owned()?, wanted: take(ebpf, "WANTED")? })
    }

    /// Starts tracing these processes. Each that is alive and not traced yet is reported as born.
    pub fn adopt(&mut self, pids: &[u32]) -> Result<()> {
        for pids in pids.chunks(MAX_PROCESSES) {
            for &pid in pids {
                self.wanted.insert(pid, 0, 0).context("too many processes to trace")?;
            }
            let mut tasks =
                File::from(sys::open_iterator(self.program.as_fd(), None).context("cannot walk the tasks")?);
            // The kernel breaks off a long walk that has written nothing, and asks to be called again.
            while matches!(tasks.read(&mut [0]), Err(error) if error.kind() == ErrorKind::WouldBlock) {}
            for pid in pids {
                let _ = self.wanted.remove(pid);
            }
        }
        Ok(())
    }
}
