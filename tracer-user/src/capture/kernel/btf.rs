//! The kernel's description of its own types, from which the programs get their field offsets.

use alloctop_ebpf::kernel::KernelOffsets;
use anyhow::Result;
use aya::{Btf, Endianness};
use btfparse::{ErrorKind, Offset, Readable, TypeInformation};

use crate::error::problem;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

struct Bytes<'a>(&'a [u8]);

impl Readable for Bytes<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let bytes = self.0.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or_else(|| btfparse::Error::new(ErrorKind::EOF, "the BTF ends early"))?);
        Ok(())
    }
}

pub fn read() -> Result<(Btf, KernelOffsets)> {
    let unusable = |why: String| {
        problem(
            format!("this kernel gives no usable BTF type information at {PATH}: {why}"),
            "Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as current distributions' are. In a container, mount /sys.",
        )
    };
    let bytes = std::fs::read(PATH).map_err(|error| unusable(error.to_string()))?;
    let (btf, offsets) = std::thread::scope(|scope| {
        let offsets = scope.spawn(|| offsets(&bytes));
        (Btf::parse(&bytes, Endianness::default()), offsets.join().unwrap_or_else(|_| Err("it is malformed".into())))
    });
    Ok((btf.map_err(|error| unusable(error.to_string()))?, offsets.map_err(unusable)?))
}

fn offsets(bytes: &[u8]) -> Result<KernelOffsets, String> {
    let types = TypeInformation::new(&Bytes(bytes)).map_err(|error| error.message().to_owned())?;
    KernelOffsets::look_up(|structure, member| {
        // Functions and variables can share a structure's name.
        let named = types.get().iter().filter_map(|(id, kind)| match kind {
            btfparse::TypeVariant::Struct(found) if found.name().as_deref() == Some(structure) => Some(*id),
            _ => None,
        });
        named
            .filter_map(|id| types.offset_of(id, member).ok())
            .find_map(|(_, offset)| if let Offset::ByteOffset(bytes) = offset { Some(bytes) } else { None })
            .ok_or_else(|| format!("it has no {structure}.{member} (uprobes need CONFIG_UPROBE_EVENTS=y)"))
    })
}
