//! Empties the event rings into batches, on a thread that does nothing else.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alloctop_ebpf::event::{Event, Sample, kind};
use alloctop_ebpf::python::PythonFrame;
use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::{cast_slice, from_bytes};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::os::clock::now_ns;

const POLL_MS: u8 = 100;
/// While this much waits for the later stages, events go on without their stacks.
const BACKLOG_FOR_STACKS: usize = 32 << 20;
/// Past this the rings are left to fill, and the kernel counts what is lost.
const MAX_BACKLOG: usize = 96 << 20;
const MAX_BATCH_BYTES: usize = 4 << 20;

pub struct Batch {
    /// Each record is its length in bytes and then its words.
    words: Vec<u64>,
    /// Every event that was complete by this time is in this batch or an earlier one.
    pub complete_until_ns: u64,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    /// A used buffer, since faulting a new one in costs more than filling it.
    spare: Mutex<Vec<u64>>,
}

pub struct Record<'a> {
    pub event: &'a Event,
    pub stack: Option<CopiedStack<'a>>,
}

pub struct CopiedStack<'a> {
    pub sample: &'a Sample,
    pub python: &'a [PythonFrame],
    pub bytes: &'a [u8],
    /// The thread was stopped at an instruction, and is not just after a call.
    pub interrupted: bool,
}

impl Batch {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = self.words.as_slice();
        std::iter::from_fn(move || {
            let (&length, words) = rest.split_first()?;
            let record;
            (record, rest) = words.split_at((length as usize).div_ceil(8));
            let (event, stack) = cast_slice(record)[..length as usize].split_at_checked(size_of::<Event>())?;
            let event: &Event = from_bytes(event);
            Some(Record { event, stack: CopiedStack::parse(stack, event.kind >= kind::TOUCHED) })
        })
    }

    fn push(&mut self, record: &[u8]) {
        self.words.push(record.len() as u64);
        let (whole, rest) = record.as_chunks();
        self.words.extend(whole.iter().map(|word| u64::from_ne_bytes(*word)));
        if !rest.is_empty() {
            let mut last = [0; 8];
            last[..rest.len()].copy_from_slice(rest);
            self.words.push(u64::from_ne_bytes(last));
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(self.words.as_slice())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.backlog.bytes.fetch_sub(self.bytes(), Relaxed);
        if let Ok(mut spare) = self.backlog.spare.try_lock()
            && spare.capacity() < self.words.capacity()
        {
            self.words.clear();
            std::mem::swap(&mut *spare, &mut self.words);
        }
    }
}

impl<'a> CopiedStack<'a> {
    #[inline]
    fn parse(bytes: &'a [u8], interrupted: bool) -> Option<Self> {
        let (sample, rest) = bytes.split_at_checked(size_of::<Sample>())?;
        let sample: &Sample = from_bytes(sample);
        let (python, bytes) = rest.split_at_checked(sample.python_frames as usize * size_of::<PythonFrame>())?;
        Some(Self { sample, python: cast_slice(python), bytes, interrupted })
    }
}

pub struct Reader {
    rings: Vec<RingBuf<MapData>>,
    wakeups: Epoll,
    backlog: Arc<Backlog>,
}

impl Reader {
    pub(super) fn new(rings: Vec<RingBuf<MapData>>) -> Result<Self> {
        let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for ring in &rings {
            // Edge-triggered, or every single event would end the wait.
            wakeups.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        Ok(Self { rings, wakeups, backlog: Arc::default() })
    }

    /// Delivers batches, empty ones too, until `stop` is set or `deliver` returns false.
    pub fn run(mut self, deliver: impl Fn(Batch) -> bool, stop: &AtomicBool) {
        while !stop.load(Relaxed) {
            if self.backlog.bytes.load(Relaxed) > MAX_BACKLOG {
                std::thread::sleep(Duration::from_millis(1));
                continue;
            }
            let (batch, more) = self.drain();
            if !deliver(batch) {
                return;
            }
            if !more {
                let _ = self.wakeups.wait(&mut [EpollEvent::empty(); 8], POLL_MS);
            }
        }
    }

    /// Also says whether a ring held more than one batch takes.
    fn drain(&mut self) -> (Batch, bool) {
        let keep = if self.backlog.bytes.load(Relaxed) < BACKLOG_FOR_STACKS { usize::MAX } else { size_of::<Event>() };
        let words = self.backlog.spare.try_lock().map(|mut spare| std::mem::take(&mut *spare)).unwrap_or_default();
        let mut batch = Batch { words, complete_until_ns: now_ns(), backlog: self.backlog.clone() };
        let (share, mut more) = (MAX_BATCH_BYTES / self.rings.len(), false);
        for ring in &mut self.rings {
            let (limit, mut last_ns) = (batch.bytes() + share, 0);
            while batch.bytes() < limit
                && let Some(record) = ring.next()
            {
                last_ns = record.first_chunk().map_or(last_ns, |time| u64::from_ne_bytes(*time));
                batch.push(&record[..record.len().min(keep)]);
            }
            more |= batch.bytes() >= limit;
            // Behind a record that is half written there may be whole ones, but none older than the last one read.
            if last_ns < batch.complete_until_ns && !is_empty(ring) {
                batch.complete_until_ns = last_ns;
            }
        }
        self.backlog.bytes.fetch_add(batch.bytes(), Relaxed);
        (batch, more)
    }
}

/// Unlike a read, this tells an empty ring from one whose next record is half written.
pub(super) fn is_empty(ring: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], 0_u8) == Ok(0)
}
