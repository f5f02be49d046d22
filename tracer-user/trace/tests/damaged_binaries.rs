//! Targets choose the files that alloctop reads as root. Damage to one may cost its probes, and nothing else.

use std::array::from_fn;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use alloctop_core::model::Update;
use alloctop_ebpf::arch::Registers;
use alloctop_ebpf::event::Sample;
use alloctop_ebpf::python::MAX_TEXT_BYTES;
use alloctop_tests::{Dice, compile, for_each_case, library, stdout_of};
use alloctop_trace::binary::{Binary, MappedCode};
use alloctop_trace::elf::FrameEntries;
use alloctop_trace::runtimes::cpython::static_text;
use alloctop_trace::stacks::{CodeMap, CopiedStack, PerfMapFile, StackResolver};
use object::{Object, ObjectSection, ObjectSymbol};
use rstest::rstest;

const ROUNDS: u64 = 1500;
/// Damage at random would seldom hit these among thousands.
const SYMBOLS: [&str; 8] =
    ["malloc", "free", "realloc", "malloc_trim", "_Znwm", "_PyRuntime", "Py_Version", "_PyEval_EvalFrameDefault"];
const SECTIONS: [&str; 9] =
    [".dynsym", ".dynstr", ".rela.plt", ".plt", ".text", ".eh_frame_hdr", ".eh_frame", ".debug_info", ".debug_line"];

/// The headers and the tables that are parsed, as offset and length.
fn parsed_parts(bytes: &[u8]) -> Vec<(u64, u64)> {
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(bytes).unwrap();
    let sections = SECTIONS.iter().filter_map(|name| elf.section_by_name(name)?.file_range());
    let section_headers = elf.elf_header().e_shoff.get(object::LittleEndian);
    let (table, _) = elf.section_by_name(".dynsym").and_then(|it| it.file_range()).unwrap();
    let symbols = elf.dynamic_symbols().filter(|it| SYMBOLS.contains(&it.name().unwrap())).filter_map(|symbol| {
        let section = elf.section_by_index(symbol.section_index()?).unwrap();
        let contents = section.file_range()?.0 + symbol.address() - section.address();
        Some([(table + symbol.index().0 as u64 * 24, 24), (contents, 32)])
    });
    sections
        .chain(symbols.flatten())
        .chain([(0, 64), (64, 512), (section_headers, bytes.len() as u64 - section_headers)])
        .collect()
}

/// Stacks whose words are the file's own addresses, the stack's, or anything.
fn unwind_noise(binary: &Arc<Binary>, random: &mut Dice) {
    const STACK: u64 = 0x7000_0000;
    let (mut resolver, mut code_map, perf_map) =
        (StackResolver::new().unwrap(), CodeMap::default(), PerfMapFile::of(0));
    let end = binary.image.eh_frame.clone().map_or(0, |frames| frames.start).clamp(1, 1 << 20);
    resolver.map(&mut code_map, &MappedCode { start: 0, end, file_offset: 0, bias: 0, binary: binary.clone() });
    for _ in 0..20 {
        let mut word = || [random.u64(..end), STACK + random.u64(..512) * 8, random.u64(..)][random.usize(..3)];
        let (words, registers): ([u64; 512], [u64; size_of::<Registers>() / 8]) =
            (from_fn(|_| word()), from_fn(|_| word()));
        #[cfg(target_arch = "x86_64")]
        let registers = Registers { rip: random.u64(..end), rsp: STACK, ..bytemuck::cast(registers) };
        #[cfg(target_arch = "aarch64")]
        let registers = Registers { pc: random.u64(..end), sp: STACK, ..bytemuck::cast(registers) };
        let sample = Sample { registers, stack_start: STACK, ..bytemuck::Zeroable::zeroed() };
        let copy =
            CopiedStack { sample: &sample, python: &[], bytes: bytemuck::cast_slice(&words), interrupted: false };
        resolver.resolve(&code_map, &perf_map, &copy);
    }
    let mut update = Update::default();
    resolver.publish(&mut update, true);
    assert!(!update.stacks.is_empty());
}

#[rstest]
#[case::operators_that_jump_about(compile("bump.cpp", &["-O2", "-g", "-fno-builtin", "-shared", "-fPIC"]), ROUNDS)]
#[case::mimalloc(library("libmimalloc.so.2"), ROUNDS)]
#[case::glibc(library("libc.so.6"), ROUNDS / 3)]
#[case::python(python(), ROUNDS / 10)]
fn a_fuzzed_file_is_survived(#[case] path: PathBuf, #[case] rounds: u64) {
    let (bytes, file) = (std::fs::read(path).unwrap(), tempfile::tempfile().unwrap());
    let (parts, mut damaged, mut understood) = (parsed_parts(&bytes), Vec::new(), 0);
    damaged.push(0..bytes.len());
    for_each_case(rounds, |random| {
        damaged.drain(..).for_each(|part| file.write_all_at(&bytes[part.clone()], part.start as u64).unwrap());
        for _ in 0..random.usize(1..12) {
            let (start, length) = parts[random.usize(..parts.len())];
            let word = [0, u64::MAX, u64::MAX - random.u64(..0x4000), 1 << 63, random.u64(..0x4000), random.u64(..)];
            let (word, width) = (word[random.usize(..word.len())], 1 << random.u32(0..4));
            let offset = (start + random.u64(..length)) / width * width;
            file.write_all_at(&word.to_le_bytes()[..width as usize], offset).unwrap();
            damaged.push(offset as usize..bytes.len().min((offset + width) as usize));
        }
        let Some(binary) = Binary::read(file.try_clone().unwrap(), "damaged.so".into()) else { return };
        let binary = Arc::new(binary);
        if random.u8(..10) == 0 {
            unwind_noise(&binary, random);
        }
        let (probes, mut frames) = (binary.allocators.iter().flat_map(|it| &it.probes), FrameEntries::default());
        for probe in probes {
            assert!(probe.file_offset < bytes.len() as u64, "{probe:x?} is outside the file");
            let function = frames.function(&binary.image, probe.address);
            assert!(function.is_none_or(|function| function.contains(&probe.address)));
            understood += 1;
        }
        for layout in binary.interpreter.iter().flat_map(|it| &it.layout) {
            for object in (0..2000).map(|word| layout.runtime.wrapping_add(word * 8)) {
                let text = static_text(&binary.image, layout, random.u32(..3), object);
                assert!(text.is_none_or(|(text, _)| text.len() <= MAX_TEXT_BYTES));
            }
            understood += 10;
        }
    });
    assert!(understood > rounds, "the damage was too great to test anything");
}

fn python() -> PathBuf {
    let script =
        "import sys; print(next((l.split()[-1] for l in open('/proc/self/maps') if 'libpython' in l), sys.executable))";
    stdout_of(std::process::Command::new("python3").args(["-c", script])).trim().into()
}

#[test]
fn a_sparse_file_with_a_terabyte_of_symbols_is_refused() {
    let (bytes, file) = (std::fs::read(library("libmimalloc.so.2")).unwrap(), tempfile::tempfile().unwrap());
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let index = elf.section_by_name(".dynsym").unwrap().index().0 as u64;
    let size_at = elf.elf_header().e_shoff.get(object::LittleEndian) + index * 64 + 32;
    file.write_all_at(&bytes, 0).and_then(|()| file.set_len(1 << 40)).unwrap();
    let is_read = || Binary::read(file.try_clone().unwrap(), "sparse.so".into()).is_some();
    assert!(is_read());
    file.write_all_at(&(24_u64 << 35).to_le_bytes(), size_at).unwrap();
    assert!(!is_read());
}

#[test]
fn files_that_are_no_programs() {
    for bytes in [&b""[..], b"\x7fELF", b"#!/bin/sh\n", &[0x7f; 4096]] {
        let file: File = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        assert!(Binary::read(file, "other".into()).is_none());
    }
}
