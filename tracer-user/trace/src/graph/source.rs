//! Reads a process's memory without changing it.
//!
//! Only anonymous pages that are in memory at that moment are read from the process, so nothing is swapped in, read
//! from a disk for it, or asked of a device. The pages of its loaded files come from the files themselves.

use std::os::unix::fs::FileExt;

use super::files::Files;
use crate::os::memory::{LINE, READ_AHEAD, Source};
use crate::os::pages::{PageEntry, page_size};
use crate::survey::{Backing, OpenHeap};

pub struct ProcessPages<'a> {
    pub heap: &'a OpenHeap,
    pub files: &'a Files<'a>,
}

impl ProcessPages<'_> {
    /// A device's pages can pass for anonymous ones that are shared.
    fn is_ordinary(&self, address: u64) -> bool {
        let mappings = &self.heap.mappings;
        let mapping = mappings.get(mappings.partition_point(|it| it.range.end <= address));
        let is_anonymous = mapping.is_some_and(|it| {
            it.range.start <= address && it.backing == Backing::Anonymous && !it.name.starts_with("[v")
        });
        is_anonymous || self.files.contains(address)
    }

    fn read_from_files(&self, address: u64, line: &mut [u8]) -> bool {
        let end = address.saturating_add(LINE as u64);
        let mut segments = self.files.segments_from(address).iter().take_while(|it| it.range.start < end).peekable();
        let is_in_file = segments.peek().is_some();
        line[..if is_in_file { LINE } else { 0 }].fill(0);
        for segment in segments {
            let (file, start) = (&self.files.all[segment.file as usize], segment.range.start.max(address));
            let (image, own) = (&file.binary.image, start.wrapping_sub(file.bias));
            let Some(stored) = image.segment_at(own) else { continue };
            let length = (stored.length - own.wrapping_sub(stored.address)).min(end - start) as usize;
            let offset = image.file_offset(own).unwrap_or(u64::MAX);
            let _ = image.file().read_exact_at(&mut line[(start - address) as usize..][..length], offset);
        }
        is_in_file
    }
}

impl Source for ProcessPages<'_> {
    fn read(&self, address: u64, lines: &mut [u8]) -> u16 {
        let (count, page) = (lines.len() / LINE, page_size());
        let at = |line: usize| address.wrapping_add((line * LINE) as u64);
        let mut entries = [0_u64; READ_AHEAD];
        let _ = self.heap.pagemap.read_at(bytemuck::cast_slice_mut(&mut entries[..count]), address / page * 8);
        let is_resident = |line: usize| {
            let entry = entries.get((at(line) / page).wrapping_sub(address / page) as usize).map(|&it| PageEntry(it));
            entry.is_some_and(|it| it.present() && it.anonymous() && (it.exclusive() || self.is_ordinary(at(line))))
        };
        let (mut readable, mut line) = (0_u32, 0);
        while line < count {
            let run = (line..count).take_while(|&line| is_resident(line)).count();
            let part = &mut lines[line * LINE..][..run.max(1) * LINE];
            let read = match run {
                0 => usize::from(self.read_from_files(at(line), part)),
                _ => self.heap.mem.read_at(part, at(line)).unwrap_or(0) / LINE,
            };
            readable |= ((1 << read) - 1) << line;
            line += run.max(1);
        }
        readable as u16
    }
}
