//! Keeps a test's probes away from the rest of the machine.
//!
//! A probe on a whole file reaches every process that maps that file, whatever its namespace. So a test that sets one
//! runs where each such file is a copy that nothing else uses, and where no other process can be seen.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

/// Set inside; names a file that the test creates once it has passed.
const PROOF: &str = "ALLOCTOP_TEST_ISOLATED";
const LIBRARIES: [&str; 6] = ["libc.so", "ld-linux", "libstdc++.so", "libjemalloc", "libtcmalloc", "libmimalloc"];

/// Runs the calling test again in pid and mount namespaces of its own, where the C and C++ libraries, the loader and
/// the system's allocators are private copies, and calls `test` there. It must be the whole body of the test.
pub fn isolated(test: impl FnOnce()) {
    isolated_with(&[], test);
}

/// Like [`isolated`], with private copies of further files.
pub fn isolated_with(files: &[PathBuf], test: impl FnOnce()) {
    if let Some(proof) = env::var_os(PROOF) {
        test();
        return fs::write(proof, "").expect("the proof is writable");
    }
    if !crate::can_trace() {
        return;
    }
    let directory = tempfile::tempdir().expect("a directory for the copies");
    let proof = directory.path().join("passed");
    let mut command = again_in_isolation(directory.path(), files);
    command.env(PROOF, &proof);
    command.args(["--exact", "--include-ignored", "--nocapture", std::thread::current().name().expect("a test")]);
    let output = command.output().expect("a mount namespace, and unshare from util-linux");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && proof.exists(), "in its own namespaces, the test failed:\n{said}");
    if let Some(skipped) = said.lines().find_map(|line| line.split_once("SKIPPED ")) {
        crate::skip(skipped.1);
    }
}

/// A command that runs this executable in those namespaces. The copies are kept in `directory`.
pub fn again_in_isolation(directory: &Path, files: &[PathBuf]) -> Command {
    let mounts = copy_into(directory, system_libraries().iter().chain(files));
    let mut command = Command::new("unshare");
    // The shell stays as pid 1, to reap orphans.
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", r#""$@"; exit"#, "init"]);
    command.arg(env::current_exe().expect("the test's own path"));
    // SAFETY: the closure makes system calls only, on strings that were built before the fork.
    unsafe { command.pre_exec(move || enter_mount_namespace(&mounts)) };
    command
}

fn system_libraries() -> Vec<PathBuf> {
    let cache = crate::output_of(Command::new("/sbin/ldconfig").arg("-p"));
    let wanted = cache.lines().filter(|line| LIBRARIES.iter().any(|name| line.trim_start().starts_with(name)));
    let paths: Vec<PathBuf> = wanted.filter_map(|line| Some(line.split_once(" => ")?.1.into())).collect();
    assert!(paths.iter().any(|path| path.ends_with("libc.so.6")), "ldconfig does not list libc");
    paths
}

/// Returns each copy with the file that it is to cover.
fn copy_into<'a>(directory: &Path, files: impl Iterator<Item = &'a PathBuf>) -> Vec<(CString, CString)> {
    let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes()).expect("a path has no NUL");
    let originals: BTreeSet<PathBuf> = files.map(|file| file.canonicalize().expect("a file to copy")).collect();
    let copy = |(number, original): (usize, &PathBuf)| {
        let copy = directory.join(number.to_string());
        fs::copy(original, &copy).expect("room for a copy");
        (c_path(&copy), c_path(original))
    };
    originals.iter().enumerate().map(copy).collect()
}

fn enter_mount_namespace(mounts: &[(CString, CString)]) -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    let mount = |source: &CStr, target: &CStr, flags| mount(Some(source), target, None::<&str>, flags, None::<&str>);
    mount(c"none", c"/", MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    Ok(mounts.iter().try_for_each(|(copy, original)| mount(copy, original, MsFlags::MS_BIND))?)
}
