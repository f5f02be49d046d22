//! The `bpf` system calls that aya cannot make, or only with the whole `Ebpf` at hand.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::generated::{PERF_FLAG_FD_CLOEXEC, bpf_attach_type, bpf_attr, bpf_cmd, perf_event_attr};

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

/// The same without a cookie, on any kernel. The program runs for as long as the event is open.
pub fn set_program(program: BorrowedFd, event: OwnedFd) -> io::Result<OwnedFd> {
    const SET_BPF: libc::Ioctl = libc::_IOW::<u32>(b'$' as u32, 8);
    // SAFETY: this request takes no pointer.
    nix::Error::result(unsafe { libc::ioctl(event.as_raw_fd(), SET_BPF, program.as_raw_fd()) })?;
    Ok(event)
}

/// It counts nothing and is never enabled: that it exists is what sets its probe. `name` is for a kprobe.
pub fn open_perf_event(kind: u32, config: u64, name: Option<&CStr>, thread: Option<u32>) -> io::Result<OwnedFd> {
    // SAFETY: it is plain integers, and the kernel wants unused ones zero.
    let mut attributes: perf_event_attr = unsafe { std::mem::zeroed() };
    (attributes.type_, attributes.size, attributes.config) = (kind, size_of::<perf_event_attr>() as u32, config);
    attributes.__bindgen_anon_3.config1 = name.map_or(0, |name| name.as_ptr() as u64);
    attributes.set_disabled(1);
    let (pid, cpu) = thread.map_or((-1, 0), |thread| (thread as i32, -1));
    // SAFETY: the pointers are to `attributes`, which holds its own size, and to a live C string.
    let result = unsafe { libc::syscall(libc::SYS_perf_event_open, &attributes, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC) };
    // SAFETY: the call returns a new descriptor, which nothing else owns.
    unsafe { new_descriptor(result) }
}

#[cfg(target_arch = "aarch64")]
pub fn attach_kprobe(program: BorrowedFd, function: &CStr) -> io::Result<OwnedFd> {
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/kprobe/type")?;
    set_program(program, open_perf_event(kind.trim().parse().map_err(io::Error::other)?, 0, Some(function), None)?)
}

pub fn attach_tracepoint(program: BorrowedFd, tracepoint: &CStr) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    attributes.raw_tracepoint.name = tracepoint.as_ptr() as u64;
    attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    // SAFETY: the one pointer is to a live C string.
    unsafe { create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &attributes) }
}

/// Reading the result runs the iterator's program, on every task or from Linux 6.1 on one.
pub fn open_iterator(program: BorrowedFd, thread: Option<u32>) -> io::Result<OwnedFd> {
    // The kernel's `bpf_iter_link_info`.
    let (mut attributes, task) = (no_attributes(), [thread.unwrap_or(0), 0, 0, 0]);
    if thread.is_some() {
        attributes.link_create.__bindgen_anon_3.__bindgen_anon_1.iter_info = task.as_ptr() as u64;
        attributes.link_create.__bindgen_anon_3.__bindgen_anon_1.iter_info_len = size_of_val(&task) as u32;
    }
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
    // SAFETY: the one pointer is to `task`, with its length.
    let link = unsafe { create(bpf_cmd::BPF_LINK_CREATE, &attributes) }?;
    let mut attributes = no_attributes();
    attributes.iter_create.link_fd = link.as_raw_fd() as u32;
    // SAFETY: there is no pointer among these.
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
unsafe fn new_descriptor(result: i64) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches that nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(nix::Error::result(result)? as i32) })
}
