//! The kernels that are booted, and the tests that run on them.

use super::debian::{BOOKWORM, BULLSEYE};
use crate::architecture::Architecture;

pub struct Guest {
    pub name: &'static str,
    pub architecture: Architecture,
    pub suites: &'static [&'static str],
    /// A pattern of its kernel's package.
    pub package: &'static str,
    /// What alloctop must not have to do without there, as its log names it.
    pub features: &'static [&'static str],
}

pub const GUESTS: [Guest; 5] = [
    Guest {
        name: "5.10",
        architecture: Architecture::X86_64,
        suites: BULLSEYE,
        package: r"^linux-image-5\.10\..*-cloud-amd64-unsigned$",
        features: &["fexit"],
    },
    Guest {
        name: "6.1",
        architecture: Architecture::X86_64,
        suites: BOOKWORM,
        package: r"^linux-image-6\.1\..*-cloud-amd64-unsigned$",
        features: &["fexit"],
    },
    Guest {
        name: "6.12",
        architecture: Architecture::X86_64,
        suites: BOOKWORM,
        package: r"^linux-image-6\.12\..*-cloud-amd64-unsigned$",
        features: &["fexit", "multi-uprobe", "per-CPU"],
    },
    Guest {
        name: "6.1-arm64",
        architecture: Architecture::AARCH64,
        suites: BOOKWORM,
        package: r"^linux-image-6\.1\..*-cloud-arm64-unsigned$",
        features: &[],
    },
    Guest {
        name: "6.12-arm64-16k",
        architecture: Architecture::AARCH64,
        suites: BOOKWORM,
        package: r"^linux-image-6\.12\..*-arm64-16k-unsigned$",
        features: &["fexit", "multi-uprobe", "per-CPU"],
    },
];

/// A test executable, and a part of a test's name.
pub type Choice<'a> = (&'a str, &'a str);

/// Between them they run every program and each way of attaching it. Emulation is too slow for the whole suite.
pub const FOR_EVERY_KERNEL: [Choice; 12] = [
    ("tracing", "allocators::preloaded::case_1_jemalloc"),
    ("tracing", "every_function_with_nested"),
    ("tracing", "counting::a_launched_program"),
    ("tracing", "counting::mappings_that_overlap"),
    ("tracing", "counting::rss_is"),
    ("tracing", "following::exec_drops"),
    ("tracing", "following::a_child_that_is_not_followed"),
    ("tracing", "modes::faults_tell_first_touch"),
    ("tracing", "signal_stacks::whenever_it_is_set_up"),
    ("tracing", "mishaps::no_uprobe_event_is_left"),
    ("tracing", "stacks::stacks_are_whole"),
    ("tracing", "a_seccomp_filter"),
];

/// All that depends on the processor or on the size of a page.
pub const FOR_ANOTHER_ARCHITECTURE: [Choice; 12] = [
    ("alloctop_trace", "arch::"),
    ("placement", "on_every_allocator_library"),
    ("survey", "the_hosts_glibc"),
    ("survey", "the_hosts_python_arenas"),
    ("tracing", "heaps::the_census_is"),
    ("tracing", "allocators::preloaded::case_2"),
    ("tracing", "allocators::preloaded::case_3"),
    ("tracing", "python::the_systems"),
    ("holders", "native::globals_stacks"),
    ("holders", "python::paths_and_sizes"),
    ("recording", "perf_names_the_frames"),
    ("offline", "fixtures::version"),
];

/// What those tests run.
pub const PACKAGES: [&str; 12] = [
    "busybox-static",
    "dash",
    "g++",
    "libc-bin",
    "libgoogle-perftools-dev",
    "libjemalloc-dev",
    "libmimalloc-dev",
    "libpython3-dev",
    "linux-perf",
    "musl-tools",
    "python3",
    "util-linux",
];
