//! Sends memory events, with a stack if they were sampled, and counts those that do not fit.

use alloctop_ebpf::event::{Event, kind};
use alloctop_ebpf::state::{Process, counter};
use bytemuck::Zeroable;

use crate::bpf::{add, now_ns};
use crate::maps::{RINGS, count};
use crate::rings::{unread, wakeup, write, write_lazily};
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
    add(&mut process.lost_calls, 1);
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
            _ if is_system_call => add(&mut process.lost_system_calls, 1),
            kind::TOUCHED | kind::COPIED => count(counter::LOST_FAULTS),
            _ => add(&mut process.lost_calls, 1),
        };
    }
}

/// Sends the event with a stack if it has a weight, and without one if there is no room for that.
#[inline(always)]
pub fn send_sampled(process: &mut Process, event: &Event) {
    process.stack_ns += send_with_any_stack(process, event);
}

/// The same, and returns the time that the stack took.
#[inline(always)]
pub fn send_with_any_stack(process: &mut Process, event: &Event) -> u64 {
    let with_stack = event.weight != 0
        && with_scratch(|index| {
            slot(index)?.record.event = *event;
            Some(send_with_stack(index, process.image.into()) != 0)
        }) == Some(true);
    if with_stack {
        return now_ns() - event.time_ns;
    }
    send(process, event);
    0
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
