//! Ranks and hosts, and how they differ.

use std::collections::BTreeSet;

use super::findings;
use super::units::roughly;
use crate::format::{bytes, counted, fit, listed, per_minute, safe};
use crate::model::{Rank, Stacks};
use crate::report::{Comparison, Difference, DifferenceKind, Host, Summary};

const WIDEST_HOST: usize = 64;

/// The host that will be full first, if any will.
pub fn prospect(summary: &Summary) -> Option<String> {
    let host = summary.hosts.first()?;
    let (limit, left) = (host.limit?, roughly(host.time_left?));
    let (name, room, size) = (limit.kind.name(), bytes(limit.room), bytes(limit.bytes));
    Some(format!("{} will be full first: {room} of its {name}'s {size} is left, enough for {left}.", host_name(host)))
}

pub fn host_name(host: &Host) -> String {
    fit(&safe(&host.name), WIDEST_HOST).into()
}

/// The modes of its recordings.
pub fn modes(summary: &Summary, host: &Host) -> String {
    listed(host.nodes.iter().map(|&node| summary.nodes[node].trace.mode.name()).collect::<BTreeSet<_>>(), 3)
}

/// `0-7`, for a column of ranks.
pub fn numbers(ranks: impl IntoIterator<Item = Rank>) -> Option<String> {
    Rank::describe(ranks).map(|words| words.replace("ranks ", "").replace("rank ", ""))
}

/// How a rank differs, in a few words. Findings count from 1.
pub fn oddity(differences: &[&Difference], compared: bool) -> String {
    let ways = differences.iter().map(|difference| match difference.kind {
        DifferenceKind::Has(finding) => format!("has finding {}", finding + 1),
        DifferenceKind::Lacks(finding) => format!("lacks finding {}", finding + 1),
        DifferenceKind::Faster => "grows faster".into(),
        DifferenceKind::Slower => "grows more slowly".into(),
    });
    if compared { listed(ways, 3) } else { "not compared".into() }
}

/// What a reader needs to know of the comparison; nothing if there is only one rank.
pub fn sentences(summary: &Summary, stacks: &Stacks) -> Vec<String> {
    let comparison = &summary.comparison;
    let compared = comparison.compared.iter().filter(|&&compared| compared).count();
    let alike = (compared > 0 && comparison.differences.is_empty())
        .then(|| format!("None of the {compared} {}s differs from the others.", noun(comparison)));
    let reasons = comparison.not_compared().into_iter().zip(["traced too briefly", "no ranks recorded"]);
    let told = reasons
        .filter(|(peers, _)| !peers.is_empty())
        .map(|(peers, why)| format!("{} ({why})", peers_are(summary, &peers)));
    let left_out = told.reduce(|one, other| format!("{one}; {other}")).map(|told| format!("Not compared: {told}."));
    comparison.differences.iter().map(|it| difference(summary, stacks, it)).chain(alike).chain(left_out).collect()
}

pub fn difference(summary: &Summary, stacks: &Stacks, difference: &Difference) -> String {
    let Difference { kind, peers, others, rates } = difference;
    let (who, is_one) = (leading(peers_are(summary, peers)), peers.len() == 1);
    let (other, s) = (format!("other {}", noun(&summary.comparison)), if is_one { "s" } else { "" });
    let rest = if *others == 1 && summary.comparison.peers.len() == 2 {
        format!("the {other}")
    } else {
        counted(*others as u64, &other)
    };
    let topic = |index: usize| {
        let finding = &summary.findings[index].finding;
        findings::title(finding.cause()).to_lowercase() + &findings::at(stacks, finding)
    };
    let rate = |rate: f64, among: usize| {
        let rate = if rate > 0.0 { per_minute(rate) } else { "no steady growth".into() };
        if among > 1 { format!("{rate} at the median") } else { rate }
    };
    match *kind {
        DifferenceKind::Has(index) => {
            let (has, lack) = (if is_one { "has" } else { "have" }, if *others == 1 { "lacks" } else { "lack" });
            format!("{who} {has} a finding that {rest} {lack}: {}.", topic(index))
        }
        DifferenceKind::Lacks(index) => format!("{who} lack{s} a finding that {rest} have: {}.", topic(index)),
        DifferenceKind::Faster | DifferenceKind::Slower => {
            let how = if *kind == DifferenceKind::Faster { "faster" } else { "more slowly" };
            let (own, usual) = (rate(rates[0], peers.len()), rate(rates[1], *others));
            format!("{who} grow{s} far {how} than {rest}: {own} against {usual}.")
        }
    }
}

fn noun(comparison: &Comparison) -> &'static str {
    if comparison.is_by_rank() { "rank" } else { "recording" }
}

fn peers_are(summary: &Summary, peers: &[usize]) -> String {
    who(summary, peers.iter().map(|&index| &summary.comparison.peers[index]).map(|peer| (peer.node, peer.rank)))
}

/// `rank 3 on node1`, `ranks 0-255 on 32 hosts`, or without ranks `node1, node2`. Within one recording, only the ranks.
pub(super) fn who(summary: &Summary, places: impl IntoIterator<Item = (usize, Option<Rank>)>) -> String {
    const MAX_NAMED: usize = 3;
    let nodes = if summary.is_merged { &summary.nodes[..] } else { &[] };
    let (mut ranks, mut with_ranks, mut without) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (node, rank) in places {
        ranks.extend(rank);
        if rank.is_some() { &mut with_ranks } else { &mut without }.insert(node);
    }
    let on = |some: BTreeSet<usize>| {
        let some: Vec<_> = some.into_iter().filter_map(|node| nodes.get(node)).collect();
        let hosts: BTreeSet<_> = some.iter().map(|node| &node.trace.host).collect();
        match some.len() {
            0 => None,
            1..=MAX_NAMED => Some(listed(some.iter().map(|node| &node.name), MAX_NAMED)),
            _ => Some(counted(hosts.len() as u64, "host")),
        }
    };
    let rest = without.difference(&with_ranks).filter_map(|&node| Some(&nodes.get(node)?.name));
    let rest = Some(listed(rest, MAX_NAMED)).filter(|names| !names.is_empty());
    let ranked =
        Rank::describe(ranks).map(|ranks| on(with_ranks).map_or(ranks.clone(), |on| format!("{ranks} on {on}")));
    ranked.into_iter().chain(rest).collect::<Vec<_>>().join(", and ")
}

/// What [`who`] gave, at the start of a sentence. A host's name keeps its case.
pub(super) fn leading(who: String) -> String {
    let capital = [("rank ", "Rank "), ("ranks ", "Ranks "), ("local rank", "Local rank")];
    capital.into_iter().find_map(|(small, large)| Some(format!("{large}{}", who.strip_prefix(small)?))).unwrap_or(who)
}
