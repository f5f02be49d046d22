//! Records a live trace without ever making it wait for the disk.

mod writer;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use alloctop_core::model::Update;
use anyhow::{Result, anyhow};
use itertools::concat;
use nix::sys::signal::SigSet;
pub use writer::Writer;

use crate::output::{name_of, unwritable};

/// Five minutes' worth. If the disk stalls for longer, further updates are merged into one.
const MAX_QUEUED: usize = 600;

pub struct Recorder {
    name: String,
    running: Option<(SyncSender<Update>, JoinHandle<()>)>,
    overflow: Option<Update>,
    failure: Arc<OnceLock<io::Error>>,
}

impl Recorder {
    /// Fails at once if the path cannot be written. An older file there stays until the first update.
    pub fn create(path: &Path) -> Result<Self> {
        let name = name_of(path);
        let writer = Writer::create(path).map_err(|error| unwritable(&name, &error))?;
        let (sender, updates) = sync_channel(MAX_QUEUED);
        let failure = Arc::new(OnceLock::new());
        let reported = Arc::clone(&failure);
        let thread = thread::Builder::new().name("recorder".into()).spawn(move || {
            if let Err(error) = write_all(writer, &updates) {
                let _ = reported.set(error);
            }
        })?;
        Ok(Self { name, running: Some((sender, thread)), overflow: None, failure })
    }

    pub fn record(&mut self, update: &Update) {
        let Some((sender, _)) = &self.running else { return };
        let update = match self.overflow.take() {
            Some(earlier) => merged(earlier, update.clone()),
            None => update.clone(),
        };
        if let Err(TrySendError::Full(update)) = sender.try_send(update) {
            self.overflow = Some(update);
        }
    }

    /// Why recording has stopped, if it has. What was written until then still opens.
    pub fn failure(&self) -> Option<String> {
        self.failure.get().map(|error| format!("cannot write {}: {error}", self.name))
    }

    /// Waits until everything is on the disk.
    pub fn finish(mut self) -> Result<()> {
        self.stop().map_err(|_| anyhow!("recording to {} stopped at an internal error", self.name))?;
        match self.failure.get() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(unwritable(&format!("the rest of {}", self.name), error))
            }
            _ => Ok(()),
        }
    }

    fn stop(&mut self) -> thread::Result<()> {
        let Some((sender, thread)) = self.running.take() else { return Ok(()) };
        if let Some(update) = self.overflow.take() {
            let _ = sender.send(update);
        }
        drop(sender);
        thread.join()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

fn write_all(mut writer: Writer, updates: &Receiver<Update>) -> io::Result<()> {
    // Signals are the main thread's business, and SIGXFSZ at a file size limit would end the whole trace.
    SigSet::all().thread_block()?;
    updates.iter().try_for_each(|update| writer.append(&update))?;
    writer.finish()
}

/// One update with the effect of both.
fn merged(earlier: Update, later: Update) -> Update {
    fn latest<K: Ord, V>(earlier: Vec<(K, V)>, later: Vec<(K, V)>) -> Vec<(K, V)> {
        let mut rows = BTreeMap::new();
        rows.extend(earlier.into_iter().chain(later));
        rows.into_iter().collect()
    }
    Update {
        trace: later.trace.or(earlier.trace),
        time_ns: later.time_ns,
        lost_events: later.lost_events,
        modules: concat([earlier.modules, later.modules]),
        locations: concat([earlier.locations, later.locations]),
        names: concat([earlier.names, later.names]),
        stacks: concat([earlier.stacks, later.stacks]),
        processes: latest(earlier.processes, later.processes),
        mappings: concat([earlier.mappings, later.mappings]),
        process_counters: latest(earlier.process_counters, later.process_counters),
        inspections: concat([earlier.inspections, later.inspections]),
        graphs: concat([earlier.graphs, later.graphs]),
        sites: concat([earlier.sites, later.sites]),
        site_counters: latest(earlier.site_counters, later.site_counters),
        notices: concat([earlier.notices, later.notices]),
        ending: later.ending.or(earlier.ending),
    }
}
