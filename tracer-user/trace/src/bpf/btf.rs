//! The kernel's description of its own types, from which the programs get their field offsets.
//!
//! The libraries that can look up a member first build every one of some 150,000 types, which takes most of the half
//! second that attaching may take. Here they are only indexed.

use alloctop_core::error::problem;
use alloctop_ebpf::kernel::KernelOffsets;
use alloctop_ebpf::state::Options;
use anyhow::Result;
use aya::{Btf, Endianness};
use foldhash::HashMap;

use super::requirements::with_holders;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// Types that are looked into for one field, however they refer to each other.
const MAX_STEPS: u32 = 512;

pub fn read(options: &Options) -> Result<(Btf, KernelOffsets)> {
    let unusable = |why: String| {
        problem(
            format!("this kernel gives no usable BTF type information at {PATH}: {why}"),
            with_holders(
                "Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as current distributions' are. In a container, mount /sys.",
            ),
        )
    };
    let bytes = std::fs::read(PATH).map_err(|error| unusable(error.to_string()))?;
    let btf = Btf::parse(&bytes, Endianness::default()).map_err(|error| unusable(error.to_string()))?;
    let types = Types::index(&bytes).ok_or_else(|| unusable("it is malformed".into()))?;
    let offsets = KernelOffsets::look_up(options, |structure, path| {
        let missing = || unusable(format!("it has no {structure}.{path} (uprobes need CONFIG_UPROBE_EVENTS=y)"));
        types.offset_of(structure, path).ok_or_else(missing)
    })?;
    Ok((btf, offsets))
}

struct Types<'a> {
    strings: &'a [u8],
    /// By id. Each is its name, its kind and count, its size or type, and then whatever its kind adds.
    types: Vec<&'a [[u8; 4]]>,
    structures: HashMap<&'a [u8], Vec<u32>>,
}

fn word(words: &[[u8; 4]], index: usize) -> Option<u32> {
    words.get(index).map(|word| u32::from_ne_bytes(*word))
}

fn kind_of(words: &[[u8; 4]]) -> Option<u32> {
    Some(word(words, 1)? >> 24 & 31)
}

impl<'a> Types<'a> {
    fn index(bytes: &'a [u8]) -> Option<Self> {
        let header = |index| word(bytes.as_chunks().0, index).map(|word| word as usize);
        let section = |index| bytes.get(header(1)? + header(index)?..)?.get(..header(index + 1)?);
        let mut found = Self { strings: section(4)?, types: vec![&[]], structures: HashMap::default() };
        let mut rest = section(2)?.as_chunks().0;
        while !rest.is_empty() {
            let (kind, count) = (kind_of(rest)?, word(rest, 1)? as usize & 0xffff);
            let more_words = match kind {
                1 | 14 | 17 => 1,
                3 => 3,
                STRUCT | UNION | 15 | 19 => 3 * count,
                6 | 13 => 2 * count,
                _ => 0,
            };
            if kind == STRUCT {
                found.structures.entry(found.name(word(rest, 0)?)?).or_default().push(found.types.len() as u32);
            }
            found.types.push(rest.split_off(..3 + more_words)?);
        }
        Some(found)
    }

    fn name(&self, offset: u32) -> Option<&'a [u8]> {
        self.strings.get(offset as usize..)?.split(|&byte| byte == 0).next()
    }

    /// `path` names members within members, with dots between them. An empty one gives the structure's size.
    fn offset_of(&self, structure: &str, path: &str) -> Option<u32> {
        // Drivers reuse names, so the one that is meant is the first that has the member.
        self.structures.get(structure.as_bytes())?.iter().find_map(|&id| {
            if path.is_empty() {
                return word(self.types[id as usize], 2);
            }
            let mut steps_left = MAX_STEPS;
            let step = |(id, bits): (u32, u32), name: &str| {
                self.member(id, name.as_bytes(), &mut steps_left).map(|(id, more)| (id, bits.saturating_add(more)))
            };
            path.split('.').try_fold((id, 0), step).map(|(_, bits)| bits / 8)
        })
    }

    /// Its type and its offset in bits. Looks through qualifiers, at an array's first element, and into members without a name.
    fn member(&self, id: u32, name: &[u8], steps_left: &mut u32) -> Option<(u32, u32)> {
        *steps_left = steps_left.checked_sub(1)?;
        let words = *self.types.get(id as usize)?;
        match kind_of(words)? {
            STRUCT | UNION => words[3..].chunks(3).find_map(|member| {
                let (id, bits) = (word(member, 1)?, word(member, 2)? & 0xff_ffff);
                match self.name(word(member, 0)?)? {
                    b"" => self.member(id, name, steps_left).map(|(id, more)| (id, more.saturating_add(bits))),
                    found => (found == name).then_some((id, bits)),
                }
            }),
            3 => self.member(word(words, 3)?, name, steps_left),
            8..=11 | 18 => self.member(word(words, 2)?, name, steps_left),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; int :0, :0; const struct { int b; struct { int a, b; } c; }; }`
    fn sound() -> Vec<u32> {
        let (outer, a, b, c) = (1, 7, 9, 11);
        let int = [0, 1 << 24, 4, 32];
        let inner = [0, STRUCT << 24 | 2, 8, a, 1, 0, b, 1, 32];
        let unnamed = [0, STRUCT << 24 | 2, 12, b, 1, 0, c, 2, 32];
        let constant = [0, 10 << 24, 3];
        let whole = [outer, STRUCT << 24 | 4, 16, a, 1, 0, 0, 1, 0, 0, 1, 0, 0, 4, 32];
        let types = [&int[..], &inner, &unnamed, &constant, &whole].concat();
        let (length, strings) = (types.len() as u32 * 4, *b"\0outer\0a\0b\0c\0\0\0\0");
        [&[0x1_eb9f, 24, 0, length, length, 16][..], &types, &bytemuck::cast::<_, [u32; 4]>(strings)].concat()
    }

    fn offsets(words: &[u32]) -> Option<[Option<u32>; 3]> {
        let types = Types::index(bytemuck::cast_slice(words))?;
        Some(["b", "c.b", "missing"].map(|path| types.offset_of("outer", path)))
    }

    #[test]
    fn members_are_found_through_qualifiers_and_unnamed_members() {
        assert_eq!(offsets(&sound()), Some([Some(4), Some(12), None]));
    }

    #[test]
    fn a_structure_that_holds_itself_again_and_again_has_no_members() {
        let mut words = sound();
        let end = words.len() - 4;
        words[end - 12..end].copy_from_slice(&[[0, 5, 0xff_ffff]; 4].concat());
        assert_eq!(offsets(&words), Some([None; 3]));
    }

    #[test]
    fn fuzzed_types_cause_no_panic() {
        let mut indexed = 0;
        alloctop_tests::for_each_case(5000, |random| {
            let mut words = sound();
            for _ in 0..random.usize(1..5) {
                let values = [random.u32(..8), random.u32(..20) << 24 | random.u32(..4), random.u32(..), u32::MAX];
                let place = random.usize(..words.len());
                words[place] = random.pick(&values);
            }
            indexed += u32::from(offsets(&words).is_some());
        });
        assert!(indexed > 0);
    }
}
