//! Finds the calls of an imported function, and a place after each where its result can be taken.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};

use super::flow::flow_of;
use super::placement::is_emulated;

/// rax, as instructions encode it.
pub const RESULT_REGISTER: u8 = 0;
const MAX_SKIPPED: usize = 8;

/// The addresses whose bytes would be a call through one of these slots, or of a stub that jumps through one.
pub fn calls_through(text: &[u8], address: u64, slots: &[u64]) -> Vec<u64> {
    /// A stub may begin with `endbr64`, and its jump may have a prefix.
    const STUB_LEAD: u64 = 5;
    let with_targets = |opcode: &'static [u8]| {
        let starts = text.windows(opcode.len() + 4).enumerate().filter(move |(_, bytes)| bytes.starts_with(opcode));
        starts.filter_map(move |(offset, bytes)| {
            let (start, distance) = (address.wrapping_add(offset as u64), i32::from_le_bytes(*bytes.last_chunk()?));
            Some((start, start.wrapping_add(bytes.len() as u64).wrapping_add_signed(distance.into())))
        })
    };
    let through_slot = |opcode| with_targets(opcode).filter(|(_, slot)| slots.contains(slot)).map(|(start, _)| start);
    let stubs: Vec<_> = through_slot(&[0xff, 0x25]).take(4 * slots.len()).collect();
    let of_stubs =
        with_targets(&[0xe8]).filter(|(_, target)| stubs.iter().any(|jump| jump.wrapping_sub(*target) <= STUB_LEAD));
    through_slot(&[0xff, 0x15]).chain(of_stubs.map(|(start, _)| start)).collect()
}

/// The first instruction after a call that the kernel emulates, while the result is still in its register. Else the one
/// right after the call, with `true`. `None` unless the function certainly has a call at that address.
pub fn place_after_call(function: &[u8], address: u64, call: u64) -> Option<(u64, bool)> {
    flow_of(function, address)?.instructions.binary_search(&call).ok()?;
    let bytes_at = |start: u64| &function[(start - address) as usize..];
    let mut instructions = Decoder::with_ip(64, bytes_at(call), call, DecoderOptions::NONE).into_iter().peekable();
    let is_call = |flow| matches!(flow, FlowControl::Call | FlowControl::IndirectCall);
    instructions.next().filter(|it| is_call(it.flow_control()))?;
    // The kernel would emulate a call without its return address on the thread's shadow stack.
    let next = instructions.peek().filter(|it| !is_call(it.flow_control()))?.ip();
    let mut info = InstructionInfoFactory::new();
    for instruction in instructions.take(MAX_SKIPPED) {
        if is_emulated(bytes_at(instruction.ip())) {
            return Some((instruction.ip(), false));
        }
        let mut used = info.info(&instruction).used_registers().iter();
        let is_lost = used.any(|it| it.register().full_register() == Register::RAX && it.access() != OpAccess::Read);
        if is_lost || instruction.flow_control() != FlowControl::Next {
            break;
        }
    }
    Some((next, true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_taken_only_after_a_real_call_and_before_it_is_overwritten() {
        let (call, test_jump, xor_eax) = ([0xff, 0x15, 0x20, 0, 0, 0], [0x48, 0x85, 0xc0, 0x74, 0x00], [0x31, 0xc0]);
        let tested = [&call[..], &test_jump, &[0xc3]].concat();
        assert_eq!(calls_through(&tested, 0x100, &[0x126]), [0x100]);
        assert_eq!(place_after_call(&tested, 0x100, 0x100), Some((0x109, false)));
        assert_eq!(place_after_call(&[&call[..], &xor_eax, &test_jump, &[0xc3]].concat(), 0, 0), Some((6, true)));
        let in_a_constant = [&[0x48, 0xb8][..], &call, &[0, 0, 0xc3]].concat();
        assert_eq!(calls_through(&in_a_constant, 0, &[0x28]), [2]);
        assert_eq!(place_after_call(&in_a_constant, 0, 2), None);
    }
}
