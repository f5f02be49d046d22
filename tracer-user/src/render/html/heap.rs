//! An inspection of one process, as the heap map draws it.

use alloctop_core::format::bytes;
use alloctop_core::model::{self, Inspection, Snapshot};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::stacks::{Stack, Stacks, text};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Map {
    time: u64,
    arenas: Vec<Arena>,
    pins_by_size: Vec<Pins<String>>,
    pins_by_stack: Vec<Pins<Stack>>,
    mapped: Vec<Mapped>,
    copies: Vec<Copies>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Arena {
    main: bool,
    bytes: u64,
    in_use: u64,
    resident_free: u64,
    pinned: u64,
    /// Three bytes a cell, in base64: in use, free and resident, pins.
    cells: String,
}

#[derive(Serialize)]
struct Pins<Of> {
    of: Of,
    blocks: u64,
    bytes: u64,
    pinned: u64,
}

impl<Of> Pins<Of> {
    fn new(of: Of, &model::Pins { blocks, bytes, pinned }: &model::Pins) -> Self {
        Self { of, blocks, bytes, pinned }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Mapped {
    name: String,
    shared_memory: bool,
    count: u64,
    bytes: u64,
    resident: u64,
    stack: Option<Stack>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Copies {
    original_pid: u32,
    blocks: u64,
    bytes: u64,
    stack: Option<Stack>,
}

impl Map {
    pub fn new(snapshot: &Snapshot, inspection: &Inspection, stacks: &mut Stacks) -> Self {
        let arenas = inspection.arenas.iter().map(|arena| {
            let &model::Arena { main, bytes, in_use, resident_free, pinned, .. } = arena;
            let cells: Vec<_> = arena.cells.iter().flat_map(|it| [it.in_use, it.resident_free, it.pins]).collect();
            Arena { main, bytes, in_use, resident_free, pinned, cells: BASE64_STANDARD.encode(cells) }
        });
        let by_size = inspection.pins_by_size.iter().map(|(class, pins)| match class.smallest() == class.0 {
            true => Pins::new(bytes(class.0), pins),
            false => Pins::new(format!("{} to {}", bytes(class.smallest()), bytes(class.0)), pins),
        });
        let by_stack = inspection.pins_by_stack.iter().map(|(stack, pins)| Pins::new(stacks.add(*stack), pins));
        let pins_by_stack = by_stack.collect();
        let mapped = inspection.mapped.iter().map(|mapped| {
            let &model::Mapped { shared_memory, count, bytes, resident, stack, .. } = mapped;
            let stack = stack.map(|stack| stacks.add(stack));
            Mapped { name: text(&mapped.name), shared_memory, count, bytes, resident, stack }
        });
        let mapped = mapped.collect();
        let copies = inspection.copies.iter().map(|copies| Copies {
            original_pid: snapshot.processes[copies.original].info.pid,
            blocks: copies.blocks,
            bytes: copies.bytes,
            stack: copies.stack.map(|stack| stacks.add(stack)),
        });
        Self {
            time: inspection.time_ns,
            arenas: arenas.collect(),
            pins_by_size: by_size.collect(),
            pins_by_stack,
            mapped,
            copies: copies.collect(),
        }
    }
}
