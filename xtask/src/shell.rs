//! Running other programs, and the places that they work in.

use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn say(message: impl Display) {
    eprintln!("xtask: {message}");
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

/// Where downloads and environments are kept between runs.
pub fn cache() -> Result<PathBuf> {
    let usual = || Some(env::home_dir()?.join(".cache/alloctop-dev"));
    let cache = env::var_os("ALLOCTOP_CACHE").map(PathBuf::from).or_else(usual);
    Ok(std::path::absolute(cache.context("there is no home directory: set ALLOCTOP_CACHE")?)?)
}

pub fn is_root() -> bool {
    // SAFETY: this call takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// A command that runs in the workspace.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace());
    command
}

/// `env`, as root. sudo drops variables, so they go among its arguments, before the program.
pub fn env_as_root() -> Command {
    let mut root = command(if is_root() { "env" } else { "sudo" });
    if !is_root() {
        root.args(["--", "env"]);
    }
    root
}

pub fn is_installed(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|directory| directory.join(program).is_file())
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "`{}` failed ({status})", spelt(command));
    Ok(())
}

/// Runs lines of `sh` in a directory, up to the first that fails.
pub fn script(lines: &str, directory: &Path, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<()> {
    run(command("sh").args(["-euc", lines, "sh"]).args(arguments).current_dir(directory))
}

/// Makes the directory anew.
pub fn emptied(directory: PathBuf) -> Result<PathBuf> {
    let _ = std::fs::remove_dir_all(&directory);
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot make {}", directory.display()))?;
    Ok(directory)
}

/// What it prints on stdout.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "`{}` failed ({})", spelt(command), output.status);
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// Runs it in silence.
pub fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

fn spelt(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
