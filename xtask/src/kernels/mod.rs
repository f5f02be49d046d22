//! Runs the tests that face the kernel on Debian's kernels, in QEMU.

mod debian;
mod initramfs;
mod qemu;

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::shell::{self, say};
use crate::test::Suite;
use crate::tools;

struct Series {
    version: &'static str,
    /// What alloctop must not have to do without there, as its log names it.
    features: &'static [&'static str],
}

const SERIES: [Series; 2] =
    [Series { version: "6.1", features: &["fexit"] }, Series { version: "6.12", features: &["fexit", "multi-uprobe"] }];

/// Between them they run every program and each way of attaching it. Emulation is too slow for the whole suite.
const CHOSEN: [&str; 11] = [
    "allocators::preloaded::case_1_jemalloc",
    "every_function_with_nested",
    "counting::a_launched_program",
    "counting::mappings_that_overlap",
    "following::exec_drops",
    "following::a_child_that_is_not_followed",
    "modes::faults_tell_first_touch",
    "signal_stacks::whenever_it_is_set_up",
    "mishaps::no_uprobe_event_is_left",
    "stacks::stacks_are_whole",
    "a_seccomp_filter",
];
const TEST_EXECUTABLE: &str = "tracing";
const PASSED: &str = "guest: passed";
const MAX_SECONDS: &str = "1800";

pub fn run(only: Option<&str>, filters: &[String]) -> Result<()> {
    let series: Vec<_> = SERIES.iter().filter(|series| only.is_none_or(|only| only == series.version)).collect();
    ensure!(!series.is_empty(), "the kernels are {}", SERIES.map(|series| series.version).join(" and "));
    tools::ensure(&tools::FOR_KERNELS)?;
    let emulator = &qemu::command_line()?;
    let images = series.iter().map(|series| debian::image(series.version)).collect::<Result<Vec<_>>>()?;

    let filters = if filters.is_empty() { CHOSEN.to_vec() } else { filters.iter().map(String::as_str).collect() };
    let suite = Suite::build()?.only(TEST_EXECUTABLE);
    let tests = suite.path_of(TEST_EXECUTABLE)?;
    for filter in &filters {
        let listed = shell::read(shell::command(tests).args(["--list", filter]))?;
        ensure!(listed.contains(": test"), "no test in tests/tests/{TEST_EXECUTABLE} matches {filter}");
    }
    // A guest has no compiler. This leaves the tests' programs built.
    ensure!(suite.run(&filters, &[])?.is_empty(), "the tests fail on this machine's own kernel");
    let archive = &initramfs::build(&suite.alloctop, tests, &filters)?;

    let failed: Vec<_> = std::thread::scope(|scope| {
        let boot = |(series, image)| scope.spawn(move || passes(emulator, series, image, archive));
        let guests: Vec<_> = series.iter().copied().zip(images.iter().map(AsRef::as_ref)).map(boot).collect();
        let passed = guests.into_iter().map(|guest| guest.join().expect("booting does not panic"));
        passed.zip(&series).filter(|(passed, _)| !passed).map(|(_, series)| series.version).collect()
    });
    ensure!(failed.is_empty(), "tests failed on Linux {}", failed.join(" and "));
    Ok(())
}

fn passes(emulator: &[OsString], series: &Series, image: &Path, archive: &Path) -> bool {
    let (version, began) = (series.version, Instant::now());
    let log = archive.with_file_name(format!("{version}.log"));
    say(format!("booting Linux {version}; its console is in {}", log.display()));
    let _ = fs::remove_file(&log);
    let mut qemu = shell::command("timeout");
    qemu.args(["--foreground", MAX_SECONDS]).args(emulator);
    // With a thread for each CPU, QEMU can run a stale breakpoint while the kernel patches a tracepoint, which panics it.
    qemu.args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "3G"]);
    qemu.args(["-nodefaults", "-display", "none", "-no-reboot", "-serial"]).arg(format!("file:{}", log.display()));
    // The kernel hands init the assignments that it does not know.
    let options =
        format!("console=ttyS0 quiet panic=-1 oops=panic mitigations=off FEATURES={}", series.features.join(","));
    qemu.arg("-kernel").arg(image).arg("-initrd").arg(archive).args(["-append", &options]).stdin(Stdio::null());
    let ran = shell::run(&mut qemu).inspect_err(|error| say(error));
    let console = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).replace('\r', "");
    let passed = ran.is_ok() && console.lines().any(|line| line == PASSED);
    let verdict = if passed { "passed" } else { "FAILED" };
    say(format!("Linux {version} {verdict} in {} s:\n{console}", began.elapsed().as_secs()));
    passed
}
