//! What has been worked out about each file's addresses. All processes share it.

use std::ops::Range;
use std::sync::Arc;

use alloctop_core::model::{LocationId, Module, ModuleId, Table};
use foldhash::HashMap;

use super::rules::Tables;
use super::unwind::Place;
use crate::arch;
use crate::capture::binary::Binary;

#[derive(Default)]
pub struct Modules {
    ids: HashMap<usize, ModuleId>,
    known: Table<ModuleId, Known>,
    published: usize,
}

struct Known {
    tables: Tables,
    places: HashMap<u64, Place>,
    /// Python's evaluation loop, where the interpreter leaves no other sign of it on the stack.
    evaluation_loop: Vec<Range<u64>>,
}

impl Modules {
    pub fn id_of(&mut self, binary: &Arc<Binary>) -> ModuleId {
        *self.ids.entry(Arc::as_ptr(binary) as usize).or_insert_with(|| {
            let mut tables = Tables::new(binary.clone());
            let evaluation_loop = evaluation_loop(binary, &mut tables).unwrap_or_default();
            self.known.push(Known { tables, places: HashMap::default(), evaluation_loop })
        })
    }

    pub fn binary(&self, module: ModuleId) -> &Binary {
        self.known[module].tables.binary()
    }

    /// `locate` is called for an address that is new, with its offset in the file.
    #[inline]
    pub fn place(
        &mut self,
        module: ModuleId,
        address: u64,
        locate: impl FnOnce(&Arc<Binary>, u64) -> LocationId,
    ) -> Place {
        let Known { tables, places, evaluation_loop } = &mut self.known[module];
        let place = places.entry(address).or_insert_with(|| Place {
            location: locate(tables.binary(), tables.binary().image.file_offset(address).unwrap_or(address)),
            module: Some(module),
            rule: tables.rule(address),
            evaluates_python: evaluation_loop.iter().any(|part| part.contains(&address)),
            in_malloc: tables.binary().allocators.as_ref().is_some_and(|it| it.glibc_code.contains(&address)),
        });
        place.clone()
    }

    pub fn take_new(&mut self, new: &mut Vec<Module>) {
        new.extend(self.known.rows()[self.published..].iter().map(|known| {
            let Binary { path, build_id, interpreter, .. } = &**known.tables.binary();
            Module { path: path.clone(), build_id: build_id.clone(), interpreter: interpreter.is_some() }
        }));
        self.published = self.known.len();
    }
}

/// For 3.9. A stripped file has no name for the loop's cold part; it is the function into whose middle the loop jumps.
fn evaluation_loop(binary: &Binary, tables: &mut Tables) -> Option<Vec<Range<u64>>> {
    const LONGEST_LOOP: usize = 1 << 20;
    let interpreter = binary.interpreter.as_ref().filter(|it| it.layout.as_ref().is_ok_and(|it| it.minor == 9))?;
    let hot = interpreter.evaluation_loop.clone()?;
    let jumps = arch::jumps_out_of(binary.image.get(hot.clone()).filter(|code| code.len() <= LONGEST_LOOP)?, hot.start);
    let cold = jumps.into_iter().find_map(|target| tables.function(target).filter(|function| function.start != target));
    Some([hot].into_iter().chain(cold).collect())
}
