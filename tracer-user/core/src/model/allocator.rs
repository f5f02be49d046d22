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

    /// The environment variable that makes it return empty pages at once. `prefix` is that of its build's names.
    pub fn purge_setting(self, prefix: &str) -> Option<String> {
        match self {
            Self::Jemalloc => Some(format!("{}MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0", prefix.to_uppercase())),
            Self::Tcmalloc => Some("TCMALLOC_AGGRESSIVE_DECOMMIT=true".into()),
            Self::Mimalloc => Some("MIMALLOC_PURGE_DELAY=0 (in 2.0, MIMALLOC_DECOMMIT_DELAY=0)".into()),
            Self::Glibc | Self::Musl | Self::Unknown => None,
        }
    }
}

/// The heap of one copy of an allocator. The target controls its texts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heap {
    pub allocator: Allocator,
    /// The library or program that it is linked into, unless it has a library of its own.
    pub owner: Option<String>,
    /// What its build has before its names.
    pub prefix: String,
    /// `None` if it is of a version that alloctop cannot read.
    pub figures: Option<HeapFigures>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapFigures {
    /// As the allocator has rounded them.
    pub in_use: u64,
    pub resident_free: u64,
    /// The part of `resident_free` that shares its pages with blocks in use, so that it cannot be returned.
    pub fragmented: u64,
}

impl Heap {
    /// Of which nothing is known but its allocator.
    pub fn of(allocator: Allocator) -> Self {
        Self { allocator, owner: None, prefix: String::new(), figures: None }
    }

    /// `mimalloc in libarrow`.
    pub fn name(&self) -> String {
        let allocator = self.allocator.name();
        self.owner.as_ref().map_or(allocator.into(), |owner| format!("{allocator} in {owner}"))
    }

    pub fn is_arrows(&self) -> bool {
        self.owner.as_deref() == Some("libarrow")
    }
}
