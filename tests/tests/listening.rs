//! `--listen` on real jobs, as Prometheus, promtool and `go tool pprof` see it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use alloctop_tests::{
    Account, Job, PATIENCE, Report, Sudo, Terminal, Tracer, alloctop, alloctop_path, assert_fails, can_trace, compile,
    eventually, has, in_repository, isolated, native_cases, needs_root, number, obedient, output_of, sum,
};
use procfs::process::{FDTarget, Process};
use serde_json::Value;

const ANNOUNCEMENT: &str = "listening on http://";

/// Where a server listens.
struct Site(String);

impl Site {
    fn in_text(text: &str, after: &str) -> Self {
        Self(text.split_once(after).unwrap().1.split_whitespace().next().unwrap().into())
    }

    fn of(alloctop: &mut Job) -> Self {
        Self::in_text(&alloctop.wait_for_stderr(ANNOUNCEMENT), ANNOUNCEMENT)
    }

    fn try_get(&self, path: &str) -> Option<String> {
        let (mut stream, mut answer) = (TcpStream::connect(&self.0).ok()?, String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.0).ok()?;
        stream.read_to_string(&mut answer).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        (head.split(' ').nth(1) == Some("200")).then(|| body.into())
    }

    fn get(&self, path: &str) -> String {
        self.try_get(path).unwrap_or_else(|| panic!("{} does not serve {path}", self.0))
    }

    /// Scrapes until one of a metric's series has this value.
    fn wait_for(&self, name: &str, value: u64) -> String {
        eventually(&format!("{name} to be {value}"), || {
            Some(self.get("/metrics")).filter(|metrics| values(metrics, name).contains(&(value as f64)))
        })
    }
}

fn values(metrics: &str, name: &str) -> Vec<f64> {
    let series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

struct Prometheus {
    site: Site,
    _server: Job,
    _directory: tempfile::TempDir,
}

impl Prometheus {
    fn scraping(target: &Site) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let configuration = serde_json::json!({
            "global": { "scrape_interval": "1s" },
            "rule_files": [in_repository("packaging/prometheus/alerts.yml")],
            "scrape_configs": [{ "job_name": "alloctop", "static_configs": [{ "targets": [target.0] }] }],
        });
        fs::write(directory.path().join("config.yml"), configuration.to_string()).unwrap();
        let flags = ["--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"];
        let mut server = Job::spawn(Command::new("prometheus").args(flags).current_dir(&directory));
        let line = std::iter::repeat_with(|| server.wait_for_stderr("")).find(|line| line.contains("\"Listening on\""));
        Self { site: Site::in_text(&line.unwrap(), "address="), _server: server, _directory: directory }
    }

    /// Waits until a query gives a result, and returns its first series.
    fn wait_for(&self, query: &str) -> Value {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        eventually(query, || {
            let answer = self.site.try_get(&format!("/api/v1/query?query={encoded}"))?;
            serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"].get(0).cloned()
        })
    }
}

/// `pool.c`, traced, and its program break.
fn pool() -> (Job, Tracer, Site, u64) {
    let mut job = Job::spawn(Command::new(compile("pool.c", &["-g"])).env("RANK", "5"));
    let heap_top = job.wait_for("ready ")["ready ".len()..].parse().unwrap();
    let mut tracer = Tracer::attach(job.pid(), &["--listen", "0", "--stacks", "all"]);
    let site = Site::of(&mut tracer.job);
    (job, tracer, site, heap_top)
}

/// Returns its pid, once it holds its blocks.
fn start_worker(pool: &mut Job, site: &Site) -> u64 {
    let pid = pool.ask("", "born ")["born ".len()..].parse().unwrap();
    site.wait_for("alloctop_pid", pid);
    eventually("its probes", || (values(&site.get("/metrics"), "alloctop_live_bytes").len() == 2).then_some(()));
    pool.send("");
    site.wait_for("alloctop_live_bytes", 1_000_000);
    pid
}

#[test]
fn prometheus_gets_the_jobs_own_figures_and_no_more_series_as_workers_come_and_go() {
    if !can_trace() || !has("prometheus") {
        return;
    }
    let (mut job, tracer, site, heap_top) = pool();
    let prometheus = Prometheus::scraping(&site);
    let top = prometheus.wait_for(&format!(r#"alloctop_heap_top_address{{slot="0"}} == {heap_top}"#));
    assert_eq!(top["metric"]["process"], "a\"b\\c\\n}\u{fffd}");
    for round in 1..=3 {
        let pid = start_worker(&mut job, &site);
        prometheus.wait_for(&format!(r#"alloctop_pid{{rank="5",slot="1"}} == {pid}"#));
        prometheus.wait_for(r#"alloctop_live_bytes{slot="1"} == 1e6 and alloctop_calls_exact == 1"#);
        job.ask("", "gone");
        prometheus.wait_for(r#"absent(alloctop_live_bytes{slot="1"})"#);
        prometheus.wait_for(&format!("sum(alloctop_allocations_total) == {round}000"));
    }
    for truth in [
        "count(count_over_time(alloctop_allocations_total[1h])) == 2",
        "sum(resets(alloctop_allocated_bytes_total[1h])) == 0",
        "alloctop_exits_total == 3",
        "alloctop_lost_events_total == 0",
        "sum(alloctop_breakdown_bytes) / sum(alloctop_pss_bytes) == 1",
        "process_cpu_seconds_total > 0",
    ] {
        prometheus.wait_for(truth);
    }
    assert_eq!(tracer.stop().processes().len(), 4);
}

#[test]
fn go_tool_pprof_reads_the_heap_of_the_processes_that_run() {
    if !can_trace() || !has("go") {
        return;
    }
    let (mut job, _tracer, site, _) = pool();
    start_worker(&mut job, &site);
    job.ask("", "gone");
    let pid = start_worker(&mut job, &site);
    let saved = tempfile::tempdir().unwrap();
    for (page, kind) in [("heap", "inuse_space"), ("allocs", "alloc_space")] {
        let mut pprof = Command::new("go");
        pprof.args(["tool", "pprof", "-top", "-unit=B"]).arg(format!("http://{}/debug/pprof/{page}", site.0));
        pprof.env("PPROF_TMPDIR", saved.path());
        let top = eventually("symbols", || Some(output_of(&mut pprof)).filter(|top| top.contains("keep_in_a_worker")));
        assert!(top.contains(&format!("Type: {kind}")) && top.contains("of 1000000B total"), "{top}");
    }
    let report = Report::parse(site.get("/report.json").as_bytes());
    assert_eq!(number(report.process(pid as u32), "live_bytes"), 1_000_000);
}

#[test]
fn a_leak_is_a_finding_and_promtool_and_the_docs_know_every_metric() {
    if !can_trace() || !has("promtool") {
        return;
    }
    let native = native_cases();
    let mut tracer = Tracer::launch(&["--listen", "0"], [native.to_str().unwrap(), "thread_leak", "--seconds", "120"]);
    let site = Site::of(&mut tracer.job);
    let metrics = eventually("a leak, and the time left", || {
        let metrics = Some(site.get("/metrics")).filter(|it| !values(it, "alloctop_time_left_seconds").is_empty());
        metrics.filter(|it| it.contains("alloctop_findings{cause=\"leak\",severity=\"problem\"} 1\n"))
    });
    let mut promtool = Job::spawn(Command::new("promtool").args(["check", "metrics"]));
    promtool.send(metrics.trim_end());
    assert!(promtool.finish().success(), "{}", promtool.stderr());

    let docs = fs::read_to_string(in_repository("docs/reference.md")).unwrap();
    let names: BTreeSet<_> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    names.iter().for_each(|name| assert!(docs.contains(&format!("`{name}`")), "{name} is not in the docs"));
    let rule = fs::read_to_string(in_repository("packaging/prometheus/alerts.yml")).unwrap();
    let words = rule.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("alloctop_")).for_each(|name| assert!(names.contains(name), "{name}"));
}

#[test]
fn the_alert_passes_its_promtool_test() {
    if has("promtool") {
        let test = in_repository("packaging/prometheus/alerts.test.yml");
        assert!(output_of(Command::new("promtool").args(["test", "rules"]).arg(test)).contains("SUCCESS"));
    }
}

#[test]
fn systemd_finds_no_fault_in_the_unit() {
    if has("systemd-analyze") {
        let unit = fs::read_to_string(in_repository("packaging/systemd/alloctop.service")).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let copy = directory.path().join("alloctop.service");
        fs::write(&copy, unit.replace("/usr/bin/alloctop", alloctop_path().to_str().unwrap())).unwrap();
        let said = output_of(Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(copy));
        assert!(!said.contains("alloctop"), "{said}");
    }
}

/// Its command line and its capabilities, on any port and without systemd.
#[test]
fn the_units_command_watches_hundreds_of_processes_in_few_series() {
    const CROWD: usize = 300;
    isolated(|| {
        let unit = fs::read_to_string(in_repository("packaging/systemd/alloctop.service")).unwrap();
        let setting = |start| unit.lines().find_map(|line| line.strip_prefix(start)).unwrap().trim_end_matches('"');
        let line = setting("ExecStart=/usr/bin/alloctop ")
            .replace("$ALLOCTOP_FLAGS", setting("Environment=\"ALLOCTOP_FLAGS="));
        let kept = setting("CapabilityBoundingSet=").replace("CAP_", "+").replace(' ', ",").to_lowercase();

        let script = format!("for n in $(seq {CROWD}); do sleep 600 & done; echo ready; wait");
        let _sleepers = Job::ready(Command::new("sh").args(["-c", &script]));
        let large = "import time; kept = b'1' * (100 << 20); print('ready', flush=True); time.sleep(600)";
        let mut as_another = Command::new("setpriv");
        as_another.args(["--reuid=65534", "--regid=65534", "--clear-groups", "/usr/bin/python3", "-c", large]);
        let job = Job::ready(as_another.current_dir("/"));

        let (mut service, bounds) = (Command::new("setpriv"), format!("--bounding-set=-all,{kept}"));
        service.args(["--no-new-privs", "--inh-caps=-all", &bounds]).arg(alloctop_path());
        let mut service = Job::spawn(service.args(line.replace("9797", "0").split(' ')));
        let site = Site::of(&mut service);
        let metrics = eventually("a census of the large process", || {
            let has_it = |it: &String| values(it, "alloctop_census_bytes").iter().any(|&bytes| bytes > 100e6);
            Some(site.get("/metrics")).filter(has_it)
        });
        assert!(values(&metrics, "alloctop_pid").contains(&job.pid().into()), "{metrics}");
        let counts = values(&metrics, "alloctop_processes");
        // Beside the sleepers: its shell, the large process, the test and the namespace's init.
        assert!(counts.iter().sum::<f64>() == (CROWD + 4) as f64 && counts.len() <= 34, "{metrics}");
    });
}

#[test]
fn clients_that_hang_stall_neither_the_trace_nor_its_end() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let recording = directory.path().join("run.alloctop");
    let mut job = Job::ready(&mut Command::new(obedient()));
    let mut tracer = Tracer::attach(job.pid(), &["--listen", "0", "-o", recording.to_str().unwrap()]);
    let site = Site::of(&mut tracer.job);
    let hang = |request: &str| {
        let mut stream = TcpStream::connect(&site.0).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let _hanging: Vec<_> = ["", "GET /met", "GET /json HTTP/1.0\r\n\r\n"].repeat(40).into_iter().map(hang).collect();
    job.send("keep");
    site.wait_for("alloctop_live_bytes", 4 << 20);
    let _last = hang("GET /");
    assert_eq!(number(tracer.stop().process(job.pid()), "live_bytes"), 4 << 20);
    assert_eq!(number(Report::replay([recording]).process(job.pid()), "live_bytes"), 4 << 20);
}

#[test]
fn a_bad_or_busy_address_is_found_before_anything_runs() {
    let (taken, directory) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    let (attach, launch) = (["--pid", "2000000000"], ["--", "false"]);
    let cases = [(&*port, attach, 1, "another port"), (":9797", launch, 2, "spell out"), ("node1:1", launch, 2, "IP")];
    for (address, target, status, advice) in cases {
        let arguments = ["--listen", address, "-o", "run"];
        assert_fails(alloctop().current_dir(&directory).args(arguments).args(target), status, advice);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}

#[test]
fn a_taken_port_costs_a_command_neither_its_run_nor_its_recording() {
    Account::with(Sudo::WithoutPassword, |user| {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = taken.local_addr().unwrap().to_string();
        user.install(&obedient());
        for (mut command, own_status, status) in [(user.command(user.alloctop()), 0, 1), (alloctop(), 9, 9)] {
            command.current_dir(user.home()).args(["--listen", &address, "--mode", "exact", "-o", "run"]);
            let mut job = Job::spawn(command.args(["--", "bin/obedient"]));
            job.wait_for_stderr(&format!("alloctop: cannot listen on {address}: Address already in use"));
            job.send("keep");
            job.send(&format!("exit {own_status}"));
            assert_eq!(job.wait().code(), Some(status));
            let report = Report::replay([user.home().join("run")]);
            assert_eq!(sum(report.sites_in("keep_a_block", "malloc"), "live_bytes"), 4 << 20);
        }
    });
}

#[test]
fn the_port_closes_with_the_trace() {
    needs_root!();
    let mut tracer = Tracer::launch(&["-d", "100ms", "--listen", "0"], [obedient()]);
    let site = Site::of(&mut tracer.job);
    eventually("the port to close", || TcpStream::connect(&site.0).err());
    tracer.job.send("exit 0");
    assert!(tracer.wait().0.success());
}

#[test]
fn light_mode_has_no_counts() {
    needs_root!();
    let mut tracer = Tracer::launch(&["--mode", "light", "--listen", "0"], [obedient()]);
    let site = Site::of(&mut tracer.job);
    let metrics =
        eventually("a census", || Some(site.get("/metrics")).filter(|it| it.contains("alloctop_census_bytes")));
    assert!(!metrics.contains("alloctop_allocations_total") && !metrics.contains("alloctop_live_bytes"), "{metrics}");
    tracer.job.send("exit 0");
    assert!(tracer.wait().0.success());
    assert!(tracer.job.stderr().starts_with("tracing pid "));
}

#[test]
fn the_tui_tells_the_address() {
    needs_root!();
    let flags = ["--mode", "exact", "--listen", "0", "--"];
    let mut terminal = Terminal::spawn(alloctop().args(flags).arg(obedient()).arg("3"));
    terminal.wait_for(ANNOUNCEMENT);
    let site = Site::in_text(&terminal.wait_for("12.0 MiB"), ANNOUNCEMENT);
    eventually("the blocks", || values(&site.get("/metrics"), "alloctop_live_bytes").pop().filter(|&it| it >= 12e6));
    terminal.press("q");
    terminal.wait_for("waiting for the command");
    terminal.press("exit 0\n");
    assert!(terminal.wait().success());
}

#[test]
fn through_sudo_the_user_serves_and_the_tracers_cost_is_counted() {
    Account::with(Sudo::WithoutPassword, |user| {
        user.install(&obedient());
        let mut job = Job::spawn(user.command(user.alloctop()).args(["--listen", "0", "--", "obedient"]));
        let site = Site::of(&mut job);
        job.wait_for("ready");
        let command = eventually("the command", || values(&site.get("/metrics"), "alloctop_pid").pop());
        let mut files = Process::new(command as i32).unwrap().fd().unwrap().flatten();
        assert!(!files.any(|file| matches!(file.target, FDTarget::Socket(_))));

        // The tracer's event rings alone are larger than the process that serves.
        let own = Process::new(job.pid() as i32).unwrap().status().unwrap().vmhwm.unwrap() as f64;
        assert!(values(&site.get("/metrics"), "process_resident_memory_bytes")[0] > 1.5 * 1024.0 * own);
        job.send("exit 9");
        assert_eq!(job.wait().code(), Some(9));
    });
}
