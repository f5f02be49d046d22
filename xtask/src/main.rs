//! The project's chores. Each installs what it lacks, says so, and asks for root only for the step that needs it.

mod architecture;
mod bench;
mod cargo;
mod demo;
mod dist;
mod ebpf;
mod environments;
mod fuzz;
mod installs;
mod kernels;
mod lint;
mod shell;
mod test;
mod tools;

use std::ffi::OsString;
use std::process::ExitCode;

use architecture::Architecture;
use clap::Parser;

/// Builds, tests and checks alloctop
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build alloctop and trace a small job with a leaking worker
    Demo {
        /// Passed on to alloctop
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// Run every test, those of the eBPF programs included
    Test {
        /// Only tests whose names contain this
        filter: Option<String>,
    },
    /// Run the tests that face the kernel on Debian's kernels, in QEMU
    Kernels {
        /// x86_64 has Linux 5.10, 6.1 and 6.12, and aarch64 has 6.1-arm64 and 6.12-arm64-16k
        #[arg(long, value_parser = Architecture::parse, default_value = Architecture::OWN.name)]
        arch: Architecture,
        /// Only this one
        #[arg(long, value_name = "KERNEL")]
        only: Option<String>,
        /// In place of the usual few, the tests of tests/tests/tracing whose names contain one of these, or with
        /// EXECUTABLE/ before it, those of another test executable
        filters: Vec<String>,
    },
    /// Trace jobs of PyTorch, Numba, pyarrow, polars and pyopencl, in environments made for them
    Jobs,
    /// Run the tests on real ML jobs, Pythons and glibcs, in environments made for them (several GB)
    Ml {
        /// Only tests whose names contain this
        filter: Option<String>,
    },
    /// Run the tests that need an NVIDIA GPU, against PyTorch's own counts
    Gpu,
    /// Run the tests of the parsers under libFuzzer
    Fuzz {
        /// Only tests whose names contain this
        filter: Option<String>,
        /// For each test
        #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
    },
    /// Measure what tracing costs, beside bpftrace, heaptrack and memray and how often verdicts are right (hours; most of it the verdicts)
    Bench {
        /// Only these: pair, others, workers, start, counts, attach, scale, huge, ledger, holders, train, train-alone, light, exact, left-on, peers, verdicts, small-verdicts, generated, libraries, queues
        sections: Vec<String>,
    },
    /// Build a static binary, and pack it as a tarball, a .deb and a wheel in target/dist
    Dist {
        /// x86_64 or aarch64
        #[arg(long, value_parser = Architecture::parse, default_value = Architecture::OWN.name)]
        arch: Architecture,
    },
    /// Install alloctop in each way that users do, in a temporary directory, and trace a leak with each copy
    Installs {
        /// Only these
        ways: Vec<installs::Way>,
    },
    /// Run rustfmt, clippy, tsc, ruff and mypy, and check the manifest for Kubernetes
    Lint,
    /// Rebuild the eBPF objects that are kept in the repository
    Ebpf {
        /// Change nothing; fail if the object is stale or its sources do not build
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo { flags } => demo::run(&flags),
        Task::Test { filter } => test::everything(filter.as_deref()),
        Task::Kernels { arch, only, filters } => kernels::run(arch, only.as_deref(), &filters),
        Task::Jobs => test::jobs(),
        Task::Ml { filter } => test::ml(filter.as_deref()),
        Task::Gpu => test::gpu(),
        Task::Fuzz { filter, seconds } => fuzz::run(filter.as_deref(), seconds),
        Task::Bench { sections } => bench::run(&sections),
        Task::Dist { arch } => dist::run(arch).map(drop),
        Task::Installs { ways } => installs::run(&ways),
        Task::Lint => lint::run(),
        Task::Ebpf { check } => ebpf::run(check),
    };
    if let Err(error) = &result {
        shell::say(format!("{error:#}"));
    }
    ExitCode::from(u8::from(result.is_err()))
}
