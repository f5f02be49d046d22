//! A process's anonymous mappings and its brk heap.

use alloctop_core::model::{HeapTop, SiteId, SiteKind, SiteRole, StackId};
use foldhash::HashMap;

use super::events::{Cause, MapKind, Outcome, Remap};
use super::pages::{Page, Pages};
use super::ranges::{Range, Ranges};
use super::sites::{Context, Sites, WeightedSite};

#[derive(Clone, Copy)]
struct Use {
    accessible: bool,
    role: SiteRole,
    share: Option<WeightedSite>,
    since_ns: u64,
    unprobed_malloc: bool,
}

impl Use {
    fn new(cause: Cause, accessible: bool, share: Option<WeightedSite>, since_ns: u64) -> Self {
        Self { accessible, role: cause.role, share, since_ns, unprobed_malloc: cause.unprobed_malloc }
    }
}

#[derive(Default)]
struct Unmapping {
    start: u64,
    pieces: Vec<Range<Use>>,
    pages: Vec<(u64, Page)>,
    collecting: bool,
}

#[derive(Default)]
pub struct AddressSpace {
    mappings: Ranges<Use>,
    heap: Ranges<Use>,
    /// Where files and shared memory were mapped. They are no allocations, and so have no sites.
    backed: Ranges<StackId>,
    pages: Pages,
    unmapping: HashMap<u32, Unmapping>,
    pub heap_top: HeapTop,
    pub mapped_bytes: u64,
    /// The part of `mapped_bytes` that no traced allocator mapped for itself.
    pub program_bytes: u64,
}

impl AddressSpace {
    /// Forgets every range; the heap top's movements so far stay.
    pub fn restart(&mut self, heap_top: HeapTop) {
        *self = Self { heap_top, ..Self::default() };
    }

    /// Frees the tables of a process that has exited, and keeps its last figures.
    pub fn forget_ranges(&mut self) {
        (self.mappings, self.heap, self.backed, self.pages, self.unmapping) = Default::default();
    }

    /// The length and weight of each of malloc's blocks that is counted as a mapping.
    pub fn unprobed_blocks(&self) -> impl Iterator<Item = (u64, u32)> {
        let blocks = self.mappings.iter().filter(|range| range.value.unprobed_malloc);
        blocks.filter_map(|range| Some((range.length(), range.value.share?.weight)))
    }

    /// The share of the range that holds an address, if that range is known.
    pub fn owner(&self, address: u64) -> Option<Option<WeightedSite>> {
        self.mappings.find(address).or_else(|| self.heap.find(address)).map(|value| value.share)
    }

    pub fn stack_at(&self, sites: &Sites, address: u64) -> Option<StackId> {
        let anonymous = || Some(sites.stack(self.mappings.find(address)?.share?.site));
        self.backed.find(address).or_else(anonymous)
    }

    pub fn touch(&mut self, context: &mut Context, address: u64, bytes: u64, toucher: SiteId) {
        let owner = self.owner(address).flatten().map(|share| (share.site, share.weight));
        self.pages.insert(context, address, Page { bytes, toucher, owner });
    }

    pub fn release(&mut self, context: &mut Context, start: u64, length: u64) {
        self.pages.take(context, start, start.saturating_add(length));
    }

    pub fn move_break(&mut self, context: &mut Context, old: u64, new: u64, collecting: bool, cause: Cause) {
        self.pages.take(context, new, old);
        self.heap_top.last = new;
        self.heap_top.grown += new.saturating_sub(old);
        self.heap_top.shrunk += old.saturating_sub(new);
        for piece in cut(&mut self.heap, context, old.min(new), u64::MAX, |_| true) {
            free(context, &piece, collecting);
        }
        if new > old
            && let Some(share) = take(context, SiteKind::Brk, cause, new - old)
        {
            let value = Use::new(cause, true, Some(share), context.time_ns);
            self.heap.insert(Range { start: old, end: new, value });
        }
    }

    pub fn map(&mut self, context: &mut Context, start: u64, length: u64, kind: MapKind, cause: Cause) {
        let end = start.saturating_add(length);
        for piece in cut(&mut self.mappings, context, start, end, |_| true) {
            self.close(context, &piece, false);
        }
        self.pages.take(context, start, end);
        self.backed.cut(start, end, |_| true, |_| {});
        match kind {
            MapKind::Anonymous => self.open(context, start, end, cause),
            MapKind::Reserved => self.reserve(start, end, cause.role),
            MapKind::Other => {
                if let Some(sample) = cause.sample.filter(|sample| sample.taken && start < end) {
                    self.backed.insert(Range { start, end, value: sample.stack });
                }
            }
        }
    }

    pub fn protect(&mut self, context: &mut Context, start: u64, length: u64, accessible: bool, cause: Cause) {
        let end = start.saturating_add(length);
        for piece in cut(&mut self.mappings, context, start, end, |value| value.accessible != accessible) {
            if accessible {
                let owned = cause.role.allocator_owned() || piece.value.role.allocator_owned();
                let is_reserve = [cause.role, piece.value.role].contains(&SiteRole::Reserve);
                let owner = if is_reserve { SiteRole::Reserve } else { SiteRole::ThreadArena };
                let role = if owned { owner } else { cause.role };
                self.open(context, piece.start, piece.end, Cause { role, ..cause });
            } else {
                self.close(context, &piece, false);
                self.reserve(piece.start, piece.end, piece.value.role);
            }
        }
    }

    pub fn begin_unmap(&mut self, context: &mut Context, call: u32, start: u64, length: u64, collecting: bool) {
        let end = start.saturating_add(length);
        let (pieces, pages) =
            (cut(&mut self.mappings, context, start, end, |_| true), self.pages.take(context, start, end));
        self.backed.cut(start, end, |_| true, |_| {});
        // A call whose end was not seen is taken to have succeeded.
        self.end_unmap(context, call, Outcome::Gone);
        self.unmapping.insert(call, Unmapping { start, pieces, pages, collecting });
    }

    pub fn end_unmap(&mut self, context: &mut Context, call: u32, outcome: Outcome<Remap>) {
        let Unmapping { start: old_start, pieces, pages, collecting } =
            self.unmapping.remove(&call).unwrap_or_default();
        let moved = pieces.first().filter(|piece| piece.start == old_start).map(|piece| piece.value);
        let stays = matches!(outcome, Outcome::Failed | Outcome::Replaced(Remap { old_range_stays: true, .. }));
        for piece in pieces {
            if stays {
                let cause = Cause { role: piece.value.role, sample: None, unprobed_malloc: false };
                self.map(context, piece.start, piece.length(), MapKind::Other, cause);
                self.mappings.insert(piece);
            } else {
                self.close(context, &piece, collecting);
            }
        }
        if let Outcome::Replaced(Remap { start, length, cause, .. }) = outcome {
            // Of a range older than the trace we know that it is anonymous only if malloc moves it.
            let kind = match moved {
                Some(Use { accessible: false, .. }) => MapKind::Reserved,
                None if !cause.role.allocator_owned() && !cause.unprobed_malloc => MapKind::Other,
                _ => MapKind::Anonymous,
            };
            self.map(context, start, length, kind, cause);
        }
        let kept = match outcome {
            Outcome::Failed => old_start..u64::MAX,
            Outcome::Replaced(Remap { start, length, .. }) => start..start.saturating_add(length),
            Outcome::Gone => return,
        };
        for (address, page) in pages {
            let address = kept.start.saturating_add(address - old_start);
            if kept.contains(&address) {
                self.touch(context, address, page.bytes, page.toucher);
            }
        }
    }

    fn reserve(&mut self, start: u64, end: u64, role: SiteRole) {
        let value = Use { accessible: false, role, share: None, since_ns: 0, unprobed_malloc: false };
        self.mappings.insert(Range { start, end, value });
    }

    fn open(&mut self, context: &mut Context, start: u64, end: u64, cause: Cause) {
        let share = take(context, SiteKind::Mmap, cause, end - start);
        let value = Use::new(cause, true, share, context.time_ns);
        self.mappings.insert(Range { start, end, value });
        self.mapped_bytes += end - start;
        self.program_bytes += if cause.role.allocator_owned() { 0 } else { end - start };
    }

    fn close(&mut self, context: &mut Context, piece: &Range<Use>, collecting: bool) {
        let (Use { accessible, role, .. }, bytes) = (piece.value, piece.length());
        if accessible {
            self.mapped_bytes -= bytes;
            self.program_bytes -= if role.allocator_owned() { 0 } else { bytes };
        }
        free(context, piece, collecting);
    }
}

fn take(context: &mut Context, kind: SiteKind, cause: Cause, bytes: u64) -> Option<WeightedSite> {
    let share = context.own.allocate(context.sites, (kind, cause.role), 0, cause.sample, bytes)?;
    context.own.hold(context.sites, share, bytes);
    Some(share)
}

fn free(context: &mut Context, piece: &Range<Use>, collecting: bool) {
    let Some(share) = piece.value.share else { return };
    let lifetime_ns = context.time_ns.saturating_sub(piece.value.since_ns);
    context.own.release(context.sites, share, piece.length());
    context.own.note_free(context.sites, share, piece.length(), lifetime_ns, collecting);
}

/// Each piece of a range counts as a live block of its site.
fn cut(
    ranges: &mut Ranges<Use>,
    context: &mut Context,
    start: u64,
    end: u64,
    wanted: impl Fn(&Use) -> bool,
) -> Vec<Range<Use>> {
    ranges.cut(start, end, wanted, |value| {
        if let Some(share) = value.share {
            context.own.hold(context.sites, share, 0);
        }
    })
}
