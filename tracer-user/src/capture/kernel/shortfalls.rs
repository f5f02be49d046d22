//! What doing without an optional feature of the kernel costs, and from when that is worth a notice.

use std::time::Duration;

use super::Kernel;

pub const WITHOUT_MULTI: &str = "probes are set with perf events, which take a file descriptor each and up to about \
                                 10 ms for each process, so children have longer gaps and ending is slower";
pub const WITHOUT_FEXIT: &str = "every system call on this machine takes 0.1 to 0.2 µs longer while alloctop runs";

/// Fewer are probed before anybody can tell the difference.
const MANY_PROCESSES: usize = 16;
/// A tracer that is left on is one that the machine's other users pay for.
const LONG_TRACE: Duration = Duration::from_secs(600);

impl Kernel {
    pub(super) fn has_fexit(&self) -> bool {
        !self.hook_programs.iter().any(|name| name == "after_any_call")
    }

    /// `probed` is the number of processes that have probes.
    pub fn shortfalls(&self, probed: usize) -> Vec<String> {
        let multi = (!self.prober.has_multi() && probed >= MANY_PROCESSES)
            .then(|| format!("the kernel has no sound multi-uprobe links: {WITHOUT_MULTI}"));
        let fexit = (!self.has_fexit() && self.loaded.elapsed() >= LONG_TRACE)
            .then(|| format!("the kernel refuses fexit hooks: {WITHOUT_FEXIT}"));
        multi.into_iter().chain(fexit).collect()
    }
}
