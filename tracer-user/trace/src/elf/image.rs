//! An ELF file, mapped into alloctop.

use std::fs::{File, Metadata};
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use memmap2::{Mmap, MmapOptions, UncheckedAdvice};
use object::elf::{ET_EXEC, PF_W, PF_X, PT_INTERP, PT_LOAD};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSection};

use super::limits;
use crate::arch;
use crate::os::access::{name_of, reopen};
use crate::os::overlay::{self, Page};
use crate::os::truncation;

/// The file's bytes, by the addresses that it was linked at.
pub struct Image {
    /// As the first target that mapped it sees it.
    pub path: String,
    pub build_id: Vec<u8>,
    file: File,
    bytes: Mmap,
    /// As it was when it was mapped, unless its file system refuses us, and whether that is an overlay.
    status: Option<Metadata>,
    is_on_overlay: bool,
    pub segments: Vec<Segment>,
    pub entry: u64,
    pub is_program: bool,
    /// The dynamic loader that it asks for.
    pub loader: Option<String>,
    pub eh_frame: Option<Range<u64>>,
    pub eh_frame_hdr: Option<Range<u64>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub address: u64,
    pub file_offset: u64,
    pub length: u64,
    /// With the zeros that follow what the file has.
    pub memory_length: u64,
    pub executable: bool,
    pub writable: bool,
}

impl Image {
    /// `None` unless it is an ELF file for this processor, and within the limits.
    pub fn open(file: File, path: String) -> Option<Self> {
        truncation::survive();
        let (status, is_on_overlay, bytes) = (file.metadata().ok(), overlay::holds(&file), map(&file)?);
        let elf = limits::parse(&bytes).filter(|elf| elf.elf_header().e_machine(LE) == arch::ELF_MACHINE)?;
        let loader = loader_of(&elf);
        Some(Self {
            is_program: loader.is_some() || elf.elf_header().e_type(LE) == ET_EXEC || !path.contains(".so"),
            build_id: elf.build_id().ok().flatten().unwrap_or_default().iter().copied().take(64).collect(),
            segments: segments_of(&elf),
            entry: elf.entry(),
            eh_frame: section_range(&elf, ".eh_frame").filter(|it| it.end - it.start <= limits::MAX_TABLE_BYTES),
            eh_frame_hdr: section_range(&elf, ".eh_frame_hdr"),
            path,
            loader,
            file,
            bytes,
            status,
            is_on_overlay,
        })
    }

    pub(super) fn parse(&self) -> Option<ElfFile64<'_, LE>> {
        limits::parse(&self.bytes)
    }

    pub(crate) fn release_pages(&self) {
        release_pages(&self.bytes);
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn open_path(&self) -> PathBuf {
        name_of(&self.file)
    }

    pub(crate) fn first_page(&self) -> Option<Page> {
        Page::at_start_of(&self.bytes, 0)
    }

    /// Whether [`Self::open_path`] may lead to a copy by now, whose probes would see nothing of this file's users.
    pub(crate) fn may_be_copied_up(&self) -> bool {
        let has_changed =
            |now: Metadata| Some(overlay::changed_ns(&now)) != self.status.as_ref().map(overlay::changed_ns);
        // A file that is open goes on mapping the old pages, so it is opened anew, as a probe's path is.
        let is_still_it = |page: Page| reopen(&self.file).is_ok_and(|now| page.is_of(&now));
        self.is_on_overlay && self.file.metadata().is_ok_and(has_changed) && !self.first_page().is_some_and(is_still_it)
    }

    /// Whether both may be one file that an overlay shows, so that probes on both would count each call twice.
    pub(crate) fn may_be_same_as(&self, other: &Self) -> bool {
        // An overlay may put the layer's number into the inode's upper bits.
        let looks = |it: &Metadata| (it.ino() as u32, it.size(), it.mtime(), it.mtime_nsec());
        (self.is_on_overlay || other.is_on_overlay)
            && self.status.as_ref().map(looks) == other.status.as_ref().map(looks)
            && self.first_page().zip(other.first_page()).is_none_or(|(one, other)| one == other)
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.length)
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segment_at(address).map(|segment| segment.file_offset.wrapping_add(address.wrapping_sub(segment.address)))
    }

    pub fn get(&self, addresses: Range<u64>) -> Option<&[u8]> {
        let start = usize::try_from(self.file_offset(addresses.start)?).ok()?;
        self.bytes.get(start..)?.get(..addresses.end.checked_sub(addresses.start)? as usize)
    }

    /// `None` unless all of it lies in one executable segment, and it is no longer than a function can be.
    pub fn code(&self, addresses: Range<u64>) -> Option<&[u8]> {
        const LONGEST_FUNCTION: u64 = 256 << 10;
        let segment = self.segment_at(addresses.start).filter(|segment| segment.executable)?;
        let is_inside = addresses.end.checked_sub(segment.address)? <= segment.length;
        self.get(addresses).filter(|code| is_inside && code.len() as u64 <= LONGEST_FUNCTION)
    }

    pub fn read<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        self.get(address..address.checked_add(size_of::<T>() as u64)?).map(bytemuck::pod_read_unaligned)
    }

    /// What is added to its addresses in a process that has mapped `length` bytes of its code from `file_offset` at
    /// `start`.
    pub fn bias(&self, start: u64, file_offset: u64, length: u64) -> Option<u64> {
        let code = self.segments.iter().find(|segment| {
            segment.executable
                && segment.file_offset < file_offset.saturating_add(length)
                && file_offset < segment.file_offset.saturating_add(segment.length)
        })?;
        Some(start.wrapping_sub(file_offset).wrapping_add(code.file_offset).wrapping_sub(code.address))
    }
}

/// Its length is sought, since a user's FUSE mount does not tell root the status even of an open file.
pub fn map(mut file: &File) -> Option<Mmap> {
    let length = file.seek(SeekFrom::End(0)).ok().filter(|_| file.rewind().is_ok())?;
    // SAFETY: the bytes are only ever parsed with bounds checks, so a change to the file gives nonsense at worst.
    unsafe { MmapOptions::new().len(length.try_into().ok()?).map(file) }.ok()
}

/// Takes the pages that have been read out of alloctop's RSS.
pub fn release_pages(file: &Mmap) {
    // SAFETY: the mapping is read-only and shared, so its pages come back from the file when needed.
    let _ = unsafe { file.unchecked_advise(UncheckedAdvice::DontNeed) };
}

pub(super) fn section_range(elf: &ElfFile64<LE>, name: &str) -> Option<Range<u64>> {
    elf.section_by_name(name).map(|section| section.address()..section.address().saturating_add(section.size()))
}

fn segments_of(elf: &ElfFile64<LE>) -> Vec<Segment> {
    let loaded = elf.elf_program_headers().iter().filter(|header| header.p_type(LE) == PT_LOAD);
    let segment = |header: &object::elf::ProgramHeader64<LE>| Segment {
        address: header.p_vaddr(LE),
        file_offset: header.p_offset(LE),
        length: header.p_filesz(LE),
        memory_length: header.p_memsz(LE),
        executable: header.p_flags(LE) & PF_X != 0,
        writable: header.p_flags(LE) & PF_W != 0,
    };
    loaded.take(64).map(segment).collect()
}

fn loader_of(elf: &ElfFile64<LE>) -> Option<String> {
    let header = elf.elf_program_headers().iter().find(|header| header.p_type(LE) == PT_INTERP)?;
    (header.p_filesz(LE) <= libc::PATH_MAX as u64).then_some(())?;
    Some(String::from_utf8_lossy(header.interpreter(LE, elf.data()).ok()??).into_owned())
}
