//! What each process has on each device. Two processes' `cuda:0` need not be one GPU, so nothing is summed.

use std::cmp::Reverse;

use super::members::evenly;
use super::series::Figure;
use super::teardown;
use crate::model::{Device, DeviceCounters, Process, ProcessCounters, Snapshot};

const MAX_LISTED: usize = 64;
const MOMENTS: usize = 40;

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceUse {
    pub pid: u32,
    /// Before the process began to exit.
    pub counters: DeviceCounters,
    /// Buffers that are older than the trace are missing.
    pub is_partial: bool,
    /// Its live bytes at even moments of the trace.
    pub history: Vec<Option<u64>>,
}

pub fn figure(device: Device, of: impl Fn(&DeviceCounters) -> Option<u64> + Copy) -> impl Figure {
    move |counters: &ProcessCounters| of(counters.device(device)?)
}

pub fn is_partial(process: &Process, device: Device) -> bool {
    device == Device::OPENCL && process.info.started_ns == 0
}

/// Those of running processes first, and among each the largest.
pub fn uses(snapshot: &Snapshot) -> Vec<DeviceUse> {
    let mut all: Vec<_> =
        snapshot.processes.rows().iter().flat_map(|it| it.counters.devices.iter().map(move |on| (it, on))).collect();
    all.sort_by_key(|(process, on)| (!process.is_running(), Reverse(on.reserved_bytes.max(on.peak_live_bytes))));
    let describe = |(process, last): (&Process, &DeviceCounters)| {
        let at = |time_ns| process.history.at(time_ns)?.counters.device(last.device).copied();
        let at_work = process.info.exit.and_then(|_| at(teardown::life_before(process)?.end));
        let live = |time_ns| {
            at(time_ns).filter(|_| process.runs_at(time_ns)).map(|it| it.lowest_bytes.unwrap_or(it.live_bytes))
        };
        DeviceUse {
            pid: process.info.pid,
            counters: DeviceCounters {
                peak_live_bytes: last.peak_live_bytes,
                exact: last.exact,
                ..at_work.unwrap_or(*last)
            },
            is_partial: is_partial(process, last.device),
            history: evenly(0, snapshot.time_ns, MOMENTS).into_iter().map(live).collect(),
        }
    };
    all.into_iter().take(MAX_LISTED).map(describe).collect()
}
