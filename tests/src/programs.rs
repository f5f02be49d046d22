//! Where the programs under test are.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// `target/debug`, or its like: test executables are in its `deps`.
fn profile_directory() -> PathBuf {
    let executable = env::current_exe().expect("the test's own path");
    executable.ancestors().nth(2).expect("a test runs from the target directory").into()
}

/// Debian's, by name and file.
pub const ALLOCATORS: [(&str, &str); 3] =
    [("jemalloc", "libjemalloc.so.2"), ("mimalloc", "libmimalloc.so.2"), ("tcmalloc", "libtcmalloc_minimal.so.4")];

/// Each has an environment of its name, after `py`. Those with a `t` are free-threaded.
pub const PYTHONS: [&str; 8] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.13t", "3.14t"];

/// `$ALLOCTOP`, else the binary that was built with the same profile as the test.
pub fn alloctop_path() -> PathBuf {
    let path = env::var_os("ALLOCTOP").map_or_else(|| profile_directory().join("alloctop"), PathBuf::from);
    assert!(path.exists(), "{} is missing: run `cargo xtask test`, or `cargo build` first", path.display());
    path
}

/// A command for the binary. It behaves the same whether or not sudo started the tests.
pub fn alloctop() -> Command {
    let mut command = Command::new(alloctop_path());
    command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER");
    command
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A file in `tests/programs`.
pub fn program(name: &str) -> PathBuf {
    in_repository("tests/programs").join(name)
}

/// One of the system's, such as `libjemalloc.so.2`.
pub fn library(name: &str) -> PathBuf {
    let paths = [
        &format!("/usr/lib/{0}-linux-gnu", env::consts::ARCH),
        &format!("/lib/{0}-linux-gnu", env::consts::ARCH),
        "/usr/lib64",
        "/usr/lib",
    ]
    .map(|directory| Path::new(directory).join(name));
    let found = paths.into_iter().find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is missing: `cargo xtask test` installs it"))
}

/// A file in `tests/cases`.
pub fn case(name: &str) -> PathBuf {
    in_repository("tests/cases").join(name)
}

/// The interpreter of an environment that `cargo xtask ml` makes, such as `torch` or `py3.12`. Without one, the test
/// has been reported as skipped.
pub fn python(environment: &str) -> Option<PathBuf> {
    let path = env::var_os("ALLOCTOP_ENVS").map(|envs| Path::new(&envs).join(environment).join("bin/python"));
    let path = path.filter(|path| path.exists());
    if path.is_none() {
        crate::skip(&format!("it needs the environment {environment}; `cargo xtask ml` makes it"));
    }
    path
}

/// Builds a C or C++ file of `tests/programs`, unless that was done before with the same source, headers and flags.
/// The flags come last, so they may name libraries. The result is named like its source, without the extension.
pub fn compile(name: &str, flags: &[&str]) -> PathBuf {
    compile_with(if name.ends_with(".c") { "gcc" } else { "g++" }, name, flags)
}

pub fn compile_with(compiler: &str, name: &str, flags: &[&str]) -> PathBuf {
    let (source, recipe) = (program(name), [&[compiler], flags].concat());
    let directory = profile_directory().join("test-programs").join(format!("{:016x}", fingerprint(&source, &recipe)));
    let built = directory.join(source.file_stem().expect("a file name"));
    if !built.exists() {
        fs::create_dir_all(&directory).expect("a directory for built programs");
        let scratch = tempfile::tempdir_in(&directory).expect("a scratch directory");
        let fresh = scratch.path().join("program");
        output_of(Command::new(compiler).arg(&source).arg("-o").arg(&fresh).args(flags));
        // Where two tests race, the first one's file stays: replacing it would delete a running program.
        let _ = fs::hard_link(fresh, &built);
    }
    built
}

pub fn obedient() -> PathBuf {
    compile("obedient.c", &["-g"])
}

/// The build of `tests/cases/native.c`.
pub fn native_cases() -> PathBuf {
    compile("../cases/native.c", &["-g", "-O1", "-fno-builtin", "-fno-inline", "-pthread"])
}

fn fingerprint(source: &Path, flags: &[&str]) -> u64 {
    let mut inputs = crate::files_in(source.parent().expect("a directory"));
    inputs.retain(|path| path == source || path.extension().is_some_and(|end| end == "h" || end == "hpp"));
    let mut hasher = DefaultHasher::new();
    (source, flags).hash(&mut hasher);
    inputs.iter().for_each(|path| fs::read(path).expect("a readable source").hash(&mut hasher));
    hasher.finish()
}

/// Whether a program is on the PATH. If not, the test has been reported as skipped.
pub fn has(program: &str) -> bool {
    let found = Command::new("sh").args(["-c", "command -v $0", program]).output().is_ok_and(|it| it.status.success());
    if !found {
        crate::skip(&format!("it needs {program}; `cargo xtask test` installs it"));
    }
    found
}

/// What it prints on both streams, if it succeeds.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {said}");
    said
}

/// What it prints on stdout, if it succeeds.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).expect("text")
}

/// It must exit with this code, and say these words on stderr.
#[track_caller]
pub fn assert_fails(command: &mut Command, code: i32, words: &str) -> std::process::Output {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && said.contains(words), "{command:?}, {}: {said}", output.status);
    output
}
