//! Files, lines and inlined calls, from the DWARF of files that are already open.

use std::fs::File;
use std::io::Read;
use std::ops::Deref;
use std::rc::Rc;

use addr2line::{Context, Location};
use gimli::{EndianReader, LittleEndian, SectionId};
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{CompressionFormat, Object, ObjectSection};

use crate::elf::{limits, map, release_pages};

/// Of one compressed section. A few megabytes could otherwise ask for all of the machine's memory.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// Those that finding a line takes. The others are often the larger part.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

#[derive(Clone, Debug)]
enum Bytes {
    Mapped(Rc<Mmap>),
    Unpacked(Rc<Vec<u8>>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(bytes) => bytes,
            Self::Unpacked(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes are behind an `Rc` that nothing changes, so they stay where they are when it moves.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: and a clone shares them.
unsafe impl gimli::CloneStableDeref for Bytes {}

type Section = EndianReader<LittleEndian, Bytes>;

pub struct Elf {
    pub file: File,
    bytes: Rc<Mmap>,
}

impl Elf {
    pub fn map(file: File) -> Option<Self> {
        let bytes = Rc::new(map(&file)?);
        limits::parse(&bytes)?;
        Some(Self { file, bytes })
    }

    pub fn parse(&self) -> Option<ElfFile64<'_, object::LittleEndian>> {
        ElfFile64::parse(&**self.bytes).ok()
    }

    pub fn release_pages(&self) {
        release_pages(&self.bytes);
    }

    pub fn has_dwarf(&self) -> bool {
        self.parse().is_some_and(|elf| elf.section_by_name(".debug_info").is_some_and(|it| it.file_range().is_some()))
    }

    fn section(&self, id: SectionId) -> Option<Section> {
        let elf = self.parse().filter(|_| NEEDED.contains(&id))?;
        let legacy = || elf.section_by_name(&id.name().replacen('.', ".z", 1));
        let stored = elf.section_by_name(id.name()).or_else(legacy)?.compressed_file_range().ok()?;
        let range = stored.offset as usize..stored.offset.checked_add(stored.compressed_size)? as usize;
        let packed = self.bytes.get(range.clone())?;
        let unpacker: Box<dyn Read> = match stored.format {
            CompressionFormat::None => {
                return Some(Section::new(Bytes::Mapped(self.bytes.clone()), LittleEndian).range(range));
            }
            _ if stored.uncompressed_size > MAX_UNPACKED_BYTES => return None,
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
            _ => return None,
        };
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(stored.uncompressed_size as usize).ok()?;
        unpacker.take(stored.uncompressed_size).read_to_end(&mut bytes).ok()?;
        Some(Section::new(Bytes::Unpacked(bytes.into()), LittleEndian))
    }

    fn sections(&self) -> Option<gimli::Dwarf<Section>> {
        let empty = Section::new(Bytes::Unpacked(Rc::default()), LittleEndian);
        gimli::Dwarf::load(|id| Ok::<_, ()>(self.section(id).unwrap_or_else(|| empty.clone()))).ok()
    }
}

pub struct Dwarf(Context<Section>);

#[derive(Default)]
pub struct Call<'a> {
    pub function: Option<String>,
    pub source: Option<Location<'a>>,
}

impl Dwarf {
    /// `supplement` holds what `dwz` found several files to have in common.
    pub fn load(file: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let mut sections = file.sections()?;
        if let Some(supplement) = supplement.and_then(Elf::sections) {
            sections.set_sup(supplement);
        }
        sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Context::from_dwarf(sections).ok().map(Self)
    }

    /// Innermost first; all but the last were inlined.
    pub fn calls(&self, address: u64) -> Option<Vec<Call<'_>>> {
        let (mut frames, mut calls) = (self.0.find_frames(address).skip_all_loads().ok()?, Vec::new());
        while let Some(frame) = frames.next().ok()? {
            let function = frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned()));
            calls.push(Call { function: function.filter(|name| !name.is_empty()), source: frame.location });
        }
        Some(calls)
    }
}
