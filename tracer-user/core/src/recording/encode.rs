//! Turns updates into sections.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use super::deltas::Deltas;
use super::limits;
use super::wire::{Coded, Out, section};
use crate::model::{
    Ending, Frame, Id, Location, Mapping, Module, ProcessCounters, ProcessId, ProcessInfo, RankVariables, Site,
    SiteCounters, SiteId, StackNode, Targets, TraceInfo, Update,
};

#[derive(Default)]
pub struct Encoder {
    time_ns: u64,
    lost_events: u64,
    stacks: u32,
    names: HashMap<Arc<str>, u64>,
    processes: Deltas<ProcessCounters>,
}

impl Encoder {
    /// All of a step but its site figures, which [`site_counters`] adds at whatever pace the caller chooses.
    pub fn step(&mut self, update: &Update) -> Out {
        // No `..` here: a new member must not go unrecorded.
        let Update {
            trace,
            time_ns,
            lost_events,
            modules,
            locations,
            names,
            stacks,
            processes,
            mappings,
            process_counters,
            inspections,
            graphs,
            sites,
            site_counters: _,
            notices,
            ending,
        } = update;
        let mut out = Out::default();
        out.section(section::TIME, |out| {
            out.change(*time_ns, &mut self.time_ns);
            out.change(*lost_events, &mut self.lost_events);
        });
        out.rows(section::TRACE, trace.as_slice(), write_trace);
        out.rows(section::MODULES, modules, write_module);
        out.rows(section::LOCATIONS, locations, |out, Location { module, offset, frames }| {
            out.optional(module.map(|module| module.0));
            out.number(*offset);
            self.frames(out, frames);
        });
        out.id_rows(section::NAMES, names, |out, (location, frames), last| {
            out.change(location.0, last);
            self.frames(out, frames);
        });
        // Relative numbers make a run of calls look the same wherever it recurs, so it compresses to one match.
        out.id_rows(section::STACKS, stacks, |out, StackNode { caller, location }, last| {
            out.number(caller.map_or(0, |caller| self.stacks.wrapping_sub(caller.0)));
            out.change(location.0, last);
            self.stacks += 1;
        });
        out.rows(section::PROCESSES, processes, write_process);
        out.rows(
            section::MAPPINGS,
            mappings,
            |out, &(process, Mapping { time_ns, module, start, end, file_offset })| {
                out.numbers([process.0.into(), time_ns, module.0.into(), start, end, file_offset]);
            },
        );
        out.id_rows(section::PROCESS_FIGURES, process_counters, |out, (id, counters), last| {
            out.change(id.0, last);
            self.processes.write(out, id.index(), counters);
        });
        out.id_rows(section::SITES, sites, |out, Site { process, kind, role, stack }, last| {
            out.numbers([process.0.into(), kind.code(), role.code()]);
            out.change(stack.0, last);
        });
        out.rows(section::NOTICES, notices, |out, notice| {
            out.record(|out| {
                out.number(notice.time_ns);
                out.text(&notice.text);
            });
        });
        out.rows(section::ENDING, ending.as_slice(), write_ending);
        out.rows(section::INSPECTIONS, inspections, super::inspections::write);
        out.rows(section::GRAPHS, graphs, super::graphs::write);
        let on_devices = process_counters.iter().map(|(_, counters)| counters).enumerate();
        out.rows(
            section::DEVICES,
            &on_devices.filter(|(_, it)| !it.devices.is_empty()).collect_vec(),
            super::devices::write,
        );
        out
    }

    fn frames(&mut self, out: &mut Out, frames: &[Frame]) {
        let frames = &frames[..frames.len().min(limits::FRAMES_AT_A_LOCATION)];
        out.number(frames.len() as u64);
        for Frame { kind, function, file, line } in frames {
            out.number(kind.code());
            self.name(out, Some(function));
            self.name(out, file.as_ref());
            out.optional(*line);
        }
    }

    /// 0 for none, 1 before a new name, and from 2 on the names in the order of their first use.
    fn name(&mut self, out: &mut Out, name: Option<&Arc<str>>) {
        let Some(name) = name else { return out.number(0_u8) };
        if let Some(&number) = self.names.get(name) {
            return out.number(number);
        }
        self.names.insert(name.clone(), self.names.len() as u64 + 2);
        out.number(1_u8);
        out.name(name);
    }
}

/// The section is written even when empty, since it also says that the sites are up to date.
pub fn site_counters(out: &mut Out, deltas: &mut Deltas<SiteCounters>, rows: &[(SiteId, SiteCounters)]) {
    let mut last = 0;
    out.section(section::SITE_FIGURES, |out| {
        for (id, counters) in rows.iter().sorted_by_key(|(id, _)| *id) {
            out.change(id.0, &mut last);
            deltas.write(out, id.index(), counters);
        }
    });
}

fn write_trace(out: &mut Out, TraceInfo { started_unix_ns, host, kernel, mode, targets }: &TraceInfo) {
    out.number(*started_unix_ns);
    out.text(host);
    out.text(kernel);
    out.number(mode.code());
    let (code, path): (u8, &str) = match targets {
        Targets::Trees => (0, ""),
        Targets::Cgroup(path) => (1, path),
        Targets::Everyone => (2, ""),
    };
    out.number(code);
    out.text(path);
}

fn write_module(out: &mut Out, Module { path, build_id, interpreter }: &Module) {
    out.record(|out| {
        out.name(path);
        out.bytes(&build_id[..build_id.len().min(limits::NAME_BYTES)]);
        out.number(*interpreter);
    });
}

fn write_process(out: &mut Out, (id, info): &(ProcessId, ProcessInfo)) {
    let ProcessInfo { pid, ppid, parent, name, command, started_ns, exit, allocators, rank_variables } = info;
    let RankVariables { rank, local_rank, slurm_procid } = *rank_variables;
    out.record(|out| {
        out.numbers([id.0, *pid, *ppid].map(u64::from));
        out.optional(parent.map(|parent| parent.0));
        out.name(name);
        out.text(command);
        out.number(*started_ns);
        out.number(exit.is_some());
        if let Some(exit) = exit {
            out.number(exit.time_ns);
            out.optional(exit.status.map(i32::cast_unsigned));
            out.number(exit.oom_killed);
        }
        out.number(allocators.len() as u64);
        allocators.iter().for_each(|allocator| out.text(allocator.name()));
        [rank, local_rank, slurm_procid].into_iter().for_each(|number| out.optional(number));
    });
}

fn write_ending(out: &mut Out, ending: &Ending) {
    let (code, signal): (u8, i32) = match ending {
        Ending::AllExited => (0, 0),
        Ending::DurationReached => (1, 0),
        Ending::Signal(signal) => (2, *signal),
        Ending::Quit => (3, 0),
        Ending::RangeEnded => (4, 0),
    };
    out.number(code);
    out.number(signal.cast_unsigned());
}
