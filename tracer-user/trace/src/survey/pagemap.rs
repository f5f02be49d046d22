//! Finds a process's resident pages, and reads those alone.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::maps::{Backing, Mapping};
use super::process::{Meter, Process};
use super::residency::{Kind, Residency, Run, Weight};
use super::sharing::Sharing;
use crate::allocators::reader::{Reader, SAMPLE_BYTES};
use crate::os::pages::{PageEntry, page_size};

/// Entries in one read. The target's `mmap` and `brk` wait while it lasts, so it covers one page table.
const SLICE: u64 = 512;
/// Kernels before 6.7 cannot skip empty address space. After this many empty slices (256 GiB), a mapping is left at
/// its first hole.
const MAX_EMPTY_SLICES: u64 = 1 << 17;
/// How long one survey waits, in all, for pages that the kernel is moving. Some that look the same never come back,
/// such as those on a GPU.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
const FIRST_WAIT: Duration = Duration::from_micros(500);

/// The kernel's `struct pm_scan_arg`.
#[repr(C)]
#[derive(Default)]
struct ScanRequest {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    vec: u64,
    vec_len: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

const PAGEMAP_SCAN: libc::Ioctl = libc::_IOWR::<ScanRequest>(b'f' as u32, 16);
const PAGE_IS_PRESENT: u64 = 1 << 3;
const PAGE_IS_SWAPPED: u64 = 1 << 4;

pub struct Pagemap<'a> {
    file: File,
    meter: &'a Meter<'a>,
    can_scan: Cell<bool>,
    empty_slices: Cell<u64>,
    wait_left: Cell<Duration>,
}

impl<'a> Pagemap<'a> {
    /// In a process that has nothing in swap, a page that has a swap entry is on the move and worth waiting for.
    pub fn open(process: &Process, has_swap: bool, meter: &'a Meter) -> io::Result<Self> {
        Ok(Self::over(process.file("pagemap")?, if has_swap { Duration::ZERO } else { LONGEST_WAIT }, meter))
    }

    fn over(file: File, wait_left: Duration, meter: &'a Meter) -> Self {
        Self { file, meter, can_scan: Cell::new(true), empty_slices: Cell::new(0), wait_left: Cell::new(wait_left) }
    }

    /// Of each of the `pieces` it reads only the start. Those whose starts are not wholly resident are taken out.
    pub fn residency(
        &self,
        mappings: &[Mapping],
        sharing: &mut Sharing,
        pieces: &mut Vec<Range<u64>>,
    ) -> io::Result<Residency> {
        let (mut residency, mut runs) = (Residency::default(), Vec::new());
        let mut waiting = std::mem::take(pieces).into_iter().peekable();
        for mapping in mappings {
            let mut rest = mapping.range.clone();
            while let Some(piece) = waiting.next_if(|it| it.end <= rest.end) {
                if piece.start < rest.start {
                    continue;
                }
                if sharing.allows_gap() {
                    self.read_part(mapping, rest.start..piece.start, sharing, &mut runs)?;
                    rest.start = piece.start;
                    let Some(run) = self.sample(piece.clone(), mapping.backing, sharing)? else { continue };
                    residency.assumed.push(piece.start + SAMPLE_BYTES..piece.end);
                    rest.start = piece.end;
                    runs.push(run);
                }
                pieces.push(piece);
            }
            self.read_part(mapping, rest, sharing, &mut runs)?;
            sharing.settle(&mapping.range, &mut runs);
            runs.drain(..).for_each(|run| residency.push(run));
        }
        Ok(residency)
    }

    fn sample(&self, piece: Range<u64>, backing: Backing, sharing: &mut Sharing) -> io::Result<Option<Run>> {
        let mut entries = vec![0; (SAMPLE_BYTES / page_size()) as usize];
        self.read(piece.start, &mut entries)?;
        let pages = entries.iter().map(|&entry| PageEntry(entry)).filter(|entry| entry.present());
        let (kinds, weights): (Vec<_>, Vec<_>) = pages.map(|entry| classify(entry, backing, sharing)).unzip();
        let is_uniform = kinds.len() == entries.len() && kinds.iter().all(|&kind| kind == kinds[0]);
        Ok(is_uniform.then(|| Run { range: piece, kind: kinds[0], weight: Weight::mean(&weights) }))
    }

    fn read_part(
        &self,
        mapping: &Mapping,
        part: Range<u64>,
        sharing: &mut Sharing,
        runs: &mut Vec<Run>,
    ) -> io::Result<()> {
        let (page, mut slice, mut address) = (page_size(), [0; SLICE as usize], part.start);
        while address < part.end {
            let end = (address + 1).next_multiple_of(SLICE * page).min(part.end);
            let entries = &mut slice[..((end - address) / page) as usize];
            self.read(address, entries)?;
            let pages =
                entries.iter().enumerate().map(|(index, entry)| (address + index as u64 * page, PageEntry(*entry)));
            let mut empty = true;
            for (start, entry) in pages.filter(|(_, entry)| entry.present()) {
                empty = false;
                let (kind, weight) = classify(entry, mapping.backing, sharing);
                match runs.last_mut() {
                    Some(last) if (last.range.end, last.kind, last.weight) == (start, kind, weight) => {
                        last.range.end += page;
                    }
                    _ => runs.push(Run { range: start..start + page, kind, weight }),
                }
            }
            address = if empty && end < part.end { self.skip_hole(end, mapping) } else { end };
        }
        Ok(())
    }

    fn read(&self, address: u64, entries: &mut [u64]) -> io::Result<()> {
        self.read_settled(address, entries, std::thread::sleep)
    }

    /// Entries past the end of a dead process's file come back absent; the survey's last check catches that.
    fn read_settled(&self, address: u64, entries: &mut [u64], mut wait: impl FnMut(Duration)) -> io::Result<()> {
        let mut pause = FIRST_WAIT;
        loop {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(entries);
            let length = self.meter.blocking(|| self.file.read_at(bytes, address / page_size() * 8))?;
            bytes[length..].fill(0);
            pause = pause.min(self.wait_left.get());
            if pause.is_zero() || !entries.iter().any(|&entry| PageEntry(entry).is_swap_entry()) {
                return Ok(());
            }
            wait(pause);
            self.wait_left.set(self.wait_left.get() - pause);
            pause *= 2;
        }
    }

    /// Where to go on after an empty slice. GPU runtimes and sanitizers reserve terabytes.
    fn skip_hole(&self, address: u64, mapping: &Mapping) -> u64 {
        if self.can_scan.get() {
            match self.meter.blocking(|| self.first_present(address..mapping.range.end)) {
                Ok(next) => return next,
                Err(_) => self.can_scan.set(false),
            }
        }
        self.empty_slices.set(self.empty_slices.get() + 1);
        if mapping.accessible && self.empty_slices.get() < MAX_EMPTY_SLICES { address } else { mapping.range.end }
    }

    /// The first page that is present or may be on the move, or else how far the search got.
    fn first_present(&self, range: Range<u64>) -> io::Result<u64> {
        // Page tables that were emptied but not freed are searched entry by entry, under the lock.
        let end = range.end.min(range.start + (1 << 30));
        let mut region = [0u64; 3];
        let wanted = if self.wait_left.get().is_zero() { PAGE_IS_PRESENT } else { PAGE_IS_PRESENT | PAGE_IS_SWAPPED };
        let mut request = ScanRequest {
            size: size_of::<ScanRequest>() as u64,
            start: range.start,
            end,
            vec: region.as_mut_ptr() as u64,
            vec_len: 1,
            max_pages: 1,
            category_anyof_mask: wanted,
            return_mask: wanted,
            ..ScanRequest::default()
        };
        // SAFETY: the kernel writes to `request` and to one region of three words at `vec`; both outlive the call.
        match unsafe { libc::ioctl(self.file.as_raw_fd(), PAGEMAP_SCAN, &raw mut request) } {
            ..0 => Err(io::Error::last_os_error()),
            0 => Ok(end),
            _ => Ok(region[0].clamp(range.start, end)),
        }
    }

    /// Of the page at an address and the next. They are 0 for a page that is gone, and `None` if they are hidden.
    pub fn frames(&self, address: u64) -> Option<[u64; 2]> {
        let mut entries = [0; 2];
        self.read(address, &mut entries).ok()?;
        let [first, second] = entries.map(PageEntry).map(|it| it.present().then(|| it.frame()));
        (first != Some(0)).then(|| [first.unwrap_or(0), second.unwrap_or(0)])
    }

    /// How many of these bytes are resident now, up to the first that is not.
    fn present_at(&self, address: u64, bytes: u64) -> u64 {
        let before = address % page_size();
        let mut entries = vec![0; (before + bytes).div_ceil(page_size()).min(SLICE) as usize];
        let pages = self
            .read(address, &mut entries)
            .map_or(0, |()| entries.iter().take_while(|&&it| PageEntry(it).present()).count());
        (pages as u64 * page_size()).saturating_sub(before)
    }
}

fn classify(entry: PageEntry, backing: Backing, sharing: &mut Sharing) -> (Kind, Weight) {
    let kind = match backing {
        Backing::Hugetlb => return (Kind::Hugetlb, Weight::NOTHING),
        _ if entry.anonymous() => Kind::Anonymous,
        // The huge zero page passes for a file's.
        Backing::Anonymous => return (Kind::Anonymous, Weight::NOTHING),
        Backing::SharedMemory => Kind::SharedMemory,
        Backing::File => Kind::File,
    };
    (kind, if entry.exclusive() { Weight::PRIVATE } else { sharing.weigh(entry) })
}

/// Reads through `/proc/PID/mem`, since `process_vm_readv` un-shares copy-on-write pages, and only where a page is
/// present, since reading any other would swap it in or map the zero page there.
pub struct ResidentMemory<'a> {
    pub mem: &'a File,
    pub pagemap: &'a Pagemap<'a>,
    pub residency: &'a Residency,
}

impl ResidentMemory<'_> {
    fn read_resident(&self, address: u64, buffer: &mut [u8]) -> usize {
        let available = match self.residency.seen_at(address) {
            // The heap may have grown into it since, or it lies in a sampled piece.
            0 => self.pagemap.present_at(address, buffer.len() as u64),
            seen => seen,
        };
        let length = buffer.len().min(available as usize);
        if length == 0 { 0 } else { self.mem.read_at(&mut buffer[..length], address).unwrap_or(0) }
    }
}

impl Reader for ResidentMemory<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.pagemap.meter.check_cancelled().map_or(0, |()| self.read_resident(address, buffer))
    }

    fn resident_from(&self, address: u64) -> Option<Range<u64>> {
        self.pagemap.meter.check_cancelled().ok()?;
        self.residency.extent_from(address)
    }

    fn resident_bytes(&self) -> u64 {
        self.residency.bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    const PRESENT: u64 = 1 << 63;
    const SWAP_ENTRY: u64 = 1 << 62;
    const GUARD: u64 = SWAP_ENTRY | 1 << 58;

    /// Reads a pagemap of two entries whose second is back after some waits. Also returns how long those took.
    fn settle(second: u64, wait_left: Duration, back_after: usize) -> ([u64; 2], Duration) {
        let (file, cancel) = (tempfile::tempfile().unwrap(), AtomicBool::new(false));
        file.write_all_at(bytemuck::cast_slice(&[PRESENT, second]), 0).unwrap();
        let meter = Meter::start(&cancel);
        let pagemap = Pagemap::over(file.try_clone().unwrap(), wait_left, &meter);
        let (mut entries, mut pauses) = ([0; 2], Vec::new());
        let mut wait = |pause| {
            pauses.push(pause);
            if pauses.len() == back_after {
                file.write_all_at(&PRESENT.to_ne_bytes(), 8).unwrap();
            }
        };
        (0..3).for_each(|_| pagemap.read_settled(0, &mut entries, &mut wait).unwrap());
        (entries, pauses.iter().sum())
    }

    #[test]
    fn a_page_on_the_move_is_waited_for_but_not_for_ever() {
        assert_eq!(settle(SWAP_ENTRY, LONGEST_WAIT, 2), ([PRESENT, PRESENT], FIRST_WAIT * 3));
        assert_eq!(settle(SWAP_ENTRY, LONGEST_WAIT, usize::MAX), ([PRESENT, SWAP_ENTRY], LONGEST_WAIT));
        assert_eq!(settle(SWAP_ENTRY, Duration::ZERO, 1), ([PRESENT, SWAP_ENTRY], Duration::ZERO));
        assert_eq!(settle(GUARD, LONGEST_WAIT, 1), ([PRESENT, GUARD], Duration::ZERO));
    }
}
