//! Chooses the probes that see what an allocator's calls return.
//!
//! The kernel emulates `ret` here, so each one that a call can reach gets a probe, and so does each jump out of the file.

use std::collections::{BTreeMap, BTreeSet};

use alloctop_ebpf::probe::{Exit, NO_REGISTER, Operand, Probe, exit_kind};

use super::calls::RESULT_REGISTER;
use super::instruction::{BYTES, Instruction, STACK_POINTER, words};
use crate::arch::code::{Entry, Target, Text};

/// jemalloc has about 10,000. The file may be anything.
const MAX_STEPS: usize = 400_000;
/// How far before a jump its operands are looked for.
const LOOK_BACK: u64 = 8;

/// By address. `None` if some path cannot be probed with certainty.
pub fn place_exits(text: &mut impl Text, entries: &[Entry]) -> Option<BTreeMap<u64, Probe>> {
    let (mut exits, mut seen, mut steps) = (BTreeMap::new(), BTreeSet::new(), 0);
    let (mut waiting, mut function) = (Vec::from_iter(entries.iter().map(|entry| entry.start)), None);
    while let Some(address) = waiting.pop() {
        steps += 1;
        (steps <= MAX_STEPS && address.is_multiple_of(BYTES)).then_some(())?;
        if !seen.insert(address) {
            continue;
        }
        function =
            function.filter(|it: &std::ops::Range<u64>| it.contains(&address)).or_else(|| text.function(address));
        // What follows a call that never returns may be another function.
        let after = Some(address.checked_add(BYTES)?).filter(|it| function.as_ref().is_none_or(|all| all.contains(it)));
        match Instruction::decode(word_at(text, address)?, address) {
            Instruction::Return => _ = exits.insert(address, exit(exit_kind::RETURN)),
            Instruction::Jump(to) => {
                let resolved = text.resolve(Target::Code(to));
                let may_be_memset = resolved.is_none_or(|to| text.is_jump_to_memset(address, to));
                match resolved {
                    // It returns its first argument.
                    _ if may_be_memset && has_zero_second_argument(text, address) => {
                        exits.insert(address, exit(exit_kind::RETURN));
                    }
                    Some(to) => waiting.push(to),
                    None => _ = exits.insert(address, exit(exit_kind::TAIL_CALL)),
                }
            }
            Instruction::ComputedJump(register) if is_switch(text, address, register) => {
                let all = function.clone()?.step_by(BYTES as usize);
                waiting.extend(all.take(MAX_STEPS));
                (waiting.len() < MAX_STEPS).then_some(())?;
            }
            Instruction::ComputedJump(_) => _ = exits.insert(address, exit(exit_kind::TAIL_CALL)),
            Instruction::Branch(to) => waiting.extend([to].into_iter().chain(after)),
            Instruction::Authenticating => return None,
            Instruction::Trap => {}
            _ => waiting.extend(after),
        }
    }
    Some(exits)
}

fn exit(kind: u8) -> Probe {
    let result = Operand::of(if kind == exit_kind::RETURN { RESULT_REGISTER } else { NO_REGISTER });
    Probe {
        exits: [Exit { kind, result, stack: Operand::of(STACK_POINTER as u8), ..Exit::NONE }, Exit::NONE],
        ..Probe::EXIT
    }
}

fn word_at(text: &impl Text, address: u64) -> Option<u32> {
    words(text.bytes(address..address.checked_add(BYTES)?)?, address).next().map(|(_, word)| word)
}

/// Among the instructions that lead straight to an address.
fn last_write(text: &impl Text, address: u64, register: u32) -> Option<u32> {
    let before = (1..=LOOK_BACK).map_while(|count| word_at(text, address.checked_sub(count * BYTES)?));
    let mut straight = before.map_while(|word| match Instruction::decode(word, 0) {
        Instruction::Other => Some((word, 0)),
        instruction => Some((word, instruction.writes()?)),
    });
    straight.find(|(_, writes)| writes & 1 << register != 0).map(|(word, _)| word)
}

fn has_zero_second_argument(text: &impl Text, address: u64) -> bool {
    const CLEARING_W1: [u32; 2] = [0x5280_0001, 0x2a1f_03e1];
    last_write(text, address, 1).is_some_and(|word| CLEARING_W1.contains(&word))
}

/// A table holds offsets, which are added to an address in the function.
fn is_switch(text: &impl Text, address: u64, register: u32) -> bool {
    const ADD_REGISTERS: u32 = 0x8b;
    last_write(text, address, register).is_some_and(|word| word >> 24 == ADD_REGISTERS)
}

#[cfg(test)]
mod tests {
    use super::super::instruction::assembled;
    use super::*;
    use crate::arch::code::tests::Function;

    fn kinds(code: &[u8]) -> Option<Vec<(u64, u8)>> {
        let exits =
            place_exits(&mut Function(code.into()), &[Entry { start: 0, probe: 0, has_result_in_memory: false }])?;
        Some(exits.into_iter().map(|(address, probe)| (address, probe.exits[0].kind)).collect())
    }

    #[test]
    fn each_way_out_that_can_be_reached_gets_a_probe() {
        let code = assembled!("cbz x0, 1f", "ret", "ret", "1: ldr x16, [x1]", "br x16");
        assert_eq!(kinds(code), Some(vec![(4, exit_kind::RETURN), (16, exit_kind::TAIL_CALL)]));
        let switch = assembled!("add x1, x2, w1, sxtb 2", "br x1", "ret", "ret");
        assert_eq!(kinds(switch), Some(vec![(8, exit_kind::RETURN), (12, exit_kind::RETURN)]));
        assert_eq!(kinds(assembled!("cbz x0, 1f", "ret", "1: retaa")), None);
    }

    #[test]
    fn in_fuzzed_code_each_probe_is_on_an_instruction_that_leaves() {
        let known =
            assembled!("ret", "br x1", "add x1, x2, x1", "cbz x0, .+8", "b .-4", "bl .", "nop").as_chunks::<4>().0;
        let mut placed = 0;
        alloctop_tests::for_each_case(2000, |random| {
            let length = random.usize(..12);
            let mut word = |_| if random.bool() { random.u32(..).to_le_bytes() } else { random.pick(known) };
            let code: Vec<u8> = (0..length).flat_map(&mut word).collect();
            super::super::place_probe(&code, 1);
            for (address, _) in kinds(&code).unwrap_or_default() {
                let instruction = Instruction::decode(word_at(&Function(code.clone()), address).unwrap(), address);
                assert!(instruction.is_emulated() && instruction.writes().is_none(), "{code:x?}");
                placed += 1;
            }
        });
        assert!(placed > 0);
    }
}
