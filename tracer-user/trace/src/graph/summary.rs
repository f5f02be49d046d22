//! Makes the summary of a graph: its holders, its types, its garbage and what is lost.

use std::cmp::Reverse;

use alloctop_core::model::{Cycle, GraphSummary, Holder, Lost, Origin, StackId, TypeTotal};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::choice::Choice;
use super::names::Names;
use super::nodes::{BLOCK, Flags, Graph, Node, NodeId, Sighting, Tally, TypeId};
use super::paths::{Extras, PathId};
use super::sizes::Sizes;
use super::unreached::Unreached;
use super::uses::Sources;
use crate::runtimes::references::{Area, Label};

const MAX_TYPES: usize = 64;
const MAX_CONTENTS: usize = 5;
const MAX_CYCLES: usize = 16;
const MAX_SHARERS: usize = 3;
const MAX_ORIGINS: usize = 6;
/// Views pin a buffer if it is this many times what they show.
const BUFFER_OVER_VIEWS: u64 = 4;

type ByType = HashMap<TypeId, Tally>;

/// What a holder and the paths inside it add up to.
#[derive(Clone, Default)]
struct Sums {
    contents: ByType,
    private_bytes: u64,
    viewed_bytes: u64,
    pinned_bytes: u64,
    autograd_nodes: u64,
    guessed_bytes: u64,
    origins: HashMap<StackId, Tally>,
}

pub struct Findings<'a> {
    pub graph: &'a Graph,
    pub sizes: &'a Sizes,
    pub choice: &'a Choice,
    /// The nodes before this one were reached from a root.
    pub reached: NodeId,
    pub unreached: Option<&'a Unreached>,
    /// The nodes that the read before found lost too, and how long ago that was.
    pub lost: Option<(Vec<NodeId>, u64)>,
}

impl Findings<'_> {
    pub fn summarise(&self, names: &mut Names, sources: &mut Sources) -> GraphSummary {
        let Self { graph, sizes, choice, .. } = *self;
        let paths = &graph.paths;
        let (mut sums, whole) = self.sums();
        let on_devices = |key| self.unreached.and_then(|it| it.on_devices.get(key)).copied().unwrap_or(0);
        let cycles = self.unreached.map(|it| {
            it.cycles.iter().sorted_by_key(|&(key, it)| (Reverse(it.bytes + on_devices(key)), key)).take(MAX_CYCLES)
        });
        let lost_types = self.lost.as_ref().map(|(nodes, _)| by_type(nodes.iter().map(|&id| &graph[id])));

        let sharers = choice.listed.iter().filter_map(|id| choice.sharing.get(id)).flat_map(|it| it.others.keys());
        let labels = choice.listed.iter().chain(sharers).flat_map(|&id| paths.lineage(id)).map(|id| paths[id].label);
        let in_cycles = cycles.clone().into_iter().flatten().flat_map(|((_, steps), _)| steps.iter().copied());
        let contents = sums.iter().map(|it| &it.contents).chain(&lost_types).flat_map(|it| largest(it, MAX_CONTENTS));
        let types = contents.chain(largest(&whole.contents, MAX_TYPES)).map(|(class, _)| class);
        names.prepare(labels.chain(in_cycles), types.chain(choice.listed.iter().map(|&id| self.type_at(id))));

        let all_samples = graph.sightings.iter().counts_by(|it| it.stack);
        let (mut holders, mut indices, mut texts) = (Vec::new(), HashMap::default(), HashSet::default());
        for (&id, sums) in choice.listed.iter().zip(&mut sums) {
            let holder = self.holder(id, sums, names, sources);
            // Steps without names look alike.
            if !holder.path.is_empty() && texts.insert(holder.path.clone()) {
                let parent = paths.lineage(id).find_map(|outer| indices.get(&outer).copied());
                indices.insert(id, holders.len());
                holders.push(Holder { parent, origins: origins(&sums.origins, &all_samples), ..holder });
            }
        }
        let lost = self.lost.as_ref().zip(lost_types).map(|((nodes, age_ns), types)| {
            let bytes_of = |flags| nodes.iter().map(|&id| &graph[id]).filter(move |it| it.flags.intersects(flags));
            let in_python: u64 = bytes_of(Flags::PYTHON | Flags::OWNED).map(|node| node.bytes as u64).sum();
            let bytes = types.values().map(|it| it.bytes).sum();
            let seen = by_stack(graph.sightings.iter().filter(|it| nodes.binary_search(&it.node).is_ok()));
            let (contents, origins) = (totals(&types, MAX_CONTENTS, names), origins(&seen, &all_samples));
            Lost { age_ns: *age_ns, bytes, is_python: in_python > bytes / 2, contents, origins }
        });
        let cycle = |(key @ (class, steps), &Tally { count, bytes }): (&(TypeId, Vec<Label>), &Tally)| {
            let device_bytes = self.unreached.and_then(|it| it.on_devices.get(key)).copied().unwrap_or(0);
            let type_name = names.of_type(*class);
            Cycle {
                path: names.of_path(type_name.clone(), steps.iter().copied()),
                type_name,
                count,
                bytes,
                device_bytes,
            }
        };
        GraphSummary {
            time_ns: 0,
            is_sampled: sizes.weights.is_some(),
            bytes: whole.contents.values().map(|it| it.bytes).sum(),
            private_bytes: whole.private_bytes,
            holders,
            floor: choice.floor,
            types: totals(&whole.contents, MAX_TYPES, names),
            lost,
            cycles: cycles.map(|cycles| cycles.map(cycle).collect()),
            device: graph.on_devices.device(),
            pooled_bytes: graph.on_devices.pooled_bytes,
        }
    }

    /// Of each listed path, and of all that was reached.
    fn sums(&self) -> (Vec<Sums>, Sums) {
        let Self { graph, sizes, choice, .. } = *self;
        let (paths, count) = (&graph.paths, choice.listed.len());
        // Each path's figures go to the innermost holder that it is in, or else to the whole, or else nowhere.
        let mut places = vec![count; paths.all.len()];
        for (id, path) in paths.all.iter().enumerate().skip(1) {
            let outer =
                if path.label == Label::Area(Area::Unreached) { count + 1 } else { places[path.parent as usize] };
            places[id] = choice.listed.binary_search(&(id as PathId)).unwrap_or(outer);
        }
        let mut sums = vec![Sums::default(); count + 2];
        for (id, node) in (0..self.reached).zip(&graph.nodes).skip(1) {
            let (Tally { count, bytes }, weight) = (tally(node), sizes.weight(id));
            *sums[places[node.path as usize]].contents.entry(node.class).or_default() +=
                Tally { count: count * weight, bytes: bytes * weight };
        }
        for (&(path, class), &tally) in &graph.leaves {
            *sums[places[path as usize]].contents.entry(class).or_default() += tally;
        }
        paths.all.iter().zip(&places).for_each(|(path, &place)| sums[place].private_bytes += path.private_bytes);
        for (&id, &Extras { views, viewed_bytes, autograd_nodes, guessed_bytes, .. }) in &paths.extras {
            let (sum, bytes) = (&mut sums[places[id as usize]], sizes.counted[id as usize]);
            // A view's own headers are no buffer.
            const HEADERS: u64 = 1024;
            if views > 0 && viewed_bytes.saturating_add(views * HEADERS).saturating_mul(BUFFER_OVER_VIEWS) <= bytes {
                (sum.viewed_bytes, sum.pinned_bytes) = (sum.viewed_bytes + viewed_bytes, sum.pinned_bytes + bytes);
            }
            sum.autograd_nodes += autograd_nodes;
            sum.guessed_bytes += guessed_bytes;
        }
        for &Sighting { stack, bytes, path, .. } in &graph.sightings {
            *sums[places[path as usize]].origins.entry(stack).or_default() += Tally { count: 1, bytes };
        }
        // The root's own node has the running frames of old Pythons.
        let frames = Tally { count: 0, bytes: graph.nodes[0].bytes as u64 };
        *sums[count].contents.entry(BLOCK).or_default() += frames;
        for (index, &id) in choice.listed.iter().enumerate().rev() {
            let inner = sums[index].clone();
            sums[places[paths[id].parent as usize]].add(inner);
        }
        sums.truncate(count + 1);
        let whole = sums.pop().unwrap_or_default();
        (sums, whole)
    }

    fn type_at(&self, id: PathId) -> TypeId {
        let named = self.choice.sharing.get(&id).and_then(|it| it.alias_of).unwrap_or(id);
        self.graph[self.choice.examples[named as usize]].class
    }

    fn holder(&self, id: PathId, sums: &Sums, names: &Names, sources: &mut Sources) -> Holder {
        let Self { graph, sizes, choice, .. } = *self;
        let (paths, sharing) = (&graph.paths, choice.sharing.get(&id));
        let steps = |id| paths.lineage(id).map(|it| paths[it].label).collect_vec().into_iter().rev().collect_vec();
        let (counted_bytes, bytes) = (sizes.counted[id as usize], sizes.retained[id as usize]);
        let shared_bytes = counted_bytes - bytes + sharing.map_or(0, |it| it.counted_elsewhere);
        let others =
            sharing.iter().flat_map(|it| &it.others).sorted_by_key(|&(&other, &bytes)| (Reverse(bytes), other));
        // Those that share a trifle of it do not keep it alive.
        let others = others.filter(|(_, shared)| **shared >= (bytes + shared_bytes) / 4);
        let described = &paths[sharing.and_then(|it| it.alias_of).unwrap_or(id)];
        let inner_length = paths.extras.get(&id).map(|it| it.inner_length).filter(|&length| length > 0);
        let own_steps = steps(id);
        let native_root = match paths[id].label {
            Label::Symbol(_, Some(_)) => Some("global variable"),
            Label::ThreadLocal(..) => Some("thread-local variable"),
            Label::Symbol(..) | Label::Area(_) => Some("region of memory"),
            _ => None,
        };
        let length = described.length.or(inner_length).filter(|_| native_root.is_none());
        // A stale word in one of many tensors may lead to another's graph.
        let has_autograd = sums.autograd_nodes > length.unwrap_or(0) / 4;
        Holder {
            path: names.of_path(String::new(), own_steps.iter().copied()),
            parent: None,
            type_name: native_root.map_or_else(|| names.of_type(self.type_at(id)), String::from),
            count: if native_root.is_some() { 1 } else { described.members.max(1) },
            length,
            capacity: choice.capacities.get(&id).copied().filter(|&most| length.is_some_and(|it| it <= most)),
            bytes,
            counted_bytes,
            private_bytes: sums.private_bytes.min(counted_bytes),
            shared_bytes,
            shared_with: others
                .map(|(&other, _)| names.of_path(String::new(), steps(other)))
                .unique()
                .take(MAX_SHARERS)
                .collect(),
            device_bytes: choice.device_bytes[id as usize],
            viewed_bytes: (sums.pinned_bytes > counted_bytes / 2 && !has_autograd)
                .then_some(sums.viewed_bytes)
                // What others hold too is not kept alive by its views.
                .filter(|viewed| viewed.saturating_mul(BUFFER_OVER_VIEWS) <= bytes),
            has_autograd,
            is_local: matches!(own_steps[0], Label::Frame(_)),
            is_estimate: sums.guessed_bytes > counted_bytes / 10,
            contents: totals(&sums.contents, MAX_CONTENTS, names),
            uses: sources.uses(names, &own_steps),
            origins: Vec::new(),
        }
    }
}

impl Sums {
    fn add(&mut self, inner: Self) {
        inner.contents.into_iter().for_each(|(class, tally)| *self.contents.entry(class).or_default() += tally);
        inner.origins.into_iter().for_each(|(stack, tally)| *self.origins.entry(stack).or_default() += tally);
        self.private_bytes += inner.private_bytes;
        self.viewed_bytes += inner.viewed_bytes;
        self.pinned_bytes += inner.pinned_bytes;
        self.autograd_nodes += inner.autograd_nodes;
        self.guessed_bytes += inner.guessed_bytes;
    }
}

fn tally(node: &Node) -> Tally {
    Tally { count: (!node.flags.contains(Flags::OWNED)).into(), bytes: node.bytes as u64 }
}

fn by_type<'a>(nodes: impl Iterator<Item = &'a Node>) -> ByType {
    let mut types = ByType::default();
    nodes.for_each(|node| *types.entry(node.class).or_default() += tally(node));
    types
}

fn by_stack<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> HashMap<StackId, Tally> {
    let mut stacks: HashMap<_, Tally> = HashMap::default();
    sightings.for_each(|it| *stacks.entry(it.stack).or_default() += Tally { count: 1, bytes: it.bytes });
    stacks
}

fn largest<K: Copy + Ord>(tallies: &HashMap<K, Tally>, most: usize) -> impl Iterator<Item = (K, Tally)> {
    let tallies = tallies.iter().map(|(&key, &tally)| (key, tally)).filter(|(_, tally)| tally.bytes > 0);
    tallies.sorted_by_key(|&(key, tally)| (Reverse(tally.bytes), key)).take(most)
}

fn totals(types: &ByType, most: usize, names: &Names) -> Vec<TypeTotal> {
    largest(types, most)
        .map(|(class, Tally { count, bytes })| TypeTotal { name: names.of_type(class), count, bytes })
        .collect()
}

fn origins(seen: &HashMap<StackId, Tally>, all_samples: &std::collections::HashMap<StackId, usize>) -> Vec<Origin> {
    let origin = |(stack, Tally { count, bytes })| Origin {
        stack,
        samples: count,
        all_samples: all_samples[&stack] as u64,
        bytes,
    };
    largest(seen, MAX_ORIGINS).map(origin).collect()
}
