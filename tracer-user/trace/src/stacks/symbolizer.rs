//! Has the addresses of a file looked up, and asks less of a file that takes too much time or memory.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use nix::unistd::Whence;

use super::debug_files;
use super::dwarf::Elf;
use super::lookup::{Depth, Lookups, Request, Response, catch_panic};
use super::sandbox::Sandbox;
use crate::binary::Binary;

/// A file's budget of CPU time is the sum of these. Real ones need a small part of it.
const CPU_FOR_A_FILE: Duration = Duration::from_secs(5);
const CPU_FOR_A_MIB: Duration = Duration::from_millis(250);
const CPU_FOR_AN_ADDRESS: Duration = Duration::from_millis(2);
/// A sparse file is as large as it likes.
const MAX_MIBS_PAID: u64 = 480;

pub struct FileSymbolizer {
    helper: Option<Sandbox>,
    /// By the address of the binary, which is kept so that no other comes to lie there.
    files: HashMap<usize, Known>,
    pub notices: Vec<String>,
}

struct Known {
    binary: Arc<Binary>,
    debug: DebugFiles,
    /// `None` once nothing works.
    depth: Option<Depth>,
    /// By the present helper.
    asked: u32,
    spent: Duration,
}

#[derive(Default)]
struct DebugFiles {
    separate: Option<File>,
    supplement: Option<File>,
}

impl DebugFiles {
    fn of(binary: &Binary) -> Option<Self> {
        let own = Elf::map(binary.image.file().try_clone().ok()?)?;
        let separate = if own.has_dwarf() { None } else { debug_files::separate(binary, &own) };
        let (file, path) = separate.as_ref().map_or((&own, Path::new(&binary.image.path)), |(file, path)| (file, path));
        let supplement = debug_files::supplement(binary, file, path).map(|elf| elf.file);
        Some(Self { separate: separate.map(|(elf, _)| elf.file), supplement })
    }
}

fn start_helper() -> std::io::Result<Sandbox> {
    Sandbox::start(|| {
        let mut lookups = Lookups::default();
        move |request, files| lookups.answer(request, files)
    })
}

impl FileSymbolizer {
    /// The helper is forked at once, while there is little for it to inherit.
    pub fn new() -> Self {
        Self { helper: start_helper().ok(), files: HashMap::default(), notices: Vec::new() }
    }

    pub fn names(&mut self, binary: &Arc<Binary>, addresses: &[u64]) -> Option<Response> {
        let key = Arc::as_ptr(binary) as usize;
        self.files.entry(key).or_insert_with(|| {
            let (binary, debug) = (binary.clone(), catch_panic(|| DebugFiles::of(binary)).unwrap_or_default());
            // CPython's own lines take 50 MB to look up, and the Python frames say more.
            let name = binary.image.path.rsplit('/').next().unwrap_or_default();
            let is_cpython = binary.interpreter.is_some() && name.trim_start_matches("lib").starts_with("python");
            Known {
                binary,
                debug,
                depth: Some(if is_cpython { Depth::Functions } else { Depth::Lines }),
                asked: 0,
                spent: Duration::ZERO,
            }
        });
        loop {
            self.files[&key].depth?;
            let mut helper = self.helper.take().filter(Sandbox::is_alive).or_else(|| self.restart())?;
            let known = self.files.get_mut(&key)?;
            if let Some(answer) = known.ask(&mut helper, addresses) {
                self.helper = Some(helper);
                return Some(answer);
            }
            self.notices.push(known.degrade());
        }
    }

    /// Has the helper free what it has parsed.
    pub fn rest(&mut self) {
        self.helper.take_if(|helper| helper.ask::<Response>(&None::<Request>, &[], CPU_FOR_A_FILE).is_err());
        self.renew_budgets();
    }

    fn renew_budgets(&mut self) {
        self.files.values_mut().for_each(|known| (known.asked, known.spent) = Default::default());
    }

    fn restart(&mut self) -> Option<Sandbox> {
        self.renew_budgets();
        let tell = |error: &_| format!("some frames have no names, since no process could be started for it: {error}");
        start_helper().inspect_err(|error| self.notices.push(tell(error))).ok()
    }
}

impl Known {
    fn ask(&mut self, helper: &mut Sandbox, addresses: &[u64]) -> Option<Response> {
        let DebugFiles { separate, supplement } = &self.debug;
        let files: Vec<_> = [self.binary.image.file()].into_iter().chain(separate).chain(supplement).collect();
        let mibs: u64 =
            files.iter().filter_map(|file| Some(nix::unistd::lseek(file, 0, Whence::SeekEnd).ok()? as u64 >> 20)).sum();
        self.asked = self.asked.saturating_add(addresses.len() as u32);
        let allowed = CPU_FOR_A_FILE + CPU_FOR_A_MIB * mibs.min(MAX_MIBS_PAID) as u32 + CPU_FOR_AN_ADDRESS * self.asked;
        let (file, has_separate) = (Arc::as_ptr(&self.binary) as usize, separate.is_some());
        let request = Request { file, has_separate, depth: self.depth?, addresses: addresses.into() };
        let (answer, took) = helper.ask(&Some(request), &files, allowed.checked_sub(self.spent)?).ok()?;
        self.spent += took;
        Some(answer)
    }

    /// Returns the notice.
    fn degrade(&mut self) -> String {
        let (depth, loss) = match self.depth {
            Some(Depth::Lines) => (Some(Depth::Functions), "may lack source lines"),
            Some(Depth::Functions) => (Some(Depth::Mangled), "may have mangled names"),
            _ => (None, "may lack names"),
        };
        self.depth = depth;
        format!("reading {} took too much time or memory, so its frames {loss}", self.binary.image.path)
    }
}
