//! The implementations of `malloc` that alloctop tells apart.

use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
        self.into()
    }

    /// A later release may record one that this release does not know.
    pub fn from_name(name: &str) -> Self {
        name.parse().unwrap_or(Self::Unknown)
    }

    /// How its library's name begins and, for when it is linked in, those of its functions.
    pub fn prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Musl => &["alloc_group", "__libc_malloc_impl"],
            Self::Jemalloc => &["libjemalloc", "je_"],
            Self::Tcmalloc => &["libtcmalloc", "tcmalloc::"],
            Self::Mimalloc => &["libmimalloc", "mi_", "_mi_"],
            Self::Glibc | Self::Unknown => &[],
        }
    }

    /// The environment variable that makes it return empty pages at once.
    pub fn purge_setting(self) -> Option<&'static str> {
        match self {
            Self::Jemalloc => Some("MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0"),
            Self::Tcmalloc => Some("TCMALLOC_AGGRESSIVE_DECOMMIT=true"),
            Self::Mimalloc => Some("MIMALLOC_PURGE_DELAY=0 (in 2.0, MIMALLOC_DECOMMIT_DELAY=0)"),
            Self::Glibc | Self::Musl | Self::Unknown => None,
        }
    }

    /// Whether a survey can walk its heap.
    pub fn has_census(self) -> bool {
        self == Self::Glibc
    }
}
