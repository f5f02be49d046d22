//! The control-flow graph of an allocator's entry points, with the functions that they jump to.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

use super::flow::{flow_of, slot_of};
use crate::arch::code::{Flow, Target, Text};

/// jemalloc has about 10,000. The file may be anything.
const MAX_INSTRUCTIONS: usize = 100_000;
const MAX_EDGES: usize = 400_000;
const MAX_SWEPT_BYTES: usize = 16 << 20;
const LONGEST_INSTRUCTION: u64 = 15;
/// How far before a jump or a call its operands are looked for.
const LOOK_BACK: usize = 8;

/// What an instruction does to the call that reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Return,
    /// It calls or jumps to `memset`, which returns its first argument.
    Memset,
    /// It jumps to code that is not known.
    TailCall,
    /// It jumps through a table, to anywhere in its function.
    Switch,
}

pub struct Node {
    pub instruction: Instruction,
    pub role: Role,
    /// For a conditional jump: where it falls through to, then its target. Empty if execution ends here.
    pub next: Vec<u64>,
}

pub type Graph = BTreeMap<u64, Node>;

struct Explorer<'a, T> {
    text: &'a mut T,
    graph: Graph,
    /// By its start: each function's end, and the addresses of its instructions.
    swept: BTreeMap<u64, (u64, Vec<u64>)>,
    swept_bytes: usize,
}

/// `None` if it is in any doubt where an instruction begins, since a probe inside one would corrupt the target.
pub fn explore(text: &mut impl Text, starts: impl IntoIterator<Item = u64>) -> Option<Graph> {
    let mut explorer = Explorer { text, graph: Graph::new(), swept: BTreeMap::new(), swept_bytes: 0 };
    let (mut waiting, mut edges) = (Vec::from_iter(starts), 0);
    while let Some(address) = waiting.pop() {
        if !explorer.graph.contains_key(&address) {
            let node = explorer.visit(address)?;
            edges += node.next.len();
            // What it falls through to comes first, so that a jump is seen after the instructions before it.
            waiting.extend(node.next.iter().rev());
            explorer.graph.insert(address, node);
            (explorer.graph.len() <= MAX_INSTRUCTIONS && edges <= MAX_EDGES).then_some(())?;
        }
    }
    let graph = explorer.graph;
    let is_apart = |(Node { instruction, .. }, &next): (&Node, &u64)| {
        instruction.next_ip() <= next || instruction.has_lock_prefix() && next == instruction.ip() + 1
    };
    graph.values().zip(graph.keys().skip(1)).all(is_apart).then_some(graph)
}

impl<T: Text> Explorer<'_, T> {
    fn visit(&mut self, address: u64) -> Option<Node> {
        let function = self.function(address)?;
        let bytes = (1..=LONGEST_INSTRUCTION).rev().find_map(|length| {
            // The longest one may not fit before the end of the segment.
            self.text.bytes(address..address.checked_add(length)?)
        })?;
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        // Zeros between functions decode too, and may swallow the first byte of the next.
        if instruction.is_invalid() || bytes.starts_with(&[0, 0]) {
            return None;
        }
        let is_inside = |address: &u64| function.as_ref().is_none_or(|function| function.contains(address));
        let after = Vec::from_iter(Some(instruction.next_ip()).filter(is_inside));
        let target = slot_of(&instruction).map_or(Target::Code(instruction.near_branch_target()), Target::Slot);
        let is_direct = target != Target::Code(0);
        let resolved = self.text.resolve(target).filter(|_| is_direct);
        let (role, next) = match instruction.flow_control() {
            FlowControl::Next => (Role::Plain, after),
            FlowControl::Return if instruction.code() == Opcode::Retnq => (Role::Return, Vec::new()),
            FlowControl::Exception | FlowControl::Interrupt => (Role::Plain, Vec::new()),
            FlowControl::ConditionalBranch => (Role::Plain, vec![*after.first()?, resolved.or(target.code())?]),
            FlowControl::Call | FlowControl::IndirectCall => match resolved {
                Some(callee) if self.never_returns(callee) || self.is_given_fatal_message(address) => {
                    (Role::Plain, Vec::new())
                }
                None if is_direct && self.has_zero_second_argument(address) => (Role::Memset, after),
                _ => (Role::Plain, after),
            },
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch if is_direct => {
                let may_be_memset = resolved.is_none_or(|to| self.text.is_jump_to_memset(address, to));
                match resolved {
                    _ if may_be_memset && self.has_zero_second_argument(address) => (Role::Memset, Vec::new()),
                    Some(to) => (Role::Plain, vec![to]),
                    None => (Role::TailCall, Vec::new()),
                }
            }
            FlowControl::IndirectBranch if self.is_switch(&instruction) => {
                (Role::Switch, self.swept.get(&function?.start)?.1.clone())
            }
            FlowControl::IndirectBranch => (Role::TailCall, Vec::new()),
            _ => return None,
        };
        let halts = instruction.mnemonic() == Mnemonic::Hlt;
        Some(Node { instruction, role, next: if halts { Vec::new() } else { next } })
    }

    /// The function around an address, if that is known. `None` if no instruction of it begins there.
    fn function(&mut self, address: u64) -> Option<Option<Range<u64>>> {
        if self.swept.range(..=address).next_back().is_none_or(|(_, (end, _))| *end <= address) {
            let Some(function) = self.text.function(address) else { return Some(None) };
            let instructions = self.sweep(function.clone())?.instructions;
            self.swept.insert(function.start, (function.end, instructions));
        }
        let (&start, (end, instructions)) = self.swept.range(..=address).next_back()?;
        instructions.binary_search(&address).ok().map(|_| Some(start..*end))
    }

    fn sweep(&mut self, function: Range<u64>) -> Option<Flow> {
        let code = self.text.bytes(function.clone())?;
        self.swept_bytes += code.len();
        (self.swept_bytes <= MAX_SWEPT_BYTES).then(|| flow_of(code, function.start))?
    }

    fn never_returns(&mut self, callee: u64) -> bool {
        let flow = self.text.function(callee).and_then(|function| self.sweep(function));
        flow.is_some_and(|flow| flow.returns.is_empty() && flow.jumps_out.is_empty() && !flow.has_computed_jumps)
    }

    /// The instructions that lead straight to an address, the nearest first.
    fn before(&self, address: u64) -> impl Iterator<Item = &Instruction> {
        let earlier = self.graph.range(..address).rev().take(LOOK_BACK).map(|(_, node)| &node.instruction);
        earlier.scan(address, |start, instruction| {
            let is_next = instruction.next_ip() == std::mem::replace(start, instruction.ip());
            (is_next && instruction.flow_control() == FlowControl::Next).then_some(instruction)
        })
    }

    fn last_write(&self, address: u64, register: Register) -> Option<&Instruction> {
        self.before(address).find(|instruction| instruction.op0_register().full_register() == register)
    }

    fn has_zero_second_argument(&self, address: u64) -> bool {
        self.last_write(address, Register::RSI).is_some_and(|write| match write.code() {
            Opcode::Mov_r32_imm32 => write.immediate32() == 0,
            _ => write.mnemonic() == Mnemonic::Xor && write.op0_register() == write.op1_register(),
        })
    }

    fn is_given_fatal_message(&self, address: u64) -> bool {
        [Register::RDI, Register::RSI].into_iter().filter_map(|register| self.last_write(address, register)).any(|it| {
            it.mnemonic() == Mnemonic::Lea
                && it.is_ip_rel_memory_operand()
                && self.text.is_fatal_message(it.ip_rel_memory_address())
        })
    }

    /// A table holds addresses, or offsets that are added to its own.
    fn is_switch(&self, jump: &Instruction) -> bool {
        let is_indexed = |instruction: &Instruction| instruction.memory_index() != Register::None;
        let write = self.last_write(jump.ip(), jump.op0_register()).filter(|_| jump.op0_register().is_gpr64());
        is_indexed(jump) || write.is_some_and(|write| write.mnemonic() == Mnemonic::Add || is_indexed(write))
    }
}
