//! Real recordings, sick and healthy, against the answers in `tests/corpus/answers.json`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::support::{Desk, SECOND};

/// A rate is right if it is within this share of the one that the job's source gives.
const RATE_TOLERANCE: f64 = 0.2;
const MIB_A_MINUTE: f64 = (1 << 20) as f64 / 60.0;

fn corpus() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../tests/corpus")
}

fn answers() -> Map<String, Value> {
    serde_json::from_slice(&fs::read(corpus().join("answers.json")).unwrap()).unwrap()
}

pub fn desk_with<'a>(names: impl IntoIterator<Item = &'a str>) -> Desk {
    let desk = Desk::empty();
    for name in names {
        fs::copy(corpus().join(format!("{name}.alloctop")), desk.path(name)).unwrap();
    }
    desk
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `file:line` of the innermost frame in a case's own source, past its helper `written`; null without a stack.
fn place(of: &Value) -> Value {
    let own = |frame: &Value| {
        let file = frame["file"].as_str()?.strip_prefix("/tmp/job/").filter(|file| !file.starts_with("envs/"))?;
        (frame["function"] != "written").then(|| format!("{file}:{}", frame["line"]))
    };
    let elsewhere = || (!of["lead"].is_null()).then(|| "elsewhere".to_owned());
    list(&of["frames"]).iter().find_map(own).or_else(elsewhere).into()
}

fn fits(finding: &Value, wanted: &Value) -> bool {
    let is_near = |truth: f64| {
        finding["bytes_per_second"]
            .as_f64()
            .is_some_and(|rate| (rate / MIB_A_MINUTE / truth - 1.0).abs() <= RATE_TOLERANCE)
    };
    finding["cause"] == wanted["cause"]
        && (wanted["at"].is_null() || list(&wanted["at"]).contains(&place(finding)))
        && (wanted["holder"].is_null() || wanted["holder"] == finding["holder"]["path"])
        && (wanted["unreachable"] == true) == finding["unreachable"]
        && wanted["mib_a_minute"].as_f64().is_none_or(is_near)
}

/// Every line that a finding other than churn names.
fn blamed(findings: &[Value]) -> Vec<Value> {
    let findings = findings.iter().filter(|finding| finding["cause"] != "churn");
    findings.flat_map(|finding| list(&finding["related"]).iter().chain([finding])).map(place).collect()
}

fn mistakes(report: &Value, answer: &Value) -> Vec<String> {
    let (findings, verdict) = (list(&report["findings"]), report["verdict"].as_str().unwrap());
    let problems: Vec<_> = findings.iter().filter(|finding| finding["severity"] == "problem").collect();
    let mut mistakes = Vec::new();
    for words in list(&answer["verdict"]).iter().filter(|words| !verdict.contains(words.as_str().unwrap())) {
        mistakes.push(format!("the verdict lacks {words}"));
    }
    if problems.first().zip(list(&answer["problems"]).first()).is_some_and(|(first, wanted)| !fits(first, wanted)) {
        mistakes.push("another problem leads".into());
    }
    for wanted in list(&answer["problems"]).iter().filter(|it| !problems.iter().any(|found| fits(found, it))) {
        mistakes.push(format!("no problem is {wanted}"));
    }
    for wanted in list(&answer["notes"]).iter().filter(|it| !findings.iter().any(|found| fits(found, it))) {
        mistakes.push(format!("no note is {wanted}"));
    }
    for found in problems.iter().filter(|found| !list(&answer["problems"]).iter().any(|it| fits(found, it))) {
        mistakes.push(format!("{} is a false alarm", found["summary"]));
    }
    let innocent = blamed(findings).into_iter().filter(|at| list(&answer["innocent"]).contains(at));
    mistakes.extend(innocent.map(|at| format!("{at} is innocent")));
    mistakes
}

#[test]
fn each_recording_gets_its_answer() {
    let answers = answers();
    let desk = desk_with(answers.keys().map(String::as_str));
    let judge = |(name, answer): (&String, &Value)| {
        let report = desk.json(&format!("report {name} --format json --group-by line"));
        let mistakes = mistakes(&report, answer);
        (!mistakes.is_empty()).then(|| format!("{name}: {}\n    {}", report["verdict"], mistakes.join("\n    ")))
    };
    let wrong: Vec<_> = answers.iter().filter_map(judge).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_recording_has_an_answer_and_each_cause_a_recording() {
    let answers = answers();
    let paths = fs::read_dir(corpus()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let recorded: BTreeSet<_> = paths.filter_map(|name| Some(name.strip_suffix(".alloctop")?.to_owned())).collect();
    assert_eq!(recorded, answers.keys().cloned().collect());
    assert!(answers.values().all(|it| !list(&it["verdict"]).is_empty() || !list(&it["problems"]).is_empty()));

    let wanted = answers.values().flat_map(|answer| list(&answer["problems"]).iter().chain(list(&answer["notes"])));
    let covered: BTreeSet<_> = wanted.map(|wanted| wanted["cause"].as_str().unwrap()).collect();
    let page = fs::read_to_string(corpus().join("../../docs/growth.md")).unwrap();
    let cause = |line| str::strip_prefix(line, "### ").or_else(|| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(covered, page.lines().take_while(|line| *line != "## Limits").filter_map(cause).collect());
}

#[test]
fn no_time_range_of_a_growing_job_is_said_to_have_no_problem_above_its_growth_line() {
    let names = ["released-huge_pages", "released-arrow_batches", "released-free_threaded", "memoising", "lazy_block"];
    let (desk, mut growing) = (desk_with(names), 0);
    for (name, seconds) in names.into_iter().flat_map(|name| [7, 11, 15].map(|seconds| (name, seconds))) {
        let text = desk.output(&format!("report {name} --to {seconds}"));
        growing += usize::from(text.contains("It grew "));
        assert!(!text.contains("It grew ") || !text.contains("No problem"), "{text}");
    }
    assert!(growing >= 12, "{growing}");
}

/// The job takes 8 MiB every 20 s, the first time after about 20.
#[test]
fn steps_are_too_early_to_tell_until_they_have_their_rate() {
    let desk = desk_with(["released-snapshots"]);
    for seconds in 22..=62 {
        let report = desk.json(&format!("report released-snapshots --to {seconds} --format json"));
        let verdict = report["verdict"].as_str().unwrap();
        let has_rate =
            list(&report["findings"]).iter().any(|it| fits(it, &json!({"cause": it["cause"], "mib_a_minute": 24})));
        assert!(has_rate || verdict.starts_with("Too early to tell"), "{seconds}: {verdict}");
    }
}

#[test]
fn growth_of_unknown_cause_leads_every_report_of_one_node_or_many() {
    let desk = desk_with(["released-huge_pages", "released-arrow_batches", "released-large_and_flat", "memoising"]);
    for (recordings, words) in [
        ("released-huge_pages", "the cause is not known"),
        ("released-large_and_flat released-huge_pages", "the cause is not known"),
        ("released-arrow_batches released-huge_pages", "outside malloc's heap; the cause is not known"),
        ("released-large_and_flat memoising", "ever more slowly"),
    ] {
        let json = desk.json(&format!("report {recordings} --format json"));
        let verdict = json["verdict"].as_str().unwrap();
        assert!(verdict.contains("Memory grows by ~") && verdict.contains(words), "{verdict}");
        let text = desk.output(&format!("report {recordings}")).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.starts_with(&format!("Verdict: {verdict}")), "{text}");
    }
}

#[test]
fn every_report_fits_one_screen_unless_more_is_asked_for() {
    let answers = answers();
    let desk = desk_with(answers.keys().map(String::as_str));
    let together = answers.keys().take(12).join(" ");
    for name in answers.keys().chain([&together]) {
        let text = desk.output(&format!("report {name}"));
        assert!(text.lines().count() <= 50 && text.lines().all(|line| line.chars().count() <= 120), "{text}");
    }
    let whole = desk.output("report kept_losses --full");
    assert!(whole.lines().count() > 100 && whole.contains("Top by live bytes"));
    assert_eq!(desk.output("report kept_losses --top 5"), whole);
    assert_eq!(desk.output("report kept_losses --frames 10"), whole);
}

#[test]
fn a_verdict_stays_once_it_has_been_reached() {
    let names = ["pool_backlog", "idle_threads", "left_files", "busy_neighbour", "kept_losses", "pending_tasks"];
    let desk = desk_with(names);
    for name in names {
        let problem = |seconds| {
            let report = desk.json(&format!("report {name} --to {seconds} --format json --group-by line"));
            let first = &report["findings"][0];
            (first["severity"] == "problem").then(|| (first["cause"].clone(), report["growth"]["state"].clone()))
        };
        let seconds = desk.json(&format!("report {name} --format json"))["duration_ns"].as_u64().unwrap() / SECOND;
        let verdicts = (seconds / 2..=seconds).step_by(2).map(problem).dedup().collect_vec();
        assert!(matches!(verdicts[..], [Some(_)] | [None, Some(_)]), "{name}: {verdicts:?}");
    }
}

/// By the job's own lines, its RSS was always 152 MiB above its heap, and passed 725 MiB four seconds before its end.
#[test]
fn the_short_report_shows_a_process_as_it_was_before_its_exit() {
    let text = desk_with(["torch_fragmentation"]).output("report torch_fragmentation");
    let row = text.lines().find(|line| line.contains("[exit 0]")).unwrap().split_whitespace().collect_vec();
    let [top, rss] = [row[4], row[6]].map(|cell| cell.parse::<u32>().unwrap());
    assert!(rss > 725 && rss.abs_diff(top + 152) <= 2 && !text.contains("largest holder"), "{text}");
}

/// The holder is known from the third read of the graph on, and the growth before that.
#[test]
fn no_innocent_line_is_named_at_any_time() {
    let answers = answers();
    let names = answers.keys().map(String::as_str).filter(|name| answers[*name]["innocent"].is_array()).collect_vec();
    let desk = desk_with(names.clone());
    for (name, seconds) in names.into_iter().cartesian_product(5..=16) {
        let report = desk.json(&format!("report {name} --to {seconds} --format json --group-by line"));
        let blamed = blamed(list(&report["findings"]));
        assert!(list(&answers[name]["innocent"]).iter().all(|it| !blamed.contains(it)), "{name} at {seconds} s");
    }
}
