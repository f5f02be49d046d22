//! Which events carry a stack.
//!
//! An event is taken with probability 1/n and then stands for n, which keeps every sum unbiased however n is chosen.
//! n follows the process's recent rate, so a quiet process has a stack on every call.

use alloctop_ebpf::event::LARGE;
use alloctop_ebpf::state::{Process, Rate, tuning};

use crate::maps::{RECENT_CALLS, RecentCalls, SAMPLED_APART, tuned, value};

/// Calls of one caller and size are all taken up to about half this many a second.
const RARE_CALLS: u32 = 4;

#[inline(always)]
pub fn weigh_allocation(process: &mut Process, time_ns: u64, size: u64, caller: u16) -> u32 {
    if size >= LARGE || option!(all_stacks) != 0 {
        return 1;
    }
    let second = time_ns >> 30;
    let by_rate = period(&mut process.calls, second, size, tuned(tuning::ALLOCATION_STACKS));
    let kind = (size >> 4) << 16 | u64::from(caller);
    let by_kind = recent_calls(process).map_or(by_rate, |it| period_of_kind(&mut it.on_host, second, kind));
    draw(by_rate.min(by_kind), time_ns, &process.calls)
}

/// Most tensors are large, and all come from one caller. So each size gets its part of the stacks.
#[inline(always)]
pub fn weigh_device_block(process: &mut Process, time_ns: u64, size: u64) -> u32 {
    if option!(all_stacks) != 0 {
        return 1;
    }
    let second = time_ns >> 30;
    let by_rate = period(&mut process.device_calls, second, size, tuned(tuning::ALLOCATION_STACKS));
    let by_kind = recent_calls(process).map_or(by_rate, |it| period_of_kind(&mut it.on_devices, second, size));
    draw(by_rate.min(by_kind), time_ns, &process.device_calls)
}

#[inline(always)]
pub fn weigh_system_call(process: &mut Process, time_ns: u64, size: u64) -> u32 {
    if option!(all_stacks) != 0 {
        return 1;
    }
    let period = period(&mut process.system_calls, time_ns >> 30, size, tuned(tuning::SYSTEM_CALL_STACKS));
    draw(period, time_ns, &process.system_calls)
}

#[inline(always)]
pub fn weigh_fault(process: &mut Process, time_ns: u64, size: u64) -> u32 {
    let period = period(&mut process.faults, time_ns >> 30, size, tuned(tuning::FAULT_STACKS));
    (u64::from(draw(period, time_ns, &process.faults)) * (tuned(tuning::FAULT_WEIGHT) & 0xffff)).min(u32::MAX.into())
        as u32
}

#[inline(always)]
fn recent_calls(process: &Process) -> Option<&'static mut RecentCalls> {
    value(RECENT_CALLS.get_ptr_mut(process.serial % SAMPLED_APART as u32))
}

/// The period that yields `budget` samples a second by count or by bytes, whichever favours this event.
#[inline(always)]
fn period(rate: &mut Rate, second: u64, size: u64, budget: u64) -> u64 {
    if rate.second != second {
        let (count_before, bytes_before) = if rate.second + 1 == second { (rate.count, rate.bytes) } else { (0, 0) };
        *rate = Rate { second, count: 0, bytes: 0, count_before, bytes_before };
    }
    rate.count += 1;
    rate.bytes += size;
    let by_bytes = rate.bytes.max(rate.bytes_before) / size.max(1);
    rate.count.max(rate.count_before).min(by_bytes) / budget.max(1)
}

/// Each cell holds the second of its last use in its top byte, and below that a count which halves every second.
#[inline(always)]
fn period_of_kind<const CELLS: usize>(cells: &mut [u32; CELLS], second: u64, kind: u64) -> u64 {
    const COUNT: u32 = 0xff_ffff;
    let cell = &mut cells[(kind.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CELLS.ilog2())) as usize];
    let age = (second as u8).wrapping_sub((*cell >> 24) as u8).min(24);
    let count = (((*cell & COUNT) >> age) + 1).min(COUNT);
    *cell = (second as u32) << 24 | count;
    (count / RARE_CALLS).into()
}

/// The time and the count, well stirred, are as good as the kernel's random numbers and cost no helper call.
#[inline(always)]
fn draw(period: u64, time_ns: u64, rate: &Rate) -> u32 {
    let stir = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (random, period) = (stir(stir(stir(time_ns) ^ rate.count)) >> 32, period.clamp(1, 1 << 24));
    if (random * period) >> 32 == 0 { period as u32 } else { 0 }
}
