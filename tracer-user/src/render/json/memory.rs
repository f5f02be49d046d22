//! The JSON report's breakdowns and its total of the tree.

use std::time::Duration;

use alloctop_core::analysis::{Outlook, Total, timeline};
use alloctop_core::model::{Breakdown, Category, Part, Snapshot};
use alloctop_core::report::Summary;
use serde::Serialize;
use serde_json::{Value, json};

use super::objects::joined;

pub fn tree(snapshot: &Snapshot, outlook: &Outlook) -> Value {
    let (total, rise) = (&outlook.total, outlook.trend.growth());
    let by_pss = |total: &Total| total.breakdown.map(|all| breakdown(all, |part| part.pss));
    let moment = |then: &Total| {
        json!({
            "time_ns": then.time_ns,
            "processes": then.processes,
            "surveyed": then.surveyed,
            "pss": then.pss(),
            "breakdown": by_pss(then),
        })
    };
    json!({
        "time_ns": total.time_ns,
        "processes": total.processes,
        "surveyed": total.surveyed,
        "survey_age_ns": total.breakdown.map(|_| total.age_ns),
        "exact": total.is_exact(),
        "pss": total.pss(),
        "breakdown": by_pss(total),
        "copied_since_fork": total.copied,
        "growth_bytes_per_second": outlook.bytes_per_second(),
        "growth_from_ns": rise.map(|rise| rise.during_ns.start),
        "growth_to_ns": rise.map(|rise| rise.during_ns.end),
        "limit": total.limit.map(|(limit, _)| limit),
        "time_left_ns": outlook.time_left.map(nanoseconds),
        "history": Value::from_iter(timeline::history(snapshot).iter().map(moment)),
    })
}

pub fn growth(summary: &Summary) -> Value {
    let (trend, unexplained) = summary.growth();
    json!({
        "state": <&str>::from(trend.state),
        "bytes_per_second": trend.interval.map(|_| trend.rise.per_second),
        "low": trend.interval.map(|(low, _)| low),
        "high": trend.high(),
        "unexplained_bytes_per_second": trend.interval.map(|_| unexplained),
    })
}

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub fn breakdown<P: Serialize>(all: Breakdown, part: fn(Part) -> P) -> Value {
    let parts = Category::ALL.map(|category| (category.names().key, json!(all[category].map(part))));
    let rest = json!({
        "unexplained": all.unexplained,
        "swap": all.swap,
        "anonymous_private": all.anonymous_private,
        "pss_sampled": all.pss_sampled,
    });
    joined([Value::from_iter(parts), rest])
}
