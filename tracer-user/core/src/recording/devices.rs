//! The devices of a step's process counters, written and read.

use super::Fault;
use super::container::Result;
use super::limits::Allowance;
use super::wire::{In, Out, known};
use crate::model::{Device, DeviceCounters, Exhaustion, ProcessCounters, ProcessId};

/// Each row has the index of its counters among the step's.
pub fn write(out: &mut Out, (row, counters): &(usize, &ProcessCounters)) {
    out.number(*row as u64);
    out.list(&counters.devices, |out, it| {
        let DeviceCounters { device, live_bytes, reserved_bytes, peak_live_bytes, lowest_bytes, exact, exhaustion } =
            *it;
        out.numbers([device.bits().into(), live_bytes, reserved_bytes, peak_live_bytes, exact.into()]);
        out.list(lowest_bytes.as_slice(), |out, &bytes| out.number(bytes));
        out.list(
            exhaustion.as_slice(),
            |out, &Exhaustion { time_ns, count, requested_bytes, live_bytes, reserved_bytes, stack }| {
                out.numbers([time_ns, count, requested_bytes, live_bytes, reserved_bytes]);
                out.optional(stack.map(|stack| stack.0));
            },
        );
    });
}

/// `stacks` says how many are known.
pub fn read(
    mut input: In,
    rows: &mut [(ProcessId, ProcessCounters)],
    stacks: usize,
    allowance: &mut Allowance,
) -> Result<()> {
    /// Each point of a process's history has a copy of them.
    const MAX_DEVICES: usize = 64;
    let exhaustion = |row: &mut In, _: &mut Allowance| {
        let [time_ns, count, requested_bytes, live_bytes, reserved_bytes] = row.numbers()?;
        let stack = row.optional()?.map(|stack| known(stack.into(), stacks)).transpose()?;
        Ok(Exhaustion { time_ns, count, requested_bytes, live_bytes, reserved_bytes, stack })
    };
    while !input.is_empty() {
        let counters =
            rows.get_mut(input.number::<usize>()?).ok_or(Fault::Corrupt("it refers to a row that is not there"))?;
        counters.1.devices = input.list(allowance, |row, allowance| {
            let (device, [live_bytes, reserved_bytes, peak_live_bytes]) =
                (Device::from_bits(row.number()?), row.numbers()?);
            let (exact, lowest_bytes) = (row.flag()?, row.list(allowance, |row, _| row.number())?.pop());
            let exhaustion = row.list(allowance, exhaustion)?.pop();
            Ok(DeviceCounters { device, live_bytes, reserved_bytes, peak_live_bytes, lowest_bytes, exact, exhaustion })
        })?;
        if counters.1.devices.len() > MAX_DEVICES {
            return Err(Fault::TooLarge("a process has too many devices"));
        }
    }
    Ok(())
}
