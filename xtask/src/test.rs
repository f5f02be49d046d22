//! Builds the tests as the user, and runs as root only those that trace.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::architecture::Architecture;
use crate::cargo::{self, Executable, cargo};
use crate::shell::{self, say};
use crate::{environments, tools};

const ON_A_GPU: &str = "on_a_gpu";

pub fn everything(filter: Option<&str>) -> Result<()> {
    let suite = Suite::build()?;
    let mut failed = suite.run(filter.as_slice(), &[])?;
    if shell::run(cargo().args(["test", "--workspace", "--doc", "--quiet"]).args(filter)).is_err() {
        failed.push("the examples in the documentation".into());
    }
    verdict(&failed)
}

/// The tests that need an environment are the ignored ones.
pub fn ml(filter: Option<&str>) -> Result<()> {
    let suite = Suite::build()?;
    let variables =
        [assignment("ALLOCTOP_ENVS", environments::for_ml()?), assignment("ALLOCTOP_GLIBCS", environments::glibcs()?)];
    // Each of these jobs fills the machine by itself.
    verdict(
        &suite
            .run(&[&["--ignored", "--test-threads=1", "--skip", ON_A_GPU], filter.as_slice()].concat(), &variables)?,
    )
}

/// The part of [`ml`] that is quick enough for every change.
pub fn jobs() -> Result<()> {
    const MARK: &str = "end_to_end";
    let suite = Suite::build()?;
    for name in ["verdicts", "holders", "tracing"] {
        let listed = shell::read(Command::new(&suite.get(name)?.path).args(["--list", "--ignored"]))?;
        ensure!(listed.contains(MARK), "no test in {name} has {MARK} in its name");
    }
    verdict(&suite.run(&["--ignored", MARK], &[assignment("ALLOCTOP_ENVS", environments::for_jobs()?)])?)
}

pub fn gpu() -> Result<()> {
    ensure!(shell::succeeds(&mut shell::command("nvidia-smi")), "these tests need an NVIDIA GPU and its driver");
    let variables = [assignment("ALLOCTOP_ENVS", environments::for_gpu()?)];
    verdict(&Suite::build()?.run(&["--ignored", "--test-threads=1", ON_A_GPU], &variables)?)
}

fn verdict(failed: &[String]) -> Result<()> {
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    say("no test failed");
    Ok(())
}

/// Whether it belongs to the package of end-to-end tests.
fn traces(test: &Executable) -> bool {
    test.directory.ends_with("tests")
}

pub struct Suite {
    built: Vec<Executable>,
    pub alloctop: PathBuf,
}

impl Suite {
    pub fn build() -> Result<Self> {
        Self::build_for(Architecture::OWN)
    }

    pub fn build_for(architecture: Architecture) -> Result<Self> {
        let mut build = cargo();
        build.args(["build", "--workspace", "--bins", "--tests"]);
        if architecture.is_own() {
            tools::ensure(&tools::FOR_TESTS)?;
        } else {
            architecture.target(build.arg("--exclude=xtask"))?;
        }
        let mut built = cargo::build(&mut build)?;
        let alloctop = cargo::binary(&built, "alloctop")?;
        built.retain(|executable| executable.is_test);
        built.sort_by_key(|test| (traces(test), test.name.clone()));
        Ok(Self { built, alloctop })
    }

    pub fn get(&self, name: &str) -> Result<&Executable> {
        self.built
            .iter()
            .find(|test| test.name == name)
            .with_context(|| format!("cargo did not build the tests in {name}"))
    }

    /// Returns the names of the executables that failed.
    pub fn run(&self, arguments: &[&str], variables: &[OsString]) -> Result<Vec<String>> {
        let mut failed = Vec::new();
        for test in &self.built {
            let has_any = shell::read(Command::new(&test.path).arg("--list").args(arguments))?.contains(": test");
            if has_any && !self.run_one(test, arguments, variables)? {
                failed.push(test.name.clone());
            }
        }
        Ok(failed)
    }

    /// Whether it passes.
    pub fn run_one(&self, test: &Executable, arguments: &[&str], variables: &[OsString]) -> Result<bool> {
        say(format!("testing {}{}", test.name, if traces(test) { ", as root" } else { "" }));
        let mut command = if traces(test) { shell::env_as_root() } else { shell::command("env") };
        // nohup and a shell's background jobs ignore signals that the tests send, and alloctop would inherit that.
        command.arg("--default-signal");
        command.args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"]).args(self.variables());
        let status = command.args(variables).arg(&test.path).args(arguments).current_dir(&test.directory).status()?;
        if traces(test) && !shell::is_root() {
            return_to_owner(&self.alloctop.with_file_name("test-programs"))?;
        }
        Ok(status.success())
    }

    /// Ours, and those of the user's that sudo would drop.
    fn variables(&self) -> Vec<OsString> {
        let is_kept = |name: &str| ["PATH", "CI", "RUST_BACKTRACE"].contains(&name) || name.starts_with("ALLOCTOP");
        let kept = env::vars_os().filter(|(name, _)| is_kept(&name.to_string_lossy()));
        let ours = [assignment("ALLOCTOP", &self.alloctop), assignment("PYTHONDONTWRITEBYTECODE", "1")];
        ours.into_iter().chain(kept.map(|(name, value)| assignment(name, value))).collect()
    }
}

pub fn assignment(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> OsString {
    [name.as_ref(), value.as_ref()].join(OsStr::new("="))
}

/// What root leaves in the target directory would make `cargo clean` fail.
fn return_to_owner(directory: &Path) -> Result<()> {
    let Some(parent) = directory.parent().filter(|_| directory.exists()) else { return Ok(()) };
    let owner = parent.metadata().map(|parent| format!("{}:{}", parent.uid(), parent.gid()))?;
    shell::run(shell::env_as_root().args(["chown", "--recursive", "--no-dereference", &owner]).arg(directory))
}
