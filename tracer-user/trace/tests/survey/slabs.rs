//! The readers of slabs, on real heaps whose words are changed on their way to the reader.

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;

use alloctop_tests::{ALLOCATORS, Job, compile, for_each_seed, library};
use alloctop_trace::allocators::reader::Reader;
use alloctop_trace::allocators::slabs::{self, Found, Slab, Visitor};
use alloctop_trace::binary::{Binary, heaps_of};
use procfs::process::{MMPermissions, MMapPath, Process};

struct Damaged<'a> {
    memory: &'a File,
    writable: &'a [Range<u64>],
    random: RefCell<fastrand::Rng>,
    one_in: usize,
}

impl Reader for Damaged<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let (length, random) = (self.memory.read_at(buffer, address).unwrap_or(0), &mut *self.random.borrow_mut());
        let words = buffer[..length].as_chunks_mut::<8>().0.iter_mut();
        for word in words.filter(|word| **word != [0; 8]) {
            if random.usize(..self.one_in) == 0 {
                let old = u64::from_ne_bytes(*word);
                let new =
                    [0, 1, u64::MAX, !7, old ^ 1 << random.u32(..64), address, random.u64(..) >> random.u32(..64)];
                *word = new[random.usize(..new.len())].to_ne_bytes();
            }
        }
        length
    }

    fn resident_from(&self, address: u64) -> Option<Range<u64>> {
        self.writable.iter().find(|range| range.end > address).cloned()
    }

    fn resident_bytes(&self) -> u64 {
        64 << 20
    }
}

struct Checker(u64);

impl Visitor for Checker {
    fn slab(&mut self, _: usize, slab: Slab, free: &mut dyn FnMut() -> Vec<u64>) {
        assert!(slab.used <= slab.capacity && slab.capacity <= 1 << 16 && slab.range().end < 1 << 58, "{slab:?}");
        assert!(free().len() as u64 <= 2 * slab.capacity + 64, "{slab:?}");
        self.0 += slab.used;
    }
}

#[test]
fn fuzzed_heaps_give_sound_slabs_or_none() {
    for (name, file) in ALLOCATORS {
        let path = library(file).canonicalize().unwrap();
        let mut job = Job::ready(Command::new(compile("slabs.c", &["-pthread"])).env("LD_PRELOAD", &path));
        job.ask("lose", "done");
        let maps = Process::new(job.pid() as i32).unwrap().maps().unwrap();
        let bias = maps.iter().find(|it| it.pathname == MMapPath::Path(path.clone())).unwrap().address.0;
        let writable = maps.iter().filter(|it| it.perms.contains(MMPermissions::WRITE));
        let writable: Vec<_> = writable.map(|it| it.address.0..it.address.1).collect();
        let binary = Binary::read(File::open(&path).unwrap(), path.display().to_string()).unwrap();
        let (instances, memory) =
            (heaps_of(&[(Arc::new(binary), bias)]), File::open(format!("/proc/{}/mem", job.pid())).unwrap());
        let read = |seed, one_in| {
            let (random, mut checker) = (fastrand::Rng::with_seed(seed).into(), Checker(0));
            let damaged = Damaged { memory: &memory, writable: &writable, random, one_in };
            (slabs::read(&damaged, &writable, &instances, &mut checker).remove(0), checker.0)
        };
        assert!(matches!(read(0, usize::MAX), (Found::Heap(_), 3000..)), "{name}");
        for_each_seed(40, |seed| drop(read(seed, 4 << (seed % 8))));
    }
}
