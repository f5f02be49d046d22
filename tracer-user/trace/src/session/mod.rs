//! A live trace: runs capture, stacks and the ledger on threads of their own, and hands out their updates.

mod aggregator;
mod drift;
mod inspector;
mod surveys;
mod translate;
mod watcher;

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};

use aggregator::Aggregator;
use anyhow::Result;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::capture::{Capture, now_ns};
pub use crate::capture::{Settings, Target, is_privileged};
use alloctop_core::model::{Ending, Mode, Steering, Update};

const UPDATE_EVERY_NS: u64 = 500_000_000;

pub struct Session {
    updates: UnboundedReceiver<Update>,
    /// Why tracing is to end, and when that was asked.
    stop: Arc<OnceLock<(Ending, u64)>>,
    steerings: Sender<Steering>,
}

impl Session {
    /// Returns once the probes are in place. A held process has been released by then, and is never reaped here.
    pub fn start(target: Target, settings: &Settings) -> Result<Self> {
        let capture = Capture::start(target, settings)?;
        let mut aggregator = Aggregator::new(capture.started_ns, capture.reach.clone(), settings)?;
        let (sender, updates) = unbounded_channel();
        let (steerings, asked) = channel();
        let session = Self { updates, stop: Arc::default(), steerings };
        let stop = session.stop.clone();
        std::thread::Builder::new().name("aggregate".into()).spawn(move || {
            let ending = run(&capture, &mut aggregator, &sender, &stop, &asked);
            // The probes go while the last surveys and names are awaited. The channel closes only when they are gone.
            std::thread::scope(|scope| {
                let _ = std::thread::Builder::new().name("detach".into()).spawn_scoped(scope, || drop(capture));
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

    pub fn set_mode(&self, mode: Mode) {
        self.steer(Steering::Mode(mode));
    }

    /// An update tells when the mode has changed.
    pub fn steer(&self, steering: Steering) {
        let _ = self.steerings.send(steering);
    }

    /// Asks for the last update. Tracing also ends by itself when the last traced process exits.
    pub fn stop(&self, ending: Ending) {
        let _ = self.stop.set((ending, now_ns()));
    }
}

/// Returns how the trace has ended, with its last update still to be sent; `None` if it failed.
fn run(
    capture: &Capture,
    aggregator: &mut Aggregator,
    updates: &UnboundedSender<Update>,
    stop: &OnceLock<(Ending, u64)>,
    steerings: &Receiver<Steering>,
) -> Option<Ending> {
    let (mut due_ns, mut last_ns) = (0, None);
    while let Some((news, batch)) = capture.next() {
        steerings.try_iter().for_each(|steering| capture.steer(steering));
        aggregator.hear(news);
        aggregator.fold(&batch);
        let time_ns = batch.complete_until_ns;
        // Everything that happened before the request is counted, and one more round brings the audit's news.
        if last_ns.is_none() && stop.get().is_some_and(|&(_, asked_ns)| asked_ns <= time_ns) {
            capture.audit();
            last_ns = Some(now_ns());
        }
        let ending = match stop.get() {
            _ if aggregator.all_exited() && !capture.expects_members() => Some(Ending::AllExited),
            Some(&(ending, _)) if last_ns.is_some_and(|last_ns| last_ns <= time_ns) => Some(ending),
            _ => None,
        };
        if ending.is_none() && time_ns < due_ns {
            continue;
        }
        if ending == Some(Ending::AllExited) {
            aggregator.hear(capture.last_audit());
        }
        if ending.is_some() {
            return ending;
        }
        updates.send(aggregator.publish(None)).ok()?;
        capture.audit();
        due_ns = time_ns + UPDATE_EVERY_NS;
    }
    None
}
