//! The machine's QEMU, or else Debian's, unpacked in the cache.
//!
//! It is never installed: apt would remove a newer qemu-utils to make room for it.

use std::ffi::OsString;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::shell::{self, say};
use crate::test::assignment;
use crate::tools;

const PROGRAM: &str = "qemu-system-x86_64";
const LIBRARIES: [&str; 2] = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];

/// The words that start it.
pub fn command_line() -> Result<Vec<OsString>> {
    if shell::is_installed(PROGRAM) {
        return Ok(vec![PROGRAM.into()]);
    }
    let root = shell::cache()?.join("qemu");
    if !root.exists() {
        unpack(&root)?;
    }
    // It finds its modules and firmware by its own path.
    let libraries = env::join_paths(LIBRARIES.map(|directory| root.join(directory)))?;
    Ok(vec!["env".into(), assignment("LD_LIBRARY_PATH", libraries), root.join("usr/bin").join(PROGRAM).into()])
}

/// With each package that it needs and the machine lacks.
fn unpack(root: &Path) -> Result<()> {
    ensure!(shell::is_installed("apt-get"), "install your system's package for {PROGRAM}, and run this again");
    tools::update_lists();
    say(format!("fetching QEMU with apt-get, into {}", root.display()));
    let scratch = shell::emptied(root.with_file_name("unpacking-qemu"))?;
    let script = r#"
        apt-get --simulate install --no-install-recommends qemu-system-x86 >plan
        apt-get -qq download $(awk '$1 == "Inst" { print $2 }' plan)
        for package in *.deb; do dpkg-deb --extract "$package" root; done
        mv root "$1""#;
    shell::script(script, &scratch, [root])?;
    Ok(fs::remove_dir_all(scratch)?)
}
