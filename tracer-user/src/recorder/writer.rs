//! Writes a recording, and keeps it small as it grows.
//!
//! The file is a settled part and then a tail with one block for each update. Both describe the same trace, so the
//! front of the tail can be swapped for the settler's blocks wherever those have the sites up to date.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::{self, JoinHandle};

use alloctop_core::model::{SiteCounters, Update};
use alloctop_core::recording::container::{self, HEADER_BYTES, State};
use alloctop_core::recording::deltas::Deltas;
use alloctop_core::recording::encode::{self, Encoder};
use alloctop_core::recording::settle::Settler;
use nix::sys::statvfs::fstatvfs;

use crate::output::{Destination, DirectoryEntry, Staged};

const LEVEL: i32 = 3;
/// A rewrite copies the whole file, so it waits for a tail of this size and of a tenth of the file.
const MIN_TAIL_BYTES: u64 = 256 << 10;
/// If rewriting keeps failing, the settled blocks are given up at this size.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// Blocks on the disk; [`Recorder`](super::Recorder) runs one on a thread of its own.
pub struct Writer {
    file: File,
    length: u64,
    /// `None` for a pipe or a device.
    place: Option<DirectoryEntry>,
    /// An older file of the same name stays until there is an update to replace it with.
    staged: Option<Staged>,
    encoder: Encoder,
    sites: Deltas<SiteCounters>,
    steps: u32,
    compactor: Option<Compactor>,
}

struct Compactor {
    place: DirectoryEntry,
    settler: Settler,
    /// The part of the tail that the settler has up to date.
    covered: Range<u64>,
    /// After a failure, the length that the file must reach before the next try.
    retry_at: u64,
    rewrite: Option<Rewrite>,
}

/// The bulk of a new file is copied on another thread, so that updates go on reaching the old one meanwhile.
struct Rewrite {
    thread: JoinHandle<io::Result<(File, Staged)>>,
    replaced_until: u64,
    block_bytes: usize,
}

impl Writer {
    pub fn create(path: &Path) -> io::Result<Self> {
        let destination = Destination::find(path)?;
        let place = if let Destination::File(place) = &destination { Some(place.clone()) } else { None };
        let (mut file, staged) = destination.open()?;
        if io::IsTerminal::is_terminal(&file) {
            return Err(io::Error::other("it is a terminal, and a recording is not text"));
        }
        file.write_all(&container::header(State::Open))?;
        let length = HEADER_BYTES as u64;
        let (settler, covered) = (Settler::default(), length..length);
        let compactor = place.clone().map(|place| Compactor { place, settler, covered, retry_at: 0, rewrite: None });
        let (encoder, sites) = Default::default();
        Ok(Self { file, length, place, staged, encoder, sites, steps: 0, compactor })
    }

    /// After an error the file says so, and nothing more may be appended.
    pub fn append(&mut self, update: &Update) -> io::Result<()> {
        self.try_append(update).inspect_err(|error| self.mark_failed(error))
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.place.is_none() || self.steps == 0 {
            return Ok(());
        }
        if let Some(mut compactor) = self.compactor.take() {
            compactor.complete_rewrite(&mut self.file, &mut self.length);
            if compactor.store_sites(self.length).and_then(|()| compactor.begin_rewrite(&self.file)).is_ok() {
                compactor.complete_rewrite(&mut self.file, &mut self.length);
            }
        }
        // NFS reports a full disk only now.
        self.file.sync_data().inspect_err(|error| self.mark_failed(error))?;
        self.file.write_all_at(&container::header(State::Closed { length: self.length }), 0)
    }

    fn try_append(&mut self, update: &Update) -> io::Result<()> {
        let mut step = self.encoder.step(update);
        if let Some(compactor) = &mut self.compactor {
            if compactor.settler.is_due(update.time_ns) {
                compactor.store_sites(self.length)?;
            }
            compactor.settler.take(update, &step);
        }
        encode::site_counters(&mut step, &mut self.sites, &update.site_counters);
        let block = container::block(&step.0, self.steps, LEVEL)?;
        self.write_block(&block)?;
        self.length += block.len() as u64;
        self.steps = self.steps.wrapping_add(1);
        if let Some(staged) = self.staged.take() {
            staged.publish(&self.file)?;
        }
        if let Some(compactor) = &mut self.compactor {
            compactor.advance(&mut self.file, &mut self.length);
        }
        self.compactor.take_if(|compactor| compactor.settler.blocks.len() > MAX_WAITING_BYTES);
        Ok(())
    }

    fn write_block(&mut self, block: &[u8]) -> io::Result<()> {
        let Err(error) = self.file.write_all(block) else { return Ok(()) };
        // A rewrite may have taken the last of a quota.
        let Some(rewrite) = self.compactor.as_mut().and_then(|it| it.rewrite.take()) else { return Err(error) };
        drop(rewrite.thread.join());
        self.file.seek(SeekFrom::Start(self.length))?;
        self.file.write_all(block)
    }

    fn mark_failed(&self, error: &io::Error) {
        if self.place.is_some() {
            let errno = error.raw_os_error().unwrap_or(libc::EIO);
            let _ = self.file.set_len(self.length);
            let _ = self.file.write_all_at(&container::header(State::Failed { errno }), 0);
        }
    }
}

impl Compactor {
    fn store_sites(&mut self, length: u64) -> io::Result<()> {
        self.covered.end = length;
        self.settler.store_sites()
    }

    fn advance(&mut self, file: &mut File, length: &mut u64) {
        let worthwhile = MIN_TAIL_BYTES.max(self.covered.start / 10);
        let tail = self.covered.end - self.covered.start;
        match &self.rewrite {
            // A tail that outruns the copying would undo the bound on the file's size.
            Some(rewrite) if rewrite.thread.is_finished() || *length - rewrite.replaced_until > 16 * worthwhile => {
                self.complete_rewrite(file, length);
            }
            None if tail > worthwhile && *length >= self.retry_at => {
                self.retry_at = *length + worthwhile.max(*length / 10);
                let _ = self.begin_rewrite(file);
            }
            _ => {}
        }
    }

    fn begin_rewrite(&mut self, file: &File) -> io::Result<()> {
        self.check_place(file)?;
        self.settler.seal()?;
        // The job may need the rest of this disk.
        let needed = 2 * (self.covered.start + self.settler.blocks.len() as u64);
        if fstatvfs(file).is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_available() * disk.fragment_size() < needed)
        {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (old, place, blocks) = (file.try_clone()?, self.place.clone(), self.settler.blocks.clone());
        let settled = 0..self.covered.start;
        let thread = thread::Builder::new().name("compactor".into()).spawn(move || {
            let (mut new, staged) = place.stage()?;
            copy(&old, settled, &mut new)?;
            new.write_all(&blocks)?;
            // Or a power cut soon after the rename could lose what was safe in the old file.
            new.sync_data()?;
            Ok((new, staged))
        })?;
        self.rewrite =
            Some(Rewrite { thread, replaced_until: self.covered.end, block_bytes: self.settler.blocks.len() });
        Ok(())
    }

    /// On failure the old file simply stays in use.
    fn complete_rewrite(&mut self, file: &mut File, length: &mut u64) {
        let Some(Rewrite { thread, replaced_until, block_bytes }) = self.rewrite.take() else { return };
        let Ok(Ok((mut new, staged))) = thread.join() else { return };
        let copied = copy(file, replaced_until..*length, &mut new);
        if copied.and_then(|()| self.check_place(file)).and_then(|()| staged.publish(&new)).is_err() {
            return;
        }
        let settled_end = self.covered.start + block_bytes as u64;
        let moved = |offset| offset - replaced_until + settled_end;
        (*file, *length, self.covered) = (new, moved(*length), settled_end..moved(self.covered.end));
        self.settler.blocks.drain(..block_bytes);
        self.retry_at = 0;
    }

    /// Whoever moves the file expects it to go on growing where it is, and whatever has taken its name is not ours.
    fn check_place(&self, file: &File) -> io::Result<()> {
        self.place.holds(file).then_some(()).ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

fn copy(from: &File, range: Range<u64>, to: &mut File) -> io::Result<()> {
    const CHUNK_BYTES: usize = 1 << 18;
    let mut buffer = vec![0; CHUNK_BYTES];
    for offset in range.clone().step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..(range.end - offset).min(CHUNK_BYTES as u64) as usize];
        from.read_exact_at(chunk, offset)?;
        to.write_all(chunk)?;
    }
    Ok(())
}
