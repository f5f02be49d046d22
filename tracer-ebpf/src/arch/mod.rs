//! What both sides need to know of the processor.

#[cfg_attr(any(target_arch = "aarch64", bpf_target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(any(target_arch = "x86_64", bpf_target_arch = "x86_64"), path = "x86_64.rs")]
mod own;
pub use own::*;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "bpf")))]
compile_error!("alloctop supports only x86-64 and AArch64");

/// The programs in `src/programs`, as `cargo xtask ebpf` built them.
#[cfg(not(target_arch = "bpf"))]
pub fn object() -> &'static [u8] {
    #[repr(C, align(8))]
    struct Aligned<Bytes: ?Sized>(Bytes);

    #[cfg(target_arch = "aarch64")]
    static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../../object/aarch64.o"));
    #[cfg(target_arch = "x86_64")]
    static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../../object/x86_64.o"));
    &OBJECT.0
}
