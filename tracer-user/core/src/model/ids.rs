//! The ids of the rows of a snapshot's tables.

use super::table::Id;

macro_rules! id_types {
    ($($(#[$doc:meta])* $name:ident),+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl Id for $name {
            fn new(index: usize) -> Self {
                Self(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )+};
}

id_types! {
    /// A traced process. Unlike a pid it is never reused.
    ProcessId,
    SiteId, ModuleId, LocationId, StackId
}
