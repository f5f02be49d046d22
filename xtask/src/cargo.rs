//! Asking cargo to build, and learning what it built.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell;

pub fn cargo() -> Command {
    without_our_variables(shell::command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into())))
}

/// For cargo, or a program that runs it.
pub fn without_our_variables(mut cargo: Command) -> Command {
    // `cargo run` describes xtask in these. Build scripts that watch them would rebuild at every plain `cargo build`.
    let describes_us = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| describes_us(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    cargo
}

pub fn target_directory() -> Result<PathBuf> {
    let metadata = shell::read(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("cargo does not tell its target directory")?.into())
}

/// The directories that hold the sources of downloaded crates.
pub fn registries() -> impl Iterator<Item = PathBuf> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = cargo_home.and_then(|home| fs::read_dir(home.join("registry/src")).ok());
    registries.into_iter().flatten().flatten().map(|registry| registry.path())
}

pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    /// Of its package.
    pub directory: PathBuf,
    pub is_test: bool,
}

/// Runs a cargo command that builds, and lists the executables among its results.
pub fn build(cargo: &mut Command) -> Result<Vec<Executable>> {
    let messages = shell::read(cargo.arg("--message-format=json-render-diagnostics"))?;
    let executable = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(Executable {
            name: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            directory: PathBuf::from(message["manifest_path"].as_str()?).parent()?.into(),
            is_test: message["profile"]["test"].as_bool()?,
        })
    };
    Ok(messages.lines().filter_map(executable).collect())
}

pub fn binary(built: &[Executable], name: &str) -> Result<PathBuf> {
    let found = built.iter().find(|executable| executable.name == name && !executable.is_test);
    Ok(found.with_context(|| format!("cargo did not build {name}"))?.path.clone())
}
