//! Runs the tests that make up their input under libFuzzer, which steers them by the code that they reach.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::cargo::{self, cargo};
use crate::shell::{self, say};
use crate::tools;

/// Naming the target keeps the flags from build scripts.
const TARGET: &str = "x86_64-unknown-linux-gnu";
const COVERAGE: [&str; 4] = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"];
/// Each test that calls `for_each_case` has this in its name.
const MARK: &str = "fuzzed";
/// An input that takes more is a failure.
const LIMITS: [&str; 2] = ["-timeout=20", "-rss_limit_mb=2048"];

pub fn run(filter: Option<&str>, seconds: u32) -> Result<()> {
    tools::ensure(&tools::FOR_TESTS)?;
    tools::ensure(&[tools::LIBFUZZER])?;
    let library = shell::read(shell::command("sh").args(["-c", tools::FIND_LIBFUZZER]))?;
    let mut flags = vec!["--cfg=guided".to_owned(), "-Cpasses=sancov-module".into()];
    flags.extend(COVERAGE.map(|option| format!("-Cllvm-args=-sanitizer-coverage-{option}")));
    flags.extend([&library, "-lstdc++", "-lm", "-lc"].map(|word| format!("-Clink-arg={word}")));
    let directory = cargo::target_directory()?.join("fuzz");
    let mut build = cargo();
    build.args(["build", "--workspace", "--exclude=xtask", "--exclude=alloctop-tests", "--tests"]);
    build.args(["--target", TARGET, "--target-dir"]).arg(&directory);
    let built = cargo::build(build.env("RUSTFLAGS", flags.join(" ")))?;

    let (mut tried, mut failed) = (0, Vec::new());
    for executable in built.iter().filter(|it| it.is_test) {
        let listed = shell::read(shell::command(&executable.path).args(["--list", MARK]))?;
        let names = listed.lines().filter_map(|line| line.strip_suffix(": test"));
        for name in names.filter(|name| name.contains(filter.unwrap_or_default())) {
            tried += 1;
            if !survives(executable, name, &directory.join("runs").join(name.replace("::", "-")), seconds)? {
                failed.push(name.to_owned());
            }
        }
    }
    ensure!(tried > 0, "no test has both {MARK} and that word in its name");
    ensure!(failed.is_empty(), "the fuzzer broke {}", failed.join(", "));
    Ok(())
}

/// The inputs that were kept are tried first, so a run goes on from the last, and repeats its failure until it is fixed.
fn survives(executable: &cargo::Executable, name: &str, directory: &Path, seconds: u32) -> Result<bool> {
    let (inputs, log) = (directory.join("inputs"), directory.join("log"));
    fs::create_dir_all(&inputs)?;
    let places = format!("-artifact_prefix={0}/\n{0}", inputs.display());
    let flags = format!("-max_total_time={seconds}\n-len_control=0\n-max_len=1024\n{}\n{places}", LIMITS.join("\n"));
    let mut test = shell::command("env");
    test.arg("--block-signal=ALRM").arg(&executable.path).args(["--exact", "--nocapture", name]);
    test.env("ALLOCTOP_LIBFUZZER", flags).current_dir(&executable.directory);
    let output = test.stderr(fs::File::create(&log)?).output().context("cannot run env")?;
    let said = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let done = said.lines().rfind(|line| line.contains("DONE")).filter(|_| output.status.success());
    say(format!("{name}: {}", done.map_or(format!("FAILED; see {}", log.display()), |line| line.replace('\t', " "))));
    Ok(done.is_some())
}
