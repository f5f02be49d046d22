//! What is read back equals what was traced, however the writing went.

use std::fs;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::Path;

use alloctop::recorder::Recorder;
use alloctop_core::model::fields::Counters;
use alloctop_core::model::script::{Call, Script};
use alloctop_core::model::{Frame, FrameKind, LocationId, SiteKind, SiteRole, Snapshot, Update};
use alloctop_core::recording::Reader;
use alloctop_core::recording::range::TimeRange;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::busy::Busy;
use crate::support::{Desk, SECOND, job, read, read_time_range};

/// Any mix of measured and unmeasured fields, with values at both ends of the range.
fn counters<T: Counters + std::fmt::Debug>() -> impl Strategy<Value = T> {
    let value = prop_oneof![0..3_u64, any::<u64>(), Just(u64::MAX), Just(1 << 63)];
    vec((0..T::fields().len(), value), 0..12).prop_map(|values| {
        let mut counters = T::default();
        values.into_iter().for_each(|(tag, value)| T::fields()[tag].set(&mut counters, value));
        counters
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_trace_reads_back(steps in vec((0..3 * SECOND, any::<String>(), counters(), counters(), any::<u8>()), 1..20)) {
        let mut script = Script::new();
        let mut process = script.process(1, None, "first");
        let mut sites = Vec::new();
        for (elapsed_ns, name, process_counters, site_counters, choice) in steps {
            if choice % 4 == 0 {
                process = script.process(choice.into(), Some(process), &name);
            }
            let calls = [Call::Native(&name, &name), Call::Python("f", &name, choice.into()), Call::Cut("[cut]")];
            sites.push(script.site(process, SiteKind::Mmap, SiteRole::ThreadArena, &calls[usize::from(choice % 3)..]));
            let late = Frame { kind: FrameKind::Native, function: name.into(), file: None, line: Some(u32::MAX) };
            script.next.names.push((LocationId(0), vec![late; usize::from(choice % 3)]));
            script.counters(process, process_counters);
            script.site_counters(sites[usize::from(choice) % sites.len()], site_counters);
            script.tick(script.snapshot.time_ns + elapsed_ns);
        }
        script.next.ending = Some(alloctop_core::model::Ending::Quit);
        script.tick(script.snapshot.time_ns);

        let desk = Desk::with(&script.updates);
        drop(desk.write("killed", &script.updates));
        for name in ["run.alloctop", "killed"] {
            prop_assert_eq!(&read(&desk.bytes(name)).unwrap().snapshot, &script.snapshot);
        }
    }
}

#[test]
fn a_light_trace_keeps_every_update() {
    let script = job();
    let bytes = Desk::with(&script.updates).bytes("run.alloctop");
    let mut reader = Reader::new(&*bytes).unwrap();
    let steps = std::iter::from_fn(|| reader.step().unwrap());
    assert_eq!(steps.map(|step| step.update).collect::<Vec<_>>(), script.updates);
}

#[test]
fn a_busy_trace_stays_small_and_is_whole_at_every_moment() {
    const SECONDS: u64 = 1200;
    let desk = Desk::empty();
    let mut writer = desk.write("run", &[]);
    let (mut live, mut at_minute, mut updates) = (Snapshot::default(), Vec::new(), 0);
    Busy::new(1500, 750).run(SECONDS, |update| {
        if update.time_ns > 300 * SECOND * (at_minute.len() as u64 + 1) {
            at_minute.push(live.sites.clone());
        }
        live.apply(update);
        writer.append(update).unwrap();
        updates += 1;
        if updates % 197 == 0 {
            let mut found = read(&desk.bytes("run")).unwrap().snapshot;
            assert!(found.notices.pop().unwrap().text.contains("killed"));
            assert!(found == live, "the file differs after {updates} updates");
        }
    });
    writer.finish().unwrap();

    let bytes = desk.bytes("run");
    assert!(read(&bytes).unwrap().snapshot == live);
    let for_checkpoints = 120 * 1500 * 8;
    assert!(bytes.len() as u64 <= 300_000 + for_checkpoints + SECONDS * 100_000_000 / 86_400, "{} bytes", bytes.len());
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 1);

    let time_range = TimeRange { from_ns: Some(300 * SECOND), to_ns: Some(900 * SECOND) };
    let total =
        |sites: &[(_, alloctop_core::model::SiteCounters)]| sites.iter().map(|it| it.1.allocations).sum::<u64>();
    let found = read_time_range(&bytes, time_range).unwrap().snapshot;
    assert_eq!(total(found.sites.rows()), total(at_minute[2].rows()) - total(at_minute[0].rows()));
}

#[test]
fn a_file_that_is_moved_goes_on_growing_and_its_old_name_is_left_alone() {
    let desk = Desk::empty();
    let mut writer = desk.write("run", &[]);
    let mut busy = Busy::new(1500, 750);
    busy.run(1, |update| writer.append(update).unwrap());
    fs::rename(desk.path("run"), desk.path("moved")).unwrap();
    fs::write(desk.path("run"), "another's").unwrap();
    busy.run(90, |update| writer.append(update).unwrap());
    writer.finish().unwrap();
    assert_eq!(desk.bytes("run"), b"another's");
    assert!(read(&desk.bytes("moved")).unwrap().snapshot == busy.script.snapshot);
}

#[test]
fn a_stalled_disk_holds_up_nothing_and_loses_no_figure() {
    let (mut pipe, end) = std::io::pipe().unwrap();
    let mut recorder = Recorder::create(Path::new(&format!("/dev/fd/{}", end.as_raw_fd()))).unwrap();
    drop(end);
    let mut busy = Busy::new(200, 100);
    busy.run(1000, |update| recorder.record(update));

    let drain = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).map(|_| bytes)
    });
    recorder.finish().unwrap();
    let (found, live) = (read(&drain.join().unwrap().unwrap()).unwrap(), busy.script.snapshot);
    assert_eq!(found.shortfall, None);
    assert!(found.snapshot.sites == live.sites);
    assert_eq!(found.snapshot.processes.rows()[2].counters, live.processes.rows()[2].counters);
}

#[test]
fn a_trace_that_never_starts_leaves_the_older_recording() {
    let desk = Desk::with(&job().updates);
    let before = desk.bytes("run.alloctop");
    Recorder::create(&desk.path("run.alloctop")).unwrap().finish().unwrap();
    assert_eq!(desk.bytes("run.alloctop"), before);
}

#[test]
fn a_trace_that_fails_says_so() {
    let desk = Desk::with(&[Update::default()]);
    assert!(read(&desk.bytes("run.alloctop")).unwrap().shortfall.unwrap().contains("Tracing failed"));
}
