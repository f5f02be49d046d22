//! Chooses the probes that see what an allocator's calls return.
//!
//! The kernel's return probes replace the return address, which kills a thread that allocates on two stacks and stops
//! whatever unwinds. A probe on a `ret` is harmless but single-stepped. So the probes go on jumps, which the kernel
//! emulates, from which the result is already known. Every path from an entry to a `ret` must pass one, at the least
//! cost: that is a minimum cut of the control-flow graph.

use std::collections::{BTreeMap, BTreeSet};

use alloctop_ebpf::probe::{Exit, NEVER_TAKEN, NO_REGISTER, Probe, exit_kind};
use iced_x86::{EncodingKind, FlowControl, Instruction, OpKind};
use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeRef, Walker};

use super::graph::{Graph, explore};
use super::placement::is_emulated;
use super::results::{Outcome, outcomes, terminal};
use crate::arch::code::{Entry, Text};

/// In hits of an emulated instruction: a step in a virtual machine, and setting and removing one more probe.
const STEP_COST: f64 = 15.0;
const PROBE_COST: f64 = 0.05;
/// How often a call fails or takes a hook, against any other way out of a branch.
const RARE: f64 = 0.001;
/// Of passing frequencies along the edges. It is also how often a loop is taken to turn, at most.
const ROUNDS: usize = 16;
const UNITS_IN_A_HIT: f64 = 1e4;
const IMPOSSIBLE: u64 = 1 << 40;

/// By address. `None` if some path cannot be probed with certainty.
pub fn place_exits(text: &mut impl Text, entries: &[Entry]) -> Option<BTreeMap<u64, Probe>> {
    let graph = explore(text, entries.iter().map(|entry| entry.start))?;
    let prologue = |entry: &Entry| graph.range(entry.start..=entry.probe).map(|(&address, _)| address);
    let prologues: BTreeSet<u64> = entries.iter().flat_map(prologue).collect();
    let starts = entries.iter().map(|entry| entry.start).collect();
    let with_stores = reachable(&graph, entries.iter().filter(|it| it.has_result_in_memory).map(|it| it.start));
    let outcomes = outcomes(&graph, &starts, &with_stores);

    let probe_at = |address: u64| {
        let node = graph.get(&address).filter(|_| !prologues.contains(&address))?;
        let bytes = text.bytes(address..node.instruction.next_ip())?;
        let exit = |address| if let Outcome::Known(exit) = outcomes[address] { exit } else { Exit::NONE };
        let (condition, exits) = match (condition_of(bytes), &node.next[..]) {
            (Some(condition), [not_taken, taken]) => (condition, [not_taken, taken].map(exit)),
            _ => (NEVER_TAKEN, [exit(&address), Exit::NONE]),
        };
        let stepped = !is_emulated(bytes);
        (!stepped || can_step(&node.instruction)).then_some(Probe {
            condition,
            exits,
            stepped: stepped.into(),
            ..Probe::EXIT
        })
    };
    let candidates: BTreeMap<_, _> = graph.keys().filter_map(|&address| Some((address, probe_at(address)?))).collect();
    let frequencies = frequencies(&graph, &starts, |address| match outcomes[&address] {
        Outcome::NoReturn => 0.0,
        Outcome::Known(exit) if is_rare(exit, with_stores.contains(&address)) => RARE,
        _ => 1.0,
    });
    let cut = minimum_cut(&graph, &starts, |address, edge| {
        let probe = candidates.get(&address)?;
        let is_left_open = |index: usize| {
            let aborts = graph[&address].next.get(index).is_some_and(|next| outcomes[next] == Outcome::NoReturn);
            probe.exits[index].kind == exit_kind::NONE && !aborts
        };
        let is_jump = probe.condition != NEVER_TAKEN;
        let closes = match edge {
            Some(index) => is_jump && !is_left_open(index),
            None => !(is_left_open(0) || is_jump && is_left_open(1)),
        };
        closes.then(|| frequencies[&address] * if probe.stepped != 0 { STEP_COST } else { 1.0 } + PROBE_COST)
    })?;
    Some(cut.into_iter().map(|address| (address, candidates[&address])).collect())
}

fn reachable(graph: &Graph, starts: impl Iterator<Item = u64>) -> BTreeSet<u64> {
    let (mut reached, mut waiting) = (BTreeSet::new(), Vec::from_iter(starts));
    while let Some(address) = waiting.pop() {
        if reached.insert(address) {
            waiting.extend(&graph[&address].next);
        }
    }
    reached
}

/// A null block or a status other than 0 is a failure.
fn is_rare(exit: Exit, is_status: bool) -> bool {
    exit.kind == exit_kind::TAIL_CALL || exit.result.register == NO_REGISTER && (exit.result.offset != 0) == is_status
}

/// Of a conditional jump that the kernel emulates.
fn condition_of(bytes: &[u8]) -> Option<u8> {
    match bytes {
        [opcode @ 0x70..=0x7f, ..] | [0x0f, opcode @ 0x80..=0x8f, ..] => Some(opcode & 0xf),
        _ => None,
    }
}

/// The kernel refuses some prefixes and misreads some encodings, and an instruction that faults while it is stepped
/// would show the program's handler the wrong address.
fn can_step(instruction: &Instruction) -> bool {
    let is_plain = instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_segment_prefix()
        && !instruction.has_lock_prefix();
    is_plain
        && match instruction.flow_control() {
            FlowControl::Return | FlowControl::IndirectBranch => true,
            FlowControl::Next => {
                let is_simple = |kind| kind == OpKind::Register || kind == OpKind::Immediate8to64;
                let operands = instruction.op_kinds().all(|kind| is_simple(kind) || kind == OpKind::Immediate32);
                operands && instruction.op0_register().is_gpr()
            }
            _ => false,
        }
}

/// How often each instruction runs for one call of each entry. Branches are taken in proportion to `weight`.
fn frequencies(graph: &Graph, starts: &BTreeSet<u64>, weight: impl Fn(u64) -> f64) -> BTreeMap<u64, f64> {
    let mut total: BTreeMap<u64, f64> = graph.keys().map(|&address| (address, 0.0)).collect();
    let mut arriving: BTreeMap<u64, f64> = starts.iter().map(|&address| (address, 1.0)).collect();
    for _ in 0..ROUNDS {
        let mut next_round = BTreeMap::new();
        while let Some((address, frequency)) = arriving.pop_first() {
            total.entry(address).and_modify(|total| *total += frequency);
            let next = &graph[&address].next;
            let all: f64 = next.iter().map(|&to| weight(to)).sum();
            for &to in next.iter().filter(|_| all > 0.0) {
                let round = if to > address { &mut arriving } else { &mut next_round };
                *round.entry(to).or_default() += frequency * weight(to) / all;
            }
        }
        arriving = next_round;
    }
    total
}

/// The instructions to probe. `cost` is that of cutting an instruction, or only one of its edges.
fn minimum_cut(
    graph: &Graph,
    starts: &BTreeSet<u64>,
    cost: impl Fn(u64, Option<usize>) -> Option<f64>,
) -> Option<BTreeSet<u64>> {
    let capacity = |address, edge| cost(address, edge).map_or(IMPOSSIBLE, |cost| (cost * UNITS_IN_A_HIT) as u64);
    let mut network = DiGraph::<u64, u64>::new();
    let [source, sink] = [0; 2].map(|address| network.add_node(address));
    let ends: BTreeMap<u64, [NodeIndex; 2]> =
        graph.keys().map(|&address| (address, [address; 2].map(|it| network.add_node(it)))).collect();
    for (address, node) in graph {
        let [before, after] = ends[address];
        network.add_edge(before, after, capacity(*address, None));
        for (index, next) in node.next.iter().enumerate() {
            network.add_edge(after, ends[next][0], capacity(*address, Some(index)));
        }
        network.extend_with_edges(terminal(node).map(|_| (after, sink, IMPOSSIBLE)));
    }
    network.extend_with_edges(starts.iter().map(|start| (source, ends[start][0], IMPOSSIBLE)));

    let (total, flows) = dinics(&network, source, sink);
    // The edges that are left, reversed. What the sink reaches over them lies beyond the last of the cheapest cuts.
    let mut residual = network.map(|_, _| (), |_, _| ());
    residual.clear_edges();
    for (edge, &flow) in network.edge_references().zip(&flows) {
        residual.extend_with_edges((flow < *edge.weight()).then_some((edge.target(), edge.source())));
        residual.extend_with_edges((flow > 0).then_some((edge.source(), edge.target())));
    }
    let beyond: BTreeSet<NodeIndex> = Dfs::new(&residual, sink).iter(&residual).collect();
    let cut = network.edge_references().filter(|it| !beyond.contains(&it.source()) && beyond.contains(&it.target()));
    (total < IMPOSSIBLE).then(|| cut.map(|edge| network[edge.source()]).collect())
}

#[cfg(test)]
mod tests {
    use alloctop_ebpf::probe::Operand;

    use super::super::flow::flow_of;
    use super::*;
    use crate::arch::code::tests::Function;

    const PUSH_RBX: &[u8] = &[0x53];
    const POP_RBX: &[u8] = &[0x5b];
    const CALL_ELSEWHERE: &[u8] = &[0xff, 0xd1];
    const TEST_RAX: &[u8] = &[0x48, 0x85, 0xc0];
    const RBX_PLUS_16_TO_RAX: &[u8] = &[0x48, 0x8d, 0x43, 0x10];
    const STORE_RAX_AT_RBX: &[u8] = &[0x48, 0x89, 0x03];
    const XOR_EAX: &[u8] = &[0x31, 0xc0];
    const JMP_RAX: &[u8] = &[0xff, 0xe0];
    const RET: &[u8] = &[0xc3];
    const RAX: u8 = 0;
    const RBX: u8 = 3;
    const RSP: u8 = 4;

    fn place(code: Vec<u8>, has_result_in_memory: bool) -> Option<Vec<(u64, Probe)>> {
        let entry = Entry { start: 0, probe: 0, has_result_in_memory };
        place_exits(&mut Function(code), &[entry]).map(Vec::from_iter)
    }

    fn je(bytes: u8) -> [u8; 2] {
        [0x74, bytes]
    }

    #[test]
    fn one_jump_serves_both_its_ways_out() {
        let code = [PUSH_RBX, CALL_ELSEWHERE, TEST_RAX, &je(4), RBX_PLUS_16_TO_RAX, POP_RBX, RET].concat();
        let [(6, probe)] = place(code, false).unwrap()[..] else { panic!() };
        assert_eq!((probe.stepped, probe.condition), (0, 4));
        assert_eq!(probe.exits.map(|exit| exit.result), [Operand { offset: 16, ..Operand::of(RBX) }, Operand::of(RAX)]);
        assert_eq!(probe.exits.map(|exit| exit.stack), [Operand { offset: 8, ..Operand::of(RSP) }; 2]);
    }

    #[test]
    fn a_result_that_comes_from_a_call_after_the_last_jump_takes_a_step() {
        let [(4, probe)] = place([PUSH_RBX, CALL_ELSEWHERE, POP_RBX, RET].concat(), false).unwrap()[..] else {
            panic!()
        };
        assert_eq!((probe.stepped, probe.exits[0].result), (1, Operand::of(RAX)));
    }

    #[test]
    fn a_store_that_is_still_to_come_is_foreseen() {
        let code = [PUSH_RBX, CALL_ELSEWHERE, TEST_RAX, &je(5), STORE_RAX_AT_RBX, XOR_EAX, POP_RBX, RET].concat();
        let [(6, Probe { exits: [stored, failed], .. })] = place(code, true).unwrap()[..] else { panic!() };
        assert_eq!((stored.stores_to, stored.stores, stored.result), (RBX, RAX, Operand::of(NO_REGISTER)));
        assert_eq!((failed.stores_to, failed.result), (NO_REGISTER, Operand::of(RAX)));
    }

    #[test]
    fn a_jump_to_a_hook_ends_the_call_without_a_result() {
        let exits = place([PUSH_RBX, POP_RBX, JMP_RAX].concat(), false).unwrap();
        assert_eq!(Vec::from_iter(exits.iter().map(|(_, probe)| probe.exits[0].kind)), [exit_kind::TAIL_CALL]);
    }

    #[test]
    fn in_fuzzed_code_each_probe_is_on_an_instruction_and_no_path_to_a_return_misses_them_all() {
        let known =
            [PUSH_RBX, POP_RBX, CALL_ELSEWHERE, TEST_RAX, RBX_PLUS_16_TO_RAX, STORE_RAX_AT_RBX, XOR_EAX, JMP_RAX, RET];
        let mut placed = 0;
        alloctop_tests::for_each_case(5000, |random| {
            let mut code = PUSH_RBX.to_vec();
            for _ in 0..random.usize(..12) {
                match random.u8(..8) {
                    0 => code.push(random.u8(..)),
                    1 | 2 => code.extend(je(random.u8(..12).wrapping_sub(4))),
                    _ => code.extend(known[random.usize(..known.len())]),
                }
            }
            code.extend(RET);
            let Some(exits) = place(code.clone(), random.bool()) else { return };
            let flow = flow_of(&code, 0).unwrap();
            assert!(exits.iter().all(|(address, _)| *address > 0 && flow.instructions.contains(address)), "{code:x?}");

            let (graph, exits) = (explore(&mut Function(code.clone()), [0]).unwrap(), BTreeMap::from_iter(exits));
            let (mut reached, mut waiting) = (BTreeSet::new(), vec![0]);
            while let Some(address) = waiting.pop() {
                let is_open = |way: usize| exits.get(&address).is_none_or(|it| it.exits[way].kind == exit_kind::NONE);
                assert!(!(flow.returns.contains(&address) && is_open(0)), "{code:x?}");
                let ways = graph[&address].next.iter().enumerate().filter(|&(way, _)| is_open(way.min(1)));
                waiting.extend(ways.map(|(_, &next)| next).filter(|&next| reached.insert(next)));
            }
            placed += exits.len();
        });
        assert!(placed > 0);
    }
}
