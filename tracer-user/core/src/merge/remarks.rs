//! Sentences from many nodes, of which those that differ only in their numbers are told once.

use indexmap::IndexMap;

use crate::format::{fit, listed};

const MOST_KINDS: usize = 50;
const MOST_NAMED: usize = 3;
const LONGEST: usize = 1000;

#[derive(Default)]
pub struct Remarks {
    /// By the text without its digits.
    kinds: IndexMap<String, Kind>,
    left_out: usize,
}

struct Kind {
    first: String,
    /// How many more the first node had.
    repeats: usize,
    nodes: Vec<String>,
}

impl Remarks {
    /// Both are safe to print.
    pub fn add<'a>(&mut self, node: &str, texts: impl IntoIterator<Item = &'a String>) {
        for text in texts.into_iter().map(|text| fit(text, LONGEST)) {
            let likeness = text.replace(|c: char| c.is_ascii_digit() || c == '.', "");
            let has_room = self.kinds.len() < MOST_KINDS;
            match self.kinds.get_mut(&likeness) {
                Some(kind) if kind.nodes == [node] => kind.repeats += 1,
                Some(kind) if kind.nodes.last().is_some_and(|last| last == node) => {}
                Some(kind) => kind.nodes.push(node.into()),
                None if has_room => {
                    self.kinds.insert(likeness, Kind { first: text.into(), repeats: 0, nodes: vec![node.into()] });
                }
                None => self.left_out += 1,
            }
        }
    }

    pub fn sentences(self) -> Vec<String> {
        let told = self.kinds.into_values().map(|Kind { first, repeats, nodes }| {
            let here = (repeats > 0).then(|| format!("{repeats} more like it there"));
            let others = (nodes.len() > 1).then(|| format!("likewise on {}", listed(&nodes[1..], MOST_NAMED)));
            let more = here.into_iter().chain(others).reduce(|here, others| format!("{here}; {others}"));
            format!("{}: {first}{}", nodes[0], more.map(|more| format!(" ({more})")).unwrap_or_default())
        });
        let rest = (self.left_out > 0).then(|| format!("{} more are in each recording's own report", self.left_out));
        told.chain(rest).collect()
    }
}
