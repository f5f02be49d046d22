//! Reads `.eh_frame`: how to find the caller of the code at an address.

use std::sync::Arc;

use gimli::{CfaRule, EhFrame, Register, RegisterRule, UnwindContext, UnwindTableRow};

use crate::arch::{CALLEE_SAVED, PROGRAM_COUNTER, RETURN_ADDRESS};
use crate::elf::{Bytes, FrameEntries, Image};

/// The frame's address, or CFA, is what the stack pointer was before the call.
#[derive(Clone)]
pub enum Rule {
    Usual(UsualRule),
    Unusual(Arc<UnusualRule>),
    /// The thread's first frame.
    Outermost,
    Missing,
}

#[derive(Clone, Copy)]
pub struct UsualRule {
    pub register: u8,
    pub offset: i32,
    /// Where the return address and each callee-saved register are kept, from the CFA; 0 if it is still in its register.
    pub returns: i16,
    pub saved: [i16; CALLEE_SAVED.len()],
}

/// As for a signal's frame, or a function that realigns the stack.
pub struct UnusualRule {
    pub cfa: Value,
    pub registers: Vec<(usize, Source)>,
    /// The caller was interrupted, so its address is that of an instruction and not a return address.
    pub interrupted: bool,
}

pub enum Value {
    Register { register: usize, offset: i64 },
    Cfa { offset: i64 },
    Expression(Box<[u8]>),
}

pub enum Source {
    Is(Value),
    At(Value),
}

/// `entries` are those of `image`.
pub fn rule_at(image: &Image, entries: &mut FrameEntries, address: u64) -> Option<Rule> {
    let (section, bases, entry) = entries.entry(image, address)?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
    let has_link_register = RETURN_ADDRESS != PROGRAM_COUNTER;
    if row.register(Register(RETURN_ADDRESS as u16)).map_or(!has_link_register, |it| it == RegisterRule::Undefined) {
        return Some(Rule::Outermost);
    }
    let interrupted = entry.is_signal_trampoline();
    usual(row).filter(|_| !interrupted).or_else(|| unusual(row, &section, interrupted))
}

fn usual(row: &UnwindTableRow<usize>) -> Option<Rule> {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let place = |register: usize| match row.register(Register(register as u16)) {
        None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => Some(0),
        Some(RegisterRule::Offset(offset)) => offset.try_into().ok(),
        Some(_) => None,
    };
    let mut saved = [0; CALLEE_SAVED.len()];
    for (saved, register) in saved.iter_mut().zip(CALLEE_SAVED) {
        *saved = place(register)?;
    }
    let register = u8::try_from(register.0).ok().filter(|&register| usize::from(register) < PROGRAM_COUNTER)?;
    Some(Rule::Usual(UsualRule { register, offset: offset.try_into().ok()?, returns: place(RETURN_ADDRESS)?, saved }))
}

fn unusual(row: &UnwindTableRow<usize>, section: &EhFrame<Bytes>, interrupted: bool) -> Option<Rule> {
    const LONGEST_EXPRESSION: usize = 256;
    let expression = |expression: &gimli::UnwindExpression<usize>| {
        let bytes = expression.get(section).ok()?.0.slice();
        (bytes.len() <= LONGEST_EXPRESSION).then(|| Value::Expression(bytes.into()))
    };
    let cfa = match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => Value::Register { register: register.0.into(), offset },
        CfaRule::Expression(bytes) => expression(bytes)?,
    };
    let mut registers = Vec::new();
    for (register, rule) in row.registers().filter(|(register, _)| usize::from(register.0) <= PROGRAM_COUNTER) {
        let source = match rule {
            &RegisterRule::Offset(offset) => Source::At(Value::Cfa { offset }),
            &RegisterRule::ValOffset(offset) => Source::Is(Value::Cfa { offset }),
            RegisterRule::Register(other) => Source::Is(Value::Register { register: other.0.into(), offset: 0 }),
            RegisterRule::Expression(bytes) => Source::At(expression(bytes)?),
            RegisterRule::ValExpression(bytes) => Source::Is(expression(bytes)?),
            _ => continue,
        };
        registers.push((register.0.into(), source));
    }
    Some(Rule::Unusual(Arc::new(UnusualRule { cfa, registers, interrupted })))
}
