//! Finds an address's entry in `.eh_frame`, which also tells where each function begins and ends, stripped or not.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Reader, Section, UnwindSection,
};

use super::image::Image;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// An entry is gone through again for each address in it, and a common one for each entry that uses it.
const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_COMMON_BYTES: u32 = 256;

/// For one image.
#[derive(Default)]
pub struct FrameEntries {
    /// Each function's start and its entry's offset, for a file without the linker's own index.
    index: Option<Vec<(u64, usize)>>,
}

impl FrameEntries {
    pub fn function(&mut self, image: &Image, address: u64) -> Option<Range<u64>> {
        self.entry(image, address).map(|(_, _, entry)| entry.initial_address()..entry.end_address())
    }

    pub fn entry<'a>(
        &mut self,
        image: &'a Image,
        address: u64,
    ) -> Option<(EhFrame<Bytes<'a>>, BaseAddresses, FrameDescriptionEntry<Bytes<'a>>)> {
        let frames = image.eh_frame.clone()?;
        let mut section = EhFrame::new(image.get(frames.clone())?, LittleEndian);
        section.set_vendor(crate::arch::DWARF_VENDOR);
        let bases = BaseAddresses::default().set_eh_frame(frames.start);
        let offset = match image.eh_frame_hdr.clone() {
            Some(header) => {
                let bases = bases.clone().set_eh_frame_hdr(header.start);
                let header = EhFrameHdr::new(image.get(header)?, LittleEndian).parse(&bases, 8).ok()?;
                let entry = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
                entry.checked_sub(frames.start)? as usize
            }
            None => {
                let index = self.index.get_or_insert_with(|| index(&section, &bases));
                index[index.partition_point(|&(start, _)| start <= address).checked_sub(1)?].1
            }
        };
        let entry = section.fde_from_offset(&bases, EhFrameOffset(offset), short_cie).ok()?;
        (entry.contains(address) && entry.entry_len() <= MAX_ENTRY_BYTES).then_some((section, bases, entry))
    }
}

fn short_cie<'a>(
    section: &EhFrame<Bytes<'a>>,
    bases: &BaseAddresses,
    offset: EhFrameOffset,
) -> gimli::Result<CommonInformationEntry<Bytes<'a>>> {
    let mut length = *section.reader();
    length.skip(offset.0)?;
    if length.read_u32()? > MAX_COMMON_BYTES {
        return Err(gimli::Error::UnsupportedOffset);
    }
    section.cie_from_offset(bases, offset)
}

fn index(section: &EhFrame<Bytes>, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let (mut entries, mut index) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry {
            index.extend(partial.parse(short_cie).map(|entry| (entry.initial_address(), entry.offset())));
        }
    }
    index.sort_unstable();
    index
}
