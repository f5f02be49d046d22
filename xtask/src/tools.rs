//! The system's programs that the chores need, and installing the missing ones.

use std::path::Path;
use std::sync::Once;

use anyhow::{Result, ensure};

use crate::shell::{self, say};

/// Its package on Debian, and a shell command that succeeds if it is there.
pub struct Tool(pub &'static str, pub &'static str);

/// All that the tests run. Nothing here may bring in libc6-dbg, since the tests need a libc without symbols.
pub const FOR_TESTS: [Tool; 24] = [
    Tool("gcc", "command -v gcc"),
    Tool("g++", "command -v g++"),
    Tool("binutils", "command -v strip"),
    Tool("python3", "test -x /usr/bin/python3"),
    Tool("libpython3-dev", "ls /usr/lib*/libpython3.*.so.1.0 /usr/lib/*/libpython3.*.so.1.0 2>&- | grep ."),
    Tool("util-linux", "command -v unshare && command -v setpriv"),
    Tool("sudo", "command -v sudo"),
    Tool("libcap2-bin", "command -v setcap || test -x /usr/sbin/setcap"),
    Tool("dwz", "command -v dwz"),
    Tool("time", "test -x /usr/bin/time"),
    Tool("linux-perf", "perf --version"),
    Tool("prometheus", "command -v prometheus && command -v promtool"),
    Tool("systemd", "command -v systemd-analyze"),
    Tool("golang-go", "go version"),
    Tool("libjemalloc-dev", r#"test -f "$(gcc -print-file-name=libjemalloc.a)""#),
    Tool("libgoogle-perftools-dev", r#"test -f "$(gcc -print-file-name=libtcmalloc_minimal.a)""#),
    Tool("libmimalloc-dev", r#"test -f "$(gcc -print-file-name=libmimalloc.so)""#),
    Tool("man-db", "command -v mandb"),
    Tool("zsh", "command -v zsh"),
    Tool("fish", "command -v fish"),
    Tool("squashfuse", "command -v squashfuse"),
    Tool("squashfs-tools", "command -v mksquashfs"),
    Tool("musl-tools", "command -v musl-gcc"),
    Tool("chromium", "command -v chromium || command -v chromium-browser || command -v google-chrome"),
];

pub const FOR_KERNELS: [Tool; 2] =
    [Tool("busybox-static", "command -v busybox && ! ldd $(command -v busybox)"), Tool("cpio", "command -v cpio")];

pub const FOR_BENCH: [Tool; 2] = [Tool("bpftrace", "command -v bpftrace"), Tool("heaptrack", "command -v heaptrack")];

pub const FOR_DIST: [Tool; 2] =
    [Tool("libc6-dev", r#"test -f "$(cc -print-file-name=libc.a)""#), Tool("dpkg", "command -v dpkg-deb")];

pub const FOR_INSTALLS: [Tool; 5] = [
    Tool("gcc", "command -v gcc"),
    Tool("git", "command -v git"),
    Tool("binutils", "command -v readelf"),
    Tool("util-linux", "command -v unshare"),
    VENV,
];

pub const FIND_LIBFUZZER: &str =
    "ls /usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer_no_main-x86_64.a | tail -1 | grep .";
pub const LIBFUZZER: Tool = Tool("libclang-rt-dev", FIND_LIBFUZZER);

pub const TYPESCRIPT: Tool = Tool("node-typescript", "tsc --version");

pub const VENV: Tool = Tool("python3-venv", "python3 -c 'import ensurepip'");

pub fn ensure(tools: &[Tool]) -> Result<()> {
    let is_missing = |Tool(_, check): &&Tool| !shell::succeeds(shell::command("sh").args(["-c", check]));
    let missing: Vec<&str> = tools.iter().filter(is_missing).map(|&Tool(package, _)| package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(", ");
    ensure!(shell::is_installed("apt-get"), "install your system's packages for these, and run this again: {names}");
    say(format!("installing {names} with apt-get, as root"));
    update_lists();
    for package in missing {
        // Ubuntu ships perf with each kernel.
        let is_known = shell::succeeds(shell::command("apt-cache").args(["show", package]));
        let package = match package {
            "linux-perf" if !is_known => format!("linux-tools-{}", shell::read(shell::command("uname").arg("-r"))?),
            _ => package.into(),
        };
        apt_get(&["install", "--no-install-recommends", "--no-upgrade", "--no-remove", &package])?;
        // Debian starts it as a service on every address, and the tests start their own.
        if package == "prometheus" && Path::new("/run/systemd/system").exists() {
            shell::run(shell::env_as_root().args(["systemctl", "disable", "--now", "prometheus"]))?;
        }
    }
    Ok(())
}

/// One unreachable source need not matter; if it does, the next step says so.
pub fn update_lists() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| drop(apt_get(&["update"])));
}

fn apt_get(arguments: &[&str]) -> Result<()> {
    shell::run(shell::env_as_root().args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(arguments))
}
