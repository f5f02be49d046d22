//! Summaries of object graphs, written and read.

use super::container::Result;
use super::limits::{self, Allowance};
use super::wire::{In, Out, known};
use crate::model::{Cycle, Device, GraphSummary, Holder, Lost, Origin, ProcessId, TypeTotal, Uses};

pub fn write(out: &mut Out, (process, graph): &(ProcessId, GraphSummary)) {
    let GraphSummary {
        time_ns,
        is_sampled,
        bytes,
        private_bytes,
        holders,
        floor,
        types,
        lost,
        cycles,
        device,
        pooled_bytes,
    } = graph;
    out.record(|out| {
        out.numbers([process.0.into(), *time_ns, (*is_sampled).into(), *bytes, *private_bytes, *floor]);
        out.list(holders, write_holder);
        out.list(types, write_type);
        out.list(lost.as_slice(), |out, Lost { age_ns, bytes, is_python, contents, origins }| {
            out.numbers([*age_ns, *bytes, (*is_python).into()]);
            out.list(contents, write_type);
            out.list(origins, write_origin);
        });
        out.number(cycles.is_some());
        out.list(
            cycles.as_deref().unwrap_or_default(),
            |out, Cycle { path, type_name, count, bytes, device_bytes }| {
                [path, type_name].into_iter().for_each(|name| out.name(name));
                out.numbers([*count, *bytes, *device_bytes]);
            },
        );
        out.optional(device.map(|it| it.bits().into()));
        out.number(*pooled_bytes);
    });
}

fn write_holder(out: &mut Out, holder: &Holder) {
    let Holder {
        path,
        parent,
        type_name,
        count,
        length,
        capacity,
        bytes,
        counted_bytes,
        private_bytes,
        shared_bytes,
        shared_with,
        device_bytes,
        viewed_bytes,
        has_autograd,
        is_local,
        is_estimate,
        contents,
        uses,
        origins,
    } = holder;
    [path, type_name].into_iter().for_each(|name| out.name(name));
    out.optional(parent.map(|index| index as u32));
    out.numbers([*count, *bytes, *counted_bytes, *private_bytes, *shared_bytes, *device_bytes]);
    out.numbers([length, viewed_bytes].map(|number| number.map_or(0, |it| it.saturating_add(1))));
    out.numbers([*has_autograd, *is_local, *is_estimate].map(u64::from));
    out.list(shared_with, |out, path| out.name(path));
    out.list(contents, write_type);
    out.list(uses.as_slice(), |out, Uses { name, lines }| {
        out.name(name);
        out.list(lines, |out, (file, line)| {
            out.name(file);
            out.number(*line);
        });
    });
    out.list(origins, write_origin);
    capacity.iter().for_each(|&capacity| out.number(capacity));
}

fn write_type(out: &mut Out, TypeTotal { name, count, bytes }: &TypeTotal) {
    out.name(name);
    out.numbers([*count, *bytes]);
}

fn write_origin(out: &mut Out, &Origin { stack, samples, all_samples, bytes }: &Origin) {
    out.numbers([stack.0.into(), samples, all_samples, bytes]);
}

/// `processes` and `stacks` say how many of each are known.
pub fn read(
    input: &mut In,
    processes: usize,
    stacks: usize,
    allowance: &mut Allowance,
) -> Result<(ProcessId, GraphSummary)> {
    let mut row = input.record()?;
    let (process, time_ns, is_sampled) = (known(row.number()?, processes)?, row.number()?, row.flag()?);
    let [bytes, private_bytes, floor] = row.numbers()?;
    let holders = row.list(allowance, |row, allowance| read_holder(row, stacks, allowance))?;
    if holders.len() > limits::HOLDERS {
        return Err(super::Fault::TooLarge("a process has more than 4,096 holders"));
    }
    if holders.iter().enumerate().any(|(index, holder)| holder.parent >= Some(index)) {
        return Err(super::Fault::Corrupt("a holder lies inside a later one"));
    }
    let types = row.list(allowance, read_type)?;
    let mut lost = row.list(allowance, |row, allowance| {
        Ok(Lost {
            age_ns: row.number()?,
            bytes: row.number()?,
            is_python: row.flag()?,
            contents: row.list(allowance, read_type)?,
            origins: row.list(allowance, |row, _| read_origin(row, stacks))?,
        })
    })?;
    let has_cycles = row.flag()?;
    let cycles = row.list(allowance, |row, _| {
        let (path, type_name, [count, bytes]) = (name(row)?, name(row)?, row.numbers()?);
        Ok(Cycle { path, type_name, count, bytes, device_bytes: if row.is_empty() { 0 } else { row.number()? } })
    })?;
    let (device, pooled_bytes) = if row.is_empty() { (None, 0) } else { (row.optional()?, row.number()?) };
    let device = device.map(|bits| Device::from_bits(bits as u16));
    let (lost, cycles) = (lost.pop(), has_cycles.then_some(cycles));
    Ok((
        process,
        GraphSummary {
            time_ns,
            is_sampled,
            bytes,
            private_bytes,
            holders,
            floor,
            types,
            lost,
            cycles,
            device,
            pooled_bytes,
        },
    ))
}

fn read_holder(row: &mut In, stacks: usize, allowance: &mut Allowance) -> Result<Holder> {
    let (path, type_name, parent) = (name(row)?, name(row)?, row.optional()?.map(|index| index as usize));
    let [count, bytes, counted_bytes, private_bytes, shared_bytes, device_bytes] = row.numbers()?;
    let [length, viewed_bytes] = row.numbers()?.map(|number| number.checked_sub(1));
    let read_uses = |row: &mut In, allowance: &mut Allowance| {
        Ok(Uses { name: name(row)?, lines: row.list(allowance, |row, _| Ok((name(row)?, row.number()?)))? })
    };
    Ok(Holder {
        path,
        parent,
        type_name,
        count,
        length,
        bytes,
        counted_bytes,
        private_bytes,
        shared_bytes,
        device_bytes,
        viewed_bytes,
        has_autograd: row.flag()?,
        is_local: row.flag()?,
        is_estimate: row.flag()?,
        shared_with: row.list(allowance, |row, _| name(row))?,
        contents: row.list(allowance, read_type)?,
        uses: row.list(allowance, read_uses)?.pop(),
        origins: row.list(allowance, |row, _| read_origin(row, stacks))?,
        capacity: (!row.is_empty()).then(|| row.number()).transpose()?,
    })
}

fn read_type(row: &mut In, _: &mut Allowance) -> Result<TypeTotal> {
    Ok(TypeTotal { name: name(row)?, count: row.number()?, bytes: row.number()? })
}

fn read_origin(row: &mut In, stacks: usize) -> Result<Origin> {
    let stack = known(row.number()?, stacks)?;
    let [samples, all_samples, bytes] = row.numbers()?;
    Ok(Origin { stack, samples, all_samples, bytes })
}

fn name(row: &mut In) -> Result<String> {
    Ok(row.text(limits::NAME_BYTES)?.into())
}
