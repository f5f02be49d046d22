//! Runs the tests that face the kernel on Debian's kernels, in QEMU.

mod debian;
mod guests;
mod initramfs;
mod qemu;

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};
use guests::{Choice, FOR_ANOTHER_ARCHITECTURE, FOR_EVERY_KERNEL, GUESTS, Guest};

use crate::architecture::Architecture;
use crate::shell::{self, say};
use crate::test::Suite;
use crate::tools;

const PASSED: &str = "guest: passed";
const MAX_SECONDS: &str = "3600";

/// A filter is a part of a test's name, after the executable and a slash unless that is `tracing`.
pub fn run(architecture: Architecture, only: Option<&str>, filters: &[String]) -> Result<()> {
    let all: Vec<_> = GUESTS.iter().filter(|guest| guest.architecture.name == architecture.name).collect();
    let guests: Vec<_> = all.iter().filter(|guest| only.is_none_or(|only| only == guest.name)).collect();
    ensure!(!guests.is_empty(), "the kernels are {}", Vec::from_iter(all.iter().map(|it| it.name)).join(", "));
    tools::ensure(&tools::FOR_KERNELS)?;
    let emulator = &qemu::command_line(architecture)?;
    let images = guests.iter().map(|it| debian::kernel(it.name, it.package, it.suites, architecture));
    let images = images.collect::<Result<Vec<_>>>()?;

    let mut chosen: Vec<Choice> = filters.iter().map(|it| it.split_once('/').unwrap_or(("tracing", it))).collect();
    if chosen.is_empty() {
        chosen.extend(FOR_EVERY_KERNEL);
        chosen.extend(FOR_ANOTHER_ARCHITECTURE.into_iter().filter(|_| !architecture.is_own()));
    }
    let suite = Suite::build_for(architecture)?;
    let archive = &initramfs::build(architecture, &suite, &chosen)?;

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut failed = Vec::new();
    for (guests, images) in guests.chunks(cores).zip(images.chunks(cores)) {
        std::thread::scope(|scope| {
            let boot = |(guest, image): (&&&'static Guest, _)| {
                let guest = **guest;
                (guest.name, scope.spawn(move || passes(emulator, guest, image, archive)))
            };
            for (name, thread) in Vec::from_iter(guests.iter().zip(images.iter().map(AsRef::as_ref)).map(boot)) {
                failed.extend((!thread.join().expect("booting does not panic")).then_some(name));
            }
        });
    }
    ensure!(failed.is_empty(), "tests failed on Linux {}", failed.join(" and "));
    Ok(())
}

fn passes(emulator: &qemu::Emulator, Guest { name, features, .. }: &Guest, image: &Path, archive: &Path) -> bool {
    let (log, began) = (archive.with_file_name(format!("{name}.log")), Instant::now());
    say(format!("booting Linux {name}; its console is in {}", log.display()));
    let _ = fs::remove_file(&log);
    let mut qemu = shell::command("timeout");
    qemu.args(["--foreground", MAX_SECONDS]).args(&emulator.words);
    // With a thread for each CPU, QEMU can run a stale breakpoint while the kernel patches a tracepoint, which panics it.
    qemu.args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "4G"]);
    qemu.args(["-nodefaults", "-display", "none", "-no-reboot", "-serial"]).arg(format!("file:{}", log.display()));
    // The kernel hands init the assignments that it does not know.
    let (console, features) = (emulator.console, features.join(","));
    let options = format!("console={console} quiet panic=-1 oops=panic mitigations=off FEATURES={features}");
    qemu.arg("-kernel").arg(image).arg("-initrd").arg(archive).args(["-append", &options]).stdin(Stdio::null());
    let ran = shell::run(&mut qemu).inspect_err(|error| say(error));
    let console = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).replace('\r', "");
    let passed = ran.is_ok() && console.lines().any(|line| line == PASSED);
    let verdict = if passed { "passed" } else { "FAILED" };
    say(format!("Linux {name} {verdict} in {} s:\n{console}", began.elapsed().as_secs()));
    passed
}
