//! Finds the debug information that was split off a file: under the root of the target that mapped it, then under ours.

use std::ffi::OsStr;
use std::io::{BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::dwarf::Elf;
use crate::binary::Binary;
use crate::os::access::{Root, reopen};

const DIRECTORY: &str = "/usr/lib/debug";
/// Of a file that only its checksum can vouch for, since all of it must be read.
const MAX_SUMMED_BYTES: u64 = 4 << 30;

/// By build id, or else by debug link. Also returns where it is.
pub fn separate(binary: &Binary, own: &Elf) -> Option<(Elf, PathBuf)> {
    let elf = own.parse()?;
    let link = elf.gnu_debuglink().ok().flatten();
    let directory = Path::new(&binary.image.path).parent()?;
    let mirrored = Path::new(DIRECTORY).join(directory.strip_prefix("/").unwrap_or(directory));
    // A link is a name, never a path.
    let name = link.map(|(name, _)| OsStr::from_bytes(name)).filter(|name| Path::new(name).file_name() == Some(name));
    let linked = name.map(|name| [directory, &directory.join(".debug"), &mirrored].map(|place| place.join(name)));
    let paths = by_build_id(&binary.image.build_id).into_iter().chain(linked.into_iter().flatten());
    first_of(binary, paths.collect(), |found| {
        let Some(parsed) = found.parse() else { return false };
        // The stripped file has the same build id, and may well have the name that its link gives.
        let adds_something = found.has_dwarf() || parsed.symbol_table().is_some();
        adds_something
            && match parsed.build_id().ok().flatten().filter(|_| !binary.image.build_id.is_empty()) {
                Some(id) => id == binary.image.build_id,
                None => link.is_some_and(|(_, expected)| checksum(found) == Some(expected)),
            }
    })
}

/// The file into which `dwz` has moved part of the DWARF of `file`, which is at `path`.
pub fn supplement(binary: &Binary, file: &Elf, path: &Path) -> Option<Elf> {
    let (name, id) = file.parse()?.gnu_debugaltlink().ok()??;
    let paths = by_build_id(id).into_iter().chain([path.parent()?.join(OsStr::from_bytes(name))]);
    let is_it = |found: &Elf| found.parse().is_some_and(|it| !id.is_empty() && it.build_id() == Ok(Some(id)));
    first_of(binary, paths.collect(), is_it).map(|(file, _)| file)
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first().filter(|(_, rest)| (1..64).contains(&rest.len()))?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DIRECTORY}/.build-id/{first:02x}/{rest}.debug").into())
}

/// Under the target's root, its owner must be able to read the file. Under ours, anybody must: a container's root is
/// not ours.
fn first_of(binary: &Binary, paths: Vec<PathBuf>, is_it: impl Fn(&Elf) -> bool) -> Option<(Elf, PathBuf)> {
    let ours = Root::ours().filter(|_| binary.root.as_ref().is_none_or(|root| root.is_elsewhere()));
    binary.root.iter().chain(&ours).find_map(|root| {
        paths.iter().find_map(|path| {
            let file = Elf::map(reopen(&root.find_as_owner(path)?.0).ok()?)?;
            is_it(&file).then(|| (file, path.clone()))
        })
    })
}

/// It reads the file, since touching a mapping's holes would fill them in a file system in memory.
fn checksum(elf: &Elf) -> Option<u32> {
    let length = Some(elf.file.metadata().ok()?.len()).filter(|&length| length <= MAX_SUMMED_BYTES)?;
    let mut summed = flate2::CrcReader::new(BufReader::with_capacity(1 << 20, (&elf.file).take(length)));
    std::io::copy(&mut summed, &mut std::io::sink()).ok().map(|_| summed.crc().sum())
}
