//! The machine's QEMU, or else Debian's, unpacked in the cache.
//!
//! It is never installed: apt would remove a newer qemu-utils to make room for it.

use std::ffi::OsString;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::architecture::Architecture;
use crate::shell::{self, say};
use crate::test::assignment;
use crate::tools;

pub struct Emulator {
    /// Those that start it, and describe its machine.
    pub words: Vec<OsString>,
    pub console: &'static str,
}

pub fn command_line(architecture: Architecture) -> Result<Emulator> {
    let (package, machine, console): (_, &[&str], _) = match architecture.name {
        // It signs return addresses, in the way that is quickest to emulate.
        "aarch64" => ("qemu-system-arm", &["-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off"], "ttyAMA0"),
        _ => ("qemu-system-x86", &[], "ttyS0"),
    };
    let (program, root) = (format!("qemu-system-{}", architecture.name), shell::cache()?.join(package));
    let mut words = vec![program.clone().into()];
    if !shell::is_installed(&program) {
        (!root.exists()).then(|| unpack(package, &root)).transpose()?;
        // It finds its modules and firmware by its own path.
        let libraries =
            ["usr/lib", "lib"].map(|it| root.join(it).join(format!("{}-linux-gnu", Architecture::OWN.name)));
        let path = assignment("LD_LIBRARY_PATH", env::join_paths(libraries)?);
        words = vec!["env".into(), path, root.join("usr/bin").join(program).into()];
    }
    words.extend(machine.iter().map(OsString::from));
    Ok(Emulator { words, console })
}

/// With each package that it needs and the machine lacks.
fn unpack(package: &str, root: &Path) -> Result<()> {
    ensure!(shell::is_installed("apt-get"), "install your system's {package}, and run this again");
    tools::update_lists();
    say(format!("fetching QEMU with apt-get, into {}", root.display()));
    let scratch = shell::emptied(root.with_file_name("unpacking-qemu"))?;
    let script = r#"
        apt-get --simulate install --no-install-recommends "$2" >plan
        apt-get -qq download $(awk '$1 == "Inst" { print $2 }' plan)
        for package in *.deb; do dpkg-deb --extract "$package" root; done
        mv root "$1""#;
    shell::script(script, &scratch, [root.as_os_str(), package.as_ref()])?;
    Ok(fs::remove_dir_all(scratch)?)
}
