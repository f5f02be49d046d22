//! PyTorch's tensors and storages. They are known by their C++ types, and their layouts are checked as they are read.

use alloctop_core::model::Device;

use crate::os::memory::Memory;

/// The bytes of an element, by `c10::ScalarType`. Later types have one.
const ELEMENT_BYTES: [u64; 16] = [1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2];
const INLINE_DIMENSIONS: usize = 5;

/// By the mangled name of the type.
pub fn is_tensor(name: &str) -> bool {
    name.ends_with("TensorImplE")
}

pub fn is_storage(name: &str) -> bool {
    name.ends_with("StorageImplE")
}

/// Whether it is a node of a graph. `AccumulateGrad` is a parameter's, and no sign of one.
pub fn is_autograd_node(name: &str) -> bool {
    name.starts_with("N5torch8autograd") && (name.contains("Backward") || name.contains("PyNode"))
}

/// The strong count of a `c10::intrusive_ptr_target`, and where its own fields start. Early versions gave each of its
/// two counts a whole word.
pub fn counts(memory: &Memory, object: u64) -> Option<(u32, u64)> {
    let [_, counts] = memory.words(object)?;
    (counts as u32 > 0).then(|| (counts as u32, object.wrapping_add(if counts >> 32 == 0 { 24 } else { 16 })))
}

/// The bytes of a tensor's elements.
pub fn tensor_bytes(memory: &Memory, address: u64) -> Option<u64> {
    let words: [u64; 22] = memory.words(counts(memory, address)?.1)?;
    // The sizes follow a few pointers. After them come the strides, an offset, their product and the type.
    words[5..].windows(14).find_map(|fields| {
        let sizes = fields[1..=INLINE_DIMENSIONS].get(..fields[0].try_into().ok()?)?;
        let elements = sizes.iter().try_fold(1_u64, |product, &size| product.checked_mul(size))?;
        let width = ELEMENT_BYTES.get(usize::from(fields[13] as u16)).unwrap_or(&1);
        (elements == fields[12] && fields[13] != 0).then(|| elements.saturating_mul(*width))
    })
}

pub struct Storage {
    pub data: u64,
    pub bytes: u64,
    /// What frees the data. It is the data itself if PyTorch allocated that.
    pub context: u64,
    /// `None` for the host.
    pub device: Option<Device>,
}

impl Storage {
    pub fn read(memory: &Memory, address: u64) -> Option<Self> {
        const DEVICE_TYPES: u8 = 32;
        let [data, _deleter, context, device, bytes] = memory.words(counts(memory, address)?.1)?;
        // A symbolic size has its top bit set.
        let is_sound = (device as u8) < DEVICE_TYPES && bytes < 1 << 48;
        is_sound.then_some(Self {
            data,
            bytes,
            context,
            device: (device as u8 != 0).then(|| Device::from_bits(device as u16)),
        })
    }
}
