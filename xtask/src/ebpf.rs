//! Builds the eBPF object. It is kept in the repository, so that only those who change it need this toolchain.

// Depending on that crate would not do: it refuses to build while its object is stale.
#[path = "../../tracer-ebpf/source_hash.rs"]
mod source_hash;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::architecture::Architecture;
use crate::cargo::{self, cargo};
use crate::environments;
use crate::shell::{self, say};

/// Later releases need a newer Rust.
const LINKER_VERSION: &str = "0.10.4";
const SOURCES_IN_A_PREFIX: &str = "lib/rustlib/src/rust/library";
/// rustup waits for ever where its server cannot be reached.
const RUSTUP_SECONDS: &str = "180";

pub fn run(check: bool) -> Result<()> {
    let package = shell::workspace().join("tracer-ebpf");
    let hash_file = package.join("object/source.hash");
    let hash = source_hash::source_hash(&package)?;
    if check {
        let is_current = fs::read_to_string(&hash_file).is_ok_and(|built_from| built_from.trim() == hash);
        ensure!(is_current, "the eBPF object is older than its sources: run `cargo xtask ebpf`");
    }
    for architecture in Architecture::ALL {
        let mut build = cargo_for_programs("build", architecture)?;
        build.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker()?);
        let built = cargo::binary(&cargo::build(&mut build)?, "programs")?;
        if !check {
            fs::write(package.join(format!("object/{}.o", architecture.name)), fs::read(built)?)?;
        }
    }
    say(if check { "the eBPF objects are current, and their sources build" } else { "wrote the eBPF objects" });
    (!check).then(|| fs::write(hash_file, hash + "\n")).transpose()?;
    Ok(())
}

/// A cargo subcommand on the programs, for their own target.
pub fn cargo_for_programs(subcommand: &str, Architecture { name, .. }: Architecture) -> Result<Command> {
    let library = standard_library()?;
    let mut flags =
        vec![format!(r#"--cfg=bpf_target_arch="{name}""#), "-Cdebuginfo=2".into(), "-Clink-arg=--btf".into()];
    // The object names its source files, and should not tell where it was built.
    let mut remap = |from: &Path, to| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    remap(shell::workspace(), "/alloctop");
    remap(&library, "/rust/library");
    cargo::registries().for_each(|registry| remap(&registry, "/crates"));

    let mut cargo = cargo();
    cargo.args([subcommand, "--package=alloctop-ebpf", "--features=programs", "--bin=programs", "--profile=ebpf"]);
    cargo.args(["--target=bpfel-unknown-none", "-Zbuild-std=core"]).env("RUSTC_BOOTSTRAP", "1");
    // In one directory, each architecture's flags would have everything built again.
    cargo.arg("--target-dir").arg(cargo::target_directory()?.join(format!("ebpf-{name}")));
    cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", library).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

/// The sources of `core`, of which there is no build for eBPF.
pub fn standard_library() -> Result<PathBuf> {
    let rustc = |arguments: &[&str]| shell::read(shell::command("rustc").args(arguments));
    let in_toolchain = Path::new(&rustc(&["--print", "sysroot"])?).join(SOURCES_IN_A_PREFIX);
    if in_toolchain.exists() {
        return Ok(in_toolchain);
    }
    let banner = rustc(&["--version"])?;
    let version = banner.split(' ').nth(1).context("rustc does not tell its version")?;
    let prefix = shell::cache()?.join("rust-src");
    let mut installed = fs::read_dir(prefix.join("conda-meta")).into_iter().flatten().flatten();
    let is_cached =
        installed.any(|file| file.file_name().to_string_lossy().starts_with(&format!("rust-src-{version}-")));
    let package = format!("rust-src={version}");
    let fetch = || environments::from_conda_forge(&prefix, &["--no-deps", &package]).is_ok();
    if is_cached || (environments::conda().is_some() && fetch()) {
        return Ok(prefix.join(SOURCES_IN_A_PREFIX));
    }
    add_component("rust-src").map(|()| in_toolchain)
}

pub fn add_component(name: &str) -> Result<()> {
    say(format!("installing {name} with rustup"));
    let installed = shell::run(shell::command("timeout").args([RUSTUP_SECONDS, "rustup", "component", "add", name]));
    installed.with_context(|| format!("cannot install {name}; add it to your Rust toolchain yourself"))
}

/// One on the PATH if it is the right release, else our own, so that the user's is never replaced.
fn linker() -> Result<PathBuf> {
    let is_right = |path: &Path| {
        let banner = shell::read(shell::command(path).arg("--version"));
        banner.is_ok_and(|banner| banner.split_whitespace().any(|word| word == LINKER_VERSION))
    };
    let prefix = shell::cache()?.join("bpf-linker");
    let ours = prefix.join("bin/bpf-linker");
    if let Some(found) = [Path::new("bpf-linker"), &ours].into_iter().find(|path| is_right(path)) {
        return Ok(found.into());
    }
    say(format!("installing bpf-linker {LINKER_VERSION} with cargo, into {}", prefix.display()));
    shell::run(cargo().args(["install", "bpf-linker", "--locked", "--version", LINKER_VERSION, "--root"]).arg(prefix))?;
    Ok(ours)
}
