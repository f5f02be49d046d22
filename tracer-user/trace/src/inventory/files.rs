//! Finds and opens the files that targets map, once each.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alloctop_ebpf::lifecycle::CodeEvent;
use foldhash::HashMap;

use crate::binary::{Binary, MappedCode};
use crate::os::access::{Root, fuse, handle, name_of, reopen};
use crate::os::overlay::{self, Page};
use crate::os::pages::page_size;
use crate::os::{maps, process};

const MAX_ROOTS: usize = 8;

/// Why a file of a living process is not known.
pub enum OpenFailure {
    OutOfDescriptors,
    ProcessDenied,
    FileDenied(PathBuf),
    /// The process may have kept a lower layer's file, which is out of our reach.
    CopiedUp(PathBuf),
}

/// Device, inode, size, the time of the last write, and on an overlay that of the last change of any kind.
type Identity = (u64, u64, u64, i64, i64, Option<i64>);

#[derive(Default)]
pub struct Files {
    known: HashMap<Identity, Option<Arc<Binary>>>,
    on_fuse: HashMap<fuse::Identity, Option<Arc<Binary>>>,
    /// These two are for a process that is gone before its own root can be entered. The latest root is first.
    last_seen_at: HashMap<(PathBuf, u64), Arc<Binary>>,
    roots: VecDeque<Arc<Root>>,
    /// The first since this was last cleared.
    pub failure: Option<OpenFailure>,
}

impl Files {
    /// The code that a running process has mapped. `None` if the process is gone.
    pub fn scan(&mut self, pid: u32) -> Option<Vec<MappedCode>> {
        self.scan_only(pid, |_| true)
    }

    pub fn scan_only(&mut self, pid: u32, is_wanted: impl Fn(&Path) -> bool) -> Option<Vec<MappedCode>> {
        self.root_of(pid);
        let listed = self.list(pid)?.into_iter().filter(|(_, path)| is_wanted(path));
        Some(listed.filter_map(|(code, path)| placed(&code, self.older(pid, &code, &path)?)).collect())
    }

    /// The program that a process runs or is about to, and what it holds if it is one that we can read.
    pub fn executable(&mut self, pid: u32) -> Option<(PathBuf, Option<Arc<Binary>>)> {
        let file = self.opened(handle(format!("/proc/{pid}/exe")))?;
        let link = fs::read_link(name_of(&file)).ok()?;
        let path = inside(&root_prefix(pid), undeleted(link.as_os_str().as_bytes()));
        let binary = self.binary_of(pid, &file, &path, None);
        Some((path, binary))
    }

    /// Code that the kernel has just reported.
    pub fn mapped(&mut self, pid: u32, code: &CodeEvent, path: &Path) -> Option<MappedCode> {
        placed(code, self.reported(pid, mapping_of(pid, code), path, code.inode)?)
    }

    /// The program and its dynamic loader, which the kernel maps without a system call.
    pub fn program(&mut self, pid: u32, code: &CodeEvent, path: &Path) -> Vec<MappedCode> {
        let root = self.root_of(pid);
        let Some(program) = self.reported(pid, handle(format!("/proc/{pid}/exe")), path, code.inode) else {
            return Vec::new();
        };
        let first_code = program.image.segments.iter().filter(|it| it.executable).map(|it| it.address).min();
        let mut mapped = code_segments(&program, code.start.wrapping_sub(first_code.unwrap_or(0)));
        if let Some(path) = &program.image.loader
            && let Some(loader) = self.loader(pid, code.end, Path::new(path), root.or(program.root.clone()))
        {
            mapped.extend(code_segments(&loader, code.end.wrapping_sub(loader.image.entry)));
        }
        mapped
    }

    /// Its path is usually a link, so the process's own list of mappings is asked first.
    fn loader(&mut self, pid: u32, entry: u64, path: &Path, root: Option<Arc<Root>>) -> Option<Arc<Binary>> {
        let listed = self.list(pid).into_iter().flatten().find(|(code, _)| (code.start..code.end).contains(&entry));
        let found = listed.and_then(|(code, path)| {
            let file = self.listed(pid, &code, &path)?;
            self.binary_of(pid, &file, &path, None)
        });
        found.or_else(|| self.binary_of(pid, &root.as_ref()?.find_as_owner(path)?.0, path, root))
    }

    /// The executable mappings of files, with their paths as the process sees them.
    fn list(&mut self, pid: u32) -> Option<Vec<(CodeEvent, PathBuf)>> {
        let maps = File::open(format!("/proc/{pid}/maps"));
        if is_denied(&maps) {
            self.note(pid, OpenFailure::ProcessDenied);
        }
        let lines: Vec<_> = BufReader::new(self.opened(maps)?).split(b'\n').map_while(Result::ok).collect();
        let root = root_prefix(pid);
        let code =
            lines.iter().filter_map(|line| parse_code_line(line)).map(|(code, path)| (code, inside(&root, path)));
        (!lines.is_empty()).then(|| code.collect())
    }

    /// A file that was mapped before we looked, and that an overlay may have copied up since.
    fn older(&mut self, pid: u32, code: &CodeEvent, path: &Path) -> Option<Arc<Binary>> {
        let file = self.listed(pid, code, path)?;
        if fuse::refuses(&file) {
            return self.binary_of(pid, &file, path, None);
        }
        let changed_ns = overlay::changed_ns(&file.metadata().ok()?);
        if !overlay::holds(&file) || process::executed_after_ns(pid).is_some_and(|time_ns| changed_ns <= time_ns) {
            return self.binary_of(pid, &file, path, None);
        }
        let binary = match Page::mapped_by(pid, code) {
            Some(page) if page.is_of(&self.opened(reopen(&file))?) => return self.binary_of(pid, &file, path, None),
            Some(page) => overlay::layer_file(pid, path, page).and_then(|it| self.binary_of(pid, &it, path, None)),
            // Most such files are ones that the job has compiled. Only an allocator is too important for a guess.
            None => Some(self.binary_of(pid, &file, path, None)?).filter(|binary| binary.allocators.is_none()),
        };
        if binary.is_none() {
            self.note(pid, OpenFailure::CopiedUp(path.into()));
        }
        binary
    }

    /// Before Linux 6.8 the list has the inode of an overlay's layer, which need not be the one that the overlay shows.
    fn listed(&mut self, pid: u32, code: &CodeEvent, path: &Path) -> Option<File> {
        let exact = mapping_of(pid, code);
        let on_overlay = exact.as_ref().ok().filter(|file| overlay::holds(file)).and_then(|it| it.metadata().ok());
        self.find(pid, exact, path, on_overlay.map_or(code.inode, |status| status.ino()))
    }

    fn reported(&mut self, pid: u32, exact: io::Result<File>, path: &Path, inode: u64) -> Option<Arc<Binary>> {
        if let Some(file) = self.find(pid, exact, path, inode) {
            return self.binary_of(pid, &file, path, None);
        }
        self.last_seen_at.get(&(path.to_owned(), inode)).cloned().or_else(|| {
            let (file, root) = self.roots.iter().find_map(|root| {
                root.find_as_owner(path).filter(|(_, status)| status.ino() == inode).map(|it| (it.0, root.clone()))
            })?;
            self.binary_of(pid, &file, path, Some(root))
        })
    }

    /// `exact` is the kernel's own link to the file, which takes privileges and is gone with the mapping.
    fn find(&mut self, pid: u32, exact: io::Result<File>, path: &Path, inode: u64) -> Option<File> {
        let was_denied = is_denied(&exact);
        // A user's mount does not tell us its inodes.
        let is_it = |file: &File| {
            file.metadata().map_or_else(
                |_| {
                    fuse::refuses(file)
                        && fs::read_link(name_of(file)).is_ok_and(|it| it.file_name() == path.file_name())
                },
                |status| status.is_file() && status.ino() == inode,
            )
        };
        let found = self.opened(exact).filter(is_it).or_else(|| {
            // The kernel's paths have no links in them, so one that is there now was put there for us.
            let is_direct = |file: &File| {
                fs::read_link(name_of(file)).is_ok_and(|real| real.ends_with(path.strip_prefix("/").unwrap_or(path)))
            };
            Some(self.root_of(pid)?.find(path, &[]).ok()?.0).filter(is_it).filter(is_direct)
        });
        if found.is_none() && was_denied {
            let failure =
                if Root::of(pid).is_some() { OpenFailure::FileDenied(path.into()) } else { OpenFailure::ProcessDenied };
            self.note(pid, failure);
        }
        found
    }

    /// `root` is where the file was found, if not under the process's own.
    fn binary_of(&mut self, pid: u32, file: &File, path: &Path, root: Option<Arc<Root>>) -> Option<Arc<Binary>> {
        let Ok(status) = file.metadata() else { return self.binary_on_fuse(pid, file, path) };
        let is_on_overlay = overlay::holds(file);
        let identity = identity(&status, is_on_overlay);
        let binary = match self.known.get(&identity) {
            Some(known) => known.clone(),
            None => {
                let opened = reopen(file);
                if is_denied(&opened) {
                    self.note(pid, OpenFailure::FileDenied(path.into()));
                }
                let binary = Binary::read(self.opened(opened)?, path.to_string_lossy().into_owned());
                let root = root.or_else(|| self.root_of(pid));
                // The layer's own file stays what it is, and is the same for every container of the image.
                let is_probed = is_on_overlay
                    && binary.as_ref().is_some_and(|it| it.allocators.is_some() || !it.device_probes.is_empty());
                let page = binary.as_ref().filter(|_| is_probed).and_then(|it| it.image.first_page());
                let binary = match page.and_then(|page| overlay::layer_file(pid, path, page)) {
                    Some(layer) => self.binary_of(pid, &layer, path, root),
                    None => binary.map(|binary| Arc::new(Binary { root, ..binary })),
                };
                self.known.entry(identity).or_insert(binary).clone()
            }
        }?;
        self.last_seen_at.insert((path.to_owned(), status.ino()), binary.clone());
        Some(binary)
    }

    fn binary_on_fuse(&mut self, pid: u32, file: &File, path: &Path) -> Option<Arc<Binary>> {
        let Some((opened, identity)) = fuse::refuses(file).then(|| fuse::open_as(pid, file))? else {
            self.note(pid, OpenFailure::FileDenied(path.into()));
            return None;
        };
        let read = || {
            Some(Arc::new(Binary { root: Root::of(pid), ..Binary::read(opened, path.to_string_lossy().into_owned())? }))
        };
        let binary = self.on_fuse.entry(identity).or_insert_with(read).clone()?;
        self.last_seen_at.insert((path.to_owned(), identity[1]), binary.clone());
        Some(binary)
    }

    fn root_of(&mut self, pid: u32) -> Option<Arc<Root>> {
        let root = Root::of(pid)?;
        self.roots.retain(|other| !Arc::ptr_eq(other, &root));
        self.roots.push_front(root.clone());
        self.roots.truncate(MAX_ROOTS);
        Some(root)
    }

    fn opened(&mut self, file: io::Result<File>) -> Option<File> {
        if file.as_ref().is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))) {
            self.failure = Some(OpenFailure::OutOfDescriptors);
        }
        file.ok()
    }

    /// What is left in `/proc` of a process that has exited is closed to everyone but root.
    fn note(&mut self, pid: u32, failure: OpenFailure) {
        if self.failure.is_none() && process::living_thread(pid).is_some() {
            self.failure = Some(failure);
        }
    }
}

fn identity(status: &Metadata, is_on_overlay: bool) -> Identity {
    let changed_ns = is_on_overlay.then(|| overlay::changed_ns(status));
    (status.dev(), status.ino(), status.size(), status.mtime(), status.mtime_nsec(), changed_ns)
}

/// After a chroot, `/proc` puts this before each of the process's paths.
fn root_prefix(pid: u32) -> PathBuf {
    fs::read_link(format!("/proc/{pid}/root")).unwrap_or_default()
}

fn inside(root: &Path, path: &Path) -> PathBuf {
    Path::new("/").join(path.strip_prefix(root).unwrap_or(path))
}

fn undeleted(path: &[u8]) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
}

fn mapping_of(pid: u32, code: &CodeEvent) -> io::Result<File> {
    handle(format!("/proc/{pid}/map_files/{:x}-{:x}", code.start, code.end))
}

fn is_denied(file: &io::Result<File>) -> bool {
    file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

fn placed(code: &CodeEvent, binary: Arc<Binary>) -> Option<MappedCode> {
    let bias = binary.image.bias(code.start, code.file_offset, code.end.checked_sub(code.start)?)?;
    Some(MappedCode { start: code.start, end: code.end, file_offset: code.file_offset, bias, binary })
}

fn code_segments(binary: &Arc<Binary>, bias: u64) -> Vec<MappedCode> {
    let code = binary.image.segments.iter().filter(|segment| segment.executable);
    code.filter_map(|segment| {
        let start = segment.address.wrapping_add(bias);
        let slack = start % page_size();
        let end = start.checked_add(segment.length)?.checked_next_multiple_of(page_size())?;
        let file_offset = segment.file_offset.checked_sub(slack)?;
        Some(MappedCode { start: start - slack, end, file_offset, bias, binary: binary.clone() })
    })
    .collect()
}

/// A line of `/proc/PID/maps`, if it is executable and backed by a file.
fn parse_code_line(line: &[u8]) -> Option<(CodeEvent, &Path)> {
    let maps::MapsLine { range, permissions, file_offset, inode, name, .. } = maps::parse(line)?;
    let code = CodeEvent { start: range.start, end: range.end, file_offset, inode, ..bytemuck::Zeroable::zeroed() };
    (permissions.contains('x') && name.starts_with(b"/")).then(|| (code, undeleted(name)))
}
