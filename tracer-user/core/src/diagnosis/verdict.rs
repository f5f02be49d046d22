//! What a report opens with. It says that there is no problem only if nothing is seen to grow.

use super::finding::{Cause, Finding};
use super::subject::{Case, Subject};
use super::thresholds::*;
use super::unexplained;
use crate::analysis::{Rise, State, Trend};
use crate::model::{Category, ProcessId};

/// `time_ns` is how long the trace has lasted, and `at_most` the fastest growth that is not ruled out.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The first problem, or else the finding that grows.
    Finding(Box<Finding>),
    TooEarly {
        time_ns: u64,
        at_most: Option<f64>,
        /// The part of memory that has risen most, if any has.
        category: Option<Category>,
        wait_ns: u64,
    },
    /// `pid` is that of the first of `processes`.
    Levelling {
        bytes_per_second: f64,
        pid: u32,
        processes: usize,
        category: Option<Category>,
    },
    /// The total grows, and no finding tells of it.
    Growing {
        bytes_per_second: f64,
        mostly: Option<Mostly>,
    },
    /// Only as a caveat: most of the growth is in no finding.
    MostlyUnexplained {
        bytes_per_second: f64,
    },
    StoppedGrowing {
        after_ns: u64,
    },
    GrowerExited {
        time_ns: u64,
    },
    /// The job has ended, and what it did until then was no lasting growth.
    Ended {
        time_ns: u64,
    },
    Steady {
        time_ns: u64,
        at_most: Option<f64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mostly {
    Imports,
    MappedFiles,
}

impl Verdict {
    /// The trace is long enough to tell, and shows no problem and no growth.
    pub fn is_steady(&self) -> bool {
        matches!(
            self,
            Self::StoppedGrowing { .. } | Self::GrowerExited { .. } | Self::Ended { .. } | Self::Steady { .. }
        )
    }
}

/// The verdict and its caveat. `findings` are in their final order, and leave the `rest` of the growth unexplained.
pub fn conclude(case: &Case, findings: &[Finding], tree: &Trend, rest: f64) -> (Verdict, Option<Verdict>) {
    // A leak is a note once its process has gone.
    let growing = || findings.iter().filter(|it| it.bytes_per_second.is_some() && it.cause() != Cause::Leak);
    let unexplained = growing().find(|it| it.cause() == Cause::Unexplained);
    let leading = findings.iter().find(|it| it.is_problem()).or(unexplained).or(growing().next());
    let mut caveat = levelling(case, findings);
    let verdict = match leading {
        Some(finding) => Verdict::Finding(finding.clone().into()),
        None => caveat.take().unwrap_or_else(|| of_total(case, findings, tree)),
    };
    let is_untold = leading.is_some() && unexplained.is_none() && rest > tree.rise.per_second / 2.0 && rest > 0.0;
    (verdict, caveat.or(is_untold.then_some(Verdict::MostlyUnexplained { bytes_per_second: rest })))
}

fn of_total(case: &Case, findings: &[Finding], tree: &Trend) -> Verdict {
    let (time_ns, at_most, rise) = (case.snapshot.time_ns, tree.high(), &tree.rise);
    let open: Vec<_> = case.subjects.iter().filter(|it| case.runs_to_the_end(it)).map(|it| it.id).collect();
    let may_go_on = case.subjects.iter().any(|it| it.process.is_running() || it.process.was_oom_killed());
    match tree.state {
        State::Growing | State::Levelling if case.is_near_the_end(rise.during_ns.end) => {
            let mostly = match unexplained::is_importing(case, &case.subjects, rise) {
                true => Some(Mostly::Imports),
                false => unexplained::is_file_cache(case, rise).then_some(Mostly::MappedFiles),
            };
            let is_slowing = tree.state == State::Levelling && mostly.is_none();
            let slowing = is_slowing.then(|| slowing_down(case, &open, rise)).flatten();
            slowing.unwrap_or(Verdict::Growing { bytes_per_second: rise.per_second, mostly })
        }
        State::Growing | State::Levelling => Verdict::StoppedGrowing { after_ns: rise.during_ns.end },
        _ if time_ns < MIN_RISE_NS || (tree.state == State::TooEarly && may_go_on) => {
            let category = unexplained::main_category(case, &open, &rise.during_ns).filter(|_| rise.per_second > 0.0);
            // The interval narrows with the trace's length.
            Verdict::TooEarly { time_ns, at_most, category, wait_ns: time_ns.max(LASTING_NS) }
        }
        _ if findings.iter().any(|it| it.cause() == Cause::Leak) => Verdict::GrowerExited { time_ns },
        _ if !may_go_on => Verdict::Ended { time_ns },
        _ => Verdict::Steady { time_ns, at_most },
    }
}

fn levelling(case: &Case, findings: &[Finding]) -> Option<Verdict> {
    let telling =
        || findings.iter().filter(|it| it.device().is_none() && (it.is_problem() || it.bytes_per_second.is_some()));
    let untold = |it: &&Subject| case.runs_to_the_end(it) && !telling().any(|told| told.processes.contains(&it.id));
    let slowing = case.subjects.iter().filter(untold).filter(|it| it.trend.state == State::Levelling);
    let (processes, rises): (Vec<_>, Vec<_>) = slowing.map(|it| (it.id, &it.trend.rise)).unzip();
    let per_second = rises.iter().map(|rise| rise.per_second).sum();
    slowing_down(case, &processes, &Rise { per_second, during_ns: rises.first()?.during_ns.clone() })
}

fn slowing_down(case: &Case, processes: &[ProcessId], rise: &Rise) -> Option<Verdict> {
    let (pid, category) = (case.pid(*processes.first()?), unexplained::main_category(case, processes, &rise.during_ns));
    Some(Verdict::Levelling { bytes_per_second: rise.per_second, pid, processes: processes.len(), category })
}
