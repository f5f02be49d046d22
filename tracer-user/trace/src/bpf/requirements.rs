//! What tracing needs of the machine, and what to tell a user whose machine refuses.

use alloctop_core::error::problem;
use anyhow::Result;
use aya::programs::ProgramError;
use nix::sys::utsname::uname;
use procfs::KernelVersion;
use procfs::process::Process;

use crate::arch;
use crate::os::namespaces;
use crate::os::privileges::{self, FOR_EVERYTHING};

const OLDEST_KERNEL: KernelVersion = KernelVersion { major: 5, minor: 15, patch: 0 };

pub fn check() -> Result<()> {
    check_machine().and_then(|()| check_namespaces()).and_then(|()| check_privileges())
}

pub fn check_machine() -> Result<()> {
    let machine = uname()?.machine().to_string_lossy().into_owned();
    if machine != arch::NAME {
        return Err(problem(
            format!("this machine's architecture is {machine}, and alloctop can trace only on {}", arch::NAME),
            format!("Trace on an {} machine. Recordings can be read anywhere.", arch::DISPLAY_NAME),
        ));
    }
    Ok(())
}

pub fn check_namespaces() -> Result<()> {
    if Process::myself().map(|me| me.pid as u32).ok() != Some(std::process::id()) {
        return Err(problem(
            "/proc is missing, or belongs to another pid namespace",
            "Mount this namespace's own: mount -t proc proc /proc",
        ));
    }
    if namespaces::is_in_user_namespace() {
        return Err(problem(
            "alloctop is in a user namespace, where the kernel does not permit tracing even to root",
            "Run it with sudo on the host, from where it sees into rootless containers. If Docker remaps users, start \
             the container with --userns=host.",
        ));
    }
    Ok(())
}

pub fn check_privileges() -> Result<()> {
    let missing: Vec<_> = privileges::missing().filter(|it| it.without.is_none()).map(|it| it.name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(problem(format!("tracing needs privileges, and alloctop lacks {}", missing.join(" and ")), get_privileges()))
}

pub fn get_privileges() -> String {
    format!(
        "Run it with sudo, or after `setcap {FOR_EVERYTHING}=ep` on its file. Start a container with --cap-add for \
         SYS_ADMIN, SYS_PTRACE and SYS_NICE."
    )
}

pub fn locked_down() -> anyhow::Error {
    problem(
        "kernel lockdown is at 'confidentiality', which forbids the reading of kernel memory that tracing needs",
        "Boot with lockdown=integrity, which allows it.",
    )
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
    if namespaces::lockdown().is_some_and(|level| level == "confidentiality") {
        return locked_down();
    }
    describe(task, KernelVersion::current().ok(), log.as_deref().unwrap_or(""), forbidden, &cause.to_string())
}

fn describe(task: &str, kernel: Option<KernelVersion>, log: &str, forbidden: bool, cause: &str) -> anyhow::Error {
    let verdict = log.lines().rfind(|line| {
        !line.is_empty() && !["processed ", "verification ", "stack depth"].iter().any(|it| line.starts_with(it))
    });
    match (kernel, verdict) {
        (Some(new), Some(verdict)) if new >= OLDEST_KERNEL && lacks_memory_helper(verdict) => locked_down(),
        (Some(old @ KernelVersion { major, minor, .. }), _) if old < OLDEST_KERNEL && !forbidden => {
            problem(format!("Linux {major}.{minor} is too old: alloctop could not {task}"), "Use Linux 5.15 or later.")
        }
        (_, Some(verdict)) => problem(
            format!("the kernel's eBPF verifier refused to {task}: {verdict}"),
            "This is a fault in alloctop. Please report it with `uname -r` and the output of a run with ALLOCTOP_LOG=debug.",
        ),
        _ if forbidden => problem(
            format!("the kernel does not permit alloctop to {task}"),
            "It has the capabilities, so a seccomp filter or a security module refuses. Run it with sudo on the host, \
             or start the container with --privileged.",
        ),
        _ => problem(
            format!("alloctop could not {task}: {cause}"),
            "It needs a kernel built with CONFIG_BPF_EVENTS and CONFIG_UPROBE_EVENTS, and about 100 MB of memory.",
        ),
    }
}

/// Every kernel that is new enough has these helpers, unless lockdown has taken them away.
fn lacks_memory_helper(verdict: &str) -> bool {
    ["unknown func bpf_probe_read", "cannot use helper bpf_probe_read"].iter().any(|words| verdict.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFUSAL: &str = "0: (bf) r6 = r1\nR2 unbounded memory access\nprocessed 9 insns\n";
    const NO_HELPER: &str = "program of this type cannot use helper bpf_probe_read_kernel#113";

    #[rstest::rstest]
    #[case::old_kernel((5, 4), "invalid func unknown#174\n", false, &["Linux 5.4 is too old", "5.15 or later"])]
    #[case::verifier((6, 8), REFUSAL, false, &["verifier refused", "R2 unbounded memory access", "report it"])]
    #[case::unknown_helper((6, 1), "unknown func bpf_probe_read#4", false, &["lockdown=integrity"])]
    #[case::forbidden_helper((6, 1), NO_HELPER, false, &["lockdown=integrity"])]
    #[case::denial((5, 4), "", true, &["sudo"])]
    fn it_is_explained(#[case] linux: (u8, u8), #[case] log: &str, #[case] forbidden: bool, #[case] words: &[&str]) {
        let kernel = Some(KernelVersion::new(linux.0, linux.1, 0));
        let message = describe("load the program on_fork", kernel, log, forbidden, "EINVAL").to_string();
        assert!(words.iter().all(|words| message.contains(words)), "{message}");
    }
}
