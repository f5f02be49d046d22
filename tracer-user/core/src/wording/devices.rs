//! The memory of devices.

use super::units::{percent, size, speed};
use crate::analysis::devices::DeviceUse;
use crate::diagnosis::OnDevice;
use crate::format::{bytes, counted, duration, marked};
use crate::model::{Device, DeviceCounters, Exhaustion};
use crate::report::Summary;

/// Those of all nodes, each with the name of its node if there are several.
pub fn listed(summary: &Summary) -> impl Iterator<Item = (Option<&str>, &DeviceUse)> {
    summary.nodes.iter().flat_map(|node| node.devices.iter().map(|it| (summary.is_merged.then_some(&*node.name), it)))
}

/// `cuda:0 of pid 7: 3.20 GiB in use, 4.10 GiB at most, 5.00 GiB reserved`.
pub fn amounts(node: Option<&str>, DeviceUse { pid, counters, is_partial, .. }: &DeviceUse) -> String {
    let &DeviceCounters { device, live_bytes, reserved_bytes, peak_live_bytes, exact, .. } = counters;
    let [live, peak, reserved, idle] =
        [live_bytes, peak_live_bytes, reserved_bytes, reserved_bytes.saturating_sub(live_bytes)]
            .map(|size| marked(bytes(size), exact));
    let kept = match device {
        Device::OPENCL if reserved_bytes == live_bytes => String::new(),
        Device::OPENCL => format!(", {idle} more held by pools"),
        _ => format!(", {reserved} reserved"),
    };
    let (on, since) = (
        node.map(|name| format!(" on {name}")).unwrap_or_default(),
        if *is_partial { " (older buffers not counted)" } else { "" },
    );
    format!("{device} of pid {pid}{on}: {live} in use, {peak} at most{kept}{since}")
}

/// `whom` and `at` are as [`super::findings`] makes them.
pub(super) fn claim(device: Device, claim: &OnDevice, (all, rate): (f64, Option<f64>), whom: &str, at: &str) -> String {
    let (all, rate) = (size(all), rate.map(speed));
    match (claim, rate) {
        (&OnDevice::Exhausted(Exhaustion { requested_bytes, live_bytes, reserved_bytes, time_ns, .. }), _) => {
            let [asked, live, reserved] = [requested_bytes, live_bytes, reserved_bytes].map(bytes);
            let when = duration(time_ns);
            format!(
                "{device} ran out of memory after {when} in {whom}{at}, which asked for {asked} while {live} was in use and {reserved} reserved."
            )
        }
        (OnDevice::Leak { is_spread }, rate) => {
            let others = if *is_spread { " and other lines" } else { "" };
            format!("Live memory on {device} grows by ~{} in {whom}{at}{others}.", rate.unwrap_or_default())
        }
        (OnDevice::Garbage, Some(rate)) => {
            format!("Garbage piles up on {device} by ~{rate} in {whom}{at}, and waits for Python's cyclic collector.")
        }
        (OnDevice::Garbage, None) => {
            format!("~{all} on {device} is garbage that waits for Python's cyclic collector in {whom}.")
        }
        (OnDevice::Cache, rate) => {
            let (cache, growing) = (
                if device == Device::OPENCL { "Pools keep" } else { "PyTorch's cache keeps" },
                rate.map(|it| format!(", growing by ~{it}")),
            );
            format!(
                "{cache} {all} more on {device} than {whom} has ever had in use at once{}.",
                growing.unwrap_or_default()
            )
        }
    }
}

pub(super) fn evidence(counters: &DeviceCounters) -> String {
    let [live, peak, reserved] = [counters.live_bytes, counters.peak_live_bytes, counters.reserved_bytes];
    let idle = reserved.saturating_sub(live);
    let keeper = if counters.device == Device::OPENCL { "held by pools" } else { "free in PyTorch's cache" };
    let errors = counters.exhaustion.map(|it| format!(" It has had {}.", counted(it.count, "out-of-memory error")));
    let [live, peak, reserved, share] =
        [bytes(live), bytes(peak), bytes(reserved), percent(idle as f64 / reserved.max(1) as f64)];
    format!(
        "Of {reserved} that it has there, {live} is in use and {share} is {keeper}. The most in use was {peak}.{}",
        errors.unwrap_or_default()
    )
}
