//! Debian's packages of any release and architecture, unpacked in the cache and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::architecture::Architecture;
use crate::shell::{self, say};
use crate::tools;

pub const BOOKWORM: &[&str] = &["bookworm", "bookworm-security"];
pub const BULLSEYE: &[&str] = &["bullseye"];

/// An apt with lists of its own and nothing installed, on the machine's own mirrors.
struct Apt(PathBuf);

impl Apt {
    fn new(suites: &[&str], Architecture { debian, .. }: Architecture) -> Result<Self> {
        ensure!(shell::is_installed("apt-get"), "a guest's kernel and programs come from Debian, through apt-get");
        tools::update_lists();
        let source = |suite: &&str| {
            let label = if suite.ends_with("-security") { "Label: Debian-Security" } else { "Label: Debian" };
            let mirrors = shell::read(shell::command("apt-get").args(["indextargets", "--format=$(REPO_URI)", label]))?;
            let mirror = mirrors.lines().next().with_context(|| format!("apt has no source with the {label}"))?;
            Ok(format!("deb {mirror} {suite} main\n"))
        };
        let directory = shell::emptied(shell::cache()?.join("apt"))?;
        fs::write(directory.join("sources.list"), suites.iter().map(source).collect::<Result<String>>()?)?;
        let script = r#"mkdir -p lists/partial archives/partial && touch status && cat >apt.conf <<END
            Dir::State "$PWD"; Dir::State::status "$PWD/status"; Dir::Cache "$PWD";
            Dir::Etc::sourcelist "$PWD/sources.list"; Dir::Etc::sourceparts "-";
            APT::Architecture "$1"; APT::Architectures { "$1"; }; APT::Sandbox::User "root"; Acquire::Languages "none";
END
            apt-get -qq --config-file apt.conf update"#;
        shell::script(script, &directory, [debian]).map(|()| Self(directory))
    }

    fn command(&self, program: &str) -> Command {
        let mut command = shell::command(program);
        command.current_dir(&self.0).args(["--config-file", "apt.conf"]);
        command
    }
}

impl Drop for Apt {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// The newest kernel whose package matches a pattern, or the one that was fetched before under this name.
pub fn kernel(name: &str, pattern: &str, suites: &[&str], architecture: Architecture) -> Result<PathBuf> {
    let image = shell::cache()?.join("kernels").join(format!("vmlinuz-{name}"));
    if image.exists() {
        return Ok(image);
    }
    let elsewhere = || format!("cannot fetch Linux {name}; put one that has BTF at {}", image.display());
    let apt = Apt::new(suites, architecture).with_context(elsewhere)?;
    let found = shell::read(apt.command("apt-cache").args(["search", "--names-only", pattern]))?;
    let package = newest(&found).with_context(elsewhere)?;
    say(format!("fetching {package} with apt-get, as {}", image.display()));
    shell::run(apt.command("apt-get").args(["-qq", "download", package]))?;
    let script = r#"dpkg-deb --fsys-tarfile *.deb | tar -x ./boot && install -D -m 644 boot/vmlinuz-* "$1""#;
    shell::script(script, &apt.0, [&image]).map(|()| image)
}

/// Packs these packages, with all that they need, as an initramfs.
pub fn pack(packages: &[&str], architecture: Architecture, archive: &Path) -> Result<()> {
    say(format!("fetching Debian's {} for {}, into {}", packages.join(", "), architecture.name, archive.display()));
    let apt = Apt::new(BOOKWORM, architecture)?;
    let download = ["-qq", "--yes", "install", "--download-only", "--no-install-recommends"];
    shell::run(apt.command("apt-get").args(download).args(packages))?;
    let script = r#"for package in archives/*.deb; do dpkg-deb --extract "$package" root; done
        rm -rf root/usr/share/doc root/usr/share/locale root/usr/share/man
        /usr/bin/python3 -m compileall -qq -s root -p / root/usr/lib/python3.* || true
        mv root/bin/busybox root/busybox
        (cd root && find . | cpio --quiet --create --format=newc --owner=0:0) >packed
        mv packed "$1""#;
    shell::script(script, &apt.0, [archive])
}

fn newest(search_results: &str) -> Option<&str> {
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|it: char| !it.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    search_results.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers)
}
