//! What tracing needs of the machine, and what to tell a user whose machine refuses.

use alloctop_core::error::problem;
use anyhow::Result;
use aya::maps::MapType;
use aya::programs::{ProgramError, ProgramType};
use aya::sys::{BpfHelper, is_helper_supported, is_map_supported, is_program_supported};
use nix::sys::utsname::uname;
use procfs::process::Process;

use crate::arch;
use crate::os::namespaces;
use crate::os::privileges::{self, FOR_EVERYTHING};

/// For a remedy to a machine that will not trace.
pub(super) fn with_holders(remedy: &str) -> String {
    format!("{remedy} Without eBPF, `alloctop holders --pid N` still shows what holds a process's memory.")
}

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
            with_holders(
                "Run it with sudo on the host, from where it sees into rootless containers. If Docker remaps users, start \
             the container with --userns=host.",
            ),
        ));
    }
    Ok(())
}

pub fn check_privileges() -> Result<()> {
    let missing: Vec<_> = privileges::missing().filter(|it| it.without.is_none()).map(|it| it.name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(problem(
        format!("tracing needs privileges, and alloctop lacks {}", missing.join(" and ")),
        with_holders(&get_privileges()),
    ))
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
        with_holders("Boot with lockdown=integrity, which allows it."),
    )
}

/// `None` if the kernel will not say.
pub(super) fn has_helper(helper: BpfHelper) -> Option<bool> {
    is_helper_supported(ProgramType::KProbe, helper).ok()
}

/// The first thing that tracing needs and the kernel lacks. Its version would not tell, since distributions add new
/// features to old kernels.
fn missing_feature() -> Option<&'static str> {
    let features = [
        ("programs for probes", is_program_supported(ProgramType::KProbe).ok()),
        ("ring buffers", is_map_supported(MapType::RingBuf).ok()),
        ("the helper that reads a process's memory", has_helper(BpfHelper::BPF_FUNC_probe_read_user)),
        // It came with the rings of any size in one table, for which there is no trial.
        ("the features of Linux 5.10", has_helper(BpfHelper::BPF_FUNC_this_cpu_ptr)),
    ];
    features.into_iter().find(|(_, is_there)| *is_there == Some(false)).map(|(name, _)| name)
}

pub(super) fn explain(task: &str, error: anyhow::Error) -> anyhow::Error {
    let log = error.downcast_ref::<ProgramError>().and_then(|error| match error {
        ProgramError::LoadError { verifier_log, .. } => Some(verifier_log.to_string()),
        _ => None,
    });
    let cause = error.root_cause();
    let errno = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error);
    log::debug!("{error:?}");
    if namespaces::lockdown().is_some_and(|level| level == "confidentiality") {
        return locked_down();
    }
    describe(task, missing_feature(), log.as_deref().unwrap_or(""), errno, &cause.to_string())
}

fn describe(task: &str, missing: Option<&str>, log: &str, errno: Option<i32>, cause: &str) -> anyhow::Error {
    let verdict = log.lines().rfind(|line| {
        !line.is_empty() && !["processed ", "verification ", "stack depth"].iter().any(|it| line.starts_with(it))
    });
    let (forbidden, newer) = (errno == Some(libc::EPERM), "Use Linux 5.10 or later, built with CONFIG_BPF_EVENTS.");
    match (missing, verdict) {
        _ if errno == Some(libc::ENOSYS) => {
            problem("this kernel has no eBPF, or a sandbox hides it", with_holders(newer))
        }
        (Some(feature), _) if !forbidden => problem(format!("this kernel's eBPF lacks {feature}"), with_holders(newer)),
        (_, Some(verdict)) if lacks_memory_helper(verdict) => locked_down(),
        (_, Some(verdict)) => problem(
            format!("the kernel's eBPF verifier refused to {task}: {verdict}"),
            "This is a fault in alloctop. Please report it with `uname -r` and the output of a run with ALLOCTOP_LOG=debug.",
        ),
        _ if forbidden => problem(
            format!("the kernel does not permit alloctop to {task}"),
            with_holders(
                "It has the capabilities, so a seccomp filter or a security module refuses. Run it with sudo on the host, \
             or start the container with --privileged.",
            ),
        ),
        _ => problem(
            format!("alloctop could not {task}: {cause}"),
            with_holders(
                "It needs a kernel built with CONFIG_BPF_EVENTS and CONFIG_UPROBE_EVENTS, and about 100 MB of memory.",
            ),
        ),
    }
}

/// A kernel that has the other features has these helpers too, unless lockdown has taken them away.
fn lacks_memory_helper(verdict: &str) -> bool {
    ["unknown func bpf_probe_read", "cannot use helper bpf_probe_read"].iter().any(|words| verdict.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFUSAL: &str = "0: (bf) r6 = r1\nR2 unbounded memory access\nprocessed 9 insns\n";
    const NO_HELPER: &str = "program of this type cannot use helper bpf_probe_read_kernel#113";

    #[rstest::rstest]
    #[case::old_kernel(Some("ring buffers"), "", libc::EINVAL, &["lacks ring buffers", "5.10 or later", "holders --pid"])]
    #[case::no_ebpf(None, "", libc::ENOSYS, &["has no eBPF", "holders --pid"])]
    #[case::verifier(None, REFUSAL, libc::EACCES, &["verifier refused", "R2 unbounded memory access", "report it"])]
    #[case::unknown_helper(None, "unknown func bpf_probe_read#4", libc::EINVAL, &["lockdown=integrity"])]
    #[case::forbidden_helper(None, NO_HELPER, libc::EINVAL, &["lockdown=integrity"])]
    #[case::denial(Some("ring buffers"), "", libc::EPERM, &["sudo", "holders --pid"])]
    fn it_is_explained(#[case] missing: Option<&str>, #[case] log: &str, #[case] errno: i32, #[case] words: &[&str]) {
        let message = describe("load the program on_fork", missing, log, Some(errno), "EINVAL").to_string();
        assert!(words.iter().all(|words| message.contains(words)), "{message}");
    }
}
