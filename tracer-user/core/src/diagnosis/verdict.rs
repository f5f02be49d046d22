//! What a report opens with. It says that there is no problem only if nothing is seen to grow.

use std::ops::Range;

use super::finding::{Cause, Finding};
use super::subject::{Case, Subject};
use super::thresholds::MIN_RISE_NS;
use super::unexplained;
use crate::analysis::{Growth, Outlook, Rise, Steps};
use crate::model::{Category, ProcessId};

/// `time_ns` is how long the trace has lasted, unless it says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The first problem, or else the finding that grows.
    Finding(Box<Finding>),
    TooShort {
        time_ns: u64,
    },
    /// There are too few steps to tell whether more will come.
    Stepped {
        pid: u32,
        bytes: f64,
        during_ns: Range<u64>,
        category: Option<Category>,
        time_ns: u64,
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
    StoppedGrowing {
        after_ns: u64,
    },
    GrowerExited {
        time_ns: u64,
    },
    Steady {
        time_ns: u64,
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
        matches!(self, Self::StoppedGrowing { .. } | Self::GrowerExited { .. } | Self::Steady { .. })
    }
}

/// The verdict and its caveat. `findings` are in their final order.
pub fn conclude(case: &Case, findings: &[Finding], tree: &Outlook) -> (Verdict, Option<Verdict>) {
    let time_ns = case.snapshot.time_ns;
    // A leak is a note once its process has gone.
    let growing = || findings.iter().filter(|it| it.bytes_per_second.is_some() && it.cause() != Cause::Leak);
    let unexplained = growing().find(|it| it.cause() == Cause::Unexplained);
    let leading = findings.iter().find(|it| it.is_problem()).or(unexplained).or(growing().next());
    let mut caveat = levelling(case, findings);
    let unsteady = match leading {
        Some(finding) => Some(Verdict::Finding(finding.clone().into())),
        None if time_ns < MIN_RISE_NS => Some(Verdict::TooShort { time_ns }),
        None => caveat.take().or_else(|| total(case, tree)).or_else(|| few_steps(case)),
    };
    let steady = match &tree.growth {
        Some(growth) => Verdict::StoppedGrowing { after_ns: growth.rise.during_ns.end },
        None if findings.iter().any(|it| it.cause() == Cause::Leak) => Verdict::GrowerExited { time_ns },
        None => Verdict::Steady { time_ns },
    };
    (unsteady.unwrap_or(steady), caveat)
}

fn levelling(case: &Case, findings: &[Finding]) -> Option<Verdict> {
    let telling = || findings.iter().filter(|it| it.is_problem() || it.bytes_per_second.is_some());
    let untold = |it: &&Subject| case.runs_to_the_end(it) && !telling().any(|told| told.processes.contains(&it.id));
    let slowing = |it: &Subject| Some((it.id, it.growth().filter(|growth| growth.is_levelling)?.rise));
    let (processes, rises): (Vec<_>, Vec<_>) = case.subjects.iter().filter(untold).filter_map(slowing).unzip();
    let per_second = rises.iter().map(|rise| rise.per_second).sum();
    slowing_down(case, &processes, &Rise { per_second, ..rises.first()?.clone() })
}

fn slowing_down(case: &Case, processes: &[ProcessId], rise: &Rise) -> Option<Verdict> {
    let (pid, category) = (case.pid(*processes.first()?), unexplained::main_category(case, processes, &rise.during_ns));
    Some(Verdict::Levelling { bytes_per_second: rise.per_second, pid, processes: processes.len(), category })
}

/// Growth of the total that has no finding: that of imports, of mapped files, or of processes too young to be judged.
fn total(case: &Case, tree: &Outlook) -> Option<Verdict> {
    let Growth { rise, is_levelling } = tree.growth.as_ref()?;
    if case.subjects.iter().any(|subject| subject.has_only_stepped(rise)) {
        return few_steps(case);
    }
    case.is_near_the_end(rise.during_ns.end).then_some(())?;
    let mostly = match unexplained::is_importing(case, &case.subjects, rise) {
        true => Some(Mostly::Imports),
        false => unexplained::is_file_cache(case, rise).then_some(Mostly::MappedFiles),
    };
    let open: Vec<_> = case.subjects.iter().filter(|it| case.runs_to_the_end(it)).map(|it| it.id).collect();
    let slowing = (*is_levelling && mostly.is_none()).then(|| slowing_down(case, &open, rise)).flatten();
    slowing.or(Some(Verdict::Growing { bytes_per_second: rise.per_second, mostly }))
}

/// A process that has exited takes no further step.
fn few_steps(case: &Case) -> Option<Verdict> {
    let running = case.subjects.iter().filter(|it| it.process.is_running() || it.process.was_oom_killed());
    let stepped = running.filter(|it| case.runs_to_the_end(it)).filter_map(|subject| match subject.steps()? {
        Steps::Few { bytes, during_ns } => Some((subject, bytes, during_ns)),
        Steps::Repeated(rise) => Some((subject, rise.bytes(), rise.during_ns)),
    });
    let (subject, bytes, during_ns) = stepped.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let category = unexplained::main_category(case, &[subject.id], &subject.during_ns);
    Some(Verdict::Stepped { pid: case.pid(subject.id), bytes, during_ns, category, time_ns: case.snapshot.time_ns })
}
