//! Where a process's memory is, by category. Every view takes the categories and their names from here.

use std::ops::{Add, AddAssign, Index, IndexMut};

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    /// This and the next are not measured if no heap was recognised. That memory is then `OtherAnonymous`.
    MallocLive,
    MallocFree,
    PythonArenas,
    /// Stacks, static data, generated code, unknown allocators and the program's own mappings.
    OtherAnonymous,
    SharedMemory,
    File,
}

pub struct Names {
    /// In JSON and in metrics.
    pub key: &'static str,
    /// In a legend.
    pub label: &'static str,
    /// Above a column.
    pub title: &'static str,
    /// After "it grows in".
    pub phrase: &'static str,
}

impl Category {
    pub const COUNT: usize = 6;
    pub const ALL: [Self; Self::COUNT] =
        [Self::MallocLive, Self::MallocFree, Self::PythonArenas, Self::OtherAnonymous, Self::SharedMemory, Self::File];

    pub fn names(self) -> Names {
        let (key, label, title, phrase) = match self {
            Self::MallocLive => ("malloc_live", "live in malloc", "MALLOC", "malloc's live blocks"),
            Self::MallocFree => ("malloc_free", "free in the heap", "HEAP FREE", "free space inside malloc's heap"),
            Self::PythonArenas => ("python_arenas", "Python's arenas", "PYTHON", "Python's small objects"),
            Self::OtherAnonymous => {
                ("other_anonymous", "other anonymous", "OTHER ANON", "anonymous mappings outside malloc's heap")
            }
            Self::SharedMemory => ("shared_memory", "shared memory", "SHMEM", "shared memory"),
            Self::File => ("file", "file pages", "FILE", "pages of mapped files"),
        };
        Names { key, label, title, phrase }
    }
}

/// Resident bytes, counted in the kernel's three ways.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Part {
    pub rss: u64,
    /// Each page divided by the number of its mappings, so that processes can be summed.
    pub pss: u64,
    /// Pages that nobody else maps.
    pub uss: u64,
}

impl Part {
    pub fn saturating_sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    pub fn times(self, share: f64) -> Self {
        let [rss, pss, uss] = [self.rss, self.pss, self.uss].map(|bytes| (bytes as f64 * share) as u64);
        Self { rss, pss, uss }
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self { rss: with(self.rss, other.rss), pss: with(self.pss, other.pss), uss: with(self.uss, other.uss) }
    }
}

impl Add for Part {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl AddAssign for Part {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The parts' `rss` and `unexplained` add up to the kernel's RSS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Breakdown {
    /// In the order of [`Category::ALL`]. Index the breakdown itself to get one.
    pub parts: [Option<Part>; Category::COUNT],
    /// Not resident, so outside the sum.
    pub swap: u64,
    /// The kernel's RSS less the parts. Negative if they come to more.
    pub unexplained: i64,
    /// Anonymous pages of its own. In a forked child: copied or first touched since the fork.
    pub anonymous_private: u64,
    /// Anonymous pages that a fork left shared and that nobody has written since.
    pub anonymous_shared: u64,
    /// The `pss` figures rest on a sample of the shared pages.
    pub pss_sampled: bool,
}

impl Breakdown {
    /// The other categories are not measured.
    pub fn of(parts: impl IntoIterator<Item = (Category, Part)>) -> Self {
        let mut breakdown = Self::default();
        parts.into_iter().for_each(|(category, part)| breakdown[category] = Some(part));
        breakdown
    }

    /// The sum of the measured parts.
    pub fn explained(&self) -> Part {
        self.parts.into_iter().flatten().fold(Part::default(), Add::add)
    }

    /// PSS as this survey found it, and changed since by as much as RSS.
    pub fn carried_pss(&self, rss_now: u64) -> u64 {
        let surveyed = self.explained();
        rss_now.saturating_sub(surveyed.rss.saturating_sub(surveyed.pss))
    }
}

impl Add for Breakdown {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            parts: Category::ALL.map(|category| self[category].into_iter().chain(other[category]).reduce(Add::add)),
            swap: self.swap.saturating_add(other.swap),
            unexplained: self.unexplained.saturating_add(other.unexplained),
            anonymous_private: self.anonymous_private.saturating_add(other.anonymous_private),
            anonymous_shared: self.anonymous_shared.saturating_add(other.anonymous_shared),
            pss_sampled: self.pss_sampled || other.pss_sampled,
        }
    }
}

impl Index<Category> for Breakdown {
    type Output = Option<Part>;

    fn index(&self, category: Category) -> &Self::Output {
        &self.parts[category as usize]
    }
}

impl IndexMut<Category> for Breakdown {
    fn index_mut(&mut self, category: Category) -> &mut Self::Output {
        &mut self.parts[category as usize]
    }
}
