//! What doing without an optional feature of the kernel costs, and from when that is worth a notice.

use std::time::Duration;

use super::Kernel;

pub const WITHOUT_MULTI: &str = "probes are set with perf events, which take tracefs and some dozens of file descriptors \
                                 for each process, and ending takes a second or two longer";
pub const WITHOUT_FEXIT: &str = "every system call on this machine takes 0.1 to 0.2 µs longer while alloctop runs";

/// A tracer that is left on is one that the machine's other users pay for.
const LONG_TRACE: Duration = Duration::from_secs(600);

impl Kernel {
    pub(super) fn has_fexit(&self) -> bool {
        !self.hook_programs.iter().any(|name| name == "after_any_call")
    }

    pub fn shortfall(&self) -> Option<String> {
        (!self.has_fexit() && self.loaded.elapsed() >= LONG_TRACE)
            .then(|| format!("the kernel refuses fexit hooks: {WITHOUT_FEXIT}"))
    }
}
