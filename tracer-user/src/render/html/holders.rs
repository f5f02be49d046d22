//! What holds the memory, as the page's tree shows it.

use alloctop_core::report::{Answer, Summary};
use alloctop_core::wording::holders as words;
use serde_json::{Value, json};

use super::listing::Listing;
use super::stacks::text;

pub fn answers(summary: &Summary, listing: &Listing) -> Value {
    let answers = Value::from_iter(summary.holders.iter().map(|it| answer(summary, it, listing)));
    json!({"answers": answers, "none": words::NONE_YET})
}

fn answer(summary: &Summary, answer: &Answer, listing: &Listing) -> Value {
    let (holdings, graph) = (&answer.holdings, &answer.holdings.graph);
    let rows = holdings.outline().into_iter().map(|(index, depth)| {
        let holder = &graph.holders[index];
        json!({
            "path": words::path(&holder.path),
            "depth": depth,
            "what": words::what(holder),
            "details": words::details(answer, holder),
            "bytes": holder.bytes,
            "counted": holder.counted_bytes,
            "shared": holder.shared_bytes,
            "exact": !graph.is_sampled && !holder.is_estimate,
            "growth": holdings.holder_rates[index],
        })
    });
    let types = graph.types.iter().zip(&holdings.type_rates);
    let types =
        types.map(|(it, rate)| json!({"name": text(&it.name), "count": it.count, "bytes": it.bytes, "growth": rate}));
    let processes = answer.processes.iter().filter(|_| !summary.is_merged).filter_map(|&(_, id, _)| listing.row(id));
    json!({
        "heading": words::heading(summary, answer),
        "processes": Value::from_iter(processes),
        "bytes": graph.bytes,
        "exact": !graph.is_sampled,
        "unreachable": words::unreachable(holdings),
        "holders": Value::from_iter(rows),
        "types": Value::from_iter(types),
    })
}
