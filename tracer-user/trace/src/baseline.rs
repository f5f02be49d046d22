//! Probes that do nothing, where the real ones would sit. Benchmarks measure alloctop against these.

use anyhow::{Context, Result};

use crate::bpf::{Programs, Scope, requirements, trials};
use crate::inventory::Files;

/// Keeps them on the processes while `work` runs.
pub fn with_empty_probes(pids: &[u32], work: impl FnOnce()) -> Result<()> {
    requirements::check()?;
    let Programs { prober, hooks, .. } = &mut Programs::load(false, false, false)?;
    trials::choose_links(prober);
    hooks.remove();
    let (mut files, mut links) = (Files::default(), Vec::new());
    for &pid in pids {
        for code in files.scan(pid).with_context(|| format!("there is no process {pid}"))? {
            let probes = code.binary.probes();
            if !probes.is_empty() {
                links.push(prober.attach_empty_probes(&code.binary.image.open_path(), probes, Scope::Process(pid))?);
            }
        }
    }
    work();
    prober.close(links.into_iter().collect());
    Ok(())
}
