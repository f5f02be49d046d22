//! As much of an instruction as placing a probe needs: where it goes, or what it changes.

pub const BYTES: u64 = 4;
pub const LINK_REGISTER: u32 = 30;
/// Or the zero register, depending on the instruction.
pub const STACK_POINTER: u32 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Jump(u64),
    Branch(u64),
    Call(u64),
    ComputedCall,
    /// To the address in this register.
    ComputedJump(u32),
    Return,
    /// One that authenticates its target as it goes there, which the kernel cannot probe.
    Authenticating,
    Trap,
    /// `adr` and `adrp`.
    Address {
        to: u32,
        value: u64,
    },
    Copy {
        to: u32,
        from: u32,
    },
    /// It goes on to the next, having written at most the registers of these bits and grown the stack by so much.
    Plain {
        writes: u32,
        pushes: u64,
    },
    /// It goes on to the next. It may belong to an exclusive access, which a probe would make fail for ever.
    Other,
}

impl Instruction {
    pub fn decode(word: u32, address: u64) -> Self {
        let is = |mask: u32, value: u32| word & mask == value;
        let target = |from, width| address.wrapping_add_signed(signed(word, from, width) * 4);
        let (first, base) = (field(word, 0, 5), field(word, 5, 5));
        match () {
            () if is(0xfc00_0000, 0x1400_0000) => Self::Jump(target(0, 26)),
            () if is(0xfc00_0000, 0x9400_0000) => Self::Call(target(0, 26)),
            () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => Self::Branch(target(5, 19)),
            () if is(0x7e00_0000, 0x3600_0000) => Self::Branch(target(5, 14)),
            () if word == 0xd65f_03c0 => Self::Return,
            () if is(0xffff_fc1f, 0xd63f_0000) => Self::ComputedCall,
            () if is(0xffbf_fc1f, 0xd61f_0000) => Self::ComputedJump(base),
            () if is(0xfe00_0000, 0xd600_0000) => Self::Authenticating,
            () if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Self::Trap,
            () if is(0x1f00_0000, 0x1000_0000) => {
                let (distance, unit) =
                    (signed(word, 5, 19) * 4 + i64::from(field(word, 29, 2)), 1 << (12 * (word >> 31)));
                Self::Address {
                    to: first,
                    value: (address - address % unit as u64).wrapping_add_signed(distance * unit),
                }
            }
            () if is(0xffe0_ffe0, 0xaa00_03e0) => Self::Copy { to: first, from: field(word, 16, 5) },
            () => effects(word).map_or(Self::Other, |(writes, pushes)| Self::Plain { writes, pushes }),
        }
    }

    /// The kernel simulates these under a probe, and single-steps the rest.
    pub fn is_emulated(self) -> bool {
        use Instruction::*;
        matches!(self, Jump(_) | Branch(_) | Call(_) | ComputedCall | ComputedJump(_) | Return | Address { .. })
    }

    /// A bit for each register that it may write. `None` unless it is known to go on to the next.
    pub fn writes(self) -> Option<u32> {
        match self {
            Self::Address { to, .. } | Self::Copy { to, .. } => Some(1 << to),
            Self::Plain { writes, .. } => Some(writes),
            _ => None,
        }
    }
}

/// For the instructions that prologues are made of.
fn effects(word: u32) -> Option<(u32, u64)> {
    let is = |mask: u32, value: u32| word & mask == value;
    let (first, is_vector) = (field(word, 0, 5), is(1 << 26, 1 << 26));
    let pushed = |bytes: i64| Some((0, u64::try_from(-bytes).ok()?));
    // Adding, and logic with a constant, can write the stack pointer unless they set the flags.
    let sets_stack = is(0x3f00_0000, 0x1100_0000)
        || is(0x3fe0_0000, 0x0b20_0000)
        || (is(0x1f80_0000, 0x1200_0000) && field(word, 29, 2) != 3);
    match () {
        // Hints, among them those that sign the return address.
        () if is(0xffff_f01f, 0xd503_201f) => Some((0, 0)),
        () if is(0xffc0_03ff, 0xd100_03ff) => Some((0, field(word, 10, 12).into())),
        () if is(0xffc0_03e0, 0xa980_03e0) => pushed(signed(word, 15, 7) * 8),
        () if is(0xffe0_0fe0, 0xf800_0fe0) => pushed(signed(word, 12, 9)),
        () if sets_stack && first == STACK_POINTER => None,
        // Arithmetic, and reading a system register.
        () if is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000) || is(0xfff0_0000, 0xd530_0000) => {
            Some((1 << first, 0))
        }
        // Loads and stores that leave their base alone: of a pair, and of one register.
        () if is(0x3b80_0000, 0x2900_0000) => {
            Some((if is(1 << 22, 0) || is_vector { 0 } else { 1 << first | 1 << field(word, 10, 5) }, 0))
        }
        () if is(0x3b00_0000, 0x3900_0000) || is(0x3b20_0c00, 0x3820_0800) || is(0x3b20_0c00, 0x3800_0000) => {
            Some((if is(3 << 22, 0) || is_vector { 0 } else { 1 << first }, 0))
        }
        () => None,
    }
}

pub fn field(word: u32, from: u32, width: u32) -> u32 {
    word >> from & ((1 << width) - 1)
}

fn signed(word: u32, from: u32, width: u32) -> i64 {
    ((word << (32 - from - width)).cast_signed() >> (32 - width)).into()
}

/// Each with its address.
pub fn words(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u32)> + Clone {
    let words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    (0_u64..).map(move |index| address.wrapping_add(index * BYTES)).zip(words)
}

pub fn decode(code: &[u8], address: u64) -> impl Iterator<Item = (u64, Instruction)> {
    words(code, address).map(|(address, word)| (address, Instruction::decode(word, address)))
}

/// The bytes that the assembler makes of some lines.
#[cfg(test)]
macro_rules! assembled {
    ($($line:literal),*) => {{
        let (start, end): (*const u8, *const u8);
        // SAFETY: the lines are put in another section and never run, and the two labels enclose them.
        unsafe {
            std::arch::asm!(".pushsection .rodata", ".arch armv8.3-a", ".balign 4", "8:", $($line,)* "9:", ".popsection",
                "adrp {0}, 8b", "add {0}, {0}, :lo12:8b", "adrp {1}, 9b", "add {1}, {1}, :lo12:9b", out(reg) start, out(reg) end);
            std::slice::from_raw_parts(start, end.offset_from_unsigned(start))
        }
    }};
}
#[cfg(test)]
pub(super) use assembled;

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    fn all(code: &[u8]) -> Vec<Instruction> {
        decode(code, 0x1000).map(|(_, it)| it).collect()
    }

    #[test]
    fn what_leaves_the_straight_line() {
        let code =
            assembled!("b .-8", "bl .+16", "b.ne .+4", "cbz x0, .-4", "tbnz w1, 3, .+8", "blr x3", "br x16", "ret");
        let (direct, computed) = ([Jump(0xff8), Call(0x1014), Branch(0x100c), Branch(0x1008)], ComputedJump(16));
        assert_eq!(all(code), [&direct[..], &[Branch(0x1018), ComputedCall, computed, Return]].concat());
        assert_eq!(
            all(assembled!("retaa", "brk 1000", "adr x2, .-1")),
            [Authenticating, Trap, Address { to: 2, value: 0x1007 }]
        );
    }

    #[test]
    fn what_a_prologue_changes() {
        let pushes = assembled!(
            "paciasp",
            "stp x29, x30, [sp, -64]!",
            "str x19, [sp, -16]!",
            "sub sp, sp, 48",
            "stp x0, x1, [sp]"
        );
        assert_eq!(all(pushes), [0, 64, 16, 48, 0].map(|pushes| Plain { writes: 0, pushes }));
        let writes = assembled!(
            "mov x29, sp",
            "mov w1, w0",
            "mrs x2, tpidr_el0",
            "ldp x3, x4, [x0]",
            "ldrb w5, [x0, x1]",
            "cmp x0, 1"
        );
        assert_eq!(all(writes), [1 << 29, 2, 4, 24, 32, 1 << 31].map(|writes| Plain { writes, pushes: 0 }));
        let unknown = assembled!(
            "and sp, x0, -64",
            "sub sp, sp, x12",
            "mov sp, x0",
            "ldr x1, [x0], 8",
            "ldaxr x1, [x0]",
            "svc 0"
        );
        assert_eq!(all(unknown), [Other; 6]);
    }
}
