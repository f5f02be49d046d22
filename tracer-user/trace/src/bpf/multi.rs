//! Loads programs for multi-uprobe links, which aya cannot do.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};

use super::sys::{create, no_attributes};

/// The object, prepared to use the maps that aya has created.
pub struct Loader {
    object: Object,
    btf: OwnedFd,
}

impl Loader {
    pub fn new(ebpf: &Ebpf) -> Result<Self> {
        let mut object = Object::parse(alloctop_ebpf::arch::object())?;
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
