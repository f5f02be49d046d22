//! Targets in containers, seen from the host and from inside.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use alloctop_tests::{
    Cgroup, Image, Isolation, Job, Report, Signal, Tracer, alloctop, alloctop_path, can_trace, compile, compile_with,
    eventually, functions, glibcs, library, needs_root, number, proc_file, skip, stdout_of, sum, youngest,
};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{C_FLAGS, Watched, assert_counts, truth};

const LIMIT: u64 = 200 << 20;
/// What `tenant.c` keeps in one piece of work.
const KEPT_BYTES: u64 = 50 * 60_000;

pub fn tenant_program() -> PathBuf {
    compile("tenant.c", &[C_FLAGS, &["-Wl,--build-id"]].concat())
}

/// A running `tenant.c`.
pub struct Tenant {
    pub job: Job,
    /// Of its youngest process, as the test sees it.
    pub pid: u32,
}

/// What one of its processes says that it did.
pub struct Work {
    pub pid: u32,
    pub truth: Value,
    heap_in_use: Option<u64>,
}

impl Tenant {
    pub fn start(command: &mut Command) -> Self {
        let job = Job::ready(command);
        Self { pid: youngest(job.pid()), job }
    }

    pub fn in_container(image: &Image, isolation: Isolation) -> Self {
        Self::start(image.run(isolation).arg(Image::PROGRAM))
    }

    pub fn order(&mut self, order: &str) {
        self.job.ask(order, "ready");
        self.pid = youngest(self.job.pid());
    }

    /// Makes a child with `order`, and waits for its probes.
    pub fn breed(&mut self, order: &str, tracer: &Watched) {
        self.order(order);
        let has_census = |it: &Value| it["surveyed_ns"].is_u64();
        tracer.wait_for_process(self.pid, "a child's probes", |it| it["allocations"].is_u64() && has_census(it));
    }

    pub fn work(&mut self) -> Work {
        self.job.send("w");
        let mut truth = truth(&mut self.job);
        truth["pid"] = self.pid.into();
        let heap_in_use = self.job.wait_for("heap ")[5..].parse().ok();
        self.job.wait_for("ready");
        Work { pid: self.pid, truth, heap_in_use }
    }

    /// Works, and has a forked child and an executed grandchild do the same.
    pub fn work_in_three_generations(&mut self, tracer: &Watched) -> Vec<Work> {
        let mut done = vec![self.work()];
        for order in ["f", "e"] {
            self.breed(order, tracer);
            done.push(self.work());
        }
        done
    }

    /// A path of the container's, as the host reaches it.
    pub fn reach(&self, inside: impl AsRef<Path>) -> PathBuf {
        format!("/proc/{}/root{}", self.pid, inside.as_ref().display()).into()
    }

    pub fn libc(&self) -> PathBuf {
        let maps = proc_file(self.pid, "maps");
        let line = maps.lines().find(|line| line.ends_with("/libc.so.6")).unwrap();
        line[line.find('/').unwrap()..].into()
    }
}

impl Work {
    /// For a tracer in another pid namespace than the test's.
    pub fn known_as(mut self, pid: u32) -> Self {
        (self.pid, self.truth["pid"]) = (pid, pid.into());
        self
    }

    /// The calls, the census and the names.
    #[track_caller]
    pub fn assert_seen_in(&self, report: &Report) {
        assert_counts(report, &self.truth);
        self.assert_surveyed_in(report);
        let mut sites = report.sites_in("keep_inside", "malloc");
        sites.retain(|site| site["pid"] == self.pid);
        assert_eq!(sum(sites.clone(), "live_bytes"), KEPT_BYTES, "{:#}", report["sites"]);
        assert_eq!(functions(sites[0])[..4], ["keep_inlined", "keep_inside", "work", "obey"]);
    }

    #[track_caller]
    pub fn assert_surveyed_in(&self, report: &Report) {
        let process = report.process(self.pid);
        assert!(number(&process["memory"], "pss") > 0);
        match self.heap_in_use {
            Some(truth) => assert!(number(&process["census"], "in_use").abs_diff(truth) < 4096, "{truth}: {process:#}"),
            None => assert!(process["census"].is_null(), "{process:#}"),
        }
    }

    /// No figure at all, and a notice that says why.
    #[track_caller]
    pub fn assert_unseen_in(&self, report: &Report, why: &str) {
        let process = report.process(self.pid);
        assert!(process["allocations"].is_null() && process["exact"] == false, "{process:#}");
        report.assert_notice(why);
    }
}

pub fn watch(pid: u32, without: &str) -> Watched {
    Watched::attach(pid, &["--stacks", "all"], without)
}

/// Traces three generations, and checks all that is said of them.
#[track_caller]
pub fn assert_all_is_seen(tenant: &mut Tenant, without: &str) -> Report {
    let tracer = watch(tenant.pid, without);
    let done = tenant.work_in_three_generations(&tracer);
    let report = tracer.stop();
    done.iter().for_each(|work| work.assert_seen_in(&report));
    assert_eq!(report["notices"], json!([]));
    report
}

#[rstest]
#[case::pid_and_mount_namespaces_on_an_overlay(Isolation::Docker)]
#[case::an_overlay_of_several_file_systems(Isolation::SplitLayers)]
#[case::a_user_namespace(Isolation::Rootless)]
#[case::a_chroot(Isolation::Chroot)]
fn is_seen_from_the_host(#[case] isolation: Isolation) {
    for without in ["", "multi"].into_iter().filter(|_| can_trace()) {
        let image = Image::of(&tenant_program());
        let report = assert_all_is_seen(&mut Tenant::in_container(&image, isolation), without);
        for site in report.sites_in("keep_inside", "malloc") {
            assert_eq!(site["frames"][0]["module"], Image::PROGRAM);
            assert!(site["cut"].is_null() && functions(site).ends_with(&["_start"]), "{site:#}");
        }
    }
}

#[test]
fn a_container_that_is_started_under_alloctop() {
    needs_root!();
    let (image, directory) = (Image::of(&tenant_program()), tempfile::tempdir().unwrap());
    let container = image.run(Isolation::Docker);
    let mut command = alloctop();
    command.args(["--mode", "exact", "--stacks", "all", "--json"]).arg(directory.path().join("report.json"));
    command.arg("-o").arg(directory.path().join("run.alloctop")).current_dir(container.get_current_dir().unwrap());
    let mut tenant = Tenant::start(command.arg("--").arg("env").args(container.get_args()).arg(Image::PROGRAM));
    // The report is read through this; the job is the tenant's.
    let tracer = Watched { job: Job::spawn(&mut Command::new("true")), directory };
    tenant.breed("e", &tracer);
    let work = tenant.work();
    tracer.wait_for_process(work.pid, "a survey", |it| it["census"]["in_use"].as_u64() > Some(KEPT_BYTES));
    assert!(tenant.job.finish().success());
    work.assert_seen_in(&Report::read(&tracer.directory.path().join("report.json")));
}

#[test]
fn musl_in_place_of_the_hosts_glibc() {
    needs_root!();
    let image = Image::empty();
    image.copy(&compile_with("musl-gcc", "tenant.c", C_FLAGS), Image::PROGRAM);
    image.copy("/lib/ld-musl-x86_64.so.1".as_ref(), "/lib/ld-musl-x86_64.so.1");
    let report = assert_all_is_seen(&mut Tenant::in_container(&image, Isolation::Docker), "");
    assert!(report.processes().iter().all(|process| process["allocators"] == json!(["musl"])));
}

#[test]
#[ignore = "cargo xtask ml"]
fn older_and_newer_glibcs_in_place_of_the_hosts() {
    for root in glibcs::roots().into_iter().flatten().filter(|_| can_trace()) {
        let own = [format!("--sysroot={}", root.display()), format!("-B{}/usr/lib64", root.display())];
        let image = Image::empty();
        image.copy(&compile("tenant.c", &[C_FLAGS, &[&own[0], &own[1], "-no-pie"]].concat()), Image::PROGRAM);
        // Before 2.34 these are links to files that have the version in their names.
        for name in ["ld-linux-x86-64.so.2", "libc.so.6", "libpthread.so.0", "libdl.so.2"] {
            let file = glibcs::find(&root, name).canonicalize().unwrap();
            let inside = Path::new("/lib64").join(file.file_name().unwrap());
            image.copy(&file, &inside);
            let _ = symlink(inside, image.path(format!("/lib64/{name}")));
        }
        println!("{}", root.display());
        assert_all_is_seen(&mut Tenant::in_container(&image, Isolation::Docker), "");
    }
}

/// On the host, with a C library of its own in a directory with an awkward name.
pub fn with_own_libc(image: &Image, command: &mut Command) -> (Tenant, PathBuf) {
    let libc = image.path("/my env/lib (deleted)/libc.so.6");
    fs::copy(library("libc.so.6"), &libc).unwrap();
    let tenant = Tenant::start(command.arg(image.path(Image::PROGRAM)).env("LD_LIBRARY_PATH", libc.parent().unwrap()));
    assert_eq!(tenant.libc(), libc);
    (tenant, libc)
}

#[test]
fn a_libc_with_spaces_in_its_path_that_is_kept_deleted_or_replaced() {
    for fate in ["kept", "deleted", "replaced"].into_iter().filter(|_| can_trace()) {
        let image = Image::of(&tenant_program());
        let (mut tenant, libc) = with_own_libc(&image, &mut Command::new("env"));
        if fate != "kept" {
            fs::remove_file(&libc).unwrap();
        }
        if fate == "replaced" {
            fs::copy(library("libc.so.6"), &libc).unwrap();
        }
        let report = assert_all_is_seen(&mut tenant, "");
        let frames = report.sites_in("keep_inside", "malloc")[0]["frames"].as_array().unwrap();
        let start = frames.iter().find(|frame| frame["function"].as_str().unwrap().starts_with("__libc_start_main"));
        assert_eq!(start.unwrap()["module"], libc.to_str().unwrap());
    }
}

pub fn lose_main_thread(tenant: &mut Tenant) {
    tenant.order("m");
    eventually("the main thread's exit", || proc_file(tenant.pid, "stat").contains(") Z ").then_some(()));
}

/// `pthread_exit` loads the unwinder.
pub fn image_with_unwinder() -> Image {
    let (image, unwinder) = (Image::of(&tenant_program()), library("libgcc_s.so.1"));
    image.copy(&unwinder, &unwinder);
    image
}

#[test]
fn a_main_thread_that_exited_before_we_came() {
    needs_root!();
    let Some(cgroup) = Cgroup::limited_to(LIMIT) else { return skip("it needs to make a memory cgroup") };
    let mut image = image_with_unwinder();
    // A thread's arena would make the program's own figure of its heap differ from the census.
    image.setup = "export MALLOC_ARENA_MAX=1".into();
    let mut tenant = Tenant::in_container(&image, Isolation::Docker);
    let pid = tenant.pid;
    cgroup.set("cgroup.procs", pid.into()).unwrap();
    lose_main_thread(&mut tenant);
    let report = assert_all_is_seen(&mut tenant, "");
    assert_eq!(report.process(pid)["command"], Image::PROGRAM);
    for process in report.processes() {
        assert_eq!((&process["limit"]["kind"], &process["limit"]["bytes"]), (&"cgroup".into(), &LIMIT.into()));
    }
    // The cgroup can go only once it is empty.
    tenant.job.finish();
}

#[test]
fn a_perf_map_is_found_by_the_inner_pid_through_the_containers_links_even_after_its_exit() {
    for is_headless in [false, true].into_iter().filter(|_| can_trace()) {
        let image = image_with_unwinder();
        fs::rename(image.path("/tmp"), image.path("/var/scratch")).unwrap();
        symlink("/var/scratch", image.path("/tmp")).unwrap();
        let mut tenant = Tenant::in_container(&image, Isolation::Rootless);
        if is_headless {
            lose_main_thread(&mut tenant);
        }
        let tracer = watch(tenant.pid, "");
        tracer.wait_for_process(tenant.pid, "the first update", |_| true);
        tenant.job.send("g");
        tenant.job.wait();
        let report = tracer.stop();
        assert_eq!(sum(report.sites_in("compiled inside", "malloc"), "allocated_bytes"), 4321, "{:#}", report["sites"]);
    }
}

#[test]
fn a_child_that_is_gone_before_we_look_has_its_names() {
    needs_root!();
    let image = Image::of(&tenant_program());
    image.copy(&tenant_program(), "/bin/brief");
    let mut tenant = Tenant::in_container(&image, Isolation::Docker);
    let tracer = watch(tenant.pid, "");
    tracer.job.signal(Signal::SIGSTOP);
    tenant.order("b");
    tracer.job.signal(Signal::SIGCONT);
    let report = tracer.stop();
    let sites = report.sites_in("map_and_leave", "mmap");
    assert_eq!(sum(sites.clone(), "allocated_bytes"), 5 << 20, "{:#}", report["sites"]);
    assert!(functions(sites[0]).ends_with(&["_start"]) && sites[0].to_string().contains("/bin/brief"));
}

#[test]
fn python_frames_of_a_parent_and_a_child() {
    const SCRIPT: &str = "import os, sys
def load(size):
    return bytearray(size)
print('ready', flush=True), sys.stdin.readline()
kept = load(3_000_000 + os.getpid())
if len(sys.argv) == 1 and os.fork() == 0:
    os.execv(sys.executable, [sys.executable, '-IS', __file__, 'child'])
if len(sys.argv) == 1:
    os.wait()
print('done', flush=True), sys.stdin.readline()
";
    needs_root!();
    let python = Path::new("/usr/bin/python3");
    let standard = stdout_of(Command::new(python).args(["-c", "import os; print(end=os.path.dirname(os.__file__))"]));
    let mut image = Image::empty();
    image.install(python, "/usr/bin/python-inside");
    image.setup = format!("mkdir -p .{standard}; mount --bind -o ro {standard} .{standard}");
    fs::write(image.path("/job/train.py"), SCRIPT).unwrap();
    let mut job = Tenant::start(image.run(Isolation::Docker).args(["/usr/bin/python-inside", "-IS", "/job/train.py"]));
    let (parent, tracer) = (job.pid, watch(job.pid, ""));
    job.breed("go", &tracer);
    job.job.ask("go", "done");
    let report = tracer.stop();
    for pid in [parent, job.pid] {
        // One more for the NUL.
        let site = crate::stacks::site_of(&report, 3_000_001 + u64::from(inner_pid(pid)));
        let found = json!([site["pid"], site["lead"]["function"], site["lead"]["file"], site["lead"]["line"]]);
        assert_eq!(found, json!([pid, "load", "/job/train.py", 3]));
    }
}

/// Those that Docker gives, and the three that the manual asks for.
const DOCKERS_AND_OURS: &str = "--bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,\
    +setpcap,+net_bind_service,+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap,+sys_admin,+sys_ptrace,+sys_nice";

/// An image with alloctop in it, whose containers have `/proc` and a read-only `/sys` without cgroups.
pub fn image_with_alloctop() -> Image {
    let mut image = Image::of(&tenant_program());
    image.install("/usr/bin/setpriv".as_ref(), "/bin/setpriv");
    image.install_libraries_of(&alloctop_path());
    fs::write(image.path("/bin/alloctop"), "").unwrap();
    image.setup = format!(
        "mount --bind '{}' bin/alloctop; mkdir proc sys; mount -t proc proc proc
        mount -t sysfs -o ro sysfs sys; umount -l /sys",
        alloctop_path().display()
    );
    image
}

/// Like `docker exec … alloctop`. It keeps the directory that it is started in.
pub fn alloctop_inside(tenant: &Tenant, namespaces: &[&str]) -> Command {
    let mut command = Command::new("nsenter");
    command.args(["--target", &tenant.pid.to_string(), "--mount", "--pid", "--wd=."]).args(namespaces);
    command.args(["/bin/setpriv", DOCKERS_AND_OURS, "/bin/alloctop"]).env_remove("SUDO_UID");
    command
}

/// nsenter passes no signal on.
pub fn stop_inside(tracer: Watched) -> Report {
    let child = proc_file(tracer.job.pid(), &format!("task/{}/children", tracer.job.pid()));
    kill(Pid::from_raw(child.trim().parse().unwrap()), Signal::SIGINT).unwrap();
    tracer.finish()
}

#[test]
fn alloctop_inside_the_container_with_its_own_pids_cgroups_and_clock() {
    needs_root!();
    let Some(cgroup) = Cgroup::limited_to(LIMIT) else { return skip("it needs to make a memory cgroup") };
    let mut image = image_with_alloctop();
    let kind = if cgroup.0.join("memory.max").exists() { "cgroup2" } else { "cgroup -o memory" };
    image.setup += &format!("; mount -t {kind} none sys/fs/cgroup");
    let (container, mut command) = (image.run(Isolation::Docker), Command::new("sh"));
    let script = r#"echo $$ >"$0"; exec unshare --cgroup --time --monotonic 100000 --fork env "$@""#;
    command.args(["-c", script]).arg(cgroup.0.join("cgroup.procs")).current_dir(container.get_current_dir().unwrap());
    let mut tenant = Tenant::start(command.args(container.get_args()).arg(Image::PROGRAM));
    let inside = alloctop_inside(&tenant, &["--cgroup", "--time"]);
    let tracer = Watched::attach_with(inside, 1, &["--stacks", "all"], "");

    let mut done = Vec::new();
    for order in ["", "f", "e"] {
        if !order.is_empty() {
            tenant.order(order);
        }
        let pid = inner_pid(tenant.pid);
        tracer.wait_for_process(pid, "its probes", |it| it["allocations"].is_u64() && it["surveyed_ns"].is_u64());
        done.push(tenant.work().known_as(pid));
    }
    let report = stop_inside(tracer);
    done.iter().for_each(|work| work.assert_seen_in(&report));
    assert_eq!((&report.process(1)["limit"]["bytes"], &report["notices"]), (&LIMIT.into(), &json!([])));
    tenant.job.finish();
}

pub fn inner_pid(pid: u32) -> u32 {
    procfs::process::Process::new(pid as i32).unwrap().status().unwrap().nspid.unwrap().pop().unwrap() as u32
}

#[test]
fn a_limit_that_cannot_be_seen_is_told_of() {
    needs_root!();
    let Some(cgroup) = Cgroup::limited_to(LIMIT) else { return skip("it needs to make a memory cgroup") };
    let image = image_with_alloctop();
    let mut tenant = Tenant::in_container(&image, Isolation::Docker);
    cgroup.set("cgroup.procs", tenant.pid.into()).unwrap();
    let inside = stop_inside(Watched::attach_with(alloctop_inside(&tenant, &[]), 1, &[], ""));
    inside.assert_notice("memory cgroup cannot be seen");
    let outside = Tracer::attach(tenant.pid, &[]).stop();
    assert_eq!((&outside.process(tenant.pid)["limit"]["bytes"], &outside["notices"]), (&LIMIT.into(), &json!([])));
    tenant.job.finish();
}
