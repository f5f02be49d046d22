//! Knows a code object by its contents, and sends those the first time they are seen.
//!
//! Reading them later from alloctop would be cheaper, but by then the object may be freed, its address reused, or
//! its process gone.

use alloctop_ebpf::lifecycle::kind;
use alloctop_ebpf::python::{MAX_TEXT_BYTES, part};
use aya_ebpf::bindings::BPF_ANY;
use bytemuck::{bytes_of_mut, cast_slice_mut};

use crate::bpf::{at_most, copy_user};
use crate::maps::KNOWN_CODE;
use crate::rings::{emit_if_room, with_tail};
use crate::scratch::{CodeTexts, PIECE_BYTES, Scratch, slot};

/// Stands for a code object that could not be read. It is never sent.
const UNREADABLE: u64 = 1;

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn identify_code(index: u64, address: u64) -> u64 {
    let Some(Scratch { python: walk, record, .. }) = slot(index) else { return UNREADABLE };
    let (layout, object) = (&walk.layout, &mut walk.object);
    if !object.load(address, layout.code_lines) {
        return UNREADABLE;
    }
    walk.code.objects[part::NAME as usize] = object.get(layout.code_name);
    walk.code.objects[part::FILE as usize] = object.get(layout.code_file);
    walk.code.objects[part::LINES as usize] = object.get(layout.code_lines);
    let first_line = object.get::<u32>(layout.code_first_line);
    let seed = mix(0, u64::from(layout.minor) << 32 | u64::from(first_line));
    let hash = (0..part::COUNT).fold(seed, |hash, part| hash_code_text(index, part.into(), hash)) | 2;

    if KNOWN_CODE.get_ptr(hash).is_none() {
        let text = &mut walk.code.record.text;
        (text.kind, text.process, text.code) = (kind::PYTHON_TEXT, record.event.process, hash);
        (text.first_line, text.minor) = (first_line as i32, layout.minor);
        if (0..part::COUNT).all(|part| send_code_text(index, part.into()) != 0) {
            let _ = KNOWN_CODE.insert(hash, 0, BPF_ANY.into());
        }
    }
    hash
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hash_code_text(index: u64, part: u64, mut hash: u64) -> u64 {
    let Some(Scratch { python: walk, .. }) = slot(index) else { return hash };
    let (code, object) = (&mut walk.code.header, walk.code.objects[part as usize & 3]);
    let mut whole = copy_user(bytes_of_mut(code), walk.layout.body(object));
    let contents = walk.layout.contents(part as u32, object, code);
    hash = mix(hash, contents.bytes << 3 | contents.width);

    let piece = &mut walk.code.piece;
    let mut hash_piece = |address: u64, length: usize| {
        for word in piece.iter_mut() {
            // SAFETY: a reference is valid for writes. Plain writes would become a byte-wise memset.
            unsafe { core::ptr::write_volatile(word, 0) };
        }
        let read = copy_user(&mut cast_slice_mut(piece)[..length], address);
        // SAFETY: a reference is valid for reads. Plain ones would all be made first, and spilled to the stack.
        hash = piece.iter().fold(hash, |hash, word| mix(hash, unsafe { core::ptr::read_volatile(word) }));
        read
    };
    whole &= hash_piece(contents.address, at_most::<PIECE_BYTES>(contents.bytes));
    if contents.bytes > PIECE_BYTES as u64 {
        whole &= hash_piece(contents.address + contents.bytes - PIECE_BYTES as u64, PIECE_BYTES);
    }
    // Where the hash does not cover every byte, two texts must also have had the same address to be confused.
    if whole && contents.bytes <= 2 * PIECE_BYTES as u64 { hash } else { mix(hash, object) }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_code_text(index: u64, part: u64) -> u64 {
    let Some(Scratch { python: walk, .. }) = slot(index) else { return 0 };
    let CodeTexts { objects, header, record, .. } = &mut walk.code;
    let object = objects[part as usize & 3];
    let found = copy_user(bytes_of_mut(header), walk.layout.body(object));
    let contents = walk.layout.contents(part as u32, object, header);
    let length = at_most::<MAX_TEXT_BYTES>(contents.bytes);
    let read = copy_user(&mut record.bytes[..length], contents.address) && found;
    (record.text.object, record.text.part) = (object, part as u32);
    record.text.width = if read { contents.width as u32 } else { 0 };
    emit_if_room(with_tail(record, &record.bytes, if read { length as u64 } else { 0 })).into()
}
