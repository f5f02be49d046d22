//! The notices that others' code asks for when it is handed on inside a binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cargo::cargo;
use crate::shell;

const PREFACE: &str = "\
alloctop's static binary holds the crates below, Rust's standard library (MIT OR Apache-2.0), Zstandard (BSD-3-Clause),
GCC's runtime library (GPL-3.0-or-later WITH GCC-exception-3.1) and the GNU C Library (LGPL-2.1-or-later). To link it
with another build of that library, run `cargo xtask dist` in alloctop's source.
";
const LGPL: &str = "/usr/share/common-licenses/LGPL-2.1";

/// Each text is there once, under the names of all who use it.
pub fn of_what_is_linked(target: &str) -> Result<String> {
    let tree = ["tree", "--locked", "--package=alloctop", "--edges=normal,no-proc-macro", "--prefix=none", "--target"];
    let tree = shell::read(cargo().args(tree).arg(target))?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata =
        shell::read(cargo().args(["metadata", "--locked", "--format-version=1", "--filter-platform", target]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;

    let mut notices = format!("{PREFACE}\n");
    let lgpl = fs::read_to_string(LGPL).with_context(|| format!("cannot read {LGPL}: build on Debian or Ubuntu"))?;
    let mut users = BTreeMap::from([(lgpl, vec![shell::read(shell::command("getconf").arg("GNU_LIBC_VERSION"))?])]);
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if linked.contains(&*name) {
            notices += &format!("{name}: {}\n", field("license"));
            for text in texts_beside(Path::new(field("manifest_path")))? {
                users.entry(text).or_default().push(name.clone());
            }
        }
    }
    notices.extend(users.iter().map(|(text, names)| format!("\n======== {}\n\n{text}", names.join(", "))));
    Ok(notices)
}

fn texts_beside(manifest: &Path) -> Result<Vec<String>> {
    let files = fs::read_dir(manifest.with_file_name(""))?.flatten().filter(|file| {
        let name = file.file_name().to_string_lossy().to_uppercase();
        ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start))
    });
    Ok(files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect())
}
