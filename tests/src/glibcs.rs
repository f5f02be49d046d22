//! The unpacked glibcs in `$ALLOCTOP_GLIBCS`.

use std::path::{Path, PathBuf};

/// Oldest first. Without them, the test has been reported as skipped.
pub fn roots() -> Option<Vec<PathBuf>> {
    let Some(glibcs) = std::env::var_os("ALLOCTOP_GLIBCS") else {
        crate::skip("it needs ALLOCTOP_GLIBCS");
        return None;
    };
    Some(crate::files_in(glibcs))
}

pub fn find(root: &Path, name: &str) -> PathBuf {
    let directories = ["lib64", "usr/lib64", "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"];
    let found = directories.iter().map(|directory| root.join(directory).join(name)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{} has no {name}", root.display()))
}
