//! What tracing needs of the machine, and what to tell a user whose machine refuses.

use anyhow::Result;
use aya::programs::ProgramError;
use nix::sys::utsname::uname;
use procfs::KernelVersion;
use procfs::process::Process;

use crate::arch;
use crate::error::problem;

const CAP_SYS_PTRACE: u64 = 1 << 19;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const OLDEST_KERNEL: KernelVersion = KernelVersion { major: 5, minor: 15, patch: 0 };
const GET_PRIVILEGES: &str =
    "Run it with sudo. In a container, add the capabilities SYS_ADMIN and SYS_PTRACE, or use --privileged.";

/// Whether this process holds the capabilities that tracing needs.
pub fn is_privileged() -> bool {
    let needed = CAP_SYS_ADMIN | CAP_SYS_PTRACE;
    Process::myself().and_then(|me| me.status()).is_ok_and(|status| status.capeff & needed == needed)
}

pub fn check_requirements() -> Result<()> {
    let machine = uname()?.machine().to_string_lossy().into_owned();
    if machine != arch::NAME || std::env::consts::ARCH != arch::NAME {
        return Err(problem(
            format!("this machine's architecture is {machine}, and alloctop can trace only on {}", arch::NAME),
            "Trace on an x86-64 machine. Recordings can be read anywhere.",
        ));
    }
    if Process::myself().map(|me| me.pid as u32).ok() != Some(std::process::id()) {
        return Err(problem(
            "/proc is missing, or belongs to another pid namespace",
            "Mount this namespace's own: mount -t proc proc /proc",
        ));
    }
    if !is_privileged() {
        return Err(problem("tracing needs root's privileges (CAP_SYS_ADMIN and CAP_SYS_PTRACE)", GET_PRIVILEGES));
    }
    Ok(())
}

/// The version is consulted only after a refusal, since distributions add new features to old kernels.
pub(super) fn explain(task: &str, error: anyhow::Error) -> anyhow::Error {
    let log = error.downcast_ref::<ProgramError>().and_then(|error| match error {
        ProgramError::LoadError { verifier_log, .. } => Some(verifier_log.to_string()),
        _ => None,
    });
    let cause = error.root_cause();
    let forbidden = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error) == Some(libc::EPERM);
    log::debug!("{error:?}");
    describe(task, KernelVersion::current().ok(), log.as_deref().unwrap_or(""), forbidden, &cause.to_string())
}

fn describe(task: &str, kernel: Option<KernelVersion>, log: &str, forbidden: bool, cause: &str) -> anyhow::Error {
    let verdict = log.lines().rfind(|line| {
        !line.is_empty() && !["processed ", "verification ", "stack depth"].iter().any(|it| line.starts_with(it))
    });
    match (kernel, verdict) {
        (Some(old @ KernelVersion { major, minor, .. }), _) if old < OLDEST_KERNEL && !forbidden => {
            problem(format!("Linux {major}.{minor} is too old: alloctop could not {task}"), "Use Linux 5.15 or later.")
        }
        (_, Some(verdict)) => problem(
            format!("the kernel's eBPF verifier refused to {task}: {verdict}"),
            "This is a fault in alloctop. Please report it with `uname -r` and the output of a run with ALLOCTOP_LOG=debug.",
        ),
        _ if forbidden => problem(
            format!("the kernel does not permit alloctop to {task}"),
            format!(
                "{GET_PRIVILEGES} Root in a user namespace is not enough, and kernel lockdown must not be 'confidentiality'."
            ),
        ),
        _ => problem(
            format!("alloctop could not {task}: {cause}"),
            "It needs a kernel built with CONFIG_BPF_EVENTS and CONFIG_UPROBE_EVENTS, and about 100 MB of memory.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kernel: (u8, u8), log: &str, forbidden: bool) -> String {
        describe("load the program on_fork", Some(KernelVersion::new(kernel.0, kernel.1, 0)), log, forbidden, "EINVAL")
            .to_string()
    }

    #[test]
    fn an_old_kernel_is_named_before_its_verifier() {
        let message = message((5, 4), "invalid func unknown#174\n", false);
        assert!(message.contains("Linux 5.4 is too old") && message.contains("5.15 or later"), "{message}");
    }

    #[test]
    fn a_verifier_refusal_quotes_its_reason() {
        let message = message((6, 8), "0: (bf) r6 = r1\nR2 unbounded memory access\nprocessed 9 insns\n", false);
        assert!(message.contains("verifier refused") && message.contains("R2 unbounded memory access"), "{message}");
        assert!(message.contains("report it"), "{message}");
    }

    #[test]
    fn a_denial_points_to_privileges() {
        assert!(message((5, 4), "", true).contains("sudo"));
    }
}
