//! A process's mappings, and what backs each.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::LazyLock;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{fstat, major, minor};

use super::process::{Meter, Process, ProgramImage};
use crate::allocators::glibc::heap::SearchAreas;
use crate::os::maps::{self, Device, MapsLine};
use crate::os::mounts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    SharedMemory,
    File,
    /// The reserved pool of huge pages, which RSS leaves out.
    Hugetlb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Brk,
    /// Writable and anonymous, with nothing to say who made it.
    Plain,
    GlibcData,
    Other,
}

#[derive(Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub backing: Backing,
    pub accessible: bool,
    pub executable: bool,
    pub name: String,
    role: Role,
}

/// Remembers which devices are filesystems in memory.
#[derive(Default)]
pub struct Filesystems(HashMap<Device, Backing>);

impl Filesystems {
    fn backing(&mut self, device: Device, process: &Process) -> Backing {
        if device.0 != 0 {
            return Backing::File;
        }
        *self.0.entry(device).or_insert_with(|| {
            let internal = INTERNAL_MOUNTS.iter().find(|(known, _)| *known == device);
            internal.map_or_else(|| mounted(device, &process.text("mountinfo").unwrap_or_default()), |found| found.1)
        })
    }
}

/// The mounts, listed nowhere, that hold memfds, System V segments and shared anonymous mappings.
static INTERNAL_MOUNTS: LazyLock<Vec<(Device, Backing)>> = LazyLock::new(|| {
    let device_of = |(flags, backing)| {
        let device = fstat(memfd_create(c"alloctop", flags | MFdFlags::MFD_CLOEXEC).ok()?).ok()?.st_dev;
        Some(((major(device), minor(device)), backing))
    };
    let kinds = [(MFdFlags::empty(), Backing::SharedMemory), (MFdFlags::MFD_HUGETLB, Backing::Hugetlb)];
    kinds.into_iter().filter_map(device_of).collect()
});

fn mounted((major, minor): Device, mountinfo: &str) -> Backing {
    let device = format!("{major}:{minor}");
    let is_on = |fs_type| mounts::of_type(mountinfo, fs_type).any(|mount| mount.majmin == device);
    let in_memory = [("tmpfs", Backing::SharedMemory), ("hugetlbfs", Backing::Hugetlb)];
    in_memory.into_iter().find(|&(fs_type, _)| is_on(fs_type)).map_or(Backing::File, |(_, backing)| backing)
}

/// The mappings in address order, without overlap.
pub fn read(process: &Process, filesystems: &mut Filesystems, meter: &Meter) -> io::Result<Vec<Mapping>> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for line in process.locking_text("maps", meter)?.lines() {
        let Some(mut mapping) = parse(line, |device| filesystems.backing(device, process)) else { continue };
        // A mapping that grows between two reads of the file is listed twice.
        mapping.range.start = mapping.range.start.max(mappings.last().map_or(0, |last| last.range.end));
        if !mapping.range.is_empty() {
            mappings.push(mapping);
        }
    }
    Ok(mappings)
}

fn parse(line: &str, backing_of: impl FnOnce(Device) -> Backing) -> Option<Mapping> {
    let MapsLine { range, permissions: access, device, name, .. } = maps::parse(line.as_bytes())?;
    let name = str::from_utf8(name).ok()?;
    let unnamed_huge = name.starts_with("/anon_hugepage");
    let backing = match (device, name) {
        (_, "[vsyscall]") => return None,
        (_, "[vdso]") => Backing::File,
        ((0, 0), _) => Backing::Anonymous,
        _ if unnamed_huge => Backing::Hugetlb,
        _ => backing_of(device),
    };
    let file_name = name.rsplit('/').next().unwrap_or_default();
    let role = match name {
        _ if !(access.starts_with("rw") && access.ends_with('p')) => Role::Other,
        "[heap]" => Role::Brk,
        _ if name.is_empty() || name.starts_with("[anon:") || unnamed_huge => Role::Plain,
        _ if file_name.starts_with("libc.so.6") || file_name.starts_with("libc-2.") => Role::GlibcData,
        _ => Role::Other,
    };
    let (accessible, executable) = (!access.starts_with("---"), access.contains('x'));
    Some(Mapping { range, backing, accessible, executable, name: name.into(), role })
}

/// Where the heap reader should look.
pub fn search_areas(mappings: &[Mapping], image: &ProgramImage) -> SearchAreas {
    let mut areas = SearchAreas { program_data: image.data.clone(), ..SearchAreas::default() };
    for Mapping { range, role, .. } in mappings {
        match role {
            Role::GlibcData => areas.glibc_data.push(range.clone()),
            Role::Brk | Role::Plain => match areas.anonymous.last_mut() {
                // madvise and mlock split one block's mapping in several.
                Some(last) if last.end == range.start => last.end = range.end,
                _ => areas.anonymous.push(range.clone()),
            },
            Role::Other => {}
        }
        if *role == Role::Brk {
            areas.brk = image.first_brk..range.end;
        }
    }
    areas
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_told_apart() {
        let kind = |line| parse(line, |_| Backing::File).map(|mapping| (mapping.backing, mapping.role));
        assert_eq!(kind("1000-2000 rw-p 00000000 00:00 0 "), Some((Backing::Anonymous, Role::Plain)));
        assert_eq!(kind("1000-2000 rw-p 00000000 00:00 0   [stack]"), Some((Backing::Anonymous, Role::Other)));
        assert_eq!(kind("1000-2000 rw-p 0 fe:01 7  /a b/libc.so.6 (deleted)"), Some((Backing::File, Role::GlibcData)));
        assert_eq!(kind("1000-2000 r--p 0 fe:01 7  /lib/libc-2.17.so"), Some((Backing::File, Role::Other)));
        assert_eq!(kind("1000-2000 rw-p 0 00:10 7  /anon_hugepage (deleted)"), Some((Backing::Hugetlb, Role::Plain)));
        assert_eq!(kind("nonsense"), None);
    }

    #[test]
    fn no_fuzzed_name_changes_what_the_rest_of_its_line_says() {
        let pieces =
            [" ", "/", "[heap]", "[anon:", "[vdso]", "libc.so.6", " (deleted)", "\r", "\\012", "é", "0-1 rw-p"];
        alloctop_tests::for_each_case(2000, |random| {
            let name: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let line = format!("1000-3000 r-xs 00000000 fe:01 7    /{name}");
            let mapping = parse(&line, |_| Backing::File).unwrap();
            assert_eq!((mapping.range, mapping.backing, mapping.role), (0x1000..0x3000, Backing::File, Role::Other));
            let cut = parse(&line[..line.floor_char_boundary(random.usize(..line.len()))], |_| Backing::File);
            assert!(cut.is_none_or(|mapping| mapping.range == (0x1000..0x3000)));
        });
    }

    #[test]
    fn only_tmpfs_mounts_are_shared_memory() {
        let mounts = "30 25 0:26 / /dev/shm rw shared:3 - tmpfs shm rw\n31 25 0:27 / / rw - overlay tmpfs rw\n";
        assert_eq!(mounted((0, 26), mounts), Backing::SharedMemory);
        assert_eq!(mounted((0, 27), mounts), Backing::File);
    }
}
