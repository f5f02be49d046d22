//! Turns sections back into updates, and lets none through that `Snapshot::apply` could not take.

use std::sync::Arc;

use super::container::Result;
use super::deltas::Deltas;
use super::limits::{self, Allowance};
use super::wire::{In, known, section};
use super::{Fault, Step, graphs, inspections};
use crate::model::{
    Allocator, Ending, Exit, Frame, GraphSummary, Id, Inspection, Location, LocationId, Mapping, Module, Notice, Point,
    Process, ProcessCounters, ProcessId, ProcessInfo, RankVariables, Site, SiteCounters, SiteId, StackId, StackNode,
    Targets, TraceInfo,
};

/// About as many as a process's history keeps.
const POINTS_KEPT: u32 = 1024;
/// Charged for each frame of each site, since a view walks them all.
const SHOWN_FRAME_BYTES: usize = 16;

#[derive(Default)]
pub struct Decoder {
    pub allowance: Allowance,
    time_ns: u64,
    lost_events: u64,
    names: Vec<Arc<str>>,
    modules: usize,
    /// For each location, the most frames that it has had.
    widths: Vec<u16>,
    /// For each stack, its node and its depth.
    stacks: Vec<(StackNode, u32)>,
    /// For each process, how often it has had figures.
    points: Vec<u32>,
    /// For each site, its stack.
    sites: Vec<StackId>,
    process_counters: Deltas<ProcessCounters>,
    site_counters: Deltas<SiteCounters>,
}

impl Decoder {
    /// Takes one step off the front of a block.
    pub fn step(&mut self, block: &mut In) -> Result<Step> {
        if block.number::<u64>()? != section::TIME {
            return Err(Fault::Corrupt("a step does not begin with its time"));
        }
        let mut time = block.record()?;
        let mut step = Step::default();
        step.update.time_ns = time.change(&mut self.time_ns)?;
        step.update.lost_events = time.change(&mut self.lost_events)?;
        let mut last_kind = section::TIME;
        while !block.is_empty() && { *block }.number::<u64>()? != section::TIME {
            let kind = block.number()?;
            if kind <= section::SITE_FIGURES && kind <= std::mem::replace(&mut last_kind, kind) {
                return Err(Fault::Corrupt("sections are out of order"));
            }
            self.section(kind, block.record()?, &mut step)?;
        }
        Ok(step)
    }

    /// Names may come long after their stacks, so only at the end is it known how many frames the sites show.
    pub fn check_shown_frames(&self) -> Result<()> {
        let mut frames: Vec<usize> = Vec::with_capacity(self.stacks.len());
        for (node, _) in &self.stacks {
            let own = usize::from(self.widths[node.location.index()].max(1));
            frames.push(own + node.caller.map_or(0, |caller| frames[caller.index()]));
        }
        let shown: usize = self.sites.iter().map(|stack| frames[stack.index()]).sum();
        self.allowance.check(shown.saturating_mul(SHOWN_FRAME_BYTES))
    }

    fn section(&mut self, kind: u64, mut input: In, step: &mut Step) -> Result<()> {
        let update = &mut step.update;
        match kind {
            section::TRACE => update.trace = Some(read_trace(&mut input)?),
            section::MODULES => update.modules = self.rows(input, Self::module)?,
            section::LOCATIONS => update.locations = self.rows(input, Self::location)?,
            section::NAMES => update.names = self.rows(input, Self::late_name)?,
            section::STACKS => update.stacks = self.rows(input, Self::stack)?,
            section::PROCESSES => update.processes = self.rows(input, Self::process)?,
            section::MAPPINGS => update.mappings = self.rows(input, Self::mapping)?,
            section::PROCESS_FIGURES => update.process_counters = self.passing_rows(input, Self::process_counters)?,
            section::SITES => update.sites = self.rows(input, Self::site)?,
            section::NOTICES => update.notices = self.rows(input, |_, input, _| read_notice(input))?,
            section::ENDING => update.ending = Some(read_ending(&mut input)?),
            section::SITE_FIGURES => {
                update.site_counters = self.passing_rows(input, Self::site_counters)?;
                step.sites_current = true;
            }
            section::INSPECTIONS => update.inspections = self.rows(input, Self::inspection)?,
            section::GRAPHS => update.graphs = self.rows(input, Self::graph)?,
            section::DEVICES => {
                super::devices::read(input, &mut update.process_counters, self.stacks.len(), &mut self.allowance)?
            }
            // A later version's section.
            _ => {}
        }
        Ok(())
    }

    /// Rows that the snapshot keeps: once in the update and once there.
    fn rows<T>(&mut self, input: In, read: ReadRow<T>) -> Result<Vec<T>> {
        let rows = self.passing_rows(input, read)?;
        self.allowance.spend(2 * size_of_val(&*rows))?;
        Ok(rows)
    }

    fn passing_rows<T>(&mut self, mut input: In, read: ReadRow<T>) -> Result<Vec<T>> {
        let (mut rows, mut last) = (Vec::new(), 0);
        while !input.is_empty() {
            self.allowance.check(2 * size_of_val(&*rows))?;
            rows.push(read(self, &mut input, &mut last)?);
        }
        Ok(rows)
    }

    fn module(&mut self, input: &mut In, _: &mut u64) -> Result<Module> {
        let mut row = input.record()?;
        self.modules += 1;
        let (path, build_id) = (row.text(limits::NAME_BYTES)?, row.record()?.0);
        if build_id.len() > limits::NAME_BYTES {
            return Err(Fault::TooLarge("a build id is too long"));
        }
        Ok(Module { path: path.into(), build_id: build_id.into(), interpreter: row.flag()? })
    }

    fn location(&mut self, input: &mut In, _: &mut u64) -> Result<Location> {
        let module = input.optional()?.map(|module| known(module.into(), self.modules)).transpose()?;
        let (offset, frames) = (input.number()?, self.frames(input)?);
        self.widths.push(frames.len() as u16);
        Ok(Location { module, offset, frames })
    }

    fn late_name(&mut self, input: &mut In, last: &mut u64) -> Result<(LocationId, Vec<Frame>)> {
        let location: LocationId = known(input.change(last)?, self.widths.len())?;
        let frames = self.frames(input)?;
        let width = &mut self.widths[location.index()];
        *width = (frames.len() as u16).max(*width);
        Ok((location, frames))
    }

    fn frames(&mut self, input: &mut In) -> Result<Vec<Frame>> {
        let count: usize = input.number()?;
        if count > limits::FRAMES_AT_A_LOCATION {
            return Err(Fault::TooLarge("one address has more than 1,024 inlined frames"));
        }
        self.allowance.spend(2 * count * size_of::<Frame>())?;
        let mut frames = Vec::with_capacity(count);
        for _ in 0..count {
            let kind = input.coded()?;
            let function = self.name(input)?.ok_or(Fault::Corrupt("a frame has no function"))?;
            frames.push(Frame { kind, function, file: self.name(input)?, line: input.optional()? });
        }
        Ok(frames)
    }

    fn name(&mut self, input: &mut In) -> Result<Option<Arc<str>>> {
        let name = match input.number::<usize>()? {
            0 => return Ok(None),
            1 => {
                self.allowance.spend(4 * size_of::<Arc<str>>())?;
                self.names.push(input.text(limits::NAME_BYTES)?.into());
                self.names.last()
            }
            number => self.names.get(number - 2),
        };
        name.cloned().map(Some).ok_or(Fault::Corrupt("it refers to a name that is not there"))
    }

    fn stack(&mut self, input: &mut In, last: &mut u64) -> Result<StackNode> {
        let count = self.stacks.len();
        let caller: Option<StackId> = match input.number::<u64>()? {
            0 => None,
            distance => Some(known((count as u64).wrapping_sub(distance), count)?),
        };
        let node = StackNode { caller, location: known(input.change(last)?, self.widths.len())? };
        let depth = 1 + caller.map_or(0, |caller| self.stacks[caller.index()].1);
        if depth > limits::STACK_DEPTH {
            return Err(Fault::TooLarge("a stack is more than 65,536 calls deep"));
        }
        self.allowance.spend(size_of_val(&(node, depth)))?;
        self.stacks.push((node, depth));
        Ok(node)
    }

    fn process(&mut self, input: &mut In, _: &mut u64) -> Result<(ProcessId, ProcessInfo)> {
        let mut row = input.record()?;
        let id: ProcessId = known(row.number()?, self.points.len() + 1)?;
        if id.index() == self.points.len() {
            self.allowance.spend(size_of::<Process>() + size_of::<ProcessCounters>())?;
            self.points.push(0);
        }
        let info = ProcessInfo {
            pid: row.number()?,
            ppid: row.number()?,
            parent: row.optional()?.map(|parent| known(parent.into(), id.index())).transpose()?,
            name: row.text(limits::NAME_BYTES)?.into(),
            command: row.text(limits::TEXT_BYTES)?.into(),
            started_ns: row.number()?,
            exit: row.flag()?.then(|| read_exit(&mut row)).transpose()?,
            allocators: read_allocators(&mut row)?,
            rank_variables: read_rank_variables(&mut row)?,
        };
        Ok((id, info))
    }

    fn mapping(&mut self, input: &mut In, _: &mut u64) -> Result<(ProcessId, Mapping)> {
        let process = known(input.number()?, self.points.len())?;
        let (time_ns, module) = (input.number()?, known(input.number()?, self.modules)?);
        let [start, end, file_offset] = input.numbers()?;
        Ok((process, Mapping { time_ns, module, start, end, file_offset }))
    }

    fn process_counters(&mut self, input: &mut In, last: &mut u64) -> Result<(ProcessId, ProcessCounters)> {
        let id: ProcessId = known(input.change(last)?, self.points.len())?;
        if self.points[id.index()] < POINTS_KEPT {
            self.points[id.index()] += 1;
            self.allowance.spend(size_of::<Point>())?;
        }
        Ok((id, self.process_counters.read(input, id.index())?))
    }

    fn inspection(&mut self, input: &mut In, _: &mut u64) -> Result<(ProcessId, Inspection)> {
        inspections::read(input, self.points.len(), self.stacks.len(), &mut self.allowance)
    }

    fn graph(&mut self, input: &mut In, _: &mut u64) -> Result<(ProcessId, GraphSummary)> {
        graphs::read(input, self.points.len(), self.stacks.len(), &mut self.allowance)
    }

    fn site(&mut self, input: &mut In, last: &mut u64) -> Result<Site> {
        let (process, kind, role) = (known(input.number()?, self.points.len())?, input.coded()?, input.coded()?);
        let stack = known(input.change(last)?, self.stacks.len())?;
        self.allowance.spend(2 * size_of::<SiteCounters>())?;
        self.sites.push(stack);
        Ok(Site { process, kind, role, stack })
    }

    fn site_counters(&mut self, input: &mut In, last: &mut u64) -> Result<(SiteId, SiteCounters)> {
        let id: SiteId = known(input.change(last)?, self.sites.len())?;
        Ok((id, self.site_counters.read(input, id.index())?))
    }
}

/// The number is the last id that the section gave as a change.
type ReadRow<T> = fn(&mut Decoder, &mut In, &mut u64) -> Result<T>;

fn read_trace(input: &mut In) -> Result<TraceInfo> {
    Ok(TraceInfo {
        started_unix_ns: input.number()?,
        host: input.text(limits::TEXT_BYTES)?.into(),
        kernel: input.text(limits::TEXT_BYTES)?.into(),
        mode: input.coded()?,
        targets: if input.is_empty() { Targets::Trees } else { read_targets(input)? },
    })
}

fn read_targets(input: &mut In) -> Result<Targets> {
    Ok(match (input.number::<u64>()?, input.text(limits::TEXT_BYTES)?) {
        (1, path) => Targets::Cgroup(path.into()),
        (2, _) => Targets::Everyone,
        _ => Targets::Trees,
    })
}

/// The first recordings end the record before them.
fn read_allocators(row: &mut In) -> Result<Vec<Allocator>> {
    let count: usize = if row.is_empty() { 0 } else { row.number()? };
    let mut names = Vec::new();
    for index in 0..count {
        let name = row.text(limits::ALLOCATOR_NAME_BYTES)?;
        names.extend((index < limits::ALLOCATORS).then(|| Allocator::from_name(name)));
    }
    Ok(names)
}

/// Earlier recordings end the record before them.
fn read_rank_variables(row: &mut In) -> Result<RankVariables> {
    if row.is_empty() {
        return Ok(RankVariables::default());
    }
    Ok(RankVariables { rank: row.optional()?, local_rank: row.optional()?, slurm_procid: row.optional()? })
}

fn read_exit(input: &mut In) -> Result<Exit> {
    Ok(Exit { time_ns: input.number()?, status: input.optional()?.map(u32::cast_signed), oom_killed: input.flag()? })
}

fn read_notice(input: &mut In) -> Result<Notice> {
    let mut row = input.record()?;
    Ok(Notice { time_ns: row.number()?, text: row.text(limits::TEXT_BYTES)?.into() })
}

fn read_ending(input: &mut In) -> Result<Ending> {
    match (input.number::<u64>()?, input.number::<u32>()?) {
        (0, _) => Ok(Ending::AllExited),
        (1, _) => Ok(Ending::DurationReached),
        (2, signal) => Ok(Ending::Signal(signal.cast_signed())),
        (3, _) => Ok(Ending::Quit),
        (4, _) => Ok(Ending::RangeEnded),
        _ => Err(Fault::Corrupt("it names an ending that this version does not know")),
    }
}
