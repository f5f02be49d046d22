//! Folds a recording, or a stretch of it, into a snapshot.

use std::io::{self, BufReader, Read};
use std::path::Path;

use alloctop_core::model::{Notice, Snapshot, Update};
use alloctop_core::recording::Reader;
use alloctop_core::recording::filter::ProcessFilter;
use alloctop_core::recording::range::{Cutter, TimeRange};
use anyhow::Result;

use super::open::{Input, Progress, name_of};

pub struct Loaded {
    pub snapshot: Snapshot,
    /// Why the recording stops before its trace did. The snapshot has it as a notice too.
    pub shortfall: Option<String>,
    /// The snapshot's times at which its sites were up to date. A busy run stores them less often than its processes.
    pub sites_stored_ns: Vec<u64>,
}

/// Is shown each update once the snapshot has taken it in, with the time in the trace from which its times count.
pub type Observer<'a> = &'a mut dyn FnMut(&Snapshot, &Update, u64) -> io::Result<()>;

/// `-` is stdin. A long read shows its progress if stderr is a terminal.
pub fn load(path: &Path, time_range: TimeRange, observe: Observer) -> Result<Loaded> {
    let name = name_of(path);
    let file = match Input::open(path)? {
        Input::Stream(stream) => return read(BufReader::new(stream), &name, time_range, observe),
        Input::File(file) => file,
    };
    let mut progress = Progress::new("reading", file.metadata()?.len())?;
    read(BufReader::new(progress.bar.wrap_read(file)), &name, time_range, &mut |snapshot, update, start_ns| {
        progress.advance(0);
        observe(snapshot, update, start_ns)
    })
}

pub fn read(input: impl Read, name: &str, time_range: TimeRange, observe: Observer) -> Result<Loaded> {
    read_part(input, name, ProcessFilter::default(), time_range, observe)
}

pub fn read_part(
    input: impl Read,
    name: &str,
    mut filter: ProcessFilter,
    time_range: TimeRange,
    observe: Observer,
) -> Result<Loaded> {
    let mut reader = Reader::new(input).map_err(|fault| fault.explain(name, None))?;
    let mut cutter = (time_range != TimeRange::default()).then(|| Cutter::new(time_range));
    let mut snapshot = Snapshot::default();
    let mut sites_stored_ns = Vec::new();
    let mut take = |update: &Update, start_ns, sites_current: bool| {
        sites_stored_ns.extend(sites_current.then_some(update.time_ns));
        snapshot.apply(update);
        observe(&snapshot, update, start_ns)
    };
    let mut shortfall = None;
    while !cutter.as_ref().is_some_and(Cutter::is_done) {
        let Some(mut step) = reader.step().map_err(|fault| fault.explain(name, reader.time_ns()))? else {
            shortfall = reader.shortfall();
            break;
        };
        filter.apply(&mut step.update);
        match &mut cutter {
            Some(cutter) => {
                let updates = cutter.take(&step.update, step.sites_current);
                updates.iter().try_for_each(|update| take(update, cutter.start_ns(), step.sites_current))?;
            }
            None => take(&step.update, 0, step.sites_current)?,
        }
    }
    reader.check_size().map_err(|fault| fault.explain(name, None))?;
    if let Some(cutter) = cutter {
        let start_ns = cutter.start_ns();
        take(&cutter.finish()?, start_ns, false)?;
    }
    snapshot.notices.extend(shortfall.clone().map(|text| Notice { time_ns: snapshot.time_ns, text }));
    Ok(Loaded { snapshot, shortfall, sites_stored_ns })
}
