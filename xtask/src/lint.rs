//! Formatting and static checks, for Rust, JavaScript and Python.

use anyhow::Result;
use walkdir::{DirEntry, WalkDir};

use crate::architecture::Architecture;
use crate::cargo::cargo;
use crate::shell::{self, say};
use crate::{ebpf, environments, tools};

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

pub fn run() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !shell::succeeds(cargo().args([subcommand, "--version"])) {
            ebpf::add_component(component)?;
        }
    }
    say("rustfmt");
    shell::run(cargo().args(["fmt", "--all", "--check"]))?;
    say("clippy");
    shell::run(cargo().args(["clippy", "--workspace", "--all-targets", "--locked"]).args(DENY_WARNINGS))?;
    say("clippy, on the eBPF programs");
    for architecture in Architecture::ALL {
        shell::run(ebpf::cargo_for_programs("clippy", architecture)?.args(DENY_WARNINGS))?;
    }
    for architecture in Architecture::ALL.into_iter().filter(|it| !it.is_own()) {
        say(format!("clippy, for {}", architecture.name));
        let mut clippy = cargo();
        architecture.target(clippy.args(["clippy", "--workspace", "--exclude=xtask", "--all-targets", "--locked"]))?;
        shell::run(clippy.args(DENY_WARNINGS))?;
    }

    tools::ensure(&[tools::TYPESCRIPT])?;
    say("tsc, on the script of the HTML report");
    shell::run(shell::command("tsc").args(["--project", "tracer-user/src/render/html/page"]))?;

    let tools = environments::for_lint()?;
    say("Kubernetes' schema, on the manifest");
    shell::run(
        shell::command(tools.join("kubernetes-validate")).args(["--strict", "packaging/kubernetes/alloctop.yaml"]),
    )?;
    say("ruff");
    shell::run(shell::command(tools.join("ruff")).args(["check", "--no-cache", "."]))?;
    let files: Vec<_> =
        WalkDir::new(shell::workspace()).min_depth(1).into_iter().filter_entry(is_ours).collect::<Result<_, _>>()?;
    let typed: Vec<_> =
        files.iter().map(DirEntry::path).filter(|path| path.extension() == Some("py".as_ref())).collect();
    if typed.is_empty() {
        say("mypy has nothing to check: all the Python is tests");
        return Ok(());
    }
    say("mypy");
    shell::run(shell::command(tools.join("mypy")).arg("--strict").args(typed))
}

/// Leaves out tests, what was built, and what is hidden or installed.
fn is_ours(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_installed = ["pyvenv.cfg", "conda-meta"].iter().any(|mark| entry.path().join(mark).exists());
    !(name.starts_with('.') || name == "target" || name == "tests" || is_installed)
}
