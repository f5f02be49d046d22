//! The implementations of `malloc` that alloctop tells apart.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    Glibc,
    Musl,
    Jemalloc,
    Tcmalloc,
    Mimalloc,
    /// Something else that defines malloc. It gets no probe, since nothing is known of what it may do.
    Unknown,
}

impl Allocator {
    /// As reports and recordings have it.
    pub fn name(self) -> &'static str {
        ["glibc", "musl", "jemalloc", "tcmalloc", "mimalloc", "unknown"][self as usize]
    }

    /// A later release may record one that this release does not know.
    pub fn from_name(name: &str) -> Self {
        let known = [Self::Glibc, Self::Musl, Self::Jemalloc, Self::Tcmalloc, Self::Mimalloc];
        known.into_iter().find(|allocator| allocator.name() == name).unwrap_or(Self::Unknown)
    }

    /// Whether a survey can walk its heap.
    pub fn has_census(self) -> bool {
        self == Self::Glibc
    }
}
