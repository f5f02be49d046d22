//! Tries what tracing needs, on alloctop's own process and children only, and says how each part fared.

use alloctop_core::error::Problem;
use alloctop_core::format;
use alloctop_core::model::LimitKind;
use alloctop_ebpf::state::Options;
use anyhow::Result;
use bytemuck::Zeroable;
use nix::sys::utsname::uname;
use nix::unistd::geteuid;

use crate::bpf::{Programs, WITHOUT_FEXIT, btf, requirements, trials};
use crate::os::privileges::{self, SYS_ADMIN};
use crate::os::{descriptors, namespaces};
use crate::survey::{is_limit_hidden, limit};

const WITHOUT_MULTI: &str = "probes are set with perf events, which take tracefs and some dozens of file descriptors \
                             for each process, and ending takes a second or two longer";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Good,
    /// Tracing works, and something is lost or slower.
    Limited,
    Failed,
    Untried,
}

pub struct Check {
    pub subject: &'static str,
    pub outcome: Outcome,
    /// Each line is a statement of its own.
    pub finding: String,
    pub remedy: Option<String>,
}

impl Check {
    fn good(subject: &'static str, finding: impl Into<String>) -> Self {
        Self { subject, outcome: Outcome::Good, finding: finding.into(), remedy: None }
    }

    fn limited(subject: &'static str, finding: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { outcome: Outcome::Limited, remedy: Some(remedy.into()), ..Self::good(subject, finding) }
    }

    fn untried(subject: &'static str, why: impl Into<String>) -> Self {
        Self { outcome: Outcome::Untried, ..Self::good(subject, why) }
    }

    fn failed(subject: &'static str, error: &anyhow::Error) -> Self {
        let (finding, remedy) = match error.downcast_ref::<Problem>() {
            Some(problem) => (problem.cause.clone(), Some(problem.remedy.clone())),
            None => (format!("{error:#}"), None),
        };
        Self { subject, outcome: Outcome::Failed, finding, remedy }
    }

    /// `passed` says more of a requirement that is met.
    fn of<T>(subject: &'static str, result: &Result<T>, passed: impl FnOnce(&'static str) -> Self) -> Self {
        result.as_ref().map_or_else(|error| Self::failed(subject, error), |_| passed(subject))
    }
}

type Trial = fn(&'static str, &mut Programs) -> Check;

const TRIALS: [(&str, Trial); 4] =
    [("uprobes", uprobes), ("multi-uprobe", multi), ("fexit", fexit), ("probe cost", cost)];
/// These set no probe, and so can be told even if uprobes have failed.
const FEATURES: [&str; 2] = ["multi-uprobe", "fexit"];

/// Tracing works unless one has failed.
pub fn run() -> Vec<Check> {
    let mut checks = vec![
        Check::of("machine", &requirements::check_machine(), machine),
        Check::of("privileges", &requirements::check_privileges(), privileges),
        Check::of("container", &requirements::check_namespaces(), container),
        memory_limit("memory limit"),
        Check::of(
            "BTF",
            &btf::read(&Options { has_cookies: 1, has_task_pt_regs: 1, ..Options::zeroed() }),
            |subject| Check::good(subject, "the kernel describes its own types"),
        ),
    ];
    let obstacle = checks.iter().find(|check| check.outcome == Outcome::Failed).map(|check| check.subject);
    descriptors::raise_limit();
    let mut programs = obstacle.is_none().then(load);
    checks.push(lockdown("lockdown", matches!(programs, Some(Ok(_)))));
    let untried = |subject, obstacle| Check::untried(subject, format!("see {obstacle}, above"));
    checks.push(match &programs {
        Some(result) => Check::of("eBPF", result, |subject| Check::good(subject, "the programs load and attach")),
        None => untried("eBPF", obstacle.unwrap_or_default()),
    });
    for (subject, trial) in TRIALS {
        let obstacle = checks.iter().find(|check| check.outcome == Outcome::Failed).map(|check| check.subject);
        checks.push(match &mut programs {
            Some(Ok(programs)) if obstacle.is_none() || FEATURES.contains(&subject) => trial(subject, programs),
            _ => untried(subject, obstacle.unwrap_or_default()),
        });
    }
    checks
}

fn load() -> Result<Programs> {
    let mut programs = Programs::load(false, false, false)?;
    programs.fault_hooks.open(1)?;
    programs.fault_hooks.close();
    programs.hooks.remove();
    trials::choose_links(&mut programs.prober);
    Ok(programs)
}

fn machine(subject: &'static str) -> Check {
    let release = uname().map(|names| names.release().to_string_lossy().into_owned()).unwrap_or_default();
    Check::good(subject, format!("Linux {release} on {}", crate::arch::NAME))
}

fn privileges(subject: &'static str) -> Check {
    let losses: Vec<_> = privileges::losses().collect();
    if namespaces::is_in_user_namespace() {
        Check::untried(subject, "capabilities count for nothing in a user namespace")
    } else if losses.is_empty() {
        let who = if geteuid().is_root() { "root".into() } else { format!("user {}", geteuid()) };
        Check::good(subject, format!("{who}, with every capability that tracing uses"))
    } else {
        Check::limited(subject, losses.join("\n"), requirements::get_privileges())
    }
}

fn container(subject: &'static str) -> Check {
    if namespaces::is_in_pid_namespace() {
        let finding = "in a pid namespace: only its processes can be traced, by the pids that they have in it";
        let remedy = "For others, run alloctop on the host, or start the container with --pid=host.";
        Check::limited(subject, finding, remedy)
    } else {
        Check::good(subject, "in the host's pid and user namespaces, so every container's processes are visible")
    }
}

fn memory_limit(subject: &'static str) -> Check {
    match limit(std::process::id()) {
        _ if is_limit_hidden(std::process::id()) => Check::limited(
            subject,
            "the memory cgroup is not mounted here, so the time left is reckoned from the machine's memory",
            "Mount /sys/fs/cgroup; reading it is enough.",
        ),
        Ok(limit) => {
            let whose = if limit.kind == LimitKind::Cgroup { "a cgroup's limit" } else { "the machine's memory" };
            Check::good(subject, format!("a job started here is bounded by {whose}, {}", format::bytes(limit.bytes)))
        }
        Err(error) => Check::untried(subject, error.to_string()),
    }
}

fn lockdown(subject: &'static str, programs_load: bool) -> Check {
    match namespaces::lockdown() {
        _ if programs_load => {
            let level = namespaces::lockdown().map(|level| format!("'{level}': ")).unwrap_or_default();
            Check::good(subject, format!("{level}the kernel lets programs read its memory"))
        }
        Some(level) if level == "confidentiality" => Check::failed(subject, &requirements::locked_down()),
        Some(level) => Check::good(subject, format!("'{level}', which allows tracing")),
        None => {
            Check::untried(subject, "/sys/kernel/security/lockdown is not there to read, and no program was loaded")
        }
    }
}

fn uprobes(subject: &'static str, programs: &mut Programs) -> Check {
    let Err(error) =
        trials::probes_see_all_threads(&mut programs.prober).and_then(|()| programs.prober.load_allocator_program())
    else {
        return Check::good(subject, "a probe on alloctop's own code saw its call");
    };
    let remedy = match SYS_ADMIN.is_held() {
        true => "It needs CONFIG_UPROBE_EVENTS, the right to write to tracefs, and a seccomp filter that allows perf_event_open.".into(),
        false => requirements::get_privileges(),
    };
    let check = Check::failed(subject, &error);
    Check { remedy: Some(check.remedy.clone().unwrap_or(remedy) + " --mode light works without probes."), ..check }
}

fn multi(subject: &'static str, programs: &mut Programs) -> Check {
    if programs.prober.has_multi() {
        return Check::good(subject, "one link sets all of a process's probes, and sees all its threads");
    }
    let finding = format!("missing, or blind to a process's other threads: {WITHOUT_MULTI}");
    Check::limited(subject, finding, "Linux 6.10 and later have sound ones. The figures are the same without.")
}

fn fexit(subject: &'static str, programs: &mut Programs) -> Check {
    if programs.hooks.has_fexit {
        return Check::good(subject, "only the six system calls that change memory are hooked");
    }
    let remedy = "Use a kernel with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS. The figures are the same without.";
    Check::limited(subject, format!("refused: {WITHOUT_FEXIT}"), remedy)
}

fn cost(subject: &'static str, programs: &mut Programs) -> Check {
    // A malloc takes two traps, and a free one.
    let Some(ns) = trials::trap_ns(&mut programs.prober).map(|ns| ns * 1.5) else {
        return Check::untried(subject, "see uprobes, above");
    };
    let finding = format!(
        "{:.1} µs of traps for a call, so tracing 100,000 calls a second adds at least {:.0}%",
        ns / 1e3,
        ns * 100_000.0 / 1e9 * 100.0
    );
    let remedy = "Auto mode keeps to its --budget by tracing in windows, and --mode light sets no probe.";
    Check { remedy: Some(remedy.into()), ..Check::good(subject, finding) }
}
