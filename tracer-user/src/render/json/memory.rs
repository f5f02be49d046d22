//! The JSON report's breakdowns and its total of the tree.

use std::time::Duration;

use alloctop_core::analysis::{Outlook, timeline};
use alloctop_core::model::{self, Category, Snapshot};
use indexmap::IndexMap;
use serde::Serialize;

#[derive(Serialize)]
pub struct Tree {
    time_ns: u64,
    processes: usize,
    surveyed: usize,
    survey_age_ns: Option<u64>,
    exact: bool,
    pss: Option<u64>,
    breakdown: Option<Breakdown<u64>>,
    copied_since_fork: Option<u64>,
    growth_bytes_per_second: Option<f64>,
    growth_from_ns: Option<u64>,
    growth_to_ns: Option<u64>,
    limit: Option<Limit>,
    time_left_ns: Option<u64>,
    history: Vec<Moment>,
}

#[derive(Serialize)]
struct Moment {
    time_ns: u64,
    processes: usize,
    surveyed: usize,
    pss: Option<u64>,
    breakdown: Option<Breakdown<u64>>,
}

impl Tree {
    pub fn new(snapshot: &Snapshot, outlook: &Outlook) -> Self {
        let (total, rise) = (&outlook.total, outlook.growth.as_ref().map(|growth| &growth.rise));
        let by_pss = |all: Option<model::Breakdown>| all.map(|all| Breakdown::new(all, |part| part.pss));
        let history = timeline::history(snapshot).into_iter().map(|then| Moment {
            time_ns: then.time_ns,
            processes: then.processes,
            surveyed: then.surveyed,
            pss: then.pss(),
            breakdown: by_pss(then.breakdown),
        });
        Self {
            time_ns: total.time_ns,
            processes: total.processes,
            surveyed: total.surveyed,
            survey_age_ns: total.breakdown.map(|_| total.age_ns),
            exact: total.is_exact(),
            pss: total.pss(),
            breakdown: by_pss(total.breakdown),
            copied_since_fork: total.copied,
            growth_bytes_per_second: outlook.bytes_per_second(),
            growth_from_ns: rise.map(|rise| rise.during_ns.start),
            growth_to_ns: rise.map(|rise| rise.during_ns.end),
            limit: total.limit.map(|(limit, _)| limit.into()),
            time_left_ns: outlook.time_left.map(nanoseconds),
            history: history.collect(),
        }
    }
}

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[derive(Serialize)]
pub struct Breakdown<P> {
    #[serde(flatten)]
    parts: IndexMap<&'static str, Option<P>>,
    unexplained: i64,
    swap: u64,
    anonymous_private: u64,
    pss_sampled: bool,
}

impl<P> Breakdown<P> {
    pub fn new(all: model::Breakdown, part: fn(model::Part) -> P) -> Self {
        Self {
            parts: Category::ALL.map(|category| (category.names().key, all[category].map(part))).into(),
            unexplained: all.unexplained,
            swap: all.swap,
            anonymous_private: all.anonymous_private,
            pss_sampled: all.pss_sampled,
        }
    }
}

#[derive(Serialize)]
pub struct Limit {
    kind: &'static str,
    bytes: u64,
    room: u64,
}

impl From<model::Limit> for Limit {
    fn from(model::Limit { kind, bytes, room }: model::Limit) -> Self {
        Self { kind: kind.name(), bytes, room }
    }
}
