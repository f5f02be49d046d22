//! `report` and `export` on the recordings of many nodes. What is right follows from the plan of each job.

mod exports;
mod inputs;
mod outliers;
pub mod plan;
mod reports;

use serde_json::{Value, json};

use self::plan::{Node, Rank};
use crate::support::Desk;

/// The recordings are `0`, `1` and so on. Also gives those names as arguments.
pub fn record(nodes: impl IntoIterator<Item = Node>) -> (Desk, String) {
    let desk = Desk::empty();
    let write = |(name, node): (usize, Node)| desk.write(&name.to_string(), &node.updates()).finish().map(|()| name);
    let names: Vec<_> = nodes.into_iter().enumerate().map(|node| write(node).unwrap().to_string()).collect();
    (desk, names.join(" "))
}

/// Nodes of one rank each.
pub fn one_each(nodes: u32, leaks: impl Fn(u32) -> Vec<(u32, f64)>) -> Vec<Node> {
    (0..nodes).map(|number| Node::new(number, [Rank::new(number, &leaks(number))])).collect()
}

fn report(nodes: impl IntoIterator<Item = Node>) -> Value {
    let (desk, files) = record(nodes);
    desk.json(&format!("report {files} --format json"))
}

/// Some fields of each item of a list.
fn table(list: &Value, fields: &[&str]) -> Value {
    let row = |item: &Value| json!(fields.iter().map(|field| item.get(field).unwrap()).collect::<Vec<_>>());
    list.as_array().unwrap().iter().map(row).collect()
}
