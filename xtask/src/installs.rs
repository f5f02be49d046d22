//! Installs alloctop in each way that users do, outside the checkout, and has each copy trace a leaking program.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;

use crate::cargo::{self, cargo};
use crate::dist::{self, COMPLETIONS, Packages, VERSION};
use crate::shell::{self, say};
use crate::tools;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Way {
    Git,
    Crates,
    Tarball,
    Deb,
    Wheel,
}

const LIBRARIES: [&str; 3] = ["alloctop-ebpf", "alloctop-core", "alloctop-trace"];
/// With this argument, `obedient.c` leaks three blocks of 4 MiB.
const BLOCKS: &str = "3";
const LEAKED_BYTES: u64 = 12 << 20;
const LEAKING_FUNCTION: &str = "keep_a_block";

pub fn run(ways: &[Way]) -> Result<()> {
    tools::ensure(&tools::FOR_INSTALLS)?;
    let mut packages: Option<Packages> = None;
    for way in Way::value_variants().iter().filter(|way| ways.is_empty() || ways.contains(way)) {
        if packages.is_none() && ![Way::Git, Way::Crates].contains(way) {
            packages = Some(dist::run(crate::architecture::Architecture::OWN)?);
        }
        let name = format!("{way:?}").to_lowercase();
        say(format!("trying the install from the {name}"));
        let directory = tempfile::tempdir()?;
        let (scratch, packages) = (directory.path(), packages.as_ref().context("nothing was packed"));
        let tried = match way {
            Way::Git => from_git(scratch),
            Way::Crates => from_crates(scratch),
            Way::Tarball => from_tarball(scratch, &packages?.tarball),
            Way::Deb => from_deb(scratch, &packages?.deb),
            Way::Wheel => from_wheel(scratch, &packages?.wheel),
        };
        tried.with_context(|| format!("the install from the {name} does not work"))?;
    }
    say("each install traced the leak");
    Ok(())
}

/// The repository is made from the working tree, so that what is not yet committed is tried too.
fn from_git(scratch: &Path) -> Result<()> {
    let repository = shell::emptied(cargo::target_directory()?.join("installs/repository"))?;
    // With fixed dates the same tree is the same commit, which cargo has built before.
    let script = r#"export GIT_DIR="$1" GIT_CONFIG_GLOBAL=/dev/null
        export GIT_AUTHOR_DATE=2020-01-01T00:00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00:00Z
        git init --quiet --bare --initial-branch=main
        git --work-tree=. add --all
        git --work-tree=. -c user.name=xtask -c user.email=xtask@localhost commit --quiet --message=Try"#;
    shell::script(script, shell::workspace(), [&repository])?;
    shell::run(cargo_install(scratch)?.arg(format!("--git=file://{}", repository.display())).arg("alloctop"))?;
    trace_with(scratch, &scratch.join("bin/alloctop"))
}

fn from_crates(scratch: &Path) -> Result<()> {
    let package = ["package", "--locked", "--allow-dirty", "--no-verify", "--package=alloctop"];
    shell::run(cargo().args(package).args(LIBRARIES.map(|name| format!("--package={name}"))))?;
    for name in LIBRARIES.into_iter().chain(["alloctop"]) {
        let archive = cargo::target_directory()?.join(format!("package/{name}-{VERSION}.crate"));
        let unpack = r#"mkdir "$2"; tar -xmf "$1" -C "$2" --strip-components=1"#;
        shell::script(unpack, scratch, [&archive, Path::new(name)])?;
        expect_files(&scratch.join(name), ["LICENSE-MIT", "LICENSE-APACHE", "README.md"])?;
    }
    // These stand in for their copies in the registry, and the lock file learns of that alone.
    let patches = LIBRARIES.map(|name| format!("--config=patch.crates-io.{name}.path={:?}", scratch.join(name)));
    let update = ["update", "--quiet", "--workspace"];
    shell::run(cargo().current_dir(scratch.join("alloctop")).args(update).args(&patches))?;
    shell::run(cargo_install(scratch)?.arg("--path=alloctop").args(&patches))?;
    trace_with(scratch, &scratch.join("bin/alloctop"))
}

/// On stable Rust, with every eBPF tool broken. Nothing is optimised, and both installs share what they build.
fn cargo_install(scratch: &Path) -> Result<Command> {
    let version = shell::read(shell::command("rustc").current_dir(scratch).arg("--version"))?;
    ensure!(!version.contains("nightly"), "this must be tried with stable Rust, not {version}");
    let script = "mkdir broken; for tool in bpf-linker clang llc bpftool; do ln -s /bin/false broken/$tool; done";
    shell::script(script, scratch, [""; 0])?;
    let built = cargo::target_directory()?.join("installs");
    // cargo can take our crates from an earlier tree for these.
    shell::script(r#"rm -rf "$1"/debug/.fingerprint/alloctop-*"#, scratch, [&built])?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([scratch.join("broken")].into_iter().chain(env::split_paths(&path)))?;
    let mut install = cargo();
    install.current_dir(scratch).env("PATH", path).env_remove("RUSTC_BOOTSTRAP").env("CARGO_INCREMENTAL", "0");
    install.args(["install", "--quiet", "--locked", "--debug", "--root=.", "--target-dir"]).arg(built);
    for profile in ["profile.dev", r#"profile.dev.package."*""#] {
        install.args(["opt-level=0", "debug=false"].map(|setting| format!("--config={profile}.{setting}")));
    }
    Ok(install)
}

/// The binary alone is copied into a root that has no C library, and runs there as if under sudo.
fn from_tarball(scratch: &Path, tarball: &Path) -> Result<()> {
    let script = r#"tar -xf "$1" --strip-components=1
        mkdir -m 755 root root/proc root/sys root/etc
        cp bin/alloctop root
        echo 'ann:x:61234:61234::/:/none' >root/etc/passwd
        echo 'lab:x:61235:ann' >root/etc/group
        echo 'passwd: sss files' >root/etc/nsswitch.conf"#;
    shell::script(script, scratch, [tarball])?;
    expect_manuals(scratch, "alloctop-report.1", COMPLETIONS.map(|(_, path)| path))?;
    let binary = fs::read(scratch.join("bin/alloctop"))?;
    let has_nss = binary.windows(b"libnss_".len()).any(|bytes| bytes == b"libnss_");
    ensure!(!has_nss, "it would load the host's NSS modules: something calls getpwuid, getaddrinfo or the like");

    // Only the user's further group may run the program.
    compile_leaker(&scratch.join("root/leaker"), &["-static"])?;
    let enter = r#"chown 0:61235 root/leaker; chmod 750 root/leaker
        mount -t proc proc root/proc; mount -t sysfs -o ro sysfs root/sys
        SUDO_UID=61234 exec chroot root /alloctop "$@""#;
    let alloctop = ["unshare", "--mount", "--pid", "--fork", "sh", "-ec", enter, "sh"];
    expect_leak(scratch, Path::new("/leaker"), &alloctop)
}

/// It is installed into a root of its own, so the machine is left as it was.
fn from_deb(scratch: &Path, deb: &Path) -> Result<()> {
    let root = scratch.join("root");
    shell::script("mkdir -p root/var/lib/dpkg/updates; touch root/var/lib/dpkg/status", scratch, [""; 0])?;
    let dpkg = |arguments: [OsString; 2]| {
        let options = ["--force-not-root", "--force-bad-path", "--log=/dev/null"];
        shell::read(shell::command("dpkg").arg(format!("--root={}", root.display())).args(options).args(arguments))
    };
    dpkg(["--install".into(), deb.into()])?;
    let changed = dpkg(["--verify".into(), "alloctop".into()])?;
    ensure!(changed.is_empty(), "its checksums are wrong: {changed}");
    expect_files(&root, ["lib/systemd/system/alloctop.service", "usr/share/doc/alloctop/copyright"])?;
    expect_manuals(&root.join("usr"), "alloctop-report.1.gz", ["zsh/vendor-completions/_alloctop"])?;
    trace_with(scratch, &root.join("usr/bin/alloctop"))?;
    dpkg(["--purge".into(), "alloctop".into()])?;
    ensure!(!root.join("usr").exists(), "purging it leaves files behind");
    Ok(())
}

fn from_wheel(scratch: &Path, wheel: &Path) -> Result<()> {
    // The last line asks pip whether it would take the wheel on CentOS 7, with glibc 2.17 and Python 3.6.
    let script = r#"python3 -m venv env
        pip="env/bin/pip --quiet --disable-pip-version-check install --no-index"
        $pip "$1"
        $pip --platform manylinux2014_x86_64 --python-version 3.6 --only-binary :all: --target old "$1""#;
    shell::script(script, scratch, [wheel])?;
    expect_manuals(&scratch.join("env"), "alloctop-report.1", COMPLETIONS.map(|(_, path)| path))?;
    let installed = scratch.join("env/bin/alloctop");
    let headers = shell::read(shell::command("readelf").args(["--program-headers", "--dynamic"]).arg(&installed))?;
    ensure!(!headers.contains("INTERP") && !headers.contains("NEEDED"), "its binary is not static");
    trace_with(scratch, &installed)
}

fn expect_files<'a>(directory: &Path, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    for path in names.into_iter().map(|name| directory.join(name)) {
        ensure!(path.metadata().is_ok_and(|file| file.len() > 0), "{} is missing or empty", path.display());
    }
    Ok(())
}

fn expect_manuals<'a>(prefix: &Path, page: &str, completions: impl IntoIterator<Item = &'a str>) -> Result<()> {
    expect_files(&prefix.join("share/man/man1"), [page])?;
    expect_files(&prefix.join("share/doc/alloctop"), ["LICENSE-MIT", "LICENSE-APACHE", "LICENSE-THIRD-PARTY"])?;
    expect_files(&prefix.join("share"), completions)
}

fn compile_leaker(path: &Path, flags: &[&str]) -> Result<PathBuf> {
    shell::run(shell::command("gcc").args(["-g", "tests/programs/obedient.c", "-o"]).arg(path).args(flags))?;
    Ok(path.into())
}

fn trace_with(scratch: &Path, installed: &Path) -> Result<()> {
    expect_leak(scratch, &compile_leaker(&scratch.join("leaker"), &[])?, &[installed])
}

/// The main job: both reports must name the leaking line, with its bytes.
fn expect_leak(scratch: &Path, leaker: &Path, alloctop: &[impl AsRef<OsStr>]) -> Result<()> {
    let trace = |flag| {
        let mut root = shell::env_as_root();
        root.args(["-u", "SUDO_UID", "-u", "SUDO_GID"]).current_dir(scratch).stdin(Stdio::null());
        shell::read(root.args(alloctop).args(["--mode=exact", "--full", flag, "--"]).arg(leaker).arg(BLOCKS))
    };
    let text = trace("--batch")?;
    ensure!(text.contains("12.0 MiB live in 3 blocks") && text.contains("obedient.c:"), "it misses the leak:\n{text}");
    let report: Value = serde_json::from_str(&trace("--json=-")?)?;
    let sites = report["sites"].as_array().context("the report has no sites")?.iter();
    let leaks = sites.filter(|site| site["kind"] == "malloc" && site["lead"]["function"] == LEAKING_FUNCTION);
    let live: u64 = leaks.filter_map(|site| site["live_bytes"].as_u64()).sum();
    ensure!(live == LEAKED_BYTES, "it finds {live} bytes in {LEAKING_FUNCTION}, and not {LEAKED_BYTES}");
    Ok(())
}
