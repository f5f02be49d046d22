//! Reads a real Python through a layer that damages what it hands on.

use std::cell::RefCell;
use std::process::Command;
use std::sync::atomic::AtomicBool;

use alloctop_tests::{Job, program};

use super::*;
use crate::inventory;
use crate::os::memory::LINE;

/// Changes some words of each line, in the same way each time that it is read.
struct Damaged<'a> {
    pages: ProcessPages<'a>,
    seed: u64,
    /// One line in so many is damaged, in this many places.
    lines: u64,
    places: usize,
    /// Words from other lines, which are likely to be pointers, types or counts.
    seen: RefCell<[u64; 64]>,
}

impl Source for Damaged<'_> {
    fn read(&self, address: u64, lines: &mut [u8]) -> u16 {
        let (readable, seen) = (self.pages.read(address, lines), &mut *self.seen.borrow_mut());
        for (index, line) in (0..).zip(lines.as_chunks_mut::<LINE>().0) {
            let (mut random, words) =
                (fastrand::Rng::with_seed(self.seed ^ (address / LINE as u64 + index)), line.as_chunks_mut().0);
            seen[random.usize(..seen.len())] = u64::from_ne_bytes(words[random.usize(..words.len())]);
            for _ in 0..if random.u64(..self.lines) == 0 { self.places } else { 0 } {
                let (place, other) = (random.usize(..words.len()), random.usize(..words.len()));
                let old = u64::from_ne_bytes(words[place]);
                let new = [
                    0,
                    1,
                    !0,
                    1 << random.u32(..64),
                    old ^ 1 << random.u32(..64),
                    old.wrapping_add(16),
                    seen[other % 64],
                ];
                words[place] = if random.bool() { words[other] } else { new[random.usize(..new.len())].to_ne_bytes() };
            }
        }
        readable
    }
}

#[test]
fn no_fuzzed_object_makes_a_read_panic_or_hang_or_show_data() {
    // With the same addresses, a seed does the same damage.
    let mut python = Command::new("setarch");
    python.args(["--addr-no-randomize", "/usr/bin/python3"]).env("PYTHONHASHSEED", "0");
    let job = Job::ready(python.arg(program("holders/shapes.py")));
    let files =
        inventory::Files::default().scan(job.pid()).unwrap().into_iter().map(|it| (it.binary, it.bias)).collect();
    let (request, mut reader, mut answers) =
        (Request { pid: job.pid(), files, samples: Vec::new(), buffers: Vec::new() }, Reader::default(), 0);
    let control = Control { cancel: &AtomicBool::new(false), progress: &|_| (), most_bytes: None };
    alloctop_tests::for_each_case(12, |random| {
        let (seed, lines, places) = (random.u64(..), 1 << random.u32(..8), 1 << random.u32(..6));
        let read = reader.read_through(&request, &mut Memo::default(), &control, |pages| {
            Box::new(Damaged { pages, seed, lines, places, seen: RefCell::new([0; 64]) })
        });
        let Ok(graph) = read else { return };
        answers += 1;
        assert!(!format!("{graph:?}").contains("SECRET"), "{graph:#?}");
        assert!(
            graph.holders.iter().enumerate().all(|(index, it)| it.parent < Some(index) && it.bytes <= it.counted_bytes)
        );
    });
    assert!(answers > 0);
}
