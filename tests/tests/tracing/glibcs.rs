//! Probe placement on each glibc in `$ALLOCTOP_GLIBCS`.

use std::path::{Path, PathBuf};

use alloctop_tests::{Tracer, can_trace, compile, skip};

use crate::{C_FLAGS, assert_counts, go};

pub fn find(root: &Path, name: &str) -> Option<PathBuf> {
    let directories = ["lib64", "usr/lib64", "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"];
    directories.iter().map(|directory| root.join(directory).join(name)).find(|path| path.exists())
}

#[test]
#[ignore = "cargo xtask ml"]
fn every_call_is_counted_on_old_and_new_glibcs() {
    let Some(glibcs) = std::env::var_os("ALLOCTOP_GLIBCS") else { return skip("it needs ALLOCTOP_GLIBCS") };
    let mut roots: Vec<PathBuf> = std::fs::read_dir(glibcs).unwrap().map(|entry| entry.unwrap().path()).collect();
    roots.sort();
    // Built against the oldest, it runs on all.
    let sysroot = format!("--sysroot={}", roots[0].display());
    let startup = format!("-B{}/usr/lib64", roots[0].display());
    let program = compile("calls.c", &[C_FLAGS, &[&sysroot, &startup, "-DWITHOUT_REALLOCARRAY", "-no-pie"]].concat());
    for root in roots.iter().filter(|_| can_trace()) {
        let loader = find(root, "ld-linux-x86-64.so.2").unwrap();
        let libraries = find(root, "libc.so.6").unwrap().parent().unwrap().to_owned();
        for way in ["family", "threads"] {
            let mut command = std::process::Command::new(&loader);
            let mut job =
                alloctop_tests::Job::ready(command.arg("--library-path").args([&libraries, &program]).arg(way));
            let tracer = Tracer::attach(job.pid(), &[]);
            let truth = go(&mut job);
            println!("{} {way}", root.display());
            assert_counts(&tracer.stop(), &truth);
        }
    }
}
