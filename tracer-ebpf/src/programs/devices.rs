//! The probes on the calls that take a device's memory and give it back.

use alloctop_ebpf::arch::Registers;
use alloctop_ebpf::event::{Event, OPENCL, kind};
use alloctop_ebpf::probe::{Probe, signature};
use alloctop_ebpf::state::{Process, tuning};
use aya_ebpf::EbpfContext;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use bytemuck::Zeroable;

use crate::arch::Convention;
use crate::bpf::read_user;
use crate::maps::{current_process, current_thread, probe_of, tuned};
use crate::{report, sampling};

/// Of those that one call of `clEnqueueSVMFree` is given.
const MAX_FREED: u64 = 16;
/// Between a call's entry and its return, a caller's stack pointer moves by no more.
const MAX_STACK_MOVE: u64 = 256;

/// A call of OpenCL's whose result has not been seen yet.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Creation {
    /// 0 if there is none.
    bytes: u64,
    stack: u64,
}

#[uprobe]
fn device_probe(context: ProbeContext) -> u32 {
    // SAFETY: a uprobe's context is the thread's `pt_regs`.
    let registers = unsafe { &*context.as_ptr().cast() };
    probe_of(&context).and_then(|probe| hit(registers, probe));
    0
}

#[inline(always)]
fn hit(registers: &Registers, probe: &Probe) -> Option<()> {
    let process = current_process()?;
    process.device_hits += if probe.stepped == 0 { 1 } else { 1 + tuned(tuning::HITS_IN_A_STEP) };
    let (address, size) = (registers.read(probe.block), registers.read(probe.size));
    let mut event = Event { caller: OPENCL, ..report::event(process, kind::DEVICE_RELEASED, address, size) };
    match probe.signature {
        signature::REPORT | signature::REPORT_FAILURE => {
            event.caller = registers.read(probe.device) as u16;
            // The host's own tensors are reported while PyTorch's profiler runs.
            (event.caller as u8 != 0).then_some(())?;
            let (live, reserved) = (registers.read(probe.count), registers.read(probe.reserved));
            report::send(process, &Event { kind: kind::DEVICE_TOTALS, address: live, size: reserved, ..event });
            if probe.signature == signature::REPORT_FAILURE {
                (event.kind, event.weight) = (kind::DEVICE_EXHAUSTED, 1);
            } else if size as i64 >= 0 {
                event.kind = kind::DEVICE_ALLOCATED;
            }
        }
        signature::CREATE => {
            let creation = Creation { bytes: size, stack: registers.stack() };
            let earlier = core::mem::replace(&mut current_thread()?.creation, creation);
            event.kind = (earlier.bytes != 0).then_some(kind::DEVICE_UNSEEN)?;
        }
        signature::CREATED => {
            let creation = core::mem::replace(&mut current_thread()?.creation, Creation::zeroed());
            (creation.bytes != 0 && address != 0 && registers.stack().abs_diff(creation.stack) <= MAX_STACK_MOVE)
                .then_some(())?;
            (event.kind, event.size) = (kind::DEVICE_ALLOCATED, creation.bytes);
        }
        signature::RETAIN => event.kind = kind::DEVICE_RETAINED,
        signature::RELEASE_MANY => return release_many(process, event, registers.read(probe.count) as u32 as u64),
        _ => {}
    }
    if event.kind == kind::DEVICE_ALLOCATED {
        event.weight = sampling::weigh_device_block(process, event.time_ns, event.size);
    }
    process.device_stack_ns += report::send_with_any_stack(process, &event);
    Some(())
}

/// The event has the address of their array.
#[inline(always)]
fn release_many(process: &mut Process, mut event: Event, count: u64) -> Option<()> {
    let array = event.address;
    for index in (0..MAX_FREED).take_while(|&index| index < count) {
        event.address = read_user(array + index * 8);
        report::send(process, &event);
    }
    event.kind = (count > MAX_FREED).then_some(kind::DEVICE_UNSEEN)?;
    report::send(process, &event);
    Some(())
}
