//! The capabilities that tracing uses, and what is lost without each.

use std::sync::LazyLock;

use procfs::process::Process;

pub struct Capability {
    pub name: &'static str,
    number: u32,
    /// Others that the kernel takes in its place.
    or_else: u64,
    /// What is lost without it; `None` if everything is.
    pub without: Option<&'static str>,
}

const DAC_OVERRIDE: u64 = 1 << 1;

pub const SYS_ADMIN: Capability = Capability {
    name: "CAP_SYS_ADMIN",
    number: 21,
    or_else: 0,
    without: Some(
        "surveys hold up the job's mmap for longer, and calls are not traced where that takes perf events or the \
         layers of an overlay",
    ),
};
const BPF: Capability = Capability { name: "CAP_BPF", number: 39, or_else: SYS_ADMIN.bit(), without: None };
const PERFMON: Capability = Capability { name: "CAP_PERFMON", number: 38, or_else: SYS_ADMIN.bit(), without: None };
pub const SYS_PTRACE: Capability = Capability {
    name: "CAP_SYS_PTRACE",
    number: 19,
    or_else: 0,
    without: Some("a process of another user, or with privileges of its own, has no calls, names or survey"),
};
const DAC_READ_SEARCH: Capability = Capability {
    name: "CAP_DAC_READ_SEARCH",
    number: 2,
    or_else: DAC_OVERRIDE,
    without: Some("another user's process has no census or PSS, and files that you cannot read give no calls or names"),
};
pub const CHECKPOINT_RESTORE: Capability = Capability {
    name: "CAP_CHECKPOINT_RESTORE",
    number: 40,
    or_else: SYS_ADMIN.bit(),
    without: Some("a deleted library gives no calls or names, and shared memory counts only where it was touched"),
};
const SYS_NICE: Capability = Capability {
    name: "CAP_SYS_NICE",
    number: 23,
    or_else: 0,
    without: Some("a job that takes every core makes its children's gaps longer, and may make events get lost"),
};

const ALL: [&Capability; 7] =
    [&BPF, &PERFMON, &SYS_PTRACE, &DAC_READ_SEARCH, &CHECKPOINT_RESTORE, &SYS_ADMIN, &SYS_NICE];

/// The least that gives everything, as `setcap` takes it.
pub const FOR_EVERYTHING: &str = "cap_sys_admin,cap_sys_ptrace,cap_dac_override,cap_sys_nice";

impl Capability {
    const fn bit(&self) -> u64 {
        1 << self.number
    }

    pub fn is_held(&self) -> bool {
        static EFFECTIVE: LazyLock<u64> =
            LazyLock::new(|| Process::myself().and_then(|me| me.status()).map_or(0, |status| status.capeff));
        *EFFECTIVE & (self.bit() | self.or_else) != 0
    }
}

pub fn missing() -> impl Iterator<Item = &'static Capability> {
    ALL.into_iter().filter(|capability| !capability.is_held())
}

/// Whether this process holds the capabilities without which there is no tracing at all.
pub fn is_privileged() -> bool {
    missing().all(|capability| capability.without.is_some())
}

/// One sentence for each that is missing.
pub fn losses() -> impl Iterator<Item = String> {
    missing().filter_map(|capability| Some(format!("without {}, {}", capability.name, capability.without?)))
}

/// As a mask, those that are granted for alloctop's sake. A job may have its own use for `CAP_SYS_NICE`.
pub fn for_tracing_only() -> u64 {
    ALL.iter().fold(DAC_OVERRIDE, |mask, capability| mask | capability.bit()) & !SYS_NICE.bit()
}
