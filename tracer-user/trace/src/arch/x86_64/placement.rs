//! Chooses the instruction that the probe at a function's entry sits on.
//!
//! The kernel emulates a few instructions and single-steps the rest, which costs fifteen times as much. So the probe
//! goes on the first emulated one that every call passes exactly once with its arguments intact. In any doubt it
//! stays on the symbol, since a probe inside an instruction would corrupt the target.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register,
};

use super::registers::register_number;
use crate::arch::code::{MAX_ARGUMENTS, Placement};

/// Those of the arguments in order, and that of the result.
const SCRATCH: [Register; 7] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9, Register::RAX];
const PRESERVED: [Register; 7] =
    [Register::RSP, Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];
const MAX_SKIPPED: usize = 16;

/// `function` is the whole of the function's code, and `arguments` has a bit for each one that is read. `None` if it
/// begins with a call: the kernel would emulate that without its return address on the thread's shadow stack.
pub fn place_probe(function: &[u8], arguments: u8) -> Option<Placement> {
    let on_the_symbol = Placement { offset: 0, stack_words: 0, registers: unmoved(), stepped: !is_emulated(function) };
    let later = first_emulated(function, arguments).filter(|place| is_passed_once(function, place.offset));
    let first = decode(function).next()?;
    (!first.is_call_near() && !first.is_call_near_indirect()).then(|| later.unwrap_or(on_the_symbol))
}

fn unmoved() -> [u8; MAX_ARGUMENTS] {
    std::array::from_fn(|argument| register_number(SCRATCH[argument]))
}

/// Where the function's direct jumps lead outside it, as to the part that the compiler split off as cold.
pub fn jumps_out_of(function: &[u8], address: u64) -> Vec<u64> {
    let inside = address..address.saturating_add(function.len() as u64);
    let instructions = Decoder::with_ip(64, function, address, DecoderOptions::NONE).into_iter();
    let jumps = instructions.filter(|jump| jump.is_jcc_short_or_near() || jump.is_jmp_short_or_near());
    jumps.map(|jump| jump.near_branch_target()).filter(|target| !inside.contains(target)).collect()
}

fn decode(function: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::new(64, function, DecoderOptions::NONE).into_iter()
}

fn first_emulated(function: &[u8], arguments: u8) -> Option<Placement> {
    let mut info = InstructionInfoFactory::new();
    let mut stack_words: u8 = 0;
    // Which argument each register holds.
    let mut held: [Option<usize>; SCRATCH.len()] = std::array::from_fn(|it| (it < MAX_ARGUMENTS).then_some(it));
    let index_of = |register: Register| SCRATCH.iter().position(|&it| it == register.full_register());
    for instruction in decode(function).take(MAX_SKIPPED) {
        if is_emulated(function.get(instruction.ip() as usize..instruction.next_ip() as usize)?) {
            let mut registers = unmoved();
            for argument in (0..MAX_ARGUMENTS).filter(|argument| arguments & 1 << argument != 0) {
                registers[argument] = register_number(SCRATCH[held.iter().position(|&it| it == Some(argument))?]);
            }
            let placement = Placement { offset: instruction.ip(), stack_words, registers, stepped: false };
            return (!instruction.is_invalid()).then_some(placement);
        }
        if instruction.flow_control() != FlowControl::Next {
            return None;
        }
        if let Some(words) = words_reserved(&instruction) {
            stack_words = stack_words.checked_add(words)?;
            continue;
        }
        let is_copy = matches!(instruction.code(), Code::Mov_rm64_r64 | Code::Mov_r64_rm64);
        let copied = index_of(instruction.op1_register()).filter(|_| is_copy).and_then(|from| held[from]);
        let used = info.info(&instruction).used_registers();
        for written in used.iter().filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)) {
            // The caller's stack is unwound from the registers as the probe finds them.
            if PRESERVED.contains(&written.register().full_register()) {
                return None;
            }
            index_of(written.register()).inspect(|&index| held[index] = copied);
        }
    }
    None
}

/// By encoding, as the kernel decides it: a push of a register, a one-byte nop, or a relative jump.
pub(super) fn is_emulated(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0x50..=0x57 | 0x90, ..] | [0x41, 0x50..=0x57, ..] | [0x70..=0x7f | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..]
    )
}

/// For `sub $n, %rsp`.
fn words_reserved(instruction: &Instruction) -> Option<u8> {
    let subtracts = matches!(instruction.code(), Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32);
    let bytes = (subtracts && instruction.op0_register() == Register::RSP).then(|| instruction.immediate(1))?;
    u8::try_from(bytes / 8).ok().filter(|_| bytes % 8 == 0)
}

/// No branch in the function leads back to the probe or to anything before it.
fn is_passed_once(function: &[u8], offset: u64) -> bool {
    decode(function).all(|instruction| {
        let branches = instruction.op0_kind() == OpKind::NearBranch64 && !instruction.is_call_near();
        !(instruction.is_invalid() || branches && instruction.near_branch_target() <= offset)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FREE: u8 = 0b1;
    const CALLOC: u8 = 0b11;
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_RBP: &[u8] = &[0x55];
    const TEST_RDI: &[u8] = &[0x48, 0x85, 0xff];
    const JE_NEXT: &[u8] = &[0x74, 0x00];
    const SUB_24_RSP: &[u8] = &[0x48, 0x83, 0xec, 0x18];
    const XOR_ESI: &[u8] = &[0x31, 0xf6];
    const RET: &[u8] = &[0xc3];

    fn place(instructions: &[&[u8]], arguments: u8) -> (u64, u8) {
        let placement = place_probe(&instructions.concat(), arguments).unwrap();
        (placement.offset, placement.stack_words)
    }

    #[test]
    fn moves_to_the_first_emulated_instruction() {
        assert_eq!(place(&[PUSH_RBP, RET], CALLOC), (0, 0));
        assert_eq!(place(&[ENDBR64, PUSH_RBP, RET], CALLOC), (4, 0));
        assert_eq!(place(&[ENDBR64, TEST_RDI, JE_NEXT, RET], FREE), (7, 0));
    }

    #[test]
    fn stays_on_the_symbol_when_an_argument_would_be_lost() {
        assert_eq!(place(&[XOR_ESI, PUSH_RBP, RET], CALLOC), (0, 0));
        assert_eq!(place(&[XOR_ESI, PUSH_RBP, RET], FREE), (2, 0));
        let mul_rsi: &[u8] = &[0x48, 0xf7, 0xe6];
        assert_eq!(place(&[mul_rsi, PUSH_RBP, RET], 0b111), (0, 0));
    }

    #[test]
    fn follows_an_argument_that_is_copied_whole() {
        let (rdi_to_rsi, edi_to_esi, xor_edi): (&[u8], &[u8], &[u8]) =
            (&[0x48, 0x89, 0xfe], &[0x89, 0xfe], &[0x31, 0xff]);
        let moved = place_probe(&[rdi_to_rsi, xor_edi, JE_NEXT, RET].concat(), FREE).unwrap();
        assert_eq!((moved.offset, moved.registers[0], moved.stepped), (5, register_number(Register::RSI), false));
        let halved = place_probe(&[edi_to_esi, xor_edi, JE_NEXT, RET].concat(), FREE).unwrap();
        assert_eq!((halved.offset, halved.registers[0], halved.stepped), (0, register_number(Register::RDI), true));
    }

    #[test]
    fn the_stack_may_move_before_the_probe_and_the_callers_registers_may_not() {
        assert_eq!(place(&[SUB_24_RSP, JE_NEXT, RET], FREE), (4, 3));
        let rdi_to_rbx: &[u8] = &[0x48, 0x89, 0xfb];
        assert_eq!(place(&[rdi_to_rbx, JE_NEXT, RET], FREE), (0, 0));
    }

    #[test]
    fn no_probe_sits_on_a_call() {
        let call: &[u8] = &[0xe8, 0, 1, 0, 0];
        assert_eq!(place(&[SUB_24_RSP, call, RET], FREE), (0, 0));
        assert_eq!(place_probe(&[call, RET].concat(), FREE), None);
    }

    #[test]
    fn in_fuzzed_code_a_probe_is_on_the_symbol_or_on_an_instruction_that_straight_code_leads_to() {
        let known = [ENDBR64, PUSH_RBP, TEST_RDI, JE_NEXT, SUB_24_RSP, XOR_ESI, RET, &[0x48, 0x89, 0xfe]];
        let mut moved = 0;
        alloctop_tests::for_each_case(20_000, |random| {
            let mut code: Vec<u8> =
                (0..random.usize(..12)).flat_map(|_| known[random.usize(..known.len())]).copied().collect();
            for _ in 0..random.usize(..4) {
                code.insert(random.usize(..=code.len()), random.u8(..));
            }
            let Some(Placement { offset, stepped, .. }) = place_probe(&code, random.u8(..64)) else { return };
            if let Some(flow) = super::super::flow::flow_of(&code, 0) {
                assert!(offset == 0 || flow.instructions.contains(&offset), "{code:x?}");
            }
            if offset != 0 {
                let skipped = super::super::flow::flow_of(&code[..offset as usize], 0).unwrap();
                assert!(skipped.returns.is_empty() && skipped.jumps_out.is_empty());
                assert!(!stepped && !skipped.has_calls && !skipped.has_computed_jumps, "{code:x?}");
                moved += 1;
            }
        });
        assert!(moved > 0);
    }

    #[test]
    fn avoids_loops_early_returns_and_undecodable_code() {
        let back_to_the_test: &[u8] = &[0xeb, 0xf9];
        assert_eq!(place(&[ENDBR64, TEST_RDI, JE_NEXT, back_to_the_test], FREE), (0, 0));
        assert_eq!(place(&[ENDBR64, RET, PUSH_RBP], FREE), (0, 0));
        assert_eq!(place(&[ENDBR64, PUSH_RBP, &[0x06]], FREE), (0, 0));
        assert_eq!(place(&[ENDBR64, &[0xe9, 0x00]], FREE), (0, 0));
        assert_eq!(place_probe(&[], FREE), None);
    }
}
