//! `/metrics`. The names are a public interface: add to them, and never change one.

mod processes;
mod series;
mod slots;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use alloctop_core::diagnosis::{Diagnosis, Finding, diagnose};
use alloctop_core::model::{Snapshot, Update};
use alloctop_trace::os::own_processes;

use self::slots::Slots;
use self::text::{Text, labels};

const SECOND_NS: f64 = 1e9;

/// What must be remembered between scrapes.
pub struct Metrics {
    slots: Slots,
    lost_events: u64,
    /// Ours, and that of the tracer if sudo runs it.
    own_pids: Vec<u32>,
    /// The most CPU time that was shown, since a helper that dies takes its own with it.
    own_ticks: AtomicU64,
}

/// The figures that are slow to work out.
pub struct Assessment {
    /// Those that concern a running process, since the others would keep an alert firing for good.
    findings: Vec<Finding>,
    bytes_per_second: Option<f64>,
    seconds_left: Option<f64>,
}

impl Assessment {
    pub fn of(snapshot: &Snapshot) -> Self {
        let Diagnosis { mut findings, outlook, .. } = diagnose(snapshot);
        findings.retain(|finding| finding.processes.iter().any(|&id| snapshot.processes[id].is_running()));
        let seconds_left = outlook.time_left.filter(|_| outlook.has_one_limit).map(|left| left.as_secs_f64());
        Self { findings, bytes_per_second: outlook.present_rate(), seconds_left }
    }

    fn write(&self, out: &mut Text) {
        let help = "The steady growth of all processes' PSS, if there is any. An estimate.";
        out.single("alloctop_growth_bytes_per_second", help, self.bytes_per_second);
        let help = "Time until that growth meets the memory limit, if all share one. An estimate.";
        out.single("alloctop_time_left_seconds", help, self.seconds_left);
        let problems = self.findings.iter().filter(|finding| finding.is_problem()).count();
        out.single("alloctop_problems", "Findings that are problems, of any cause.", Some(problems as f64));

        let mut summed = |name: &str, help: &str, of: fn(&Finding) -> Option<f64>| {
            let mut sums = BTreeMap::<_, f64>::new();
            for (finding, value) in self.findings.iter().filter_map(|finding| Some((finding, of(finding)?))) {
                let labels = labels([("cause", finding.cause().name()), ("severity", finding.severity.name())]);
                *sums.entry(labels).or_default() += value;
            }
            out.metric(name, help, sums);
        };
        summed("alloctop_findings", "Findings that concern a running process.", |_| Some(1.0));
        summed("alloctop_finding_bytes", "The memory that they account for. An estimate.", |it| Some(it.bytes as f64));
        summed("alloctop_finding_growth_bytes_per_second", "How fast that grows. An estimate.", |it| {
            it.bytes_per_second
        });
    }
}

impl Metrics {
    pub fn new(tracer: Option<u32>) -> Self {
        let own_pids = tracer.into_iter().chain([std::process::id()]).collect();
        Self { slots: Slots::new(), lost_events: 0, own_pids, own_ticks: AtomicU64::new(0) }
    }

    /// `snapshot` has taken `update` in.
    pub fn take(&mut self, snapshot: &Snapshot, update: &Update) {
        self.slots.take(snapshot, update);
        self.lost_events = self.lost_events.max(update.lost_events);
    }

    pub fn render(&self, snapshot: &Snapshot, assessment: &Assessment) -> String {
        let mut out = Text::default();
        self.write_trace(&mut out, snapshot);
        assessment.write(&mut out);
        processes::write(&mut out, snapshot, &self.slots);
        self.write_own_cost(&mut out);
        out.0
    }

    fn write_trace(&self, out: &mut Text, snapshot: &Snapshot) {
        let info = labels([("version", env!("CARGO_PKG_VERSION")), ("mode", snapshot.trace.mode.name())]);
        out.metric("alloctop_info", "alloctop's version, and how it traces allocator calls.", [(info, 1.0)]);
        let [started, traced] = [snapshot.trace.started_unix_ns, snapshot.time_ns].map(|ns| ns as f64 / SECOND_NS);
        let exits = || snapshot.processes.rows().iter().filter_map(|it| it.info.exit).filter(|it| !it.has_only_left());
        let oom_kills = exits().filter(|exit| exit.oom_killed).count();
        for (name, help, value) in [
            ("alloctop_start_time_seconds", "The Unix time at which tracing began.", started),
            ("alloctop_traced_seconds_total", "How much time the figures cover.", traced),
            ("alloctop_lost_events_total", "Events that did not reach alloctop.", self.lost_events as f64),
            ("alloctop_exits_total", "Traced processes that have ended.", exits().count() as f64),
            ("alloctop_oom_kills_total", "Traced processes that the OOM killer ended.", oom_kills as f64),
        ] {
            out.single(name, help, Some(value));
        }
    }

    /// Left out if `/proc` hides the tracer, which does most of the work.
    fn write_own_cost(&self, out: &mut Text) {
        let stats: Option<Vec<_>> = self.own_pids.iter().copied().map(own_processes::with_helper).collect();
        let Some(stats) = stats.map(|stats| stats.concat()) else { return };
        let ticks: u64 = stats.iter().map(|stat| stat.utime + stat.stime).sum();
        let ticks = ticks.max(self.own_ticks.fetch_max(ticks, Relaxed));
        let seconds = ticks as f64 / procfs::ticks_per_second() as f64;
        out.single("process_cpu_seconds_total", "alloctop's own CPU time, user and system.", Some(seconds));
        let bytes = stats.iter().map(|stat| stat.rss).sum::<u64>() * procfs::page_size();
        out.single("process_resident_memory_bytes", "alloctop's own resident memory.", Some(bytes as f64));
    }
}

fn flag(is_so: bool) -> f64 {
    u8::from(is_so).into()
}
