//! Walks a copied stack from its innermost frame outwards. A pure function of the copy and the unwind rules.

use alloctop_core::model::{LocationId, ModuleId};
use alloctop_ebpf::arch::without_signature;
use alloctop_ebpf::event::{MAX_STACK_BYTES, SMALLEST_PAGE};
use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location};

use super::rules::{Rule, Source, UnusualRule, UsualRule, Value};
use crate::arch::{self, CALLEE_SAVED, FRAME_POINTER, PROGRAM_COUNTER, RETURN_ADDRESS, STACK_POINTER, UnwindRegisters};
use crate::bpf::CopiedStack;

const MAX_FRAMES: usize = 2048;
/// The loader's entry point has no unwind rule, and lies this close to the top of the stack.
const NEAR_THE_TOP: u64 = 64;

/// What is known of one address.
#[derive(Clone)]
pub struct AddressInfo {
    pub location: LocationId,
    pub module: Option<ModuleId>,
    pub rule: Rule,
    pub evaluates_python: bool,
    pub in_malloc: bool,
    /// It is in a function that maps memory for another allocator than glibc's.
    pub maps_for_allocator: bool,
}

impl AddressInfo {
    pub fn without_tables(location: LocationId) -> Self {
        Self {
            location,
            module: None,
            rule: Rule::Missing,
            evaluates_python: false,
            in_malloc: false,
            maps_for_allocator: false,
        }
    }
}

pub struct NativeFrame {
    pub info: AddressInfo,
    /// The stack that it uses; empty where its end is not known.
    pub stack: std::ops::Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    TooDeep,
    NoTables,
    Unreadable,
}

impl Cut {
    pub const PYTHON: &str = "[cut: more Python frames or threads than can be read]";
    pub const GUESSED: &str = "[frames may be missing: followed the frame pointer]";

    pub fn reason(self) -> &'static str {
        match self {
            Self::TooDeep => "[cut: native stack deeper than 128 KiB or 2048 frames]",
            Self::NoTables => "[cut: code without unwind tables]",
            Self::Unreadable => "[cut: stack unreadable or switched]",
        }
    }
}

struct Memory<'a>(&'a CopiedStack<'a>);

impl Memory<'_> {
    fn end(&self) -> u64 {
        self.0.sample.stack_start.saturating_add(self.0.bytes.len() as u64)
    }

    fn is_cut_short(&self) -> bool {
        self.0.bytes.len() >= MAX_STACK_BYTES
    }

    #[inline]
    fn word(&self, address: u64) -> Result<u64, Cut> {
        let rest = self.0.bytes.get(address.wrapping_sub(self.0.sample.stack_start) as usize..);
        rest.and_then(<[u8]>::first_chunk).map(|word| u64::from_ne_bytes(*word)).ok_or_else(|| {
            let just_beyond = address.wrapping_sub(self.0.sample.stack_start) < 64 << 20;
            if self.is_cut_short() && just_beyond { Cut::TooDeep } else { Cut::Unreadable }
        })
    }

    /// Pages that could not be copied are zeros.
    fn is_blank_around(&self, address: u64) -> bool {
        let page = address - address % SMALLEST_PAGE;
        (page..page.saturating_add(SMALLEST_PAGE)).step_by(8).all(|address| self.word(address).unwrap_or(0) == 0)
    }
}

/// Fills `frames`, innermost first, and says why if they do not reach the thread's first frame.
pub fn unwind(
    copy: &CopiedStack,
    frames: &mut Vec<NativeFrame>,
    mut info_of: impl FnMut(u64) -> AddressInfo,
) -> Option<Cut> {
    let memory = Memory(copy);
    let mut registers = arch::unwind_registers(&copy.sample.registers);
    // A return address is that of the instruction after the call, which may be in another line or function.
    let mut in_call = u64::from(!copy.interrupted);
    let mut guessed = false;
    frames.clear();
    while frames.len() < MAX_FRAMES {
        let (info, bottom) = (info_of(registers[PROGRAM_COUNTER].wrapping_sub(in_call)), registers[STACK_POINTER]);
        let is_missing = matches!(info.rule, Rule::Missing);
        let interrupted = is_missing.then(|| arch::interrupted(&registers, |it| memory.word(it).ok())).flatten();
        let stepped = match &info.rule {
            _ if let Some(before) = interrupted => {
                registers = before;
                Ok(Some(()))
            }
            Rule::Usual(rule) if guessed && arch::HAS_FRAME_RECORDS => {
                by_record(rule).ok_or(Cut::NoTables).and_then(|rule| step(&mut registers, &memory, &rule)).map(Some)
            }
            Rule::Usual(rule) => step(&mut registers, &memory, rule).map(Some),
            Rule::Unusual(rule) => step_unusual(&mut registers, &memory, rule).map(Some),
            Rule::Outermost => Ok(None),
            Rule::Missing if !memory.is_cut_short() && memory.end().wrapping_sub(bottom) <= NEAR_THE_TOP => Ok(None),
            Rule::Missing => step_by_frame_pointer(&mut registers, &memory).map(Some),
        };
        in_call = u64::from(interrupted.is_none() && !matches!(&info.rule, Rule::Unusual(rule) if rule.interrupted));
        guessed = is_missing && interrupted.is_none();
        let top = if matches!(stepped, Ok(Some(()))) && !guessed { registers[STACK_POINTER] } else { bottom };
        frames.push(NativeFrame { info, stack: bottom..top });
        match stepped {
            Ok(None) => return None,
            Ok(Some(())) if registers[PROGRAM_COUNTER] == 0 && !guessed => {
                return memory.is_blank_around(top.wrapping_sub(8)).then_some(Cut::Unreadable);
            }
            Ok(Some(())) => {}
            Err(cut) => return Some(cut),
        }
    }
    Some(Cut::TooDeep)
}

#[inline]
fn step(registers: &mut UnwindRegisters, memory: &Memory, rule: &UsualRule) -> Result<(), Cut> {
    let UsualRule { register, offset, returns, saved } = rule;
    let cfa = registers[usize::from(*register)].wrapping_add_signed((*offset).into());
    let address = if *returns == 0 {
        registers[RETURN_ADDRESS]
    } else {
        memory.word(cfa.wrapping_add_signed((*returns).into()))?
    };
    let address = without_signature(address);
    // A function that calls no other may have no frame.
    let is_leaf = *returns == 0 && cfa == registers[STACK_POINTER] && address != registers[PROGRAM_COUNTER];
    if cfa <= registers[STACK_POINTER] && !is_leaf {
        return Err(Cut::Unreadable);
    }
    (registers[RETURN_ADDRESS], registers[PROGRAM_COUNTER]) = (address, address);
    for (register, &place) in CALLEE_SAVED.into_iter().zip(saved).filter(|(_, place)| **place != 0) {
        // In an epilogue the place may lie below the stack pointer, and the register is restored already.
        registers[register] = memory.word(cfa.wrapping_add_signed(place.into())).unwrap_or(registers[register]);
    }
    registers[STACK_POINTER] = cfa;
    Ok(())
}

/// Generated code often keeps a frame pointer. If this code does not, the register may be some caller's, and
/// following it skips frames; so it must point just above the frame, and the stack is marked.
fn step_by_frame_pointer(registers: &mut UnwindRegisters, memory: &Memory) -> Result<(), Cut> {
    const LARGEST_FRAME: u64 = 4096;
    let (frame, bottom) = (registers[FRAME_POINTER], registers[STACK_POINTER]);
    if frame.wrapping_sub(bottom) >= LARGEST_FRAME || !frame.is_multiple_of(8 << u8::from(!arch::HAS_FRAME_RECORDS)) {
        return Err(Cut::NoTables);
    }
    let saved = CALLEE_SAVED.map(|register| if register == FRAME_POINTER { -16 } else { 0 });
    step(registers, memory, &UsualRule { register: FRAME_POINTER as u8, offset: 16, returns: -8, saved })
        .map_err(|_| Cut::NoTables)
}

/// The same rule without the stack pointer: the frame pointer points at where the one before it is kept.
fn by_record(rule: &UsualRule) -> Option<UsualRule> {
    let kept =
        CALLEE_SAVED.into_iter().zip(rule.saved).find(|&(register, place)| register == FRAME_POINTER && place != 0);
    kept.map(|(_, place)| UsualRule { register: FRAME_POINTER as u8, offset: -i32::from(place), ..*rule })
}

fn step_unusual(registers: &mut UnwindRegisters, memory: &Memory, rule: &UnusualRule) -> Result<(), Cut> {
    let before = *registers;
    let cfa = evaluate(&rule.cfa, &before, None, memory)?;
    registers[STACK_POINTER] = cfa;
    for (register, source) in &rule.registers {
        registers[*register] = match source {
            Source::Is(value) => evaluate(value, &before, Some(cfa), memory)?,
            Source::At(value) => memory.word(evaluate(value, &before, Some(cfa), memory)?)?,
        };
    }
    if !rule.registers.iter().any(|(register, _)| *register == PROGRAM_COUNTER) {
        registers[PROGRAM_COUNTER] = without_signature(registers[RETURN_ADDRESS]);
    }
    if *registers == before { Err(Cut::Unreadable) } else { Ok(()) }
}

fn evaluate(value: &Value, registers: &UnwindRegisters, cfa: Option<u64>, memory: &Memory) -> Result<u64, Cut> {
    const MAX_STEPS: u32 = 256;
    let register = |number: usize| registers.get(number).copied().ok_or(Cut::NoTables);
    let bytes = match value {
        &Value::Register { register: number, offset } => return Ok(register(number)?.wrapping_add_signed(offset)),
        &Value::Cfa { offset } => return Ok(cfa.ok_or(Cut::NoTables)?.wrapping_add_signed(offset)),
        Value::Expression(bytes) => EndianSlice::new(bytes, LittleEndian),
    };
    let mut evaluation =
        Expression(bytes).evaluation(Encoding { address_size: 8, format: Format::Dwarf32, version: 1 });
    evaluation.set_max_iterations(MAX_STEPS);
    cfa.inspect(|&cfa| evaluation.set_initial_value(cfa));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Cut::NoTables)? {
            EvaluationResult::RequiresRegister { register: number, .. } => {
                evaluation.resume_with_register(gimli::Value::Generic(register(number.0.into())?))
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(gimli::Value::Generic(memory.word(address)?))
            }
            EvaluationResult::Complete => break,
            _ => return Err(Cut::NoTables),
        };
    }
    match evaluation.as_result().first().map(|piece| &piece.location) {
        Some(&Location::Address { address }) => Ok(address),
        _ => Err(Cut::NoTables),
    }
}
