//! The limits of Python's bounded containers.

use super::{Kind, Object, Python};
use crate::runtimes::references::{Keys, Label, Reference};

const DEQUE_MAXLEN: u32 = 64;
const LRU_CACHE: &str = "functools._lru_cache_wrapper";
const LRU_CACHE_MAXSIZE: u32 = 96;

impl Python<'_> {
    /// The most items that the container at an address takes. `owner` has it as an attribute or a part.
    pub fn capacity(&mut self, address: u64, owner: Option<u64>) -> Option<u64> {
        let object = self.object(address)?;
        let own = match object.class.kind {
            Kind::Deque => self.field(address, DEQUE_MAXLEN),
            _ if self.type_names[usize::from(object.class.name)] == LRU_CACHE => self.field(address, LRU_CACHE_MAXSIZE),
            _ => None,
        };
        let is_limit = |&limit: &u64| (1..1 << 40).contains(&limit);
        own.filter(is_limit)
            .or_else(|| self.maxsize(owner.filter(|_| object.class.kind.is_container())?))
            .filter(is_limit)
    }

    /// The standard library's queues and most libraries' caches keep their limit under this name.
    fn maxsize(&mut self, owner: u64) -> Option<u64> {
        let (owner, mut references) = (self.object(owner)?, Vec::new());
        self.references(&owner, Keys::Attributes, &mut references);
        let limit = references.into_iter().find_map(|reference| match reference {
            Reference::Object { address, label: Label::Attribute(name), .. } => {
                self.name(name)?.rsplit('_').next().is_some_and(|word| word == "maxsize").then_some(address)
            }
            _ => None,
        });
        self.object(limit?).and_then(|limit| self.small_integer(&limit))
    }

    /// A positive one of one digit, which has 30 bits.
    fn small_integer(&self, object: &Object) -> Option<u64> {
        let one_digit = if self.layout.minor >= 12 { object.size & !4 == 1 << 3 } else { object.size == 1 };
        let is_small = one_digit && self.type_names[usize::from(object.class.name)] == "int";
        self.field(object.address, 24).filter(|_| is_small).map(|word| word & 0xffff_ffff)
    }
}
