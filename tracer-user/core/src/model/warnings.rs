//! The warnings that every report and export passes on. They are safe to print.

use super::Snapshot;
use crate::format::{counted, duration, safe};

/// What the reader must know before trusting the figures, most pressing first.
pub fn warnings(snapshot: &Snapshot) -> Vec<String> {
    let lost = (snapshot.lost_events > 0).then(|| {
        let events = counted(snapshot.lost_events, "event");
        format!("{events} lost: blocks that were live then are of unknown fate, and do not count as live")
    });
    let killed = snapshot.processes.rows().iter().filter_map(|process| {
        let time = duration(process.info.exit.filter(|exit| exit.oom_killed)?.time_ns);
        let rank = snapshot.rank(&process.info).map(|rank| format!(", {rank}")).unwrap_or_default();
        Some(format!("the OOM killer ended pid {} ({}{rank}) at {time}", process.info.pid, safe(&process.info.name)))
    });
    let notices = snapshot.notices.iter().map(|notice| safe(&notice.text).into_owned());
    killed.chain(lost).chain(notices).collect()
}
