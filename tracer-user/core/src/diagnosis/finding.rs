//! What a diagnosis says. All of its text is safe to print in a terminal.

use std::ops::Range;

use crate::model::{ProcessId, StackId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diagnosis {
    /// One sentence: the first problem, or else what grows, or that nothing does.
    pub verdict: String,
    /// The trace is long enough to tell, and shows no problem and no growth.
    pub is_steady: bool,
    /// Problems before notes, and among each the largest first.
    pub findings: Vec<Finding>,
    /// Where the evidence is thin, and how to get more.
    pub caveats: Vec<String>,
}

impl Diagnosis {
    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Problem)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub cause: Cause,
    pub severity: Severity,
    /// The one that it concerns most comes first.
    pub processes: Vec<ProcessId>,
    /// The memory that it accounts for; 0 for churn.
    pub bytes: u64,
    /// Of all its processes together, if it is growing.
    pub bytes_per_second: Option<f64>,
    /// The stretch of the trace that the evidence is from.
    pub during_ns: Range<u64>,
    /// The place to blame.
    pub stack: Option<StackId>,
    /// One sentence.
    pub summary: String,
    /// A sentence each, with the numbers.
    pub evidence: Vec<String>,
    /// Other places that have a part in it.
    pub related: Vec<Related>,
    /// What to try, the most promising first.
    pub advice: Vec<String>,
    /// Set if the evidence is thin: why, and how to get more.
    pub doubt: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Related {
    /// What that place did: "pushed the heap up by 480 MiB".
    pub part: String,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Problem,
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Problem => "problem",
            Self::Note => "note",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Leak,
    Fragmentation,
    CopyOnWrite,
    Duplicated,
    GcCycles,
    SharedMemory,
    Unexplained,
    Retained,
    FirstTouch,
    FileCache,
    Churn,
}

impl Cause {
    /// As the JSON report has it.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    /// For a heading.
    pub fn title(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Leak => ("leak", "Leak"),
            Self::Fragmentation => ("fragmentation", "Fragmentation"),
            Self::CopyOnWrite => ("copy_on_write", "Copy-on-write"),
            Self::Duplicated => ("duplicated", "Duplicated data"),
            Self::GcCycles => ("gc_cycles", "Garbage in cycles"),
            Self::SharedMemory => ("shared_memory", "Shared memory piling up"),
            Self::Unexplained => ("unexplained", "Unexplained growth"),
            Self::Retained => ("retained", "Retained"),
            Self::FirstTouch => ("first_touch", "First touch"),
            Self::FileCache => ("file_cache", "File cache"),
            Self::Churn => ("churn", "Churn"),
        }
    }
}
