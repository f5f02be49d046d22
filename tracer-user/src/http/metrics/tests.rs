use std::collections::{BTreeMap, BTreeSet};

use alloctop_core::model::script::{MIB, SECOND, Script};
use alloctop_core::model::{
    Breakdown, CallCounters, Category, Exit, Limit, LimitKind, Memory, Part, ProcessCounters, ProcessId,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::slots::{LARGE_BYTES, MAX_SLOTS, SLOTS_FOR_ANY};
use super::*;

const OTHER: &str = r#"{process="(other)",slot="other"}"#;

type Series = BTreeMap<String, f64>;

struct Scraped {
    script: Script,
    metrics: Metrics,
}

impl Scraped {
    fn new() -> Self {
        Self { script: Script::new(), metrics: Metrics::new(None) }
    }

    fn start(&mut self, name: &str, counters: ProcessCounters) -> ProcessId {
        let pid = 100 + (self.script.snapshot.processes.len() + self.script.next.process_counters.len()) as u32;
        let id = self.script.process(pid, None, name);
        self.script.counters(id, counters);
        id
    }

    fn end(&mut self, id: ProcessId) {
        self.script.exit(id, Exit { time_ns: self.script.snapshot.time_ns, status: None, oom_killed: false });
    }

    /// Lets a second pass, and scrapes.
    fn next(&mut self) -> Series {
        self.script.tick(self.script.snapshot.time_ns + SECOND);
        let Script { snapshot, updates, .. } = &self.script;
        self.metrics.take(snapshot, updates.last().unwrap());
        let text = self.metrics.render(snapshot, &Assessment::of(snapshot));
        let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        let split = lines.iter().map(|line| line.rsplit_once(' ').unwrap());
        let series: Series = split.map(|(name, value)| (name.into(), value.parse().unwrap())).collect();
        assert_eq!(series.len(), lines.len(), "a series is there twice:\n{text}");
        series
    }
}

fn counted(allocations: u64) -> ProcessCounters {
    let calls = CallCounters { allocations, live_bytes: 10 * allocations, ..CallCounters::default() };
    ProcessCounters { calls: Some(calls), exact: true, ..ProcessCounters::default() }
}

fn resident(rss: u64) -> ProcessCounters {
    ProcessCounters { memory: Memory { rss: Some(rss), ..Memory::default() }, ..ProcessCounters::default() }
}

fn named<'a>(series: &'a Series, name: &'a str) -> impl Iterator<Item = f64> + 'a {
    series.iter().filter(move |(key, _)| key.split('{').next() == Some(name)).map(|(_, value)| *value)
}

#[test]
fn a_new_worker_takes_over_the_series_of_the_last() {
    let mut job = Scraped::new();
    let [first, second] = [0, 1].map(|number| format!(r#"{{process="worker",slot="{number}"}}"#));
    let (early, _) = (job.start("worker-1", counted(5)), job.start("worker-2", counted(70)));
    assert_eq!(job.next()[&format!("alloctop_pid{first}")], 100.0);
    job.script.counters(early, counted(6));
    job.end(early);
    let vacant = job.next();
    assert_eq!(vacant[&format!("alloctop_allocations_total{first}")], 6.0);
    assert_eq!(vacant.get(&format!("alloctop_live_bytes{first}")), None);

    job.start("worker-3", counted(2));
    let series = job.next();
    let counters =
        |labels| ["pid", "allocations_total", "live_bytes"].map(|it| series[&format!("alloctop_{it}{labels}")]);
    assert_eq!([counters(&first), counters(&second)], [[102.0, 8.0, 20.0], [101.0, 70.0, 700.0]]);
}

#[test]
fn an_exec_moves_a_process_and_leaves_its_counts_behind() {
    let mut job = Scraped::new();
    let id = job.start("bash", counted(5));
    job.next();
    let mut info = job.script.snapshot.processes[id].info.clone();
    info.name = "python3.12".into();
    job.script.next.processes.push((id, info));
    job.script.counters(id, counted(12));
    let series = job.next();
    assert_eq!(series[r#"alloctop_allocations_total{process="bash",slot="0"}"#], 5.0);
    assert_eq!(series[r#"alloctop_allocations_total{process="python3.12",slot="0"}"#], 7.0);
    assert_eq!(named(&series, "alloctop_live_bytes").collect::<Vec<_>>(), [120.0]);
}

#[test]
fn on_a_whole_machine_the_largest_get_slots_and_the_rest_are_summed() {
    let mut machine = Scraped::new();
    (1..=600).for_each(|size| _ = machine.start(&format!("daemon{size}"), resident(size)));
    let series = machine.next();
    assert_eq!(named(&series, "alloctop_rss_bytes").count(), SLOTS_FOR_ANY + 1);
    assert_eq!(series[&format!("alloctop_rss_bytes{OTHER}")], (1..=600 - SLOTS_FOR_ANY).sum::<usize>() as f64);

    let late = machine.start("train", resident(1));
    assert!(!machine.next().keys().any(|key| key.contains("train")));
    machine.script.counters(late, resident(LARGE_BYTES));
    assert_eq!(machine.next()[r#"alloctop_rss_bytes{process="train",slot="0"}"#], LARGE_BYTES as f64);

    (0..600).for_each(|number| _ = machine.start(&format!("large{number}"), resident(LARGE_BYTES)));
    let series = machine.next();
    assert_eq!(named(&series, "alloctop_rss_bytes").count(), MAX_SLOTS + 1);
    assert_eq!(named(&series, "alloctop_processes").sum::<f64>(), 1201.0);
}

#[test]
fn what_was_not_measured_is_absent_and_estimates_are_marked() {
    let mut job = Scraped::new();
    let id = job.start("job", resident(MIB));
    let of = |series: &Series, name| named(series, &format!("alloctop_{name}")).next();
    let series = job.next();
    for name in ["allocations_total", "live_bytes", "calls_exact", "pss_bytes", "census_bytes", "time_left_seconds"] {
        assert_eq!(of(&series, name), None, "{name}");
    }
    job.script.counters(id, counted(3));
    assert_eq!(of(&job.next(), "calls_exact"), Some(1.0));
    job.script.counters(id, ProcessCounters { exact: false, ..counted(4) });
    assert_eq!(of(&job.next(), "calls_exact"), Some(0.0));
    job.script.counters(id, resident(MIB));
    assert_eq!(of(&job.next(), "allocations_total"), None);

    job.end(id);
    job.start("job", counted(1));
    let series = job.next();
    assert_eq!([of(&series, "allocations_total"), of(&series, "calls_exact")], [Some(5.0), Some(0.0)]);
}

#[test]
fn names_are_escaped_and_cut() {
    let mut job = Scraped::new();
    job.start("a\"}\\\n\x1b", resident(1));
    job.start(&"é".repeat(500), resident(2));
    job.start(&"é".repeat(600), resident(3));
    let series = job.next();
    assert_eq!(series[r#"alloctop_rss_bytes{process="a\"}\\\\n\\u{1b}",slot="0"}"#], 1.0);
    assert_eq!(series[&format!(r#"alloctop_rss_bytes{{process="{}",slot="1"}}"#, "é".repeat(32))], 2.0);
}

#[test]
fn the_time_left_is_told_only_under_one_limit() {
    let mut job = Scraped::new();
    let counters = |size: u64, limit: u64, second: u64| ProcessCounters {
        breakdown: Some(Breakdown::of([(Category::OtherAnonymous, Part { rss: size, pss: size, uss: 0 })])),
        surveyed_ns: Some(second * SECOND),
        limit: Some(Limit { kind: LimitKind::Cgroup, bytes: limit, room: limit - size }),
        ..resident(size)
    };
    let id = job.start("job", counters(0, 1000 * MIB, 1));
    let mut series = job.next();
    for second in 2..=20 {
        job.script.counters(id, counters(10 * second * MIB, 1000 * MIB, second));
        series = job.next();
    }
    assert_eq!(series["alloctop_growth_bytes_per_second"].round(), (10 * MIB) as f64);
    assert_eq!(series["alloctop_time_left_seconds"].round(), 80.0);
    job.start("sidecar", counters(0, MIB, 21));
    let series = job.next();
    assert!(series.contains_key("alloctop_growth_bytes_per_second"));
    assert_eq!(series.get("alloctop_time_left_seconds"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each step starts a process, ends one or revises one's count, and may end with a scrape.
    #[test]
    fn counters_never_fall_and_miss_nothing(steps in prop::collection::vec((0..4, 0..999_usize, 0..4), 0..300)) {
        let (mut job, mut running, mut highest) = (Scraped::new(), Vec::new(), BTreeMap::new());
        let (mut before, mut slots) = (Series::new(), BTreeSet::new());
        for (action, number, pause) in steps {
            let (count, chosen) = (number as u64, number % running.len().max(1));
            match action {
                0 if !running.is_empty() => job.end(running.swap_remove(chosen)),
                1 if !running.is_empty() && pause == 0 => {
                    job.script.counters(running[chosen], counted(count));
                }
                _ => running.push(job.start(&format!("name{}", number % 50), counted(count))),
            }
            if pause > 0 {
                continue;
            }
            let series = job.next();
            for (id, process) in job.script.snapshot.processes.iter() {
                let most = highest.entry(id).or_insert(0);
                *most = process.counters.calls.unwrap().allocations.max(*most);
            }
            let total = named(&series, "alloctop_allocations_total").sum::<f64>();
            prop_assert_eq!(total, highest.values().sum::<u64>() as f64);
            for (name, value) in before.iter().filter(|(name, _)| name.contains("_total")) {
                prop_assert!(series[name] >= *value, "{} fell", name);
            }
            slots.extend(series.keys().filter(|name| name.starts_with("alloctop_processes")).cloned());
            prop_assert!(slots.len() <= SLOTS_FOR_ANY + 1);
            before = series;
        }
    }
}
