//! Splits the job's growth over the findings, so that their rates and what is unexplained add up to it.

use super::finding::{Cause, Claim, Finding};
use super::subject::Case;
use super::thresholds::AGREEMENT;
use crate::analysis::{Outlook, Rise, State, Trend};

/// Returns the rate that no finding accounts for.
pub fn apply(case: &Case, findings: &mut [Finding], tree: &mut Outlook) -> f64 {
    let goes_on = |it: &Finding| {
        let is_open =
            case.subjects.iter().any(|subject| it.processes.contains(&subject.id) && case.runs_to_the_end(subject));
        is_open && it.bytes_per_second.is_some() && (it.is_problem() || it.cause() != Cause::Leak)
    };
    let mut growing: Vec<_> = findings.iter_mut().filter(|it| goes_on(it)).collect();
    let claimed: f64 = growing.iter().filter_map(|it| it.bytes_per_second).sum();
    let (Trend { rise, .. }, (low, high)) = (&tree.trend, tree.trend.interval.unwrap_or_default());
    let agrees = |a: f64, b: f64| a.max(b) <= a.min(b) * AGREEMENT;
    match tree.trend.growth().map(|rise| rise.per_second) {
        _ if growing.is_empty() => {}
        // The total is measured at every update, and a finding's part only now and then.
        Some(rate) if agrees(rate, claimed) && agrees(rate, high) => {
            growing.iter_mut().for_each(|it| it.scale(rate / claimed))
        }
        Some(rate) if claimed < low.min(rate) => {}
        // The findings see through what blurs the total: workers that come and go, a saw, a heap with room in it.
        _ => {
            let start_ns = growing.iter().map(|it| it.during_ns.start).min().unwrap_or(rise.during_ns.start);
            let end_ns = growing.iter().map(|it| it.during_ns.end).max().unwrap_or(rise.during_ns.end);
            let interval = Some((claimed / AGREEMENT, claimed * AGREEMENT));
            let rise = Rise { during_ns: start_ns..end_ns, per_second: claimed };
            tree.set_trend(Trend { state: State::Growing, rise, interval });
        }
    }
    let rate = |wanted: fn(&Finding) -> bool| {
        growing.iter().filter(|it| wanted(it)).filter_map(|it| it.bytes_per_second).sum()
    };
    let (whole, explained): (_, f64) =
        (tree.bytes_per_second().unwrap_or(0.0), rate(|it| it.cause() != Cause::Unexplained));
    if whole > 0.0 && agrees(whole, rate(|it| matches!(it.claim, Claim::BoundedCache { fits: true, .. }))) {
        (tree.trend.state, tree.time_left) = (State::Levelling, None);
    }
    Some(whole - explained).filter(|&rest| rest > whole * 1e-6).unwrap_or(0.0)
}
