//! Works out, for each instruction, what a call that has reached it is sure to return.
//!
//! This runs backwards from each `ret`, and rewrites the result in terms of the registers before each instruction.

use std::collections::{BTreeMap, BTreeSet};

use alloctop_ebpf::probe::{Exit, NO_REGISTER, Operand, exit_kind};
use iced_x86::{Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use itertools::Itertools;

use super::graph::{Graph, Node, Role};
use super::registers::register_number;

const RAX: u8 = 0;
const RSP: u8 = 4;
const RBP: u8 = 5;
const RDI: u8 = 7;
const CALLEE_SAVED: [u8; 7] = [3, RSP, RBP, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every path from here aborts.
    NoReturn,
    Known(Exit),
    Unknown,
}

impl Outcome {
    fn meet(self, other: Self) -> Self {
        match (self, other) {
            (Self::NoReturn, either) | (either, Self::NoReturn) => either,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }
}

/// `entries` begin calls of their own, so nothing is known across them. In `with_stores`, the result is in memory.
pub fn outcomes(graph: &Graph, entries: &BTreeSet<u64>, with_stores: &BTreeSet<u64>) -> BTreeMap<u64, Outcome> {
    let edges = graph.iter().flat_map(|(&address, node)| node.next.iter().map(move |&next| (next, address)));
    let previous = edges.into_group_map();
    let mut outcomes: BTreeMap<u64, Outcome> = graph.keys().map(|&address| (address, Outcome::NoReturn)).collect();
    let (mut waiting, mut info) = (Vec::from_iter(graph.keys().copied()), InstructionInfoFactory::new());
    // An outcome only moves towards `Unknown`, so each instruction changes at most twice.
    while let Some(address) = waiting.pop() {
        let node = &graph[&address];
        let after = node.next.iter().map(|next| outcomes[next]).fold(Outcome::NoReturn, Outcome::meet);
        let outcome = match (terminal(node), after) {
            _ if entries.contains(&address) || node.role == Role::Switch => Outcome::Unknown,
            (Some(exit), _) => Outcome::Known(exit),
            (None, Outcome::Known(exit)) => {
                before(node, exit, with_stores.contains(&address), &mut info).map_or(Outcome::Unknown, Outcome::Known)
            }
            (None, other) => other,
        };
        let outcome = outcome.meet(outcomes[&address]);
        if outcomes.insert(address, outcome) != Some(outcome) {
            waiting.extend(previous.get(&address).into_iter().flatten());
        }
    }
    outcomes
}

/// If the call leaves the known code here.
pub fn terminal(node: &Node) -> Option<Exit> {
    let (kind, result) = match node.role {
        Role::Return => (exit_kind::RETURN, RAX),
        Role::Memset if node.instruction.stack_pointer_increment() == 0 => (exit_kind::RETURN, RDI),
        Role::TailCall => (exit_kind::TAIL_CALL, NO_REGISTER),
        Role::Plain | Role::Memset | Role::Switch => return None,
    };
    Some(Exit { kind, result: Operand::of(result), stack: Operand::of(RSP), ..Exit::NONE })
}

fn before(node: &Node, after: Exit, with_stores: bool, info: &mut InstructionInfoFactory) -> Option<Exit> {
    let instruction = &node.instruction;
    let is_call = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
    // What another function allocates, frees or maps must be seen to be part of this call.
    if is_call && (node.role != Role::Memset || with_stores) {
        return None;
    }
    let info = info.info(instruction);
    let is_write = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
    let is_written = |register| {
        info.used_registers().iter().any(|used| is_write(used.access()) && register_number(used.register()) == register)
    };
    let rewrite = |operand: Operand| match operand.register {
        NO_REGISTER => Some(operand),
        RAX if is_call => Some(Operand { register: RDI, ..operand }),
        register if is_call => CALLEE_SAVED.contains(&register).then_some(operand),
        register if is_written(register) => {
            let (register, offset) = source(instruction, register)?;
            let offset = i16::try_from(offset).ok()?.checked_add(operand.offset)?;
            Some(Operand { offset, ..Operand::of(register) })
        }
        _ => Some(operand),
    };
    let rename = |register| rewrite(Operand::of(register)).filter(|it| it.offset == 0).map(|it| it.register);
    let (result, stack) = (rewrite(after.result)?, rewrite(after.stack)?);
    let exit = Exit { result, stack, stores_to: rename(after.stores_to)?, stores: rename(after.stores)?, ..after };
    if !with_stores || !info.used_memory().iter().any(|used| is_write(used.access()) && used.base() != Register::RSP) {
        return Some(exit);
    }
    let is_plain = instruction.code() == Code::Mov_rm64_r64
        && instruction.memory_base().is_gpr64()
        && instruction.memory_index() == Register::None
        && instruction.memory_displacement64() == 0
        && !instruction.has_segment_prefix();
    (is_plain && exit.stores_to == NO_REGISTER).then(|| Exit {
        stores_to: register_number(instruction.memory_base()),
        stores: register_number(instruction.op1_register()),
        ..exit
    })
}

/// What an instruction leaves in a register, as another register plus a constant.
fn source(instruction: &Instruction, written: u8) -> Option<(u8, i64)> {
    let target = instruction.op0_register();
    let is_whole = register_number(target) == written && (target.is_gpr64() || target.is_gpr32());
    let constant = instruction.try_immediate(1).ok().map(u64::cast_signed);
    match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Pop if written == RSP && target != Register::RSP => {
            Some((RSP, instruction.stack_pointer_increment().into()))
        }
        Mnemonic::Leave if written == RSP => Some((RBP, 8)),
        _ if !is_whole => None,
        // Only a status is ever moved in half a register, and only half of that is read.
        Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => {
            Some((register_number(instruction.op1_register()), 0)).filter(|&(from, _)| from != NO_REGISTER)
        }
        Mnemonic::Mov => Some((NO_REGISTER, constant?)),
        Mnemonic::Xor if instruction.op1_register() == target => Some((NO_REGISTER, 0)),
        Mnemonic::Add if target.is_gpr64() => Some((written, constant?)),
        Mnemonic::Sub if target.is_gpr64() => Some((written, constant?.checked_neg()?)),
        Mnemonic::Lea if target.is_gpr64() && instruction.memory_index() == Register::None => {
            let base = Some(instruction.memory_base()).filter(|base| base.is_gpr64())?;
            Some((register_number(base), instruction.memory_displacement64().cast_signed()))
        }
        _ => None,
    }
}
