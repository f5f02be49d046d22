//! Every planned probe against objdump's reading of the same file. One inside an instruction would corrupt a target.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use alloctop_ebpf::probe::{NEVER_TAKEN, Probe as Shape, signature};
use alloctop_tests::{compile_with, glibcs, library};
use alloctop_trace::allocators::Probe;
use alloctop_trace::binary::Binary;

struct Instruction {
    text: String,
    file_offset: u64,
}

impl Instruction {
    fn mnemonic(&self) -> &str {
        self.text.split_whitespace().find(|word| !["repz", "bnd", "notrack"].contains(word)).unwrap()
    }
}

/// From one sweep over all the code, which owes nothing to alloctop's idea of where functions start.
fn disassemble(path: &Path) -> BTreeMap<u64, Instruction> {
    let flags = ["--disassemble", "--no-show-raw-insn", "--file-offsets"];
    let (listing, mut bias) = (alloctop_tests::stdout_of(Command::new("objdump").args(flags).arg(path)), 0);
    let hex = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok();
    let instruction = |line: &str| {
        if let Some((label, offset)) = line.strip_suffix("):").and_then(|it| it.rsplit_once("(File Offset:")) {
            bias = hex(label.split(' ').next()?)? - hex(offset)?;
        }
        let (address, text) = line.split_once(":\t")?;
        Some((hex(address)?, Instruction { text: text.into(), file_offset: hex(address)? - bias }))
    };
    listing.lines().filter_map(instruction).collect()
}

/// Returns how many probes there are, and how many of them lie past an `endbr64`.
#[track_caller]
fn check(path: &Path, family: &str) -> (usize, usize) {
    let binary = Binary::read(File::open(path).unwrap(), path.to_string_lossy().into()).unwrap();
    let allocators = binary.allocators.unwrap_or_else(|| panic!("no allocator in {}", path.display()));
    assert_eq!((allocators.families[0].name(), allocators.is_incomplete), (family, false), "{}", path.display());
    let (code, mut past_endbr64) = (disassemble(path), 0);
    for probe @ &Probe { function, address, .. } in &allocators.probes {
        let context = format!("{}: {probe:x?}", path.display());
        let under = code.get(&address).unwrap_or_else(|| panic!("inside an instruction: {context}"));
        assert_eq!(under.file_offset, probe.file_offset, "{context}");
        let skipped: Vec<_> = code.range(function..address).map(|(_, it)| it).collect();
        check_probe(probe.shape, under, &skipped, &context);
        past_endbr64 += skipped.iter().filter(|it| it.mnemonic() == "endbr64").count();
    }
    assert!(allocators.probes.len() >= 6, "{}", path.display());
    (allocators.probes.len(), past_endbr64)
}

#[cfg(target_arch = "x86_64")]
fn check_probe(
    Shape { signature, stack_words, stepped, condition, .. }: Shape,
    under: &Instruction,
    skipped: &[&Instruction],
    context: &str,
) {
    assert!(!under.mnemonic().starts_with("call"), "{context}");
    if signature == signature::EXIT {
        let jumps =
            ["jo", "jno", "jb", "jae", "je", "jne", "jbe", "ja", "js", "jns", "jp", "jnp", "jl", "jge", "jle", "jg"];
        let named = jumps.iter().position(|&jump| jump == under.mnemonic());
        assert_eq!(named.map_or(NEVER_TAKEN, |index| index as u8), condition, "{}: {context}", under.text);
        let is_emulated = named.is_some() || ["jmp", "push", "nop"].contains(&under.mnemonic());
        assert!(is_emulated || stepped == 1, "{}: {context}", under.text);
        return;
    }
    let is_branch = |it: &Instruction| ["j", "call", "ret"].iter().any(|start| it.mnemonic().starts_with(start));
    let is_emulated = is_branch(under) || ["push", "nop"].contains(&under.mnemonic());
    assert!(is_emulated || skipped.is_empty(), "{}: {context}", under.text);
    let mut reserved = 0;
    for skipped in skipped {
        assert!(!is_branch(skipped) && !["push", "pop"].contains(&skipped.mnemonic()), "{context}");
        if let Some(operation) = skipped.text.strip_suffix(",%rsp") {
            assert_eq!(skipped.mnemonic(), "sub", "{context}");
            reserved += u64::from_str_radix(operation.split_once("$0x").unwrap().1, 16).unwrap();
        }
    }
    assert_eq!(reserved, u64::from(stack_words) * 8, "{context}");
}

#[cfg(target_arch = "aarch64")]
fn check_probe(
    Shape { signature, stack_words, stepped, condition, .. }: Shape,
    under: &Instruction,
    skipped: &[&Instruction],
    context: &str,
) {
    let is_branch = |it: &Instruction| {
        ["b", "bl", "blr", "br", "ret", "cbz", "cbnz", "tbz", "tbnz"]
            .contains(&it.mnemonic().split('.').next().unwrap())
    };
    assert_eq!(
        (is_branch(under) || under.mnemonic().starts_with("adr"), condition),
        (stepped == 0, NEVER_TAKEN),
        "{context}"
    );
    assert!(signature != signature::EXIT || ["ret", "br", "b"].contains(&under.mnemonic()), "{context}");
    assert!(!skipped.iter().any(|it| is_branch(it)) && (stepped == 0 || skipped.is_empty()), "{context}");
    let pushed = |it: &&Instruction| match it.text.split_once("[sp, #-") {
        Some((_, rest)) => rest.strip_suffix("]!")?.parse().ok(),
        None => u64::from_str_radix(it.text.strip_prefix("sub\tsp, sp, #0x")?, 16).ok(),
    };
    assert_eq!(skipped.iter().filter_map(pushed).sum::<u64>(), u64::from(stack_words) * 8, "{context}");
}

#[test]
fn on_every_allocator_library_of_this_machine() {
    for (file, family) in [
        ("libc.so.6", "glibc"),
        ("libjemalloc.so.2", "jemalloc"),
        ("libmimalloc.so.2", "mimalloc"),
        ("libtcmalloc.so.4", "tcmalloc"),
        ("libtcmalloc_minimal.so.4", "tcmalloc"),
        ("libtcmalloc_debug.so.4", "tcmalloc"),
    ] {
        check(&library(file), family);
    }
    check(Path::new(&format!("/lib/ld-musl-{}.so.1", std::env::consts::ARCH)), "musl");
}

#[test]
fn on_static_programs() {
    let build =
        |compiler, flags: &[&str]| compile_with(compiler, "allocators.c", &[&["-w", "-fno-builtin"], flags].concat());
    check(&build("gcc", &["-static-pie"]), "glibc");
    check(&build("musl-gcc", &["-static"]), "musl");
    check(&build("g++", &["-static", "-ltcmalloc_minimal"]), "tcmalloc");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn on_builds_with_endbr64() {
    for level in ["-O0", "-O2", "-Os"] {
        let bump = compile_with(
            "g++",
            "bump.cpp",
            &[level, "-fno-builtin", "-shared", "-fPIC", "-fcf-protection=full", "-Wl,-z,ibtplt"],
        );
        assert!(check(&bump, "tcmalloc").1 >= 6, "{level}");
    }
}

#[test]
#[ignore = "cargo xtask ml"]
fn on_old_and_new_glibcs() {
    let Some(roots) = glibcs::roots() else { return };
    let libc = |root: &PathBuf| glibcs::find(root, "libc.so.6");
    assert!(roots.iter().map(|root| check(&libc(root), "glibc").1).sum::<usize>() > 0, "none has endbr64");
}
