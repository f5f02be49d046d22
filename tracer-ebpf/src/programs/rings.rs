//! Writes records to the ring buffers, and decides when that wakes their readers.

use alloctop_ebpf::state::{LIFECYCLE_RING_BYTES, counter};
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{bpf_ringbuf_output, bpf_ringbuf_query};

use crate::maps::{LIFECYCLE, count};

/// Wakes the reader at once: a new process waits for its probes.
#[inline(always)]
pub fn emit_lifecycle_event(record: &[u8]) -> bool {
    let sent = write(&LIFECYCLE, record, BPF_RB_FORCE_WAKEUP);
    if !sent {
        count(counter::LOST_LIFECYCLE_EVENTS);
    }
    sent
}

/// For a hint, whose loss does not matter.
#[inline(always)]
pub fn emit_hint(record: &[u8]) {
    if unread(&LIFECYCLE) < LIFECYCLE_RING_BYTES as u64 / 2 {
        write(&LIFECYCLE, record, BPF_RB_FORCE_WAKEUP);
    }
}

/// For a record that can be sent again later, and so must not crowd out the rest.
#[inline(always)]
pub fn emit_if_room(record: &[u8]) -> bool {
    write_lazily(&LIFECYCLE, LIFECYCLE_RING_BYTES as u64, LIFECYCLE_RING_BYTES as u64 / 2, record)
}

/// The reader comes by itself many times a second. A wake-up costs an interrupt, so there is one only as the ring
/// passes an eighth of its size.
#[inline(always)]
pub fn wakeup(capacity: u64, unread_before: u64, unread_after: u64) -> u32 {
    if (unread_before..unread_after).contains(&(capacity / 8)) { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }
}

#[inline(always)]
pub fn write_lazily<Ring>(ring: &Ring, capacity: u64, room: u64, record: &[u8]) -> bool {
    const RECORD_HEADER: u64 = 8;
    let unread = unread(ring);
    unread < room && write(ring, record, wakeup(capacity, unread, unread + RECORD_HEADER + record.len() as u64))
}

#[inline(always)]
pub fn unread<Ring>(ring: &Ring) -> u64 {
    // SAFETY: the verifier checks that this is a ring.
    unsafe { bpf_ringbuf_query(core::ptr::from_ref(ring).cast_mut().cast(), BPF_RB_AVAIL_DATA.into()) }
}

#[inline(always)]
pub fn write<Ring>(ring: &Ring, record: &[u8], flags: u32) -> bool {
    let ring = core::ptr::from_ref(ring).cast_mut().cast();
    // SAFETY: the verifier checks that this is a ring, and the helper only reads the record.
    unsafe { bpf_ringbuf_output(ring, record.as_ptr().cast_mut().cast(), record.len() as u64, flags.into()) == 0 }
}

/// The bytes of a record that ends in an array, up to `used` bytes of that array.
#[inline(always)]
pub fn with_tail<'a, Record, const TAIL: usize>(record: &'a Record, _tail: &'a [u8; TAIL], used: u64) -> &'a [u8] {
    let length = size_of::<Record>() - TAIL + crate::bpf::at_most::<TAIL>(used);
    // SAFETY: the length is within the record, which is made of `Pod` fields with no padding between them.
    unsafe { core::slice::from_raw_parts(core::ptr::from_ref(record).cast(), length) }
}
