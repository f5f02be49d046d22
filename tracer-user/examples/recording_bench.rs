//! Measures how large a long recording gets and how long its reports take.
//!
//! `cargo run --example recording_bench -- FILE [HOURS]`

#[path = "../tests/offline/busy.rs"]
mod busy;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use alloctop::input::load::load;
use alloctop::recorder::Writer;
use alloctop::render::{json, text};
use alloctop_core::recording::range::TimeRange;
use alloctop_core::report::{Report, ReportOptions};
use anyhow::{Context, Result};

const SITES: usize = 20_000;
const CHANGES_AN_UPDATE: usize = 750;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let path = PathBuf::from(arguments.next().context("usage: recording_bench FILE [HOURS]")?);
    let seconds = (arguments.next().map_or(Ok(1.0), |hours| hours.parse::<f64>())? * 3600.0) as u64;

    let mut writer = Writer::create(&path)?;
    let (mut writing, mut largest) = (Duration::ZERO, 0);
    busy::Busy::new(SITES, CHANGES_AN_UPDATE).run(seconds, |update| {
        let start = Instant::now();
        writer.append(update).expect("room on the disk");
        writing += start.elapsed();
        largest = largest.max(path.metadata().map_or(0, |file| file.len()));
    });
    writer.finish()?;
    let (size, largest) = (path.metadata()?.len() as f64 / 1e6, largest as f64 / 1e6);
    println!("{seconds} s of {SITES} sites: {size:.2} MB, at most {largest:.2} MB on the way");
    println!("writing an update: {:.2?}", writing / (2 * seconds) as u32);

    let half = TimeRange { from_ns: Some(seconds * 500_000_000), to_ns: None };
    for (name, time_range, as_json) in [
        ("text report", TimeRange::default(), false),
        ("JSON report", TimeRange::default(), true),
        ("second half", half, false),
    ] {
        let start = Instant::now();
        let snapshot = load(&path, time_range, &mut |_, _, _| Ok(()))?.snapshot;
        let write = if as_json { json::write } else { text::write };
        write(&Report::of(&snapshot, &ReportOptions::default()), &mut io::sink())?;
        println!("{name}: {:.2?}", start.elapsed());
    }
    Ok(())
}
