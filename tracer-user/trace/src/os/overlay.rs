//! Files on overlay file systems, where one path can lead to one file after another.
//!
//! A probe goes on the file that a path leads to now. But any change to a file of a lower layer, even to its mode or
//! its links, copies it up, and running processes keep the old one. Overlays also share their lower files, which then
//! look like several. Only the page cache tells which file is which, and that takes `CAP_SYS_ADMIN`.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use alloctop_ebpf::lifecycle::CodeEvent;
use memmap2::MmapOptions;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};

use super::access::{Root, reopen};
use super::pages::PageEntry;
use super::process::read_lossy;
use super::{mounts, truncation};
use crate::os::pages::page_size;

/// Of a mapping, as many as are searched for a resident one.
const MAX_PAGES: u64 = 512;
/// As many as the kernel stacks.
const MAX_LAYERS: usize = 500;
/// Between the process's root and the overlay's mount point.
const MAX_DIRECTORIES: usize = 8;

pub fn holds(file: &File) -> bool {
    fstatfs(file).is_ok_and(|system| system.filesystem_type() == OVERLAYFS_SUPER_MAGIC)
}

/// In nanoseconds since 1970. Copying a file up changes it.
pub fn changed_ns(status: &Metadata) -> i64 {
    status.ctime().saturating_mul(1_000_000_000).saturating_add(status.ctime_nsec())
}

/// A page of some file, as it lies in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Page {
    file_offset: u64,
    frame: u64,
}

impl Page {
    /// One that the process has in memory. Its own pages are not touched.
    pub fn mapped_by(pid: u32, code: &CodeEvent) -> Option<Self> {
        let pages = (code.end.checked_sub(code.start)? / page_size()).min(MAX_PAGES);
        Self::first_of(&pid.to_string(), code.start, pages, code.file_offset)
    }

    /// The first of a mapping of our own, which begins at `file_offset`.
    pub fn at_start_of(mapping: &[u8], file_offset: u64) -> Option<Self> {
        std::hint::black_box(*mapping.first()?);
        Self::first_of("self", mapping.as_ptr() as u64, 1, file_offset)
    }

    pub fn is_of(self, file: &File) -> bool {
        if file.metadata().is_ok_and(|status| status.len() <= self.file_offset) {
            return false;
        }
        truncation::survive();
        // SAFETY: one byte is read and thrown away, and a file that is cut short meanwhile is survived.
        let mapping = unsafe { MmapOptions::new().offset(self.file_offset).len(1).map(file) };
        mapping.is_ok_and(|mapping| Self::at_start_of(&mapping, self.file_offset) == Some(self))
    }

    fn first_of(process: &str, start: u64, pages: u64, file_offset: u64) -> Option<Self> {
        let mut entries = vec![0_u64; pages as usize];
        let pagemap = File::open(format!("/proc/{process}/pagemap")).ok()?;
        pagemap.read_exact_at(bytemuck::cast_slice_mut(&mut entries), start / page_size() * 8).ok()?;
        let entries = entries.into_iter().map(PageEntry).zip(0..);
        let mut of_file = entries.filter(|(entry, _)| entry.present() && !entry.anonymous() && entry.frame() != 0);
        let (entry, index) = of_file.next()?;
        Some(Self { file_offset: file_offset + index * page_size(), frame: entry.frame() })
    }
}

/// The layer's own file that the page is of, where the layers can be reached: on the host, but not in the container.
/// A target can choose the layers' names, but no file passes that it has not mapped already.
pub fn layer_file(pid: u32, path: &Path, page: Page) -> Option<File> {
    let layers = layers(&read_lossy(format!("/proc/{pid}/mountinfo"))?);
    let roots: Vec<_> = [Root::ours(), Root::of(1).filter(|root| root.is_elsewhere())].into_iter().flatten().collect();
    let parts: Vec<_> = path.iter().skip(1).collect();
    let tails: Vec<PathBuf> =
        (0..parts.len().min(MAX_DIRECTORIES)).map(|skipped| parts[skipped..].iter().collect()).collect();
    tails.iter().flat_map(|tail| layers.iter().map(move |layer| layer.join(tail))).find_map(|candidate| {
        let mut files = roots.iter().filter_map(|root| reopen(&root.find(&candidate, &[]).ok()?.0).ok());
        files.find(|file| !holds(file) && page.is_of(file))
    })
}

fn layers(mountinfo: &str) -> Vec<PathBuf> {
    let lists =
        mounts::options(mountinfo, "overlay").filter(|(name, _)| ["upperdir", "lowerdir", "lowerdir+"].contains(name));
    let paths = lists.flat_map(|(_, list)| list.split(':')).filter(|path| path.starts_with('/'));
    paths.take(MAX_LAYERS).map(|path| mounts::unescape(path).into()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn layers_are_read_from_both_kinds_of_option() {
        let mounts = "1 0 0:40 / / rw - overlay overlay rw,lowerdir=/l/a:/l/b\\040c:l/d,upperdir=/up,workdir=/w\n\
                      2 1 0:41 / /tmp rw - tmpfs overlay rw,upperdir=/no\n\
                      3 1 0:42 / /opt rw shared:1 - overlay none ro,lowerdir+=/one,lowerdir+=/two\n";
        assert_eq!(super::layers(mounts), ["/l/a", "/l/b c", "/up", "/one", "/two"].map(std::path::PathBuf::from));
    }
}
