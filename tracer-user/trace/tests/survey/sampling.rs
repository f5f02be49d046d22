//! Surveys that only sample a process, against `mallinfo` and the kernel's own counts.

use std::sync::atomic::AtomicBool;

use alloctop_core::model::{Category, SizeClass, Survey};
use alloctop_trace::survey::Surveyor;

use crate::target::{MIB, Program, assert_near, present, rollup};

/// It has seen the process once, and from now on samples what it found.
fn sampling(pid: u32) -> impl FnMut() -> Survey {
    let mut surveyor = Surveyor::new(pid).unwrap();
    surveyor.most_read = 16 * MIB;
    assert!(surveyor.detailed(&AtomicBool::new(false), false).unwrap().1.is_sampled);
    move || surveyor.full(&AtomicBool::new(false)).unwrap()
}

#[test]
fn old_memory_is_estimated_and_what_comes_later_is_counted() {
    let program = Program::build(&[]);
    let mut target = program.start("");
    let (pid, mallinfo) = target.run("fragment-gigabyte big-thread mapped");
    let (mut survey, whole) = (sampling(pid), target.survey());
    let (before, all) = (survey(), mallinfo.in_use + mallinfo.free);
    let census = before.census.as_ref().unwrap();
    // The sample has some thousands of chunks.
    assert_near("in use", census.counters.in_use, mallinfo.in_use, all / 10);
    assert_eq!((census.counters.in_use + census.counters.free, census.counters.mmapped), (all, mallinfo.mmapped));
    let live = |survey: &Survey| survey.breakdown[Category::MallocLive].unwrap().rss;
    assert_near("live", live(&before), live(&whole), all / 10);
    assert_near("all parts", before.breakdown.explained().rss, rollup(pid, "Rss:"), MIB);
    assert_eq!(survey().census, before.census, "the same sample is taken each time");

    target.run("pile-in-new-thread");
    let count = |survey: &Survey| {
        let sizes = &survey.census.as_ref().unwrap().sizes;
        sizes.iter().find(|it| it.class == SizeClass::of_request(200)).map_or(0, |it| it.count)
    };
    // Making the thread takes blocks from the old heap, and one in a sample stands for about a hundred.
    assert_near("new blocks", count(&survey()) - count(&before), 5000, 256);
}

#[test]
fn pages_that_go_are_noticed_and_none_is_brought_back() {
    let program = Program::build(&[]);
    let mut target = program.start("");
    let (pid, _) = target.run("fragment-gigabyte");
    let mut survey = sampling(pid);
    target.run("trim");
    let (rss, pages) = (rollup(pid, "Rss:"), present(pid));
    assert_near("all parts", survey().breakdown.explained().rss, rss, rss / 50);
    assert_eq!((rollup(pid, "Rss:"), present(pid)), (rss, pages));
}

#[test]
fn pages_that_a_child_copies_show_in_its_sample() {
    let program = Program::build(&[]);
    let mut target = program.start("");
    let (child, _) = target.run("fragment-gigabyte fork");
    let memory = sampling(child)().memory;
    assert_near("PSS", memory.pss.unwrap(), rollup(child, "Pss:"), 16 * MIB);
    assert_near("USS", memory.uss.unwrap(), rollup(child, "Private_"), 16 * MIB);
}
