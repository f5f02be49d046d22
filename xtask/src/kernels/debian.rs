//! Debian's cloud kernels, unpacked in the cache and never installed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, say};
use crate::tools;

/// The newest build of a series such as `6.1`, or the one that was fetched before.
pub fn image(series: &str) -> Result<PathBuf> {
    let directory = shell::cache()?.join("kernels");
    let image = directory.join(format!("vmlinuz-{series}"));
    if image.exists() {
        return Ok(image);
    }
    let elsewhere = format!("put a Linux {series} that has BTF at {}", image.display());
    ensure!(shell::is_installed("apt-get"), "the kernels come from Debian 12, through apt-get; or {elsewhere}");
    tools::update_lists();
    let pattern = format!(r"^linux-image-{}\..*-cloud-amd64-unsigned$", series.replace('.', r"\."));
    let found = shell::read(shell::command("apt-cache").args(["search", "--names-only", &pattern]))?;
    let package = newest(&found)
        .with_context(|| format!("apt knows no Linux {series}: add the suite bookworm-security, or {elsewhere}"))?;

    say(format!("fetching {package} with apt-get, into {}", directory.display()));
    let scratch = shell::emptied(directory.join(format!("unpacking-{series}")))?;
    let script =
        r#"apt-get -qq download "$1" && dpkg-deb --fsys-tarfile *.deb | tar -x ./boot && mv boot/vmlinuz-* "$2""#;
    shell::script(script, &scratch, [package.as_ref(), image.as_os_str()])?;
    fs::remove_dir_all(scratch)?;
    Ok(image)
}

fn newest(search_results: &str) -> Option<&str> {
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|it: char| !it.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    search_results.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers)
}
