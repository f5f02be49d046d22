//! Chooses the instruction that the probe at a function's entry sits on.
//!
//! The kernel emulates branches and `adrp`, and single-steps the rest. So the probe goes on the first emulated one that
//! every call passes exactly once with its arguments and its return address intact. In any doubt it stays on the symbol.

use super::instruction::{Instruction, LINK_REGISTER, decode};
use crate::arch::code::{MAX_ARGUMENTS, Placement};

/// Those that the eBPF side can read.
const READABLE: [u8; 14] = [0, 1, 2, 3, 4, 5, 6, 7, 19, 20, 21, 22, 23, 24];
const UNMOVED: [u8; MAX_ARGUMENTS] = [0, 1, 2, 3, 4, 5];
const MAX_SKIPPED: usize = 32;

/// `function` is the whole of the function's code, and `arguments` has a bit for each one that is read.
pub fn place_probe(function: &[u8], arguments: u8) -> Option<Placement> {
    let stepped = !decode(function, 0).next()?.1.is_emulated();
    let later = first_emulated(function, arguments).filter(|place| is_passed_once(function, place.offset));
    Some(later.unwrap_or(Placement { offset: 0, stack_words: 0, registers: UNMOVED, stepped }))
}

fn first_emulated(function: &[u8], arguments: u8) -> Option<Placement> {
    // Which argument each register holds.
    let (mut held, mut stack_bytes): ([_; 32], u64) = (std::array::from_fn(|it| (it < MAX_ARGUMENTS).then_some(it)), 0);
    for (offset, instruction) in decode(function, 0).take(MAX_SKIPPED) {
        // An exit's probe goes on those.
        if instruction.is_emulated() && !matches!(instruction, Instruction::Return | Instruction::ComputedJump(_)) {
            let mut registers = UNMOVED;
            for argument in (0..MAX_ARGUMENTS).filter(|argument| arguments & 1 << argument != 0) {
                registers[argument] = READABLE.into_iter().find(|&it| held[usize::from(it)] == Some(argument))?;
            }
            let stack_words = u8::try_from(stack_bytes / 8).ok().filter(|_| stack_bytes.is_multiple_of(8))?;
            return Some(Placement { offset, stack_words, registers, stepped: false });
        }
        let writes = instruction.writes().filter(|writes| writes & 1 << LINK_REGISTER == 0)?;
        let copied = match instruction {
            Instruction::Copy { from, .. } => held[..31].get(from as usize).copied().flatten(),
            _ => None,
        };
        (0..held.len()).filter(|number| writes & 1 << number != 0).for_each(|number| held[number] = copied);
        stack_bytes += if let Instruction::Plain { pushes, .. } = instruction { pushes } else { 0 };
    }
    None
}

/// No branch in the function leads back to the probe or to anything before it.
fn is_passed_once(function: &[u8], offset: u64) -> bool {
    !decode(function, 0).any(|(_, it)| matches!(it, Instruction::Jump(to) | Instruction::Branch(to) if to <= offset))
}

#[cfg(test)]
mod tests {
    use super::super::instruction::assembled;
    use super::*;

    fn place(code: &[u8]) -> (u64, u8, u8, bool) {
        let Placement { offset, stack_words, registers, stepped } = place_probe(code, 1).unwrap();
        (offset, stack_words, registers[0], stepped)
    }

    #[test]
    fn it_moves_past_a_prologue_and_follows_the_argument() {
        assert_eq!(place(assembled!("cbz x0, 9f", "ret")), (0, 0, 0, false));
        let code = assembled!("paciasp", "stp x29, x30, [sp, -32]!", "mov x19, x0", "mov w0, 1", "cbz x1, 9f", "ret");
        assert_eq!(place(code), (16, 4, 19, false));
    }

    #[test]
    fn it_stays_on_the_symbol_in_any_doubt() {
        let on_the_symbol = (0, 0, 0, true);
        assert_eq!(place(assembled!("mov w0, w0", "cbz x0, 9f", "ret")), on_the_symbol);
        assert_eq!(place(assembled!("mov x30, x1", "cbz x0, 9f", "ret")), on_the_symbol);
        assert_eq!(place(assembled!("nop", "ldaxr x2, [x1]", "cbz x2, 9f", "ret")), on_the_symbol);
        assert_eq!(place(assembled!("nop", "1: cmp x0, x1", "b.ne 1b", "ret")), on_the_symbol);
        assert_eq!(place(assembled!("nop", "ret")), on_the_symbol);
    }
}
