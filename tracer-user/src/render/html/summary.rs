//! The words at the head of the page: what was traced, the verdict and the findings.

use std::time::{Duration, UNIX_EPOCH};

use alloctop_core::analysis::{OlderHeap, Outlook, Weighing};
use alloctop_core::format::duration;
use alloctop_core::model::{Category, LIFETIME_BOUNDS_NS, SIZE_BOUNDS, StackId};
use alloctop_core::report::{self, Merged, Report};
use alloctop_core::wording::findings::{Sentences, title};
use alloctop_core::wording::{memory, processes, ranks, summary};
use clap::ValueEnum;
use serde::Serialize;

use super::listing::Listing;
use super::stacks::{Stack, Stacks, text};

const MAX_WARNINGS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    command: String,
    traced: String,
    verdict: String,
    outlook: String,
    warnings: Vec<String>,
    caveats: Vec<String>,
    about: Vec<String>,
    duration: u64,
    process_count: usize,
    unlisted: usize,
    kinds: [&'static str; Category::COUNT],
    size_bounds: [u64; 5],
    lifetime_bounds: [u64; 5],
}

impl Summary {
    pub fn new(report: &Report, listing: &Listing) -> Self {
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
        Self {
            command: all.root.as_ref().map(|root| text(&processes::command(root))).unwrap_or_default(),
            traced: format!("{}, from {}", text(&summary::traced(all)), date(all.started_unix_ns)),
            verdict: summary::verdict(all, stacks),
            outlook: all.only().map(|node| outlook(all, &node.outlook)).or(ranks::prospect(all)).unwrap_or_default(),
            warnings,
            caveats: summary::caveats(all, stacks),
            about: about.into_iter().flatten().collect(),
            duration: all.duration_ns,
            process_count: all.processes(),
            unlisted: all.processes() - listing.branches.len(),
            kinds: Category::ALL.map(|category| category.names().label),
            size_bounds: SIZE_BOUNDS,
            lifetime_bounds: LIFETIME_BOUNDS_NS,
        }
    }
}

fn date(unix_ns: u64) -> String {
    let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns));
    date.to_string().replace('T', " ").replace('Z', " UTC")
}

fn outlook(all: &report::Summary, tree: &Outlook) -> String {
    let when = if tree.is_running { "After" } else { "At its largest, after" };
    let held = format!("{when} {}, the job held {}.", duration(tree.total.time_ns), memory::size(&tree.total));
    let opening = memory::freshness(&tree.total).filter(|_| tree.total.surveyed == 0).unwrap_or(held);
    format!("{opening} {}", memory::prospect(all, tree))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    title: &'static str,
    severity: &'static str,
    summary: String,
    evidence: Vec<String>,
    advice: Vec<String>,
    doubt: Option<String>,
    who: String,
    pids: Vec<u32>,
    /// Those of them that the page lists.
    processes: Vec<usize>,
    during: [u64; 2],
    stack: Option<Stack>,
    related: Vec<(String, Stack)>,
    /// The metric, by the name that `--metric` has, in which one of its stacks stands out.
    focus: Option<(String, Stack)>,
    is_inspected: bool,
}

impl Finding {
    pub fn new(report: &Report, merged: &Merged, listing: &Listing, stacks: &mut Stacks) -> Self {
        let (all, finding) = (&report.summary, &merged.finding);
        let Sentences { summary, evidence, related, advice, doubt } = summary::finding(all, &report.stacks, merged);
        let concerned = || merged.shares[0].processes.iter().filter(|_| !all.is_merged);
        let focus = |(stack, weighing): (StackId, Weighing)| {
            Some((weighing.metric().to_possible_value()?.get_name().into(), stacks.add(stack)))
        };
        Self {
            focus: finding.focus.site.and_then(focus),
            is_inspected: finding.focus.is_inspected,
            title: title(finding.cause()),
            severity: finding.severity.name(),
            summary,
            evidence,
            advice,
            doubt,
            who: summary::who(all, &merged.shares),
            pids: concerned().map(|&(_, pid, _)| pid).collect(),
            processes: concerned().filter_map(|&(id, ..)| listing.row(id)).collect(),
            during: [merged.during_ns.start, merged.during_ns.end],
            stack: finding.stack.map(|stack| stacks.add(stack)),
            related: related.into_iter().map(|(stack, role)| (role, stacks.add(stack))).collect(),
        }
    }
}
