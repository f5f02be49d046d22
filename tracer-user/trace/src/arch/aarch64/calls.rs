//! Finds the calls of an imported function, and a place after each where its result can be taken.

use super::flow::stub_slot;
use super::instruction::{BYTES, Instruction, decode};

pub const RESULT_REGISTER: u8 = 0;
const MAX_SKIPPED: usize = 8;

/// The addresses of the calls of a stub that jumps through one of these slots.
pub fn calls_through(text: &[u8], address: u64, slots: &[u64]) -> Vec<u64> {
    let slot = |stub: u64| stub_slot(text.get(stub.checked_sub(address)? as usize..)?, stub);
    let is_call = |it| matches!(it, Instruction::Call(to) if slot(to).is_some_and(|slot| slots.contains(&slot)));
    decode(text, address).filter(|&(_, it)| is_call(it)).map(|(address, _)| address).collect()
}

/// The first instruction after a call that the kernel emulates, while the result is still in its register. Else the one
/// right after the call, with `true`.
pub fn place_after_call(function: &[u8], address: u64, call: u64) -> Option<(u64, bool)> {
    let next = call.checked_add(BYTES).filter(|it| it.is_multiple_of(BYTES))?;
    let rest = function.get(next.checked_sub(address)? as usize..)?;
    for (address, instruction) in decode(rest, next).take(MAX_SKIPPED) {
        if instruction.is_emulated() {
            return Some((address, false));
        }
        if instruction.writes().is_none_or(|writes| writes & 1 << RESULT_REGISTER != 0) {
            break;
        }
    }
    decode(rest, next).next()?.1.writes().map(|_| (next, true))
}
