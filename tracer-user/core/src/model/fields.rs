//! Every number of a process and of a site, listed once for time ranges, recordings and CSV.
//!
//! To add a number, add a line at the end of its table. Its tag is its place there and is stored in recordings, so
//! lines never move. Older recordings lack the number, so make it an `Option` or part of a new optional group. An
//! array takes one line, and one tag for each element.

use std::convert::identity;
use std::sync::OnceLock;

use super::breakdown::Category::*;
use super::breakdown::Part;
use super::counters::{ProcessCounters, SiteCounters};
use super::limit::LimitKind::{self, Cgroup, Machine};

/// What a time range makes of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It counts from the start of tracing, so a time range shows by how much it rose.
    Rise,
    /// It describes a moment, so a time range shows its last value.
    Level,
}

pub struct Field<T> {
    pub tag: usize,
    pub name: String,
    pub kind: Kind,
    /// The number is the two's complement of one that can be negative.
    pub signed: bool,
    element: usize,
    read: fn(&T, usize) -> Option<u64>,
    write: fn(&mut T, usize, u64),
}

impl<T> Field<T> {
    pub fn get(&self, counters: &T) -> Option<u64> {
        (self.read)(counters, self.element)
    }

    pub fn set(&self, counters: &mut T, value: u64) {
        (self.write)(counters, self.element, value);
    }
}

pub trait Counters: Clone + Default + 'static {
    /// Indexed by tag.
    fn fields() -> &'static [Field<Self>];

    /// These figures as though tracing had begun at `start`.
    fn since(&self, start: &Self) -> Self {
        let mut since = self.clone();
        for field in Self::fields().iter().filter(|field| field.kind == Kind::Rise) {
            if let Some((now, then)) = field.get(self).zip(field.get(start)) {
                field.set(&mut since, now.saturating_sub(then));
            }
        }
        since
    }
}

macro_rules! field {
    ($tag:literal, $kind:ident, $name:literal, $group:ident?.$($part:tt)+) => {
        elements::<Self, _>(
            ($tag, Kind::$kind, $name),
            |counters| &mut counters.$group.get_or_insert_default().$($part)+,
            |counters, element| counters.$group.as_ref()?.$($part)+.number(element),
            |counters, element, value| counters.$group.get_or_insert_default().$($part)+.set_number(element, value),
        )
    };
    ($tag:literal, $kind:ident, $name:literal, $($part:tt)+) => {
        elements::<Self, _>(
            ($tag, Kind::$kind, $name),
            |counters| &mut counters.$($part)+,
            |counters, element| counters.$($part)+.number(element),
            |counters, element, value| counters.$($part)+.set_number(element, value),
        )
    };
}

macro_rules! table {
    ($counters:ty: $($field:expr,)+) => {
        impl Counters for $counters {
            fn fields() -> &'static [Field<Self>] {
                static FIELDS: OnceLock<Vec<Field<$counters>>> = OnceLock::new();
                FIELDS.get_or_init(|| [$($field),+].into_iter().flatten().collect())
            }
        }
    };
}

table! { ProcessCounters:
    field!(0, Rise, "allocations", calls?.allocations),
    field!(1, Rise, "frees", calls?.frees),
    field!(2, Rise, "allocated_bytes", calls?.allocated_bytes),
    field!(3, Rise, "live_blocks", calls?.live_blocks),
    field!(4, Rise, "live_bytes", calls?.live_bytes),
    field!(5, Rise, "traced_ns", traced_ns),
    field!(6, Rise, "probed_ns", probed_ns),
    field!(7, Level, "rss", memory.rss),
    field!(8, Level, "pss", memory.pss),
    field!(9, Level, "uss", memory.uss),
    field!(10, Rise, "mapped_bytes", mapped_bytes),
    field!(11, Level, "heap_top_last", heap_top?.last),
    field!(12, Rise, "heap_top_grown", heap_top?.grown),
    field!(13, Rise, "heap_top_shrunk", heap_top?.shrunk),
    field!(14, Level, "heap_top_first", heap_top?.first),
    field!(15, Level, "peak_live_bytes", calls?.peak_live_bytes),
    field!(16, Rise, "unmatched_frees", calls?.unmatched_frees),
    field!(17, Rise, "unknown_blocks", calls?.unknown_blocks),
    field!(18, Rise, "unknown_bytes", calls?.unknown_bytes),
    field!(19, Rise, "released_bytes", released_bytes),
    field!(20, Level, "exact", exact),
    field!(21, Rise, "gap_ns", gap_ns),
    field!(22, Rise, "lost_events", lost_events),
    field!(23, Level, "census_in_use", census?.in_use),
    field!(24, Level, "census_free", census?.free),
    field!(25, Level, "census_mmapped", census?.mmapped),
    field!(26, Rise, "overhead_ns", overhead_ns),
    field!(27, Level, "surveyed_ns", surveyed_ns),
    field!(28, Level, "resident_free", resident_free),
    field!(29, Level, "trimmable", trimmable),
    field!(30, Level, "limit_room", limit?.room),
    field!(31, Level, "limit_bytes", limit?.bytes),
    field!(32, Level, "limit_is_cgroup", limit?.kind),
    field!(33, Level, "malloc_live", breakdown?.parts[MallocLive as usize]),
    field!(36, Level, "malloc_free", breakdown?.parts[MallocFree as usize]),
    field!(39, Level, "python_arenas", breakdown?.parts[PythonArenas as usize]),
    field!(42, Level, "other_anonymous", breakdown?.parts[OtherAnonymous as usize]),
    field!(45, Level, "shared_memory", breakdown?.parts[SharedMemory as usize]),
    field!(48, Level, "file", breakdown?.parts[File as usize]),
    field!(51, Level, "unexplained", breakdown?.unexplained),
    field!(52, Level, "swap", breakdown?.swap),
    field!(53, Level, "anonymous_private", breakdown?.anonymous_private),
    field!(54, Level, "anonymous_shared", breakdown?.anonymous_shared),
    field!(55, Level, "pss_sampled", breakdown?.pss_sampled),
    field!(56, Level, "rss_anonymous", resident?.anonymous),
    field!(57, Level, "rss_file", resident?.file),
    field!(58, Level, "rss_shared_memory", resident?.shared_memory),
    field!(59, Level, "swapped", resident?.swapped),
    field!(60, Level, "writable", resident?.writable),
    field!(61, Level, "shared_segments", shared_segments),
    field!(62, Level, "shared_segment_bytes", shared_segment_bytes),
    field!(63, Rise, "copied_bytes", copied_bytes),
    field!(64, Rise, "allocations_low", calls?.allocations_low),
    field!(65, Rise, "allocations_high", calls?.allocations_high),
    field!(66, Level, "threads", threads),
    field!(67, Level, "empty_huge_bytes", empty_huge_bytes),
    field!(68, Level, "abandoned_bytes", abandoned_bytes),
    field!(69, Level, "unread_heaps", unread_heaps),
    field!(70, Level, "device_live_bytes", device_live_bytes),
    field!(71, Level, "device_reserved_bytes", device_reserved_bytes),
}

table! { SiteCounters:
    field!(0, Rise, "allocations", allocations),
    field!(1, Rise, "allocated_bytes", allocated_bytes),
    field!(2, Rise, "live_blocks", live_blocks),
    field!(3, Rise, "live_bytes", live_bytes),
    field!(4, Level, "peak_bytes", peak_bytes),
    field!(5, Rise, "unknown_blocks", unknown_blocks),
    field!(6, Rise, "unknown_bytes", unknown_bytes),
    field!(7, Level, "exact", exact),
    field!(8, Rise, "large_free_blocks", large_frees.blocks),
    field!(9, Rise, "large_free_bytes", large_frees.bytes),
    field!(10, Rise, "large_free_lifetime_us", large_frees.lifetime_us),
    field!(11, Rise, "collected_blocks", collected.blocks),
    field!(12, Rise, "collected_bytes", collected.bytes),
    field!(13, Rise, "collected_lifetime_us", collected.lifetime_us),
    field!(14, Rise, "resident_bytes", resident_bytes),
    field!(15, Rise, "copied_bytes", copied_bytes),
    field!(16, Rise, "sizes", sizes),
    field!(22, Rise, "lifetimes", lifetimes),
    field!(28, Level, "is_uncounted", is_uncounted),
}

/// `_member` only names the member's type, which says how many elements it has.
fn elements<T, N: Numbers>(
    (tag, kind, name): (usize, Kind, &str),
    _member: fn(&mut T) -> &mut N,
    read: fn(&T, usize) -> Option<u64>,
    write: fn(&mut T, usize, u64),
) -> Vec<Field<T>> {
    let name = |element| if N::COUNT == 1 { name.into() } else { format!("{name}_{}", N::suffix(element)) };
    (0..N::COUNT)
        .map(|element| Field { tag: tag + element, name: name(element), kind, signed: N::SIGNED, element, read, write })
        .collect()
}

/// A member of a figures struct, seen as one or more numbers.
trait Numbers {
    const COUNT: usize = 1;
    const SIGNED: bool = false;
    fn suffix(element: usize) -> String {
        element.to_string()
    }
    fn number(&self, element: usize) -> Option<u64>;
    fn set_number(&mut self, element: usize, value: u64);
}

/// A member that is one number: how it becomes that, and how it comes back.
macro_rules! one_number {
    ($member:ty, signed: $signed:literal, $to_number:expr, $from_number:expr) => {
        impl Numbers for $member {
            const SIGNED: bool = $signed;

            fn number(&self, _: usize) -> Option<u64> {
                Some(*self).map($to_number)
            }

            fn set_number(&mut self, _: usize, value: u64) {
                *self = $from_number(value);
            }
        }
    };
}

one_number!(u64, signed: false, identity, identity);
one_number!(i64, signed: true, i64::cast_unsigned, u64::cast_signed);
one_number!(bool, signed: false, u64::from, |value| value != 0);
one_number!(LimitKind, signed: false, |kind| u64::from(kind == Cgroup), |value| if value == 0 { Machine } else { Cgroup });

impl Numbers for Part {
    const COUNT: usize = 3;

    fn suffix(element: usize) -> String {
        ["rss", "pss", "uss"][element].into()
    }

    fn number(&self, element: usize) -> Option<u64> {
        Some([self.rss, self.pss, self.uss][element])
    }

    fn set_number(&mut self, element: usize, value: u64) {
        *[&mut self.rss, &mut self.pss, &mut self.uss][element] = value;
    }
}

impl<N: Numbers + Default> Numbers for Option<N> {
    const COUNT: usize = N::COUNT;
    const SIGNED: bool = N::SIGNED;

    fn suffix(element: usize) -> String {
        N::suffix(element)
    }

    fn number(&self, element: usize) -> Option<u64> {
        self.as_ref()?.number(element)
    }

    fn set_number(&mut self, element: usize, value: u64) {
        self.get_or_insert_default().set_number(element, value);
    }
}

impl<const LENGTH: usize> Numbers for [u64; LENGTH] {
    const COUNT: usize = LENGTH;

    fn number(&self, element: usize) -> Option<u64> {
        Some(self[element])
    }

    fn set_number(&mut self, element: usize, value: u64) {
        self[element] = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `Debug` prints every member, so one that no field reaches shows up with its default.
    fn check_table<T: Counters + std::fmt::Debug>() {
        let mut counters = T::default();
        for (place, field) in T::fields().iter().enumerate() {
            assert_eq!(field.tag, place, "the tag of {} is not its place", field.name);
            field.set(&mut counters, 1000 + place as u64);
        }
        let printed = format!("{counters:#?}");
        // Those have a section of their own.
        for line in printed.lines().filter(|line| line.trim() != "devices: [],") {
            let value = line.rsplit(' ').next().unwrap();
            assert!(!["0,", "0.0,", "None,", "false,", "[],"].contains(&value), "no field for `{}`", line.trim());
        }
        for field in T::fields() {
            assert!([Some(1), Some(1000 + field.tag as u64)].contains(&field.get(&counters)), "{} twice", field.name);
        }
    }

    #[test]
    fn every_member_has_one_field() {
        check_table::<ProcessCounters>();
        check_table::<SiteCounters>();
    }

    #[derive(Clone, Debug, Default)]
    struct Sizes {
        blocks: Option<[u64; 3]>,
        after: u64,
    }

    table! { Sizes:
        field!(0, Level, "blocks", blocks),
        field!(3, Rise, "after", after),
    }

    #[test]
    fn an_array_takes_a_tag_for_each_element() {
        check_table::<Sizes>();
        let names: Vec<_> = Sizes::fields().iter().map(|field| &field.name).collect();
        assert_eq!(names, ["blocks_0", "blocks_1", "blocks_2", "after"]);
    }
}
