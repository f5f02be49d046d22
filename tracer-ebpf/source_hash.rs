//! Ties the built eBPF object to its sources. Shared by the build script and `cargo xtask ebpf`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// FNV-1a over the names and contents of the files under `src`; unlike std's hasher it never changes.
pub fn source_hash(crate_dir: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    list_sources(&crate_dir.join("src"), &mut files)?;
    files.sort();
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for file in files {
        let name = file.strip_prefix(crate_dir).unwrap_or(&file).to_string_lossy().into_owned();
        for byte in name.bytes().chain(fs::read(&file)?).filter(|&byte| byte != b'\r') {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    Ok(format!("{hash:016x}"))
}

fn list_sources(directory: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            list_sources(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(())
}
