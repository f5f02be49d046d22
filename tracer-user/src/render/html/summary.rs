//! The words at the head of the page: what was traced, the verdict and the findings.

use std::time::{Duration, UNIX_EPOCH};

use alloctop_core::analysis::OlderHeap;
use alloctop_core::diagnosis::Keeper;
use alloctop_core::format::counted;
use alloctop_core::model::{Category, LIFETIME_BOUNDS_NS, SIZE_BOUNDS};
use alloctop_core::report::{Merged, Report};
use alloctop_core::wording::findings::{Sentences, title};
use alloctop_core::wording::{devices, holders, memory, processes, ranks, summary};
use clap::ValueEnum;
use serde_json::{Value, json};

use super::listing::Listing;
use super::stacks::{Stacks, text};
use crate::render::device_sparkline;

const MAX_DEVICES: usize = 16;
const MAX_WARNINGS: usize = 100;

pub fn head(report: &Report, listing: &Listing) -> Value {
    let (all, stacks) = (&report.summary, &report.stacks);
    let mut warnings = summary::warnings(all);
    if warnings.len() > MAX_WARNINGS {
        let rest = warnings.drain(MAX_WARNINGS..).len();
        warnings.push(format!("{rest} more are in the text report"));
    }
    let about = [
        Some(summary::ending(all)),
        report.snapshot.and_then(|snapshot| OlderHeap::of(snapshot.processes.rows())).map(memory::older_heap),
        all.is_merged
            .then(|| "The report of one recording alone has its timeline, its processes and its heap map.".into()),
        all.common(|node| &node.trace.kernel).map(|kernel| format!("The kernel was {}.", text(kernel))),
        Some(format!("alloctop {} wrote this page.", env!("CARGO_PKG_VERSION"))),
    ];
    let command = all.root.as_ref().map(|root| text(&processes::command(root)));
    let recordings = all.is_merged.then(|| counted(all.nodes.len() as u64, "recording"));
    json!({
        "command": recordings.into_iter().chain(command).collect::<Vec<_>>().join(" of "),
        "recordings": Value::from_iter(all.nodes.iter().filter(|_| report.node_of(0).is_some()).map(|it| &*it.name)),
        "moment": all.only().map_or(all.duration_ns, |node| node.outlook.total.time_ns),
        "traced": format!("{}, from {}", text(&summary::traced(all)), date(all.started_unix_ns)),
        "verdict": summary::verdict(all, stacks),
        "outlook": all.only().map(memory::outlook).or(ranks::prospect(all)).unwrap_or_default(),
        "devices": Value::from_iter(devices::listed(all).take(MAX_DEVICES).map(|(node, it)| {
            format!("{}  {}", devices::amounts(node, it), device_sparkline(it, it.history.len()))
        })),
        "warnings": warnings,
        "caveats": summary::caveats(all, stacks),
        "about": Value::from_iter(about.into_iter().flatten()),
        "duration": all.duration_ns,
        "processCount": all.processes(),
        "unlisted": all.processes() - listing.branches.len(),
        "kinds": Category::ALL.map(|category| category.names().label),
        "sizeBounds": SIZE_BOUNDS,
        "lifetimeBounds": LIFETIME_BOUNDS_NS,
    })
}

fn date(unix_ns: u64) -> String {
    let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns));
    date.to_string().replace('T', " ").replace('Z', " UTC")
}

pub fn finding(report: &Report, merged: &Merged, listing: &Listing, stacks: &mut Stacks) -> Value {
    let (all, finding) = (&report.summary, &merged.finding);
    let Sentences { summary, evidence, related, advice, doubt } = summary::finding(all, &report.stacks, merged);
    let concerned = || merged.shares[0].processes.iter().filter(|_| !all.is_merged);
    // The metric, by the name that `--metric` has, in which one of its stacks stands out.
    let focus = finding.focus.site.and_then(|(stack, weighing)| {
        Some((weighing.metric().to_possible_value()?.get_name().to_owned(), stacks.add(stack)))
    });
    json!({
        "title": title(finding.cause()),
        "severity": finding.severity.name(),
        "summary": summary,
        "evidence": evidence,
        "advice": advice,
        "doubt": doubt,
        "who": summary::who(all, &merged.shares),
        "pids": Value::from_iter(concerned().map(|&(_, pid, _)| pid)),
        "processes": Value::from_iter(concerned().filter_map(|&(id, ..)| listing.row(id))),
        "during": [merged.during_ns.start, merged.during_ns.end],
        "grows": merged.bytes_per_second.is_some(),
        "stack": finding.stack.map(|stack| stacks.add(stack)),
        "related": Vec::from_iter(related.into_iter().map(|(stack, role)| (role, stacks.add(stack)))),
        "focus": focus,
        "holder": finding.keeper.as_ref().map(|it| if let Keeper::Holder(it) = it { holders::path(&it.path) } else { String::new() }),
        "isInspected": finding.focus.is_inspected,
    })
}
