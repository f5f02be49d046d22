//! From the kernel side's records to the ledger's events.

use alloctop_core::model::{Device, SiteRole};
use alloctop_ebpf::event::{Event as Raw, flag, kind};

use crate::ledger::{Block, Cause, DeviceEvent, Event, MapKind, Outcome, Remap, Sample};
use crate::stacks::Caller;

#[inline]
pub fn translate(raw: &Raw, sample: Option<Sample>, origin: Caller) -> Option<Event> {
    let &Raw { address, size, call, caller, .. } = raw;
    let has = |flag| raw.flags & flag != 0;
    let (start, length, collecting) = (address, size, has(flag::COLLECTING));
    let block = Block { address, size, caller, sample };
    // A block that malloc maps while it is not probed is counted as that mapping, which has the caller's stack.
    let is_block = matches!(raw.kind, kind::MAPPED | kind::REMAPPED) && !has(flag::INACCESSIBLE);
    let role = match origin.python_arena_bytes {
        _ if origin.other_allocator => SiteRole::Reserve,
        _ if has(flag::IN_ALLOCATOR) || (origin.malloc && !is_block) => SiteRole::Allocator,
        Some(arena_bytes) if raw.kind == kind::MAPPED && size == arena_bytes => SiteRole::PythonObjects,
        _ => SiteRole::Program,
    };
    let cause = Cause { role, sample, unprobed_malloc: origin.malloc && role == SiteRole::Program };
    Some(match raw.kind {
        kind::ALLOCATED => Event::Allocated(block),
        kind::FREEING => Event::Freeing { address, collecting },
        kind::REALLOCATING => Event::Reallocating { call, address },
        kind::REALLOCATED if has(flag::FAILED) => Event::Reallocated { call, outcome: Outcome::Failed },
        kind::REALLOCATED if address == 0 => Event::Reallocated { call, outcome: Outcome::Gone },
        kind::REALLOCATED => Event::Reallocated { call, outcome: Outcome::Replaced(block) },
        kind::BREAK_MOVED => Event::BreakMoved { old: size, new: address, collecting, cause },
        kind::MAPPED => {
            let kind = match (has(flag::ANONYMOUS), has(flag::INACCESSIBLE), has(flag::THREAD_STACK)) {
                // From 2.42 on, glibc maps a thread's stack writable at once.
                (true, false, true) if origin.libc => MapKind::Other,
                (true, false, _) => MapKind::Anonymous,
                (true, true, false) => MapKind::Reserved,
                _ => MapKind::Other,
            };
            Event::Mapped { start, length, kind, cause }
        }
        kind::UNMAPPING => Event::Unmapping { call, start, length, collecting },
        kind::UNMAPPED => {
            Event::Unmapped { call, outcome: if has(flag::FAILED) { Outcome::Failed } else { Outcome::Gone } }
        }
        kind::REMAPPED => {
            let remap = Remap { start, length, old_range_stays: has(flag::OLD_RANGE_STAYS), cause };
            Event::Unmapped { call, outcome: Outcome::Replaced(remap) }
        }
        kind::PROTECTED => Event::Protected { start, length, accessible: !has(flag::INACCESSIBLE), cause },
        kind::RELEASED => Event::Released { start, length },
        kind::TOUCHED => Event::Faulted { address, bytes: size, copied: false, sample: sample? },
        kind::COPIED => Event::Faulted { address, bytes: size, copied: true, sample: sample? },
        _ => return device_event(raw, sample).map(|event| Event::Device(Device::from_bits(caller), event)),
    })
}

fn device_event(&Raw { kind, address, size, .. }: &Raw, sample: Option<Sample>) -> Option<DeviceEvent> {
    Some(match kind {
        kind::DEVICE_TOTALS => DeviceEvent::Totals { live_bytes: address, reserved_bytes: size },
        kind::DEVICE_ALLOCATED => DeviceEvent::Allocated { address, size, sample },
        kind::DEVICE_RETAINED => DeviceEvent::Retained(address),
        kind::DEVICE_RELEASED => DeviceEvent::Released(address),
        kind::DEVICE_EXHAUSTED => {
            DeviceEvent::Exhausted { requested_bytes: size, stack: sample.filter(|it| it.taken).map(|it| it.stack) }
        }
        kind::DEVICE_UNSEEN => DeviceEvent::Unseen,
        _ => return None,
    })
}
