//! Probes that do nothing, where the real ones would sit. Benchmarks measure alloctop against these.

use anyhow::{Context, Result};

use super::files::Files;
use super::kernel::{self, Kernel, Scope};
use super::probing::probes_of;

/// Keeps them on the processes while `work` runs.
pub fn with_empty_probes(pids: &[u32], work: impl FnOnce()) -> Result<()> {
    kernel::check_requirements()?;
    let (mut kernel, _) = Kernel::load(false, false)?;
    kernel.choose_links();
    kernel.remove_hooks();
    let (mut files, mut links) = (Files::default(), Vec::new());
    for &pid in pids {
        for code in files.scan(pid).with_context(|| format!("there is no process {pid}"))? {
            let probes = probes_of(&code.binary);
            if !probes.is_empty() {
                links.push(kernel.probe_emptily(&code.binary.image.open_path(), probes, Scope::Process(pid))?);
            }
        }
    }
    work();
    kernel.prober.close(links.into_iter().collect());
    Ok(())
}
