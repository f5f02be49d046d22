//! Verdicts and warnings from many nodes, of which those of one kind are told once.

use std::hash::{BuildHasher, Hash};
use std::mem::discriminant;

use indexmap::IndexMap;

use super::findings::FindingKey;
use crate::analysis::Warning;
use crate::diagnosis::Verdict;
use crate::model::Stacks;

const MAX_KINDS: usize = 50;

pub enum Remark<T> {
    /// Of the report as a whole, or of its only recording.
    Plain(T),
    /// The first node had `repeats` more of the kind. Names are safe to print.
    OfNodes { first: T, repeats: usize, nodes: Vec<String> },
    /// So many were of further kinds.
    More(usize),
}

pub struct Remarks<T> {
    kinds: IndexMap<u64, (T, usize, Vec<String>)>,
    left_out: usize,
}

impl<T> Default for Remarks<T> {
    fn default() -> Self {
        Self { kinds: IndexMap::new(), left_out: 0 }
    }
}

impl<T> Remarks<T> {
    fn add(&mut self, node: &str, kind: impl Hash, remark: T) {
        let kind = foldhash::quality::FixedState::with_seed(0).hash_one(kind);
        let has_room = self.kinds.len() < MAX_KINDS;
        match self.kinds.get_mut(&kind) {
            Some((_, repeats, nodes)) if *nodes == [node] => *repeats += 1,
            Some((.., nodes)) if nodes.last().is_some_and(|last| last == node) => {}
            Some((.., nodes)) => nodes.push(node.into()),
            None if has_room => drop(self.kinds.insert(kind, (remark, 0, vec![node.into()]))),
            None => self.left_out += 1,
        }
    }

    pub fn finish(self) -> Vec<Remark<T>> {
        let told = self.kinds.into_values().map(|(first, repeats, nodes)| Remark::OfNodes { first, repeats, nodes });
        told.chain((self.left_out > 0).then_some(Remark::More(self.left_out))).collect()
    }
}

impl Remarks<Verdict> {
    pub(super) fn add_verdict(&mut self, node: &str, verdict: Verdict, stacks: &Stacks) {
        let finding =
            if let Verdict::Finding(finding) = &verdict { Some(FindingKey::of(stacks, finding)) } else { None };
        self.add(node, (discriminant(&verdict), finding), verdict);
    }
}

impl Remarks<Warning> {
    pub fn add_warnings(&mut self, node: &str, warnings: Vec<Warning>) {
        for warning in warnings {
            // A recording holds a notice only as text, in which pids and sizes vary.
            let text = match &warning {
                Warning::Notice(text) => text.replace(|c: char| c.is_ascii_digit() || c == '.', ""),
                _ => String::new(),
            };
            self.add(node, (discriminant(&warning), text), warning);
        }
    }
}
