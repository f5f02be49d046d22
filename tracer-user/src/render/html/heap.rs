//! An inspection of one process, as the heap map draws it.

use alloctop_core::format::bytes;
use alloctop_core::model::{Arena, Copies, Inspection, Mapped, Pins, SizeClass, Snapshot};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};

use super::stacks::{Stacks, text};

pub fn map(snapshot: &Snapshot, heap: &Inspection, stacks: &mut Stacks) -> Value {
    json!({
        // The last survey may finish after the trace has ended.
        "time": heap.time_ns.min(snapshot.time_ns),
        "arenas": Value::from_iter(heap.arenas.iter().map(arena)),
        "pinsBySize": Value::from_iter(heap.pins_by_size.iter().map(|(class, it)| pins(sizes(*class), it))),
        "pinsByStack": Value::from_iter(heap.pins_by_stack.iter().map(|(stack, it)| pins(stacks.add(*stack), it))),
        "mapped": Value::from_iter(heap.mapped.iter().map(|it| mapped(it, stacks))),
        "copies": Value::from_iter(heap.copies.iter().map(|it| copies(snapshot, it, stacks))),
    })
}

fn arena(arena: &Arena) -> Value {
    json!({
        "main": arena.main,
        "bytes": arena.bytes,
        "inUse": arena.in_use,
        "residentFree": arena.resident_free,
        "pinned": arena.pinned,
        "cells": BASE64_STANDARD.encode(arena.cell_bytes()),
    })
}

fn sizes(class: SizeClass) -> String {
    let (smallest, largest) = (bytes(class.smallest()), bytes(class.0));
    if class.smallest() == class.0 { largest } else { format!("{smallest} to {largest}") }
}

fn pins(of: impl Serialize, pins: &Pins) -> Value {
    json!({"of": of, "blocks": pins.blocks, "bytes": pins.bytes, "pinned": pins.pinned})
}

fn mapped(mapped: &Mapped, stacks: &mut Stacks) -> Value {
    json!({
        "name": text(&mapped.name),
        "sharedMemory": mapped.shared_memory,
        "count": mapped.count,
        "bytes": mapped.bytes,
        "resident": mapped.resident,
        "stack": mapped.stack.map(|stack| stacks.add(stack)),
    })
}

fn copies(snapshot: &Snapshot, copies: &Copies, stacks: &mut Stacks) -> Value {
    let (pid, stack) = (snapshot.processes[copies.original].info.pid, copies.stack.map(|stack| stacks.add(stack)));
    json!({"originalPid": pid, "blocks": copies.blocks, "bytes": copies.bytes, "stack": stack})
}
