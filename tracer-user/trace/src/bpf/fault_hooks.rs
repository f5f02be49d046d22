//! The hooks on page faults, which go on and off by themselves because every process on the machine pays for them.

use std::os::fd::{AsFd, OwnedFd};

use alloctop_ebpf::state::tuning;
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, MapData, PerCpuArray};
use aya::programs::{Program, RawTracePoint};

use super::object::{duplicate, refused, take};
use super::sys;
use crate::arch::{FAULT_HOOKS, Hook};

const HOOKS: [(&str, Hook); 3] =
    [FAULT_HOOKS[0], FAULT_HOOKS[1], ("on_page_allocated", Hook::Tracepoint(c"mm_page_alloc"))];

pub struct FaultHooks {
    programs: Vec<OwnedFd>,
    runs: PerCpuArray<MapData, u64>,
    tuning: Array<MapData, u64>,
    links: Vec<OwnedFd>,
}

impl FaultHooks {
    pub(super) fn load(ebpf: &mut Ebpf) -> Result<Self> {
        let mut programs = Vec::new();
        for (name, _) in HOOKS {
            let hook = ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?;
            match hook {
                Program::KProbe(hook) => hook.load(),
                _ => <&mut RawTracePoint>::try_from(&mut *hook)?.load(),
            }
            .map_err(refused(name))?;
            programs.push(hook.fd()?.as_fd().try_clone_to_owned()?);
        }
        let tuning = duplicate(ebpf, "TUNING")?;
        Ok(Self { programs, runs: take(ebpf, "FAULT_HOOK_RUNS")?, tuning, links: Vec::new() })
    }

    /// From now on, each fault that is seen stands for `weight`.
    pub fn open(&mut self, weight: u64) -> Result<()> {
        for (program, (_, hook)) in self.programs.iter().zip(HOOKS).skip(self.links.len()) {
            let link = match hook {
                Hook::Tracepoint(name) => sys::attach_tracepoint(program.as_fd(), name),
                #[cfg(target_arch = "aarch64")]
                Hook::Function(name) => sys::attach_kprobe(program.as_fd(), name),
            };
            self.links.push(link.with_context(|| format!("cannot hook the kernel's {hook:?}"))?);
        }
        Ok(self.tuning.set(tuning::FAULT_WEIGHT, weight, 0)?)
    }

    pub fn close(&mut self) {
        let _ = self.tuning.set(tuning::FAULT_WEIGHT, 0, 0);
        self.links.clear();
    }

    /// How often the hooks have run on each CPU.
    pub fn runs(&self) -> Vec<u64> {
        self.runs.get(&0, 0).map(|runs| runs.to_vec()).unwrap_or_default()
    }
}
