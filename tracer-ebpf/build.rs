//! Refuses to build against an eBPF object that is older than its sources.

mod source_hash;

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=object");
    println!("cargo::rustc-check-cfg=cfg(bpf_target_arch, values(any()))");
    let building_the_object = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "bpf");
    let built_from = fs::read_to_string("object/source.hash").unwrap_or_default();
    if !building_the_object && built_from.trim() != source_hash::source_hash(Path::new("."))? {
        println!("cargo::error=the eBPF object is older than its sources: run `cargo xtask ebpf`");
    }
    Ok(())
}
