//! Where control leaves a function.

use super::instruction::{BYTES, Instruction, decode, field, words};
use crate::arch::code::{Flow, Target};

/// `function` is the whole of the function's code. `None` unless it is made of whole instructions.
pub fn flow_of(function: &[u8], address: u64) -> Option<Flow> {
    let (inside, mut flow) = (address..address.checked_add(function.len() as u64)?, Flow::default());
    for (address, instruction) in decode(function, address) {
        flow.instructions.push(address);
        match instruction {
            Instruction::Return => flow.returns.push(address),
            Instruction::Jump(to) | Instruction::Branch(to) if !inside.contains(&to) => {
                flow.jumps_out.push(Target::Code(to))
            }
            Instruction::Call(_) | Instruction::ComputedCall => flow.has_calls = true,
            Instruction::ComputedJump(_) | Instruction::Authenticating => flow.has_computed_jumps = true,
            _ => {}
        }
    }
    (inside.start | inside.end).is_multiple_of(BYTES).then_some(flow)
}

/// Where the function's direct jumps lead outside it, as to the part that the compiler split off as cold.
pub fn jumps_out_of(function: &[u8], address: u64) -> Vec<u64> {
    flow_of(function, address).into_iter().flat_map(|flow| flow.jumps_out).filter_map(Target::code).collect()
}

/// If `code` begins with an entry of the procedure linkage table: the slot that it jumps through.
pub fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    const LANDING_PAD: u32 = 0xd503_245f;
    const LOAD_X17_AT_X16: u32 = 0xf940_0211;
    let mut words = words(code, address).take(3).skip_while(|&(_, word)| word == LANDING_PAD);
    let ((address, first), (_, load)) = (words.next()?, words.next()?);
    let Instruction::Address { to: 16, value: page } = Instruction::decode(first, address) else { return None };
    (load & 0xffc0_03ff == LOAD_X17_AT_X16).then(|| page.wrapping_add(u64::from(field(load, 10, 12)) * 8))
}
