//! Probe placement on each glibc in `$ALLOCTOP_GLIBCS`.

use std::process::Command;

use alloctop_tests::{Job, Tracer, can_trace, compile, glibcs};

use crate::{C_FLAGS, assert_counts, go};

#[test]
#[ignore = "cargo xtask ml"]
fn every_call_is_counted_on_old_and_new_glibcs() {
    let Some(roots) = glibcs::roots() else { return };
    // Built against the oldest, it runs on all.
    let sysroot = format!("--sysroot={}", roots[0].display());
    let startup = format!("-B{}/usr/lib64", roots[0].display());
    let program = compile("calls.c", &[C_FLAGS, &[&sysroot, &startup, "-DWITHOUT_REALLOCARRAY", "-no-pie"]].concat());
    for root in roots.iter().filter(|_| can_trace()) {
        let loader = glibcs::find(root, "ld-linux-x86-64.so.2");
        let libraries = glibcs::find(root, "libc.so.6").parent().unwrap().to_owned();
        for way in ["family", "threads"] {
            let mut job = Job::ready(Command::new(&loader).arg("--library-path").args([&libraries, &program]).arg(way));
            let tracer = Tracer::attach(job.pid(), &[]);
            let truth = go(&mut job);
            println!("{} {way}", root.display());
            assert_counts(&tracer.stop(), &truth);
        }
    }
}
