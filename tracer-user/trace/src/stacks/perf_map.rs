//! Names for generated code, from the `/tmp/perf-PID.map` that JIT compilers write on request.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use crate::os::access::{Root, reopen};
use crate::os::process;

const MAX_FILE_BYTES: u64 = 256 << 20;
/// Of all maps together, each function counted with its place in the table.
const MAX_KEPT_BYTES: usize = 256 << 20;
const ENTRY_BYTES: usize = 80;
const READ_BYTES: usize = 1 << 20;
/// An unfinished line is read again for each new address, unless it is longer than this.
const MAX_LINE_BYTES: usize = 16 << 10;

/// A process's map, opened the first time that its generated code is met.
pub struct PerfMapFile {
    pid: u32,
    since: SystemTime,
    /// Where a process in a container keeps it, which cannot be asked once it has exited.
    contained: Option<MapLocation>,
    file: OnceLock<File>,
}

struct MapLocation {
    root: Arc<Root>,
    /// As its own pid namespace sees it.
    pid: i32,
    user: u32,
}

impl MapLocation {
    fn of(pid: u32) -> Option<Self> {
        let (status, root) = (process::status(pid)?, Root::of(pid)?);
        let pid = status.nspid.and_then(|pids| pids.last().copied()).unwrap_or(status.tgid);
        Some(Self { root, pid, user: status.fuid })
    }

    fn open(&self) -> Option<File> {
        open_under(&self.root, self.pid, |file| file.uid() == self.user)
    }
}

/// `/tmp` may be a link, but the map may not.
fn open_under(root: &Root, pid: i32, accept: impl Fn(&Metadata) -> bool) -> Option<File> {
    let (handle, status) = root.find_in(Path::new("/tmp"), &format!("perf-{pid}.map"))?;
    accept(&status).then(|| reopen(&handle).ok())?
}

impl PerfMapFile {
    pub fn of(pid: u32) -> Arc<Self> {
        let contained =
            MapLocation::of(pid).filter(|location| location.pid as u32 != pid || location.root.is_elsewhere());
        // We learn of a process a little late, and file times are coarse.
        Arc::new(Self { pid, since: SystemTime::now() - Duration::from_secs(2), contained, file: OnceLock::new() })
    }

    pub(super) fn try_open(&self) -> Option<&File> {
        if self.file.get().is_none() {
            let _ = self.file.set(self.open()?);
        }
        self.file.get()
    }

    fn open(&self) -> Option<File> {
        if let Some(location) = MapLocation::of(self.pid).as_ref().or(self.contained.as_ref()) {
            return location.open();
        }
        // It has exited. An older file is that of another process with the same pid, and one with a second name may
        // be somebody else's.
        open_under(&*Root::ours()?, self.pid as i32, |file| {
            file.nlink() == 1 && file.modified().is_ok_and(|time| time >= self.since)
        })
    }
}

#[derive(Default)]
pub struct PerfMaps {
    maps: HashMap<usize, (Arc<PerfMapFile>, Parsed)>,
    kept_bytes: usize,
}

#[derive(Default)]
struct Parsed {
    bytes_read: u64,
    kept_bytes: usize,
    /// By start: the end and the name.
    functions: BTreeMap<u64, (u64, Box<str>)>,
}

impl PerfMaps {
    pub fn name(&mut self, map: &Arc<PerfMapFile>, address: u64) -> Option<&str> {
        let file = map.try_open()?;
        let key = Arc::as_ptr(map) as usize;
        if !self.maps.contains_key(&key) {
            // Each holds a descriptor, and nobody can ask about a process that is gone.
            let gone = self.maps.extract_if(|_, (map, _)| Arc::strong_count(map) == 1);
            self.kept_bytes -= gone.map(|(_, (_, parsed))| parsed.kept_bytes).sum::<usize>();
        }
        let (_, parsed) = self.maps.entry(key).or_insert_with(|| (map.clone(), Parsed::default()));
        parsed.read_on(file, &mut self.kept_bytes);
        parsed.name(address)
    }
}

impl Parsed {
    /// The file grows as code is compiled, and may end in half a line.
    fn read_on(&mut self, file: &File, kept_bytes: &mut usize) {
        let size = file.metadata().map_or(0, |metadata| metadata.len()).min(MAX_FILE_BYTES);
        while self.bytes_read < size && *kept_bytes < MAX_KEPT_BYTES {
            let mut buffer = vec![0; READ_BYTES.min((size - self.bytes_read) as usize)];
            let length = file.read_at(&mut buffer, self.bytes_read).unwrap_or(0);
            let whole_lines = buffer[..length].iter().rposition(|&byte| byte == b'\n').map(|last| last + 1);
            let Some(used) = whole_lines.or((length > MAX_LINE_BYTES).then_some(length)) else { return };
            let (lines, before) = (String::from_utf8_lossy(&buffer[..used]), self.functions.len());
            self.add(&lines);
            let added = lines.len() + (self.functions.len() - before) * ENTRY_BYTES;
            self.kept_bytes += added;
            *kept_bytes += added;
            self.bytes_read += used as u64;
        }
    }

    fn add(&mut self, lines: &str) {
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        self.functions.extend(lines.lines().filter_map(|line| {
            let (start, rest) = line.trim().split_once(char::is_whitespace)?;
            let (length, name) = rest.trim_start().split_once(char::is_whitespace)?;
            Some((hex(start)?, (hex(start)?.checked_add(hex(length)?)?, name.trim_start().into())))
        }));
    }

    fn name(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_stops_once_all_maps_together_are_too_large() {
        let file = tempfile::tempfile().unwrap();
        let lines: String = (0..200_000).map(|start| format!("{start:x} 1 f\n")).collect();
        file.write_all_at(lines.as_bytes(), 0).unwrap();
        let (mut parsed, mut kept_bytes) = (Parsed::default(), MAX_KEPT_BYTES - 1);
        parsed.read_on(&file, &mut kept_bytes);
        assert_eq!((parsed.name(0), parsed.name(199_999)), (Some("f"), None));
    }

    fn opened(text: &[u8]) -> Arc<PerfMapFile> {
        let map = PerfMapFile::of(0);
        map.file.get_or_init(|| tempfile::tempfile().unwrap()).write_all_at(text, 0).unwrap();
        map
    }

    #[test]
    fn the_maps_of_processes_that_are_gone_are_let_go() {
        let mut maps = PerfMaps::default();
        (0..10).for_each(|_| assert_eq!(maps.name(&opened(b"10 1 f\n"), 16), Some("f")));
        assert_eq!((maps.maps.len(), maps.kept_bytes), (1, 7 + ENTRY_BYTES));
    }

    #[test]
    fn a_line_that_never_ends_is_not_read_again_and_again() {
        let (map, mut parsed) = (opened(&[b'x'; 500_000]), Parsed::default());
        parsed.read_on(map.try_open().unwrap(), &mut 0);
        assert_eq!(parsed.bytes_read, 500_000);
    }

    #[test]
    fn fuzzed_text_names_the_same_however_it_is_cut_into_writes() {
        let numbers: [&[u8]; 6] = [b"10 8 f\n", b"14", b"0x", b"ffffffffffffffff", b"g", b"8"];
        let others: [&[u8]; 6] = [b" ", b"\n", b"\xff", b"\xe2\x80\x83", b"\r", b"\0"];
        let pieces = [numbers, others].concat();
        alloctop_tests::for_each_case(500, |random| {
            let text: Vec<u8> = (0..random.usize(..60)).flat_map(|_| random.pick(&pieces)).copied().collect();
            let (mut maps, whole, growing) = (PerfMaps::default(), opened(&text), opened(b""));
            for part in text.chunks(random.usize(1..40)) {
                std::io::Write::write_all(&mut growing.try_open().unwrap(), part).unwrap();
                maps.name(&growing, 0);
            }
            for address in [8, 0x10, 0x15, 0x20, u64::MAX] {
                assert_eq!(maps.name(&growing, address).map(String::from).as_deref(), maps.name(&whole, address));
            }
        });
    }

    #[test]
    fn later_lines_replace_earlier_ones_and_bad_ones_are_skipped() {
        let mut parsed = Parsed::default();
        parsed.add("1000 20 old\nnonsense\nffffffffffffffff 2 wraps\n0x1000 0x10 py::new name\r\n");
        assert_eq!(parsed.name(0x100f), Some("py::new name"));
        assert_eq!([0x1010, 0xfff, u64::MAX].map(|address| parsed.name(address)), [None; 3]);
    }
}
