//! A live trace: runs the collector, the stacks, the surveys and the ledger on their threads, and hands out updates.

mod abandoned;
mod aggregator;
mod collector;
mod drift;
mod follower;
mod graphs;
mod inspector;
mod monitor;
mod settings;
mod surveys;
mod translate;

use std::sync::{Arc, OnceLock};

use aggregator::Aggregator;
use alloctop_core::model::{Control, Ending, Update};
use anyhow::Result;
use collector::{Collector, Command, Delivery, Mailbox};
pub use settings::{Settings, Target};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::os::clock::now_ns;
use crate::os::pace;
pub use crate::os::privileges::is_privileged;

const UPDATE_EVERY_NS: u64 = 500_000_000;

pub struct Session {
    updates: UnboundedReceiver<Update>,
    /// Why tracing is to end, and when that was asked.
    stop: Arc<OnceLock<(Ending, u64)>>,
    commands: Mailbox<Command>,
}

impl Session {
    /// Returns once the probes are in place. A held process has been released by then, and is never reaped here.
    pub fn start(target: Target, settings: &Settings) -> Result<Self> {
        let collector = Collector::start(target, settings)?;
        let mut aggregator = Aggregator::new(collector.started_ns, collector.targets.clone(), settings)?;
        let (sender, updates) = unbounded_channel();
        let session = Self { updates, stop: Arc::default(), commands: collector.commands.clone() };
        let stop = session.stop.clone();
        std::thread::Builder::new().name("aggregate".into()).spawn(move || {
            let ending = run(&collector, &mut aggregator, &sender, &stop);
            pace::end();
            // The probes go while the last surveys and names are awaited. The channel closes only when they are gone.
            std::thread::scope(|scope| {
                let _ = std::thread::Builder::new().name("detach".into()).spawn_scoped(scope, || drop(collector));
                if ending.is_some() {
                    let _ = sender.send(aggregator.publish(ending));
                }
            });
        })?;
        Ok(session)
    }

    /// The first update comes at once and the others twice a second. The last has an `ending`; `None` follows it,
    /// once the probes are gone, and comes without it only if tracing failed.
    pub async fn next(&mut self) -> Option<Update> {
        self.updates.recv().await
    }

    /// An update tells when the mode has changed.
    pub fn change_mode(&self, request: Control) {
        self.commands.send(Command::ChangeMode(request));
    }

    /// Asks for the last update. Tracing also ends by itself when the last traced process exits.
    pub fn stop(&self, ending: Ending) {
        let _ = self.stop.set((ending, now_ns()));
    }
}

/// Returns how the trace has ended, with its last update still to be sent; `None` if it failed.
fn run(
    collector: &Collector,
    aggregator: &mut Aggregator,
    updates: &UnboundedSender<Update>,
    stop: &OnceLock<(Ending, u64)>,
) -> Option<Ending> {
    let (mut due_ns, mut last_ns) = (0, None);
    while let Some(Delivery { batch, expects_members }) = collector.next() {
        aggregator.apply_lifecycle_events(collector.lifecycle_events());
        aggregator.fold(&batch);
        let time_ns = batch.complete_until_ns;
        // Everything that happened before the request is counted, and one more round brings the audit's findings.
        if last_ns.is_none() && stop.get().is_some_and(|&(_, asked_ns)| asked_ns <= time_ns) {
            let _ = collector.audit().recv();
            last_ns = Some(now_ns());
        }
        let ending = match stop.get() {
            _ if aggregator.all_exited() && !expects_members => Some(Ending::AllExited),
            Some(&(ending, _)) if last_ns.is_some_and(|last_ns| last_ns <= time_ns) => Some(ending),
            _ => None,
        };
        if ending.is_none() && time_ns < due_ns {
            continue;
        }
        if ending == Some(Ending::AllExited) {
            // No batch will follow to bring what it finds.
            let _ = collector.audit().recv();
            aggregator.apply_lifecycle_events(collector.lifecycle_events());
        }
        if ending.is_some() {
            return ending;
        }
        updates.send(aggregator.publish(None)).ok()?;
        collector.audit();
        due_ns = time_ns + UPDATE_EVERY_NS;
    }
    None
}
