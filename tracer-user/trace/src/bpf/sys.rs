//! The `bpf` system calls that aya cannot make, or only with the whole `Ebpf` at hand.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd};

/// One multi-uprobe link. Sets probes at `(file offset, cookie)` in one process, or in all if `pid` is 0.
pub fn attach_uprobes(program: BorrowedFd, file: &Path, probes: &[(u64, u64)], pid: u32) -> io::Result<OwnedFd> {
    let path = CString::new(file.as_os_str().as_bytes())?;
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().copied().unzip();
    let mut attributes = no_attributes();
    // SAFETY: every member of the union is plain integers.
    let link = unsafe { &mut attributes.link_create };
    link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    link.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
    // SAFETY: as above.
    let uprobes = unsafe { &mut link.__bindgen_anon_3.uprobe_multi };
    uprobes.path = path.as_ptr() as u64;
    uprobes.offsets = offsets.as_ptr() as u64;
    uprobes.cookies = cookies.as_ptr() as u64;
    uprobes.cnt = probes.len() as u32;
    uprobes.pid = pid;
    // SAFETY: each pointer is to a live buffer, and both arrays have `cnt` items.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &attributes) }
}

/// The link keeps the perf event open.
pub fn attach_perf_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
    attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
    attributes.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    // SAFETY: there is no pointer among these.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &attributes) }
}

pub fn attach_tracepoint(program: BorrowedFd, tracepoint: &std::ffi::CStr) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    attributes.raw_tracepoint.name = tracepoint.as_ptr() as u64;
    attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    // SAFETY: the one pointer is to a live C string.
    unsafe { create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &attributes) }
}

/// Reading the result runs the iterator's program.
pub fn open_iterator(program: BorrowedFd) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
    // SAFETY: there is no pointer among these.
    let link = unsafe { create(bpf_cmd::BPF_LINK_CREATE, &attributes) }?;
    let mut attributes = no_attributes();
    attributes.iter_create.link_fd = link.as_raw_fd() as u32;
    // SAFETY: as above.
    unsafe { create(bpf_cmd::BPF_ITER_CREATE, &attributes) }
}

pub fn no_attributes() -> bpf_attr {
    // SAFETY: it is a union of plain integers, and the kernel wants unused ones zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Every pointer in `attributes` must be valid for the length that goes with it.
pub unsafe fn create(command: bpf_cmd, attributes: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the pointers.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<bpf_attr>()) };
    // SAFETY: these commands return a new descriptor, which nothing else owns.
    unsafe { new_descriptor(result) }
}

/// # Safety
/// `result` must be that of the last system call, and one that returns a new descriptor.
pub unsafe fn new_descriptor(result: i64) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches that nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(nix::Error::result(result)? as i32) })
}
