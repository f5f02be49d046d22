//! Plans the probes on the calls by which PyTorch and OpenCL take a device's memory and give it back.

use alloctop_ebpf::probe::{self, NO_REGISTER, signature};

use crate::arch;
use crate::bpf::Probe;
use crate::elf::{FrameEntries, Image, Symbols};

/// A name, its signature, and a letter for each argument up to the last that is read: `b` for the block, `c` for a count
/// or the live bytes, `s` for a size, `r` for the reserved bytes and `d` for the device.
type Function = (&'static str, u8, &'static str);

/// Its allocators call these whether a profiler runs or not. The totals were signed until 2.0.
const PYTORCH: [Function; 4] = [
    ("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", signature::REPORT, "bscrd"),
    ("_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE", signature::REPORT, "bscrd"),
    ("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", signature::REPORT_FAILURE, "scrd"),
    ("_ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE", signature::REPORT_FAILURE, "scrd"),
];

const OPENCL: [Function; 7] = [
    ("clReleaseMemObject", signature::RELEASE, "b"),
    ("clSVMFree", signature::RELEASE, "-b"),
    ("clEnqueueSVMFree", signature::RELEASE_MANY, "-cb"),
    ("clRetainMemObject", signature::RETAIN, "b"),
    ("clCreateBuffer", signature::CREATE, "--s"),
    ("clCreateBufferWithProperties", signature::CREATE, "---s"),
    ("clSVMAlloc", signature::CREATE, "--s"),
];
/// A driver behind it may export the same names, and would have each call counted twice.
const OPENCL_LOADER: &str = "/libOpenCL";
const MAX_CALLS: usize = 256;

/// Whether a symbol of this name may be needed.
pub fn wants(name: &str) -> bool {
    PYTORCH.iter().chain(&OPENCL).any(|function| function.0 == name)
}

/// In the order to set them.
pub fn plan(image: &Image, symbols: &Symbols) -> Vec<Probe> {
    let functions = PYTORCH.iter().chain(OPENCL.iter().filter(|_| image.path.contains(OPENCL_LOADER)));
    let entries = functions.filter(|function| symbols.has(function.0)).map(|function| entry(image, symbols, function));
    // Some of them alone would give wrong figures.
    entries.collect::<Option<Vec<_>>>().into_iter().flatten().chain(results(image, symbols)).collect()
}

fn entry(image: &Image, symbols: &Symbols, &(name, signature, arguments): &Function) -> Option<Probe> {
    let code = symbols.get(name)?;
    let is_read = arguments.bytes().enumerate().filter(|&(_, letter)| letter != b'-');
    let placement = arch::place_probe(image.code(code.clone())?, is_read.map(|(index, _)| 1 << index).sum())?;
    let [block, count, size, reserved, device] = ['b', 'c', 's', 'r', 'd']
        .map(|letter| arguments.find(letter).map_or(NO_REGISTER, |index| placement.registers[index]));
    let (address, stepped) = (code.start + placement.offset, placement.stepped.into());
    let shape = probe::Probe { signature, stepped, block, count, size, reserved, device, ..probe::Probe::EXIT };
    Some(Probe { function: code.start, address, file_offset: image.file_offset(address)?, shape })
}

/// The loader only jumps on to a driver, so the result of a call that makes a buffer is taken in its caller.
fn results(image: &Image, symbols: &Symbols) -> Vec<Probe> {
    let slots = symbols.import_slots(|name| OPENCL.iter().any(|it| it.0 == name && it.1 == signature::CREATE));
    let mut frames = FrameEntries::default();
    let texts = image.segments.iter().filter(|it| it.executable && !slots.is_empty());
    let texts = texts.filter_map(|it| Some((image.get(it.address..it.address.checked_add(it.length)?)?, it.address)));
    let calls = texts.flat_map(|(text, address)| arch::calls_through(text, address, &slots)).take(MAX_CALLS);
    let probe = |call: u64| {
        let function = frames.function(image, call)?;
        let (address, stepped) = arch::place_after_call(image.code(function.clone())?, function.start, call)?;
        let shape = probe::Probe {
            signature: signature::CREATED,
            stepped: stepped.into(),
            block: arch::RESULT_REGISTER,
            ..probe::Probe::EXIT
        };
        Some(Probe { function: function.start, address, file_offset: image.file_offset(address)?, shape })
    };
    let mut probes: Vec<_> = calls.filter_map(probe).collect();
    probes.dedup_by_key(|probe| probe.address);
    probes
}
