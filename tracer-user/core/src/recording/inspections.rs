//! Inspections, written and read.

use super::container::Result;
use super::limits::{self, Allowance};
use super::wire::{In, Out, known};
use crate::model::{
    Allocator, Arena, Cell, Copies, Heap, HeapFigures, Id, Inspection, Mapped, Pins, ProcessId, SizeClass, StackId,
};

pub fn write(out: &mut Out, (process, inspection): &(ProcessId, Inspection)) {
    let Inspection { time_ns, arenas, pins_by_size, pins_by_stack, mapped, copies, abandoned, heaps } = inspection;
    let write_pins =
        |out: &mut Out, key, &Pins { blocks, bytes, pinned }: &Pins| out.numbers([key, blocks, bytes, pinned]);
    out.record(|out| {
        out.numbers([process.0.into(), *time_ns]);
        out.list(arenas, |out, arena @ Arena { main, bytes, in_use, resident_free, pinned, hole_bytes, cells: _ }| {
            out.numbers([(*main).into(), *bytes, *in_use, *resident_free, *pinned, *hole_bytes]);
            out.bytes(&arena.cell_bytes());
        });
        out.list(pins_by_size, |out, (class, pins)| write_pins(out, class.0, pins));
        out.list(pins_by_stack, |out, (stack, pins)| write_pins(out, stack.0.into(), pins));
        out.list(mapped, write_mapped);
        out.list(copies, |out, &Copies { original, blocks, bytes, samples, matches, stack, original_stack }| {
            out.numbers([original.0.into(), blocks, bytes, samples, matches]);
            [stack, original_stack].into_iter().for_each(|stack| out.optional(stack.map(|stack| stack.0)));
        });
        out.list(abandoned.as_slice(), write_mapped);
        out.list(heaps, |out, Heap { allocator, owner, prefix, figures }| {
            [allocator.name(), owner.as_deref().unwrap_or_default(), prefix].into_iter().for_each(|it| out.name(it));
            out.numbers(figures.iter().flat_map(|it| [it.in_use, it.resident_free, it.fragmented]));
        });
    });
}

fn write_mapped(out: &mut Out, Mapped { shared_memory, name, count, bytes, resident, stack }: &Mapped) {
    out.number(*shared_memory);
    out.name(name);
    out.numbers([*count, *bytes, *resident]);
    out.optional(stack.map(|stack| stack.0));
}

/// `processes` and `stacks` say how many of each are known.
pub fn read(
    input: &mut In,
    processes: usize,
    stacks: usize,
    allowance: &mut Allowance,
) -> Result<(ProcessId, Inspection)> {
    let mut row = input.record()?;
    let process: ProcessId = known(row.number()?, processes)?;
    let stack = |row: &mut In| row.optional()?.map(|stack| known::<StackId>(stack.into(), stacks)).transpose();
    let mapped = |row: &mut In, _: &mut Allowance| {
        let (shared_memory, name) = (row.flag()?, row.text(limits::NAME_BYTES)?.into());
        let [count, bytes, resident] = row.numbers()?;
        Ok(Mapped { shared_memory, name, count, bytes, resident, stack: stack(row)? })
    };
    let inspection = Inspection {
        time_ns: row.number()?,
        arenas: row.list(allowance, |row, _| read_arena(row))?,
        pins_by_size: row.list(allowance, |row, _| Ok((SizeClass(row.number()?), read_pins(row)?)))?,
        pins_by_stack: row.list(allowance, |row, _| Ok((known(row.number()?, stacks)?, read_pins(row)?)))?,
        mapped: row.list(allowance, mapped)?,
        copies: row.list(allowance, |row, _| {
            let original = known(row.number()?, process.index())?;
            let [blocks, bytes, samples, matches] = row.numbers()?;
            Ok(Copies { original, blocks, bytes, samples, matches, stack: stack(row)?, original_stack: stack(row)? })
        })?,
        abandoned: if row.is_empty() { None } else { row.list(allowance, mapped)?.pop() },
        heaps: if row.is_empty() { Vec::new() } else { row.list(allowance, |row, _| read_heap(row))? },
    };
    Ok((process, inspection))
}

fn read_heap(row: &mut In) -> Result<Heap> {
    let mut name = || row.text(limits::NAME_BYTES);
    let (allocator, owner, prefix) = (Allocator::from_name(name()?), name()?, name()?.into());
    let figures = (!row.is_empty()).then(|| row.numbers()).transpose()?;
    let figures = figures.map(|[in_use, resident_free, fragmented]| HeapFigures { in_use, resident_free, fragmented });
    Ok(Heap { allocator, owner: (!owner.is_empty()).then(|| owner.into()), prefix, figures })
}

fn read_arena(row: &mut In) -> Result<Arena> {
    let cell = |&[in_use, resident_free, pins]: &[u8; 3]| Cell { in_use, resident_free, pins };
    let (main, [bytes, in_use, resident_free, pinned, hole_bytes]) = (row.flag()?, row.numbers()?);
    let cells = row.record()?.0.as_chunks().0.iter().map(cell).collect();
    Ok(Arena { main, bytes, in_use, resident_free, pinned, hole_bytes, cells })
}

fn read_pins(row: &mut In) -> Result<Pins> {
    Ok(Pins { blocks: row.number()?, bytes: row.number()?, pinned: row.number()? })
}
