//! What has been worked out about each file's addresses. All processes share it.

use std::ops::Range;
use std::sync::Arc;

use alloctop_core::model::{LocationId, Module, ModuleId, Table};
use foldhash::HashMap;

use super::rules::{Rule, rule_at};
use super::unwind::AddressInfo;
use crate::binary::Binary;
use crate::elf::FrameEntries;

#[derive(Default)]
pub struct Modules {
    ids: HashMap<usize, ModuleId>,
    known: Table<ModuleId, Known>,
    published: usize,
}

struct Known {
    binary: Arc<Binary>,
    entries: FrameEntries,
    addresses: HashMap<u64, AddressInfo>,
    /// Python's evaluation loop, where the interpreter leaves no other sign of it on the stack.
    evaluation_loop: Vec<Range<u64>>,
}

impl Modules {
    pub fn id_of(&mut self, binary: &Arc<Binary>) -> ModuleId {
        *self.ids.entry(Arc::as_ptr(binary) as usize).or_insert_with(|| {
            let (entries, addresses) = Default::default();
            let evaluation_loop =
                binary.interpreter.as_ref().and_then(|it| it.evaluation_loop(&binary.image)).unwrap_or_default();
            self.known.push(Known { binary: binary.clone(), entries, addresses, evaluation_loop })
        })
    }

    pub fn binary(&self, module: ModuleId) -> &Arc<Binary> {
        &self.known[module].binary
    }

    /// `locate` is called for an address that is new, with its offset in the file.
    #[inline]
    pub fn info(
        &mut self,
        module: ModuleId,
        address: u64,
        locate: impl FnOnce(&Arc<Binary>, u64) -> LocationId,
    ) -> AddressInfo {
        let Known { binary, entries, addresses, evaluation_loop } = &mut self.known[module];
        let info = addresses.entry(address).or_insert_with(|| AddressInfo {
            location: locate(binary, binary.image.file_offset(address).unwrap_or(address)),
            module: Some(module),
            rule: rule_at(&binary.image, entries, address).unwrap_or(Rule::Missing),
            evaluates_python: evaluation_loop.iter().any(|part| part.contains(&address)),
            in_malloc: binary.allocators.as_ref().is_some_and(|it| it.glibc_code.contains(&address)),
            maps_for_allocator: binary.heaps.mappers.iter().any(|code| code.contains(&address)),
        });
        info.clone()
    }

    pub fn take_new(&mut self, new: &mut Vec<Module>) {
        new.extend(self.known.rows()[self.published..].iter().map(|known| {
            let Binary { image, interpreter, .. } = &*known.binary;
            Module { path: image.path.clone(), build_id: image.build_id.clone(), interpreter: interpreter.is_some() }
        }));
        self.published = self.known.len();
    }
}
