//! A thread that does one job at a time, so that no key waits for it.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

/// Its thread ends with it, once the job in hand is done.
pub struct Worker<Job, Done> {
    jobs: Sender<Job>,
    done: Receiver<Done>,
    busy: bool,
}

impl<Job: Send + 'static, Done: Send + 'static> Worker<Job, Done> {
    pub fn start(name: &str, mut work: impl FnMut(Job) -> Done + Send + 'static) -> io::Result<Self> {
        let ((jobs, given), (finished, done)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .name(name.into())
            .spawn(move || given.iter().try_for_each(|job| finished.send(work(job))))?;
        Ok(Self { jobs, done, busy: false })
    }

    pub fn is_idle(&self) -> bool {
        !self.busy
    }

    pub fn give(&mut self, job: Job) {
        self.busy = self.jobs.send(job).is_ok();
    }

    /// The result of the job in hand, if it comes in time.
    pub fn take(&mut self, patience: Duration) -> Option<Done> {
        let done = self.busy.then(|| self.done.recv_timeout(patience))?;
        self.busy = matches!(done, Err(mpsc::RecvTimeoutError::Timeout));
        done.ok()
    }
}
