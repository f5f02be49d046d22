//! Where control leaves a function.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use crate::arch::code::{Flow, Target};

const LOCK_PREFIX: u8 = 0xf0;

/// `function` is the whole of the function's code. `None` if any of it cannot be decoded, or if it jumps into the
/// middle of one of its instructions: the instructions found may then not be those that run.
pub fn flow_of(function: &[u8], address: u64) -> Option<Flow> {
    let inside = address..address.checked_add(function.len() as u64)?;
    let (mut flow, mut jumps_within) = (Flow::default(), Vec::new());
    for instruction in Decoder::with_ip(64, function, address, DecoderOptions::NONE) {
        flow.instructions.push(instruction.ip());
        // glibc jumps over this prefix while a process has one thread.
        if function[(instruction.ip() - address) as usize] == LOCK_PREFIX {
            flow.instructions.push(instruction.ip() + 1);
        }
        match instruction.flow_control() {
            _ if instruction.is_invalid() => return None,
            FlowControl::Return if instruction.code() == Code::Retnq => flow.returns.push(instruction.ip()),
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                match instruction.near_branch_target() {
                    target if inside.contains(&target) => jumps_within.push(target),
                    target => flow.jumps_out.push(Target::Code(target)),
                }
            }
            FlowControl::Next | FlowControl::Exception | FlowControl::Interrupt => {}
            FlowControl::Call | FlowControl::IndirectCall => flow.has_calls = true,
            _ => match slot_of(&instruction) {
                Some(slot) => flow.jumps_out.push(Target::Slot(slot)),
                None => flow.has_computed_jumps = true,
            },
        }
    }
    jumps_within.iter().all(|target| flow.instructions.binary_search(target).is_ok()).then_some(flow)
}

/// If `code` begins with an entry of the procedure linkage table: the slot that it jumps through.
pub fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let first = instructions.find(|instruction| instruction.mnemonic() != Mnemonic::Endbr64)?;
    slot_of(&first).filter(|_| first.is_jmp_near_indirect())
}

/// The slot that it jumps or calls through.
pub(super) fn slot_of(instruction: &Instruction) -> Option<u64> {
    let is_through_slot =
        matches!(instruction.code(), Code::Jmp_rm64 | Code::Call_rm64) && instruction.is_ip_rel_memory_operand();
    is_through_slot.then(|| instruction.ip_rel_memory_address())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_returns_and_tail_jumps_and_not_the_same_bytes_inside_an_instruction() {
        let (mov_c3_eax, je_far, rep_ret) = ([0xb8, 0xc3, 0, 0, 0], [0x74, 0x70], [0xf3, 0xc3]);
        let jmp_through_slot = [0xff, 0x25, 0x10, 0, 0, 0];
        let flow = flow_of(&[&mov_c3_eax[..], &je_far, &rep_ret, &jmp_through_slot].concat(), 0x1000).unwrap();
        assert_eq!(flow.returns, [0x1007]);
        assert_eq!(flow.jumps_out, [Target::Code(0x1077), Target::Slot(0x101f)]);
        assert!(!flow.has_calls && !flow.has_computed_jumps);
        assert_eq!(stub_slot(&[&[0xf3, 0x0f, 0x1e, 0xfa, 0xf2][..], &jmp_through_slot].concat(), 0), Some(0x1b));
    }

    #[test]
    fn refuses_code_whose_instructions_are_in_doubt() {
        let into_the_move = [0xeb, 0x01, 0xb8, 0xc3, 0, 0, 0, 0xc3];
        assert_eq!(flow_of(&into_the_move, 0), None);
        assert_eq!(flow_of(&[0x06, 0xc3], 0), None);
        assert_eq!(flow_of(&[0xc3], u64::MAX), None);
    }
}
