//! Finds and opens the files that targets map, once each.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alloctop_ebpf::news::Code;
use foldhash::HashMap;

use super::binary::Binary;
use crate::arch::PAGE_BYTES;

/// Code of one file in one address space.
#[derive(Clone)]
pub struct MappedCode {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// What is added to the file's own addresses here.
    pub bias: u64,
    pub binary: Arc<Binary>,
}

/// Device, inode, size and time of the last change.
type Identity = (u64, u64, u64, i64, i64);

#[derive(Default)]
pub struct Files {
    known: HashMap<Identity, Option<Arc<Binary>>>,
    /// For a process that is gone before its own root can be entered.
    last_seen_at: HashMap<(PathBuf, u64), Arc<Binary>>,
    /// Some file could not be opened for want of descriptors, since this was last cleared.
    pub ran_short: bool,
}

impl Files {
    /// The code that a running process has mapped. `None` if the process is gone.
    pub fn scan(&mut self, pid: u32) -> Option<Vec<MappedCode>> {
        let maps = BufReader::new(self.opened(File::open(format!("/proc/{pid}/maps")))?);
        let lines: Vec<_> = maps.split(b'\n').map_while(Result::ok).collect();
        let code = lines.iter().filter_map(|line| parse_code_line(line));
        let found = code.filter_map(|(code, path)| self.mapped(pid, &code, path)).collect();
        (!lines.is_empty()).then_some(found)
    }

    pub fn mapped(&mut self, pid: u32, code: &Code, path: &Path) -> Option<MappedCode> {
        let exact = format!("/proc/{pid}/map_files/{:x}-{:x}", code.start, code.end);
        let binary = self.open(pid, exact.into(), path, code.inode)?;
        let bias = binary.image.bias(code.start, code.file_offset, code.end.checked_sub(code.start)?)?;
        Some(MappedCode { start: code.start, end: code.end, file_offset: code.file_offset, bias, binary })
    }

    /// The program and its dynamic loader, which the kernel maps without a system call.
    pub fn program(&mut self, pid: u32, code: &Code, path: &Path) -> Vec<MappedCode> {
        let Some(program) = self.open(pid, format!("/proc/{pid}/exe").into(), path, code.inode) else {
            return Vec::new();
        };
        let first_code = program.image.segments.iter().filter(|it| it.executable).map(|it| it.address).min();
        let mut mapped = code_segments(&program, code.start.wrapping_sub(first_code.unwrap_or(0)));
        if let Some(loader) = program.image.loader.as_ref().and_then(|path| self.loader(pid, Path::new(path))) {
            mapped.extend(code_segments(&loader, code.end.wrapping_sub(loader.image.entry)));
        }
        mapped
    }

    /// Its path is usually a link to an absolute one, so the process's own list of mappings is asked first.
    fn loader(&mut self, pid: u32, path: &Path) -> Option<Arc<Binary>> {
        let is_loader = |binary: &Arc<Binary>| Path::new(&binary.path).file_name() == path.file_name();
        let listed = self.scan(pid).into_iter().flatten().map(|code| code.binary).find(is_loader);
        listed.or_else(|| {
            let ours = path.canonicalize().ok()?;
            self.open(pid, ours.clone(), &ours, ours.metadata().ok()?.ino())
        })
    }

    fn open(&mut self, pid: u32, exact: PathBuf, path: &Path, inode: u64) -> Option<Arc<Binary>> {
        let key = (path.to_owned(), inode);
        let handle = [exact, in_root_of(pid, path), path.to_owned()].into_iter().find_map(|candidate| {
            let handle = self.opened(path_handle(&candidate))?;
            let metadata = handle.metadata().ok().filter(|it| it.is_file() && it.ino() == inode)?;
            Some((handle, (metadata.dev(), inode, metadata.size(), metadata.mtime(), metadata.mtime_nsec())))
        });
        let Some((handle, identity)) = handle else { return self.last_seen_at.get(&key).cloned() };
        let binary = match self.known.get(&identity) {
            Some(known) => known.clone(),
            None => {
                let file = self.opened(reopen(&handle))?;
                let binary = Binary::read(file, path.to_string_lossy().into_owned()).map(Arc::new);
                self.known.entry(identity).or_insert(binary).clone()
            }
        }?;
        self.last_seen_at.insert(key, binary.clone());
        Some(binary)
    }

    fn opened(&mut self, file: io::Result<File>) -> Option<File> {
        file.inspect_err(|error| self.ran_short |= matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)))
            .ok()
    }
}

pub fn in_root_of(pid: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

/// Opens nothing yet: a target's path may lead to a device or a pipe, so its kind is checked first.
fn path_handle(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}

fn reopen(handle: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

/// Opens a file that a target wrote, if it is a regular one, no link, and acceptable.
pub fn open_plain_file(path: &Path, accept: impl Fn(&Metadata) -> bool) -> Option<File> {
    let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path).ok()?;
    handle.metadata().ok().filter(|metadata| metadata.is_file() && accept(metadata))?;
    reopen(&handle).ok()
}

fn code_segments(binary: &Arc<Binary>, bias: u64) -> Vec<MappedCode> {
    let code = binary.image.segments.iter().filter(|segment| segment.executable);
    code.filter_map(|segment| {
        let start = segment.address.wrapping_add(bias);
        let slack = start % PAGE_BYTES;
        let end = start.checked_add(segment.length)?.checked_next_multiple_of(PAGE_BYTES)?;
        let file_offset = segment.file_offset.checked_sub(slack)?;
        Some(MappedCode { start: start - slack, end, file_offset, bias, binary: binary.clone() })
    })
    .collect()
}

/// A line of `/proc/PID/maps`, if it is executable and backed by a file. Paths need not be UTF-8.
fn parse_code_line(line: &[u8]) -> Option<(Code, &Path)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, _device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let path = fields.next()?.trim_ascii_start();
    if !permissions.contains('x') || !path.starts_with(b"/") {
        return None;
    }
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-')?;
    let (start, end, file_offset, inode) = (hex(start)?, hex(end)?, hex(offset)?, inode.parse().ok()?);
    let path = std::ffi::OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path));
    Some((Code { start, end, file_offset, inode, ..bytemuck::Zeroable::zeroed() }, Path::new(path)))
}
