//! What the eBPF programs and alloctop share: records, map values and the built object.
//!
//! Every type is `Pod`, so the compiler rules out hidden padding.

#![no_std]

pub mod event;
pub mod kernel;
pub mod news;
pub mod probe;
pub mod python;
pub mod state;

/// The programs in `src/programs`, as `cargo xtask ebpf` built them.
#[cfg(not(target_arch = "bpf"))]
pub fn object() -> &'static [u8] {
    #[repr(C, align(8))]
    struct Aligned<Bytes: ?Sized>(Bytes);

    static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../object/x86_64.o"));
    &OBJECT.0
}
