//! The ids of the rows of a snapshot's tables.

use super::table::Id;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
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
    };
}

id_type!(
    /// A traced process. Unlike a pid it is never reused.
    ProcessId
);
id_type!(SiteId);
id_type!(ModuleId);
id_type!(LocationId);
id_type!(StackId);
