//! Finds what a recording showed at an earlier time, by playing it again on a thread of its own.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use alloctop_core::analysis::Members;
use alloctop_core::analysis::members::evenly;
use alloctop_core::model::Snapshot;

/// A job that has exited is taken to have spent no more than this on freeing its memory.
const TEARDOWN_NS: u64 = 5_000_000_000;

/// Is shown the snapshot after each update, and may stop the playing.
pub type Listener<'a> = &'a mut dyn FnMut(&Snapshot) -> ControlFlow<()>;

pub struct Recording {
    pub whole: Snapshot,
    /// Of each update.
    pub times_ns: Vec<u64>,
    /// Those at which the figures of the sites were stored. A long recording has those less often than the rest.
    pub sites_stored_ns: Vec<u64>,
    /// Plays the same updates from the start, each time that it is called.
    pub play: Box<dyn FnMut(Listener) + Send>,
}

/// An update's number and the snapshot after it, if the file still has that.
type Found = (usize, Option<Snapshot>);

pub struct Replay {
    times_ns: Vec<u64>,
    pub sites_stored_ns: Vec<u64>,
    /// The update that the user has gone to.
    step: usize,
    wishes: Sender<usize>,
    found: Receiver<Found>,
    seeking: bool,
}

impl Replay {
    /// It starts at the end, or just before if the job exits there. Also returns the whole.
    pub fn start(recording: Recording) -> io::Result<(Self, Arc<Snapshot>)> {
        let Recording { whole, times_ns, sites_stored_ns, mut play } = recording;
        let whole = Arc::new(whole);
        let ((wishes, wished), (finding, found)) = (mpsc::channel(), mpsc::channel());
        let named = Arc::clone(&whole);
        thread::Builder::new().name("tui-replay".into()).spawn(move || serve(&mut play, &named, &wished, &finding))?;
        let mut replay =
            Self { step: times_ns.len().saturating_sub(1), times_ns, sites_stored_ns, wishes, found, seeking: false };
        if let Some(time_ns) = before_teardown(&whole) {
            replay.go_to(time_ns);
        }
        Ok((replay, whole))
    }

    pub fn time_ns(&self) -> u64 {
        self.times_ns.get(self.step).copied().unwrap_or(0)
    }

    pub fn length_ns(&self) -> u64 {
        self.times_ns.last().copied().unwrap_or(0)
    }

    /// When the sites of a moment were stored, if that was noticeably before it.
    pub fn stale_sites(&self, time_ns: u64) -> Option<u64> {
        let stored = self.sites_stored_ns.partition_point(|&stored_ns| stored_ns <= time_ns);
        let stored_ns = self.sites_stored_ns[..stored].last().copied().unwrap_or(0);
        (time_ns.saturating_sub(stored_ns) >= 1_000_000_000).then_some(stored_ns)
    }

    pub fn is_at_end(&self) -> bool {
        self.step + 1 >= self.times_ns.len()
    }

    pub fn is_seeking(&self) -> bool {
        self.seeking
    }

    /// By some hundredths of the whole, and at least to the next update.
    pub fn scrub(&mut self, hundredths: i8) {
        let distance_ns = self.length_ns() / 100 * u64::from(hundredths.unsigned_abs());
        let step = match hundredths < 0 {
            true => self.step_at(self.time_ns().saturating_sub(distance_ns)).min(self.step.saturating_sub(1)),
            false => self.step_at(self.time_ns().saturating_add(distance_ns)).max(self.step + 1),
        };
        self.go(step);
    }

    pub fn go_to(&mut self, time_ns: u64) {
        self.go(self.step_at(time_ns));
    }

    fn step_at(&self, time_ns: u64) -> usize {
        self.times_ns.partition_point(|&other| other <= time_ns).saturating_sub(1)
    }

    fn go(&mut self, step: usize) {
        self.step = step.min(self.times_ns.len().saturating_sub(1));
        self.seeking = !self.is_at_end() && self.wishes.send(self.step).is_ok();
    }

    /// The moment that was asked for, once it is found. The inner `None` says that the file no longer has it.
    pub fn take(&mut self, patience: Duration) -> Option<Option<Snapshot>> {
        let first = self.found.recv_timeout(if self.seeking { patience } else { Duration::ZERO }).ok();
        let (_, moment) = first.into_iter().chain(self.found.try_iter()).find(|(step, _)| *step == self.step)?;
        std::mem::take(&mut self.seeking).then_some(moment)
    }
}

/// The last reading at which a job that has exited still had nearly all the memory of its last seconds.
fn before_teardown(whole: &Snapshot) -> Option<u64> {
    let processes = || whole.processes.rows().iter();
    let end_ns = processes().try_fold(0, |last: u64, process| Some(last.max(process.info.exit?.time_ns)))?;
    let moments = evenly(end_ns.saturating_sub(TEARDOWN_NS), end_ns, 50);
    let sizes = Members::all(whole).sizes(&moments);
    let most = sizes.iter().flatten().max()?;
    let time_ns = moments[sizes.iter().rposition(|size| *size >= Some(most - most / 20))?];
    processes().filter_map(|process| Some(process.history.at(time_ns)?.time_ns)).max()
}

/// Going on continues the playing that is under way; only going back starts it anew.
fn serve(play: &mut dyn FnMut(Listener), whole: &Snapshot, wishes: &Receiver<usize>, found: &Sender<Found>) {
    let mut wish = wishes.recv().ok();
    while wish.is_some() {
        let (mut step, mut stopped) = (0, false);
        play(&mut |snapshot| {
            wish = wishes.try_iter().last().or(wish);
            while wish == Some(step) {
                // The file may have been overwritten, and ids must be those of the whole.
                let same_sites = snapshot.sites.rows().iter().zip(whole.sites.rows()).filter(|(a, b)| a.0 == b.0);
                let fits =
                    snapshot.processes.len() <= whole.processes.len() && same_sites.count() == snapshot.sites.len();
                // Names are looked up late, so those of the end are the best.
                let mut snapshot = snapshot.clone();
                snapshot.stacks.clone_from(&whole.stacks);

                let _ = found.send((step, fits.then_some(snapshot)));
                wish = wishes.recv().ok().map(|next| wishes.try_iter().last().unwrap_or(next));
            }
            step += 1;
            stopped = wish.is_none_or(|wish| wish < step);
            if stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if let Some(missed) = wish.filter(|_| !stopped) {
            let _ = found.send((missed, None));
            wish = wishes.recv().ok();
        }
    }
}
