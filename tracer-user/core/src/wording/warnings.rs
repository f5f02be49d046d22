//! What the reader must know before trusting the figures.

use crate::analysis::Warning;
use crate::format::{counted, duration, fit, listed, safe};
use crate::model::Snapshot;
use crate::report::Remark;

pub fn sentence(warning: &Warning) -> String {
    match warning {
        Warning::OomKill { pid, name, rank, time_ns } => {
            let rank = rank.map(|rank| format!(", {rank}")).unwrap_or_default();
            format!("the OOM killer ended pid {pid} ({}{rank}) at {}", safe(name), duration(*time_ns))
        }
        Warning::LostEvents(events) => format!(
            "{} lost: blocks that were live then are of unknown fate, and do not count as live",
            counted(*events, "event")
        ),
        Warning::Notice(text) => safe(text).into(),
        Warning::Estimated => "weights are estimates, scaled up from samples or windows".into(),
        Warning::NeverTogether => {
            "by their clocks the recordings never all ran at once, so a sum over them is of different moments".into()
        }
        Warning::DifferentModes => {
            "the recordings are in different modes, so they do not see the same: light mode has no stacks of malloc's \
             blocks, and may name no line"
                .into()
        }
        Warning::FindingsLeftOut(count) => format!("{} are left out", counted(*count as u64, "smaller finding")),
    }
}

pub fn sentences(warnings: &[Warning]) -> Vec<String> {
    warnings.iter().map(sentence).collect()
}

pub fn of(snapshot: &Snapshot) -> Vec<String> {
    sentences(&crate::analysis::warnings::of(snapshot))
}

/// Each with the nodes that it is of.
pub fn remarks<T>(remarks: &[Remark<T>], sentence: impl Fn(&T) -> String) -> Vec<String> {
    const MAX_NAMED: usize = 3;
    const LONGEST: usize = 1000;
    let told = remarks.iter().map(|remark| match remark {
        Remark::Plain(only) => sentence(only),
        Remark::OfNodes { first, repeats, nodes } => {
            let here = (*repeats > 0).then(|| format!("{repeats} more like it there"));
            let others = (nodes.len() > 1).then(|| format!("likewise on {}", listed(&nodes[1..], MAX_NAMED)));
            let more = here.into_iter().chain(others).reduce(|here, others| format!("{here}; {others}"));
            let more = more.map(|more| format!(" ({more})")).unwrap_or_default();
            format!("{}: {}{more}", nodes[0], fit(&sentence(first), LONGEST))
        }
        Remark::More(count) => format!("{count} more are in each recording's own report"),
    });
    told.collect()
}
