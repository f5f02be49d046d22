//! Tries the kernel's probes on alloctop itself, since its version does not tell which fixes it has.

use std::fs;
use std::hint::black_box;
use std::path::Path;

use alloctop_ebpf::state::tuning;
use anyhow::{Context, Result, ensure};
use procfs::process::{MMapPath, Process};

use super::links::Links;
use super::prober::{Handler, Prober, Scope};
use crate::arch::{empty_function, stepped_function};
use crate::os::cpu_time;

/// If the trial cannot be made, as in a slow virtual machine.
const ASSUMED_HITS_IN_A_STEP: u64 = 15;

/// Falls back to perf events unless multi-uprobe links are sound here.
pub fn choose_links(prober: &mut Prober) {
    if prober.has_multi() && probes_see_all_threads(prober).is_err() {
        log::info!("using perf events, since multi-uprobe links are missing or unsound here");
        prober.give_up_multi();
    }
    // Now, so that no new process waits for the verifier. A refusal is reported when a probe is to be set.
    let _ = prober.load_allocator_program();
}

/// Returns what a trap costs here before our own program runs, and tells the eBPF side what a step adds to that.
pub fn calibrate(prober: &mut Prober) -> f64 {
    // If the trial cannot be made, assume a slow virtual machine.
    let trap_ns = trap_ns(prober).unwrap_or(1500.0);
    let hits = hits_in_a_step(prober, trap_ns);
    prober.tune(tuning::HITS_IN_A_STEP, hits);
    trap_ns
}

/// Sets a probe on one of alloctop's own functions.
fn probe_own(prober: &mut Prober, function: extern "C" fn()) -> Result<Links> {
    let (address, maps) = (function as usize as u64, Process::myself()?.maps()?);
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address)).context("it is not mapped")?;
    // The first takes privileges. The second is another file if the loader was run by name, so it is checked.
    let files = [format!("/proc/self/map_files/{:x}-{:x}", map.address.0, map.address.1), "/proc/self/exe".into()];
    let is_ours = |file: &&String| match fs::metadata(file) {
        Ok(_) if file.ends_with("exe") => fs::read_link(file).is_ok_and(|path| map.pathname == MMapPath::Path(path)),
        status => status.is_ok(),
    };
    let file = files.iter().find(is_ours).context("alloctop cannot open its own file")?;
    let place = [(address - map.address.0 + map.offset, 0)];
    prober.set_probes(Path::new(file), Handler::Trial, &place, Scope::Process(std::process::id()))
}

/// In their first kernels, a multi-uprobe link set for a process misses the calls of all its threads but the first.
pub fn probes_see_all_threads(prober: &mut Prober) -> Result<()> {
    let before = prober.trial_hits();
    let links = probe_own(prober, empty_function)?;
    let _ = std::thread::spawn(|| black_box(empty_function as extern "C" fn())()).join();
    prober.close(links);
    ensure!(prober.trial_hits() > before, "a probe was set, and missed a call");
    Ok(())
}

/// What a probe on an emulated instruction costs.
pub fn trap_ns(prober: &mut Prober) -> Option<f64> {
    call_ns(prober, empty_function, 200)
}

/// What single-stepping adds to a probe, in hits of a probe that needs none. It costs far more in a virtual machine.
fn hits_in_a_step(prober: &mut Prober, trap_ns: f64) -> u64 {
    call_ns(prober, stepped_function, 10).map_or(ASSUMED_HITS_IN_A_STEP, |ns| (ns / trap_ns - 1.0).round() as u64)
}

/// The median of some batches of calls.
fn call_ns(prober: &mut Prober, function: extern "C" fn(), calls: u32) -> Option<f64> {
    let links = probe_own(prober, function).ok()?;
    let mut batches = [0; 9].map(|_| cpu_time::taken_by(|| (0..calls).for_each(|_| black_box(function)())).1);
    prober.close(links);
    batches.sort();
    Some(batches[batches.len() / 2].as_nanos() as f64 / f64::from(calls))
}
