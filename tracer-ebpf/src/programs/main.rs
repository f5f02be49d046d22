//! alloctop's eBPF programs.
//!
//! Functions marked `no_mangle` that are not programs are global functions. The verifier checks each once, and not
//! once for every turn of the loop that calls it. They take and return only integers, and pass the rest in a
//! scratch slot.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

#[macro_use]
mod bpf;
mod allocator;
mod arch;
mod calls;
mod code;
mod devices;
mod faults;
mod lifecycle;
mod maps;
mod python;
mod report;
mod resident;
mod rings;
mod sampling;
mod scratch;
mod stack;
mod stopwatch;
mod system_calls;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
