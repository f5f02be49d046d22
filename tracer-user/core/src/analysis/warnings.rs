//! What the reader of any report or export must know before trusting its figures.

use crate::model::{Process, Rank, Snapshot};

#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    OomKill {
        pid: u32,
        name: String,
        rank: Option<Rank>,
        time_ns: u64,
    },
    LostEvents(u64),
    /// The tracer's own words, as recorded.
    Notice(String),
    /// The weights of an export are scaled up from samples or windows.
    Estimated,
    /// These three are about a report of many recordings.
    NeverTogether,
    DifferentModes,
    FindingsLeftOut(usize),
}

/// The most pressing come first.
pub fn of(snapshot: &Snapshot) -> Vec<Warning> {
    let killed = snapshot.processes.rows().iter().filter_map(|Process { info, .. }| {
        let time_ns = info.exit.filter(|exit| exit.oom_killed)?.time_ns;
        Some(Warning::OomKill { pid: info.pid, name: info.name.clone(), rank: snapshot.rank(info), time_ns })
    });
    let lost = (snapshot.lost_events > 0).then_some(Warning::LostEvents(snapshot.lost_events));
    killed.chain(lost).chain(snapshot.notices.iter().map(|notice| Warning::Notice(notice.text.clone()))).collect()
}
