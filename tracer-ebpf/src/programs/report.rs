//! Writing records to the rings, and counting those that do not fit.

use alloctop_ebpf::event::{Event, kind};
use alloctop_ebpf::state::{NEWS_RING_BYTES, Process, counter};
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{bpf_ringbuf_output, bpf_ringbuf_query};
use bytemuck::Zeroable;

use crate::bpf::{fetch_add, now_ns};
use crate::maps::{NEWS, RINGS, count};
use crate::scratch::{slot, with_scratch};
use crate::stack;

#[inline(always)]
pub fn event(process: &Process, kind: u8, address: u64, size: u64) -> Event {
    let (time_ns, losses) = (now_ns(), process.losses());
    Event { time_ns, address, size, process: process.serial, losses, kind, ..Event::zeroed() }
}

/// Returns `None`, since whoever loses a call has nothing to go on with.
#[inline(always)]
pub fn lose_call<T>(process: &mut Process) -> Option<T> {
    fetch_add(&mut process.lost_calls, 1);
    None
}

#[inline(always)]
pub fn send(process: &mut Process, event: &Event) {
    let capacity = u64::from(option!(ring_bytes));
    let is_system_call = matches!(event.kind, kind::BREAK_MOVED..=kind::RELEASED);
    // The last sixteenth is kept for system calls, so that a flood of allocations leaves the mappings exact.
    let room = if is_system_call { capacity } else { capacity - capacity / 16 };
    let ring = RINGS.get(event.process & (option!(rings) - 1));
    let sent = ring.is_some_and(|ring| {
        // Asking the ring is a helper call, so while it has much room that is done only now and then.
        let before = process.ring_unread;
        process.sent += 1;
        if process.sent.is_multiple_of(32) || before >= capacity / 2 {
            process.ring_unread = unread(ring);
        }
        let now = process.ring_unread;
        now < room && write(ring, bytemuck::bytes_of(event), wakeup(capacity, before, now))
    });
    if !sent {
        match event.kind {
            _ if is_system_call => fetch_add(&mut process.lost_system_calls, 1),
            kind::TOUCHED | kind::COPIED => count(counter::LOST_FAULTS),
            _ => fetch_add(&mut process.lost_calls, 1),
        };
    }
}

/// Sends the event with a stack if it has a weight, and without one if there is no room for that.
#[inline(always)]
pub fn send_sampled(process: &mut Process, event: &Event) {
    let with_stack = event.weight != 0
        && with_scratch(|index| {
            slot(index)?.record.event = *event;
            Some(send_with_stack(index, process.image.into()) != 0)
        }) == Some(true);
    if with_stack {
        process.stack_ns += now_ns() - event.time_ns;
    } else {
        send(process, event);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_with_stack(index: u64, image: u64) -> u64 {
    let Some(scratch) = slot(index) else { return 0 };
    let Some(ring) = RINGS.get(scratch.record.event.process & (option!(rings) - 1)) else { return 0 };
    let capacity = option!(ring_bytes).into();
    // Stacks get half of the ring, so that a flood of them loses no event, and those of faults a quarter.
    let room = if scratch.record.event.kind >= kind::TOUCHED { capacity / 4 } else { capacity / 2 };
    let record = if unread(ring) < room { stack::take(index, image) } else { None };
    record.is_some_and(|record| write_lazily(ring, capacity, capacity, record)).into()
}

/// Wakes the reader at once: a new process waits for its probes.
#[inline(always)]
pub fn send_news(record: &[u8]) -> bool {
    let sent = write(&NEWS, record, BPF_RB_FORCE_WAKEUP);
    if !sent {
        count(counter::LOST_NEWS);
    }
    sent
}

/// For news that only needs to be heard soon, and is no loss.
#[inline(always)]
pub fn wake_follower(record: &[u8]) {
    if unread(&NEWS) < NEWS_RING_BYTES as u64 / 2 {
        write(&NEWS, record, BPF_RB_FORCE_WAKEUP);
    }
}

/// For news that can be sent again later, and so must not crowd out the rest.
#[inline(always)]
pub fn offer_news(record: &[u8]) -> bool {
    write_lazily(&NEWS, NEWS_RING_BYTES as u64, NEWS_RING_BYTES as u64 / 2, record)
}

/// The reader comes by itself many times a second. A wake-up costs an interrupt, so there is one only as the ring
/// passes an eighth of its size.
#[inline(always)]
fn wakeup(capacity: u64, unread_before: u64, unread_after: u64) -> u32 {
    if (unread_before..unread_after).contains(&(capacity / 8)) { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }
}

#[inline(always)]
fn write_lazily<Ring>(ring: &Ring, capacity: u64, room: u64, record: &[u8]) -> bool {
    const RECORD_HEADER: u64 = 8;
    let unread = unread(ring);
    unread < room && write(ring, record, wakeup(capacity, unread, unread + RECORD_HEADER + record.len() as u64))
}

#[inline(always)]
fn unread<Ring>(ring: &Ring) -> u64 {
    // SAFETY: the verifier checks that this is a ring.
    unsafe { bpf_ringbuf_query(core::ptr::from_ref(ring).cast_mut().cast(), BPF_RB_AVAIL_DATA.into()) }
}

#[inline(always)]
fn write<Ring>(ring: &Ring, record: &[u8], flags: u32) -> bool {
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
