//! Closes links in the background. Each waits for the kernel's grace periods, tens of milliseconds, so many are
//! closed at once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use crate::os::cpu_time;

const MAX_THREADS: usize = 128;
pub(super) const SMOOTHING: f64 = 0.25;

/// Probes that stay in place as long as this does. Give it to a [`Closer`], since dropping it is slow.
#[derive(Default)]
pub struct Links(Vec<Box<dyn Send>>);

impl Links {
    pub(super) fn push(&mut self, link: impl Send + 'static) {
        self.0.push(Box::new(link));
    }
}

impl FromIterator<Links> for Links {
    fn from_iter<All: IntoIterator<Item = Links>>(all: All) -> Self {
        Self(all.into_iter().flat_map(|links| links.0).collect())
    }
}

/// Its drop waits until all are closed.
#[derive(Default)]
pub struct Closer {
    queue: Arc<Mutex<Queue>>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Box<dyn Send>>,
    at_work: usize,
    /// A running mean of the CPU time that closing one takes.
    cpu_ns: f64,
}

impl Closer {
    pub fn cpu_ns(&self) -> f64 {
        lock(&self.queue).cpu_ns
    }

    pub fn close(&mut self, links: Links) {
        self.threads.retain(|thread| !thread.is_finished());
        for link in links.0 {
            let mut queue = lock(&self.queue);
            queue.waiting.push_back(link);
            if queue.at_work < MAX_THREADS {
                let shared = self.queue.clone();
                let thread = std::thread::Builder::new().name("close".into()).stack_size(64 << 10);
                if let Ok(thread) = thread.spawn(move || close_waiting(&shared)) {
                    queue.at_work += 1;
                    self.threads.push(thread);
                }
            }
        }
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn close_waiting(shared: &Mutex<Queue>) {
    loop {
        let mut queue = lock(shared);
        let Some(link) = queue.waiting.pop_front() else {
            queue.at_work -= 1;
            return;
        };
        drop(queue);
        let ((), took) = cpu_time::taken_by(|| drop(link));
        let mean_ns = &mut lock(shared).cpu_ns;
        *mean_ns += (took.as_nanos() as f64 - *mean_ns) * SMOOTHING;
    }
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}
