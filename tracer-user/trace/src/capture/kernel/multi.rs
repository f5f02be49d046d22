//! Multi-uprobe links, which set all of a process's probes in one call, and the other links that aya cannot make.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type};

/// The object, prepared to use the maps that aya has created.
pub struct Loader {
    object: Object,
    btf: OwnedFd,
}

impl Loader {
    pub fn new(ebpf: &Ebpf) -> Result<Self> {
        let mut object = Object::parse(alloctop_ebpf::object())?;
        let btf_features = aya::features().btf().context("the kernel loads no BTF")?;
        let btf = object.fixup_and_sanitize_btf(btf_features)?.context("the object has no BTF")?.to_bytes();
        let mut attributes = no_attributes();
        attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
        attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
        // SAFETY: the one pointer is to `btf`, with its length.
        let btf = unsafe { create(bpf_cmd::BPF_BTF_LOAD, &attributes) }?;

        let shapes = std::mem::take(&mut object.maps);
        let maps = shapes.iter().map(|(name, shape)| Some((name.as_str(), descriptor(ebpf.map(name)?)?, shape)));
        let maps = maps.collect::<Option<Vec<_>>>().context("a map is missing, or of an unexpected type")?.into_iter();
        let text = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(maps, &text)?;
        object.relocate_calls(&text)?;
        object.sanitize_functions(aya::features());
        Ok(Self { object, btf })
    }

    pub fn load(&self, name: &str) -> Result<OwnedFd> {
        let program = self.object.programs.get(name).context("no such program")?;
        let function = self.object.functions.get(&program.function_key()).context("no such function")?;
        let functions = function.func_info.func_info_bytes();
        let mut attributes = no_attributes();
        // SAFETY: every member of the union is plain integers.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        load.insns = function.instructions.as_ptr() as u64;
        load.insn_cnt = function.instructions.len() as u32;
        load.license = program.license.as_ptr() as u64;
        load.prog_btf_fd = self.btf.as_raw_fd() as u32;
        load.func_info = functions.as_ptr() as u64;
        load.func_info_cnt = function.func_info.len() as u32;
        load.func_info_rec_size = function.func_info_rec_size as u32;
        for (to, from) in load.prog_name.iter_mut().zip(name.bytes().take(15)) {
            *to = from as _;
        }
        // SAFETY: each pointer is to a live buffer, with its length.
        Ok(unsafe { create(bpf_cmd::BPF_PROG_LOAD, &attributes) }?)
    }
}

/// Sets probes at `(file offset, cookie)` in one process, or in all if `pid` is 0.
pub fn attach(program: BorrowedFd, file: &Path, probes: &[(u64, u64)], pid: u32) -> io::Result<OwnedFd> {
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

/// Attaches a raw tracepoint's program without the `Ebpf` that aya would need to be lent.
pub fn attach_tracepoint(program: BorrowedFd, tracepoint: &std::ffi::CStr) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    attributes.raw_tracepoint.name = tracepoint.as_ptr() as u64;
    attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    // SAFETY: the one pointer is to a live C string.
    unsafe { create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &attributes) }
}

fn descriptor(map: &Map) -> Option<i32> {
    match map {
        Map::Array(data)
        | Map::PerCpuArray(data)
        | Map::ArrayOfMaps(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::RingBuf(data) => Some(data.fd().as_fd().as_raw_fd()),
        _ => None,
    }
}

fn no_attributes() -> bpf_attr {
    // SAFETY: it is a union of plain integers, and the kernel wants unused ones zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Every pointer in `attributes` must be valid for the length that goes with it.
unsafe fn create(command: bpf_cmd, attributes: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the pointers.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<bpf_attr>()) };
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: these commands return a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}
