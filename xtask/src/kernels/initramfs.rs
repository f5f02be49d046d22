//! A guest's whole file system: busybox, the tests, and what they need of this machine, each at its own path.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell;

const INIT: &str = include_str!("init.sh");
/// busybox lacks these, or some of their options.
const PROGRAMS: [&str; 3] = ["/usr/bin/unshare", "/sbin/ldconfig", "/bin/sh"];
/// Tests load these by name, so no program's own list has them.
const LIBRARIES: [&str; 4] = ["libgcc_s.so.1", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];

pub fn build(alloctop: &Path, tests: &Path, filters: &[&str]) -> Result<PathBuf> {
    let directory = alloctop.with_file_name("guest");
    let own = shell::emptied(directory.join("root"))?;
    shell::run(shell::command("strip").arg("--strip-debug").arg(alloctop).arg("-o").arg(own.join("alloctop")))?;
    fs::copy(shell::read(shell::command("sh").args(["-c", "command -v busybox"]))?, own.join("busybox"))?;
    fs::write(own.join("test-command"), [&[&*tests.to_string_lossy()], filters].concat().join("\n") + "\n")?;
    fs::write(own.join("init"), INIT)?;
    fs::set_permissions(own.join("init"), Permissions::from_mode(0o755))?;

    let mut programs: Vec<PathBuf> = PROGRAMS.iter().map(PathBuf::from).chain([tests.to_owned()]).collect();
    programs.extend(files_under(&alloctop.with_file_name("test-programs")));
    for library in LIBRARIES {
        programs.push(shell::read(shell::command("gcc").arg(format!("-print-file-name={library}")))?.into());
    }
    let needed = libraries_of(programs.iter().map(AsRef::as_ref).chain([alloctop]))?;
    let mut borrowed = BTreeSet::new();
    for path in programs.into_iter().chain(needed).chain(files_under(&shell::workspace().join("tests/programs"))) {
        include(&mut borrowed, &path).with_context(|| format!("a guest needs {}", path.display()))?;
    }
    let names: Vec<_> = borrowed.iter().map(|path| &path.as_os_str().as_bytes()[1..]).collect();
    fs::write(directory.join("borrowed"), names.join(&b'\n'))?;

    // The kernel unpacks one archive after another.
    let script = r#"pack() { cpio --quiet --create --format=newc --owner=0:0 --directory="$1"; }
        { pack / <borrowed && (cd root && ls) | pack root; } >initramfs"#;
    shell::run(shell::command("sh").args(["-c", script]).current_dir(&directory))?;
    Ok(directory.join("initramfs"))
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn libraries_of<'a>(programs: impl Iterator<Item = &'a Path>) -> Result<Vec<PathBuf>> {
    // It fails for each one that is static, and goes on.
    let listed = shell::command("ldd").args(programs).output().context("cannot run ldd")?.stdout;
    let listed = String::from_utf8_lossy(&listed);
    let paths = listed.lines().filter(|line| line.starts_with('\t')).flat_map(str::split_whitespace);
    Ok(paths.filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

/// Adds every directory and link on the way too. Returns the path without links.
fn include(all: &mut BTreeSet<PathBuf>, path: &Path) -> Result<PathBuf> {
    let mut reached = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::ParentDir => drop(reached.pop()),
            Component::Normal(name) => {
                let next = reached.join(name);
                all.insert(next.clone());
                let is_link = next.symlink_metadata()?.is_symlink();
                reached = if is_link { include(all, &reached.join(next.read_link()?))? } else { next };
            }
            _ => {}
        }
    }
    Ok(reached)
}
