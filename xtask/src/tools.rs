//! The system's programs that the chores need, and installing the missing ones.

use std::path::Path;
use std::sync::Once;

use anyhow::{Result, ensure};

use crate::shell::{self, say};

pub struct Tool {
    /// Its package on Debian.
    package: &'static str,
    /// A shell command that succeeds if it is there.
    check: &'static str,
}

/// All that the tests run. Nothing here may bring in libc6-dbg, since the tests need a libc without symbols.
pub const FOR_TESTS: [Tool; 21] = [
    Tool { package: "gcc", check: "command -v gcc" },
    Tool { package: "g++", check: "command -v g++" },
    Tool { package: "binutils", check: "command -v strip" },
    Tool { package: "python3", check: "test -x /usr/bin/python3" },
    Tool {
        package: "libpython3-dev",
        check: "ls /usr/lib*/libpython3.*.so.1.0 /usr/lib/*/libpython3.*.so.1.0 2>&- | grep .",
    },
    Tool { package: "util-linux", check: "command -v unshare && command -v setpriv" },
    Tool { package: "sudo", check: "command -v sudo" },
    Tool { package: "libcap2-bin", check: "command -v setcap || test -x /usr/sbin/setcap" },
    Tool { package: "dwz", check: "command -v dwz" },
    Tool { package: "linux-perf", check: "perf --version" },
    Tool { package: "prometheus", check: "command -v prometheus && command -v promtool" },
    Tool { package: "systemd", check: "command -v systemd-analyze" },
    Tool { package: "golang-go", check: "go version" },
    Tool { package: "libjemalloc-dev", check: "test -f $(gcc -print-file-name=libjemalloc.a)" },
    Tool { package: "libgoogle-perftools-dev", check: "test -f $(gcc -print-file-name=libtcmalloc_minimal.a)" },
    Tool { package: "libmimalloc-dev", check: "test -f $(gcc -print-file-name=libmimalloc.so)" },
    Tool { package: "man-db", check: "command -v mandb" },
    Tool { package: "zsh", check: "command -v zsh" },
    Tool { package: "fish", check: "command -v fish" },
    Tool { package: "musl-tools", check: "command -v musl-gcc" },
    Tool {
        package: "chromium",
        check: "command -v chromium || command -v chromium-browser || command -v google-chrome",
    },
];

pub const FOR_KERNELS: [Tool; 2] = [
    Tool { package: "busybox-static", check: "command -v busybox && ! ldd $(command -v busybox)" },
    Tool { package: "cpio", check: "command -v cpio" },
];

pub const FOR_BENCH: [Tool; 2] = [
    Tool { package: "bpftrace", check: "command -v bpftrace" },
    Tool { package: "heaptrack", check: "command -v heaptrack" },
];

pub const FOR_DIST: [Tool; 2] = [
    Tool { package: "libc6-dev", check: "test -f $(cc -print-file-name=libc.a)" },
    Tool { package: "dpkg", check: "command -v dpkg-deb" },
];

pub const FOR_INSTALLS: [Tool; 5] = [
    Tool { package: "gcc", check: "command -v gcc" },
    Tool { package: "git", check: "command -v git" },
    Tool { package: "binutils", check: "command -v readelf" },
    Tool { package: "util-linux", check: "command -v unshare" },
    VENV,
];

pub const FIND_LIBFUZZER: &str =
    "ls /usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer_no_main-x86_64.a | tail -1 | grep .";
pub const LIBFUZZER: Tool = Tool { package: "libclang-rt-dev", check: FIND_LIBFUZZER };

pub const TYPESCRIPT: Tool = Tool { package: "node-typescript", check: "tsc --version" };

pub const VENV: Tool = Tool { package: "python3-venv", check: "python3 -c 'import ensurepip'" };

pub fn ensure(tools: &[Tool]) -> Result<()> {
    let is_missing = |tool: &&Tool| !shell::succeeds(shell::command("sh").args(["-c", tool.check]));
    let missing: Vec<&str> = tools.iter().filter(is_missing).map(|tool| tool.package).collect();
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
