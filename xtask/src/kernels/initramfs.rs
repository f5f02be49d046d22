//! A guest's whole file system: busybox, the tests, and what they need, each at its path on this machine.
//!
//! A guest of this machine's architecture borrows that from the machine, and has its programs compiled for it. Any other
//! gets Debian's packages, with a compiler.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::debian;
use super::guests::{Choice, PACKAGES};
use crate::architecture::Architecture;
use crate::shell;
use crate::test::Suite;

const INIT: &str = include_str!("init.sh");
/// busybox lacks these, or some of their options.
const PROGRAMS: [&str; 3] = ["/usr/bin/unshare", "/sbin/ldconfig", "/bin/sh"];
/// Tests load these by name, so no program's own list has them.
const LIBRARIES: [&str; 4] = ["libgcc_s.so.1", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];

pub fn build(architecture: Architecture, suite: &Suite, chosen: &[Choice]) -> Result<PathBuf> {
    let directory = suite.alloctop.with_file_name("guest");
    let own = shell::emptied(directory.join("root"))?;
    let (mut executables, mut list) = (BTreeSet::from([&*suite.alloctop]), String::new());
    for &(name, filter) in chosen {
        let test = suite.get(name)?;
        executables.insert(&test.path);
        list += &format!("{}\n{}\n{filter}\n", test.directory.display(), test.path.display());
        // This also leaves the tests' programs built.
        let passes = !architecture.is_own() || suite.run_one(test, &[filter], &[])?;
        ensure!(passes, "{filter} fails on this machine's own kernel");
    }
    for path in &executables {
        let copy = own.join(path.strip_prefix("/")?);
        fs::create_dir_all(copy.parent().context("an executable is in a directory")?)?;
        shell::run(shell::command(architecture.tool("strip")).arg("--strip-debug").arg(path).arg("-o").arg(copy))?;
    }
    // What cargo tells the tests to use.
    fs::create_dir_all(own.join(suite.alloctop.strip_prefix("/")?).with_file_name("../tmp"))?;
    std::os::unix::fs::symlink(&suite.alloctop, own.join("alloctop"))?;
    fs::write(own.join("tests"), list)?;
    fs::write(own.join("init"), INIT)?;
    fs::set_permissions(own.join("init"), Permissions::from_mode(0o755))?;

    let mut needed = files_under(&shell::workspace().join("tests/programs"));
    let mut packages = PathBuf::from("/dev/null");
    if architecture.is_own() {
        fs::copy(shell::read(shell::command("sh").args(["-c", "command -v busybox"]))?, own.join("busybox"))?;
        needed.extend(programs_and_libraries(&suite.alloctop, &executables)?);
    } else {
        needed.extend(
            ["tests/cases", "tracer-user/trace/tests"].iter().flat_map(|it| files_under(&shell::workspace().join(it))),
        );
        needed.push(shell::workspace().join("tracer-user/Cargo.toml"));
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(PACKAGES);
        packages = shell::cache()?.join(format!("kernels/{}-{fingerprint:x}.cpio", architecture.name));
        (!packages.exists()).then(|| debian::pack(&PACKAGES, architecture, &packages)).transpose()?;
    }
    let mut borrowed = BTreeSet::new();
    for path in needed {
        include(&mut borrowed, &path).with_context(|| format!("a guest needs {}", path.display()))?;
    }
    let names: Vec<_> = borrowed.iter().map(|path| &path.as_os_str().as_bytes()[1..]).collect();
    fs::write(directory.join("borrowed"), names.join(&b'\n'))?;

    // The kernel unpacks one archive after another.
    let script = r#"pack() { cpio --quiet --create --format=newc --owner=0:0 --directory="$1"; }
        { cat "$1" && pack / <borrowed && (cd root && find . -mindepth 1) | pack root; } >initramfs"#;
    shell::script(script, &directory, [packages])?;
    Ok(directory.join("initramfs"))
}

fn programs_and_libraries(alloctop: &Path, executables: &BTreeSet<&Path>) -> Result<Vec<PathBuf>> {
    let mut programs: Vec<PathBuf> = PROGRAMS.iter().map(PathBuf::from).collect();
    programs.extend(files_under(&alloctop.with_file_name("test-programs")));
    for library in LIBRARIES {
        programs.push(shell::read(shell::command("gcc").arg(format!("-print-file-name={library}")))?.into());
    }
    programs.extend(libraries_of(programs.iter().map(AsRef::as_ref).chain(executables.iter().copied()))?);
    Ok(programs)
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
