//! An ordinary user with capabilities in place of root. Each that is missing costs figures, and never spoils one.

use std::fs;
use std::process::Command;

use alloctop_tests::{Account, Image, Isolation, Report, alloctop_path, needs_root, number, output_of, proc_file};
use serde_json::json;

use crate::containers::{Tenant, Work, image_with_unwinder, lose_main_thread, tenant_program, with_own_libc};
use crate::refusals::assert_refused;
use crate::{Watched, assert_counts, doctor};

pub const EVERYTHING: &str = "sys_admin,sys_ptrace,dac_override,sys_nice";
const MIN: &str = "bpf,perfmon";
/// Not the one whose rootless containers are traced.
const USER: u32 = Account::ID + 1;

/// A copy of alloctop that the user can reach.
pub struct Installed(Image);

impl Installed {
    pub fn new() -> Self {
        let image = Image::empty();
        image.copy(&alloctop_path(), "alloctop");
        Self(image)
    }

    pub fn with_ambient(&self, capabilities: &str) -> Command {
        let mut command = as_user(capabilities);
        command.arg(self.0.path("alloctop"));
        command
    }

    fn with_file(&self, capabilities: &str) -> Command {
        let set = format!("cap_{}=ep", capabilities.replace(',', ",cap_"));
        output_of(Command::new("/sbin/setcap").arg(set).arg(self.0.path("alloctop")));
        self.with_ambient("")
    }
}

/// The user is given the directory that it is started in, if that is a test's own.
fn as_user(capabilities: &str) -> Command {
    let list: String = capabilities.split_terminator(',').map(|name| format!(",+{name}")).collect();
    let script = format!(
        r#"case $PWD in "${{TMPDIR:-/tmp}}"/.tmp*) chown {USER} .;; esac
        exec setpriv --reuid {USER} --regid {USER} --clear-groups --inh-caps=-all{list} --ambient-caps=-all{list} "$@""#
    );
    let mut command = Command::new("sh");
    command.args(["-c", &script, "sh"]).current_dir("/");
    command
}

fn watch(command: Command, tenant: &Tenant, without: &str) -> Watched {
    Watched::attach_with(command, tenant.pid, &["--stacks", "all"], without)
}

fn trace(command: Command, tenant: &mut Tenant, without: &str) -> (Work, Report) {
    let tracer = watch(command, tenant, without);
    (tenant.work(), tracer.stop())
}

/// The capabilities that its notices say are missing.
fn missed(report: &Report) -> Vec<&str> {
    report.notices().filter_map(|text| text.strip_prefix("without CAP_")?.split(',').next()).collect()
}

/// Without `CAP_SYS_ADMIN`, calls are traced only with multi-uprobe links. Returns whether they were.
fn has_calls_or_says_why_not(work: &Work, report: &Report) -> bool {
    if !doctor::has_multi() && report.process(work.pid)["allocations"].is_null() {
        work.assert_unseen_in(report, "probes need tracefs");
        return false;
    }
    assert_counts(report, &work.truth);
    true
}

#[test]
fn four_give_everything_in_another_users_container() {
    needs_root!();
    let (installed, image) = (Installed::new(), Image::of(&tenant_program()));
    for (grant, without) in [(Installed::with_ambient as fn(&_, &_) -> _, "multi"), (Installed::with_file, "")] {
        let mut tenant = Tenant::in_container(&image, Isolation::Rootless);
        let tracer = watch(grant(&installed, EVERYTHING), &tenant, without);
        let done = tenant.work_in_three_generations(&tracer);
        let report = tracer.stop();
        done.iter().for_each(|work| work.assert_seen_in(&report));
        assert_eq!(report["notices"], json!([]));
    }
}

#[test]
fn two_are_enough_for_ones_own_process() {
    needs_root!();
    let (installed, image) = (Installed::new(), Image::of(&tenant_program()));
    for grant in [Installed::with_ambient, Installed::with_file] {
        let mut tenant = Tenant::start(as_user("").arg(image.path(Image::PROGRAM)));
        let (work, report) = trace(grant(&installed, MIN), &mut tenant, "");
        work.assert_surveyed_in(&report);
        has_calls_or_says_why_not(&work, &report).then(|| work.assert_seen_in(&report));
        assert_eq!(missed(&report), ["SYS_PTRACE", "DAC_READ_SEARCH", "CHECKPOINT_RESTORE", "SYS_ADMIN", "SYS_NICE"]);
    }
}

#[test]
fn all_but_sys_admin_do_for_another_users_container_and_a_deleted_libc() {
    needs_root!();
    let (installed, image) = (Installed::new(), Image::of(&tenant_program()));
    let (deprived, libc) = with_own_libc(&image, &mut Command::new("env"));
    fs::remove_file(libc).unwrap();
    let mut container = image.run(Isolation::Rootless);
    // A file that was changed within a tick of the job's start is in doubt.
    std::thread::sleep(std::time::Duration::from_millis(50));
    for mut tenant in [deprived, Tenant::start(container.arg(Image::PROGRAM))] {
        let command = installed.with_ambient("bpf,perfmon,sys_ptrace,dac_read_search,checkpoint_restore,sys_nice");
        let (work, report) = trace(command, &mut tenant, "");
        has_calls_or_says_why_not(&work, &report).then(|| work.assert_seen_in(&report));
        assert_eq!(missed(&report), ["SYS_ADMIN"]);
    }
}

#[test]
fn each_that_nothing_works_without_is_named() {
    needs_root!();
    let (installed, tenant) = (Installed::new(), Tenant::start(&mut Command::new(tenant_program())));
    for (held, cause, remedy) in [
        ("", "lacks CAP_BPF and CAP_PERFMON", "setcap"),
        ("bpf,sys_ptrace", "lacks CAP_PERFMON\n", "setcap"),
        ("perfmon,sys_ptrace", "lacks CAP_BPF\n", "setcap"),
        ("sys_admin,dac_read_search", "is another user's", "CAP_SYS_PTRACE"),
    ] {
        assert_refused(installed.with_ambient(held).args(["--pid", &tenant.pid.to_string()]), cause, remedy);
    }
}

#[test]
fn without_dac_read_search_another_users_process_has_calls_and_no_survey() {
    needs_root!();
    let (installed, image) = (Installed::new(), Image::of(&tenant_program()));
    let mut tenant = Tenant::start(&mut Command::new(image.path(Image::PROGRAM)));
    let (work, report) = trace(installed.with_ambient("sys_admin,sys_ptrace,sys_nice"), &mut tenant, "");
    assert_counts(&report, &work.truth);
    let process = report.process(work.pid);
    assert!(process["census"].is_null() && process["memory"]["pss"].is_null(), "{process:#}");
    assert!(number(&process["memory"], "rss") > 0);
    assert_eq!(missed(&report), ["DAC_READ_SEARCH"]);
}

#[test]
fn without_checkpoint_restore_a_deleted_libc_gives_no_calls() {
    needs_root!();
    let (installed, image) = (Installed::new(), Image::of(&tenant_program()));
    let (mut tenant, libc) = with_own_libc(&image, &mut as_user(""));
    fs::remove_file(&libc).unwrap();
    let (work, report) = trace(installed.with_ambient(MIN), &mut tenant, "");
    work.assert_unseen_in(&report, &format!("{} is deleted", libc.display()));
    work.assert_surveyed_in(&report);
}

#[test]
fn without_the_right_to_tracefs_perf_events_give_a_notice() {
    needs_root!();
    let (installed, image) = (Installed::new(), image_with_unwinder());
    for is_headless in [false, true] {
        let mut tenant = Tenant::start(as_user("").arg(image.path(Image::PROGRAM)));
        is_headless.then(|| lose_main_thread(&mut tenant));
        let (work, report) = trace(installed.with_ambient(MIN), &mut tenant, if is_headless { "" } else { "multi" });
        work.assert_unseen_in(&report, "probes need tracefs");
    }
}

#[test]
fn without_sys_admin_a_libc_that_an_overlay_may_have_copied_gives_no_calls() {
    needs_root!();
    let (installed, image) = (Installed::new(), Image::of(&tenant_program()));
    let mut tenant = Tenant::in_container(&image, Isolation::Docker);
    fs::hard_link(tenant.reach(tenant.libc()), tenant.reach("/backup")).unwrap();
    let command = installed.with_ambient("bpf,perfmon,sys_ptrace,dac_read_search,checkpoint_restore");
    let (work, report) = trace(command, &mut tenant, "");
    work.assert_unseen_in(&report, "was changed on an overlay");
}

#[test]
fn a_launched_command_gets_its_whole_environment_and_none_of_ours() {
    needs_root!();
    let (installed, image) = (Installed::new(), Image::of(&tenant_program()));
    for (grant, held) in [
        (Installed::with_ambient as fn(&_, &_) -> _, "sys_admin,sys_ptrace,dac_read_search"),
        (Installed::with_file, "sys_admin"),
    ] {
        let (mut command, json) = (grant(&installed, held), image.path("/tmp/report.json"));
        command.env("MALLOC_ARENA_MAX", "3").env("LD_LIBRARY_PATH", "/opt/cuda").args(["--mode", "exact", "--json"]);
        let mut tenant = Tenant::start(command.arg(&json).arg("--").arg(image.path(Image::PROGRAM)));
        let [status, environment] = ["status", "environ"].map(|name| proc_file(tenant.pid, name));
        for set in ["CapInh", "CapPrm", "CapAmb"] {
            assert!(status.contains(&format!("{set}:\t0000000000000000")), "{status}");
        }
        assert!(["MALLOC_ARENA_MAX=3\0", "LD_LIBRARY_PATH=/opt/cuda\0"].iter().all(|it| environment.contains(it)));
        let work = tenant.work();
        assert!(tenant.job.finish().success(), "{}", tenant.job.stderr());
        let report = Report::read(&json);
        assert_counts(&report, &work.truth);
        assert_eq!(report.process(work.pid)["gap_ns"], 0);
    }
}
