//! Writes the recordings of a job of many busy nodes, on which to time `report` and `export`.
//!
//! `cargo run --example nodes_bench -- DIRECTORY NODES`

#[path = "../tests/offline/busy.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod busy;

use std::path::PathBuf;

use alloctop::recorder::Writer;
use alloctop_core::model::{Id, Update};
use anyhow::{Context, Result};

const RANKS: usize = 8;
const SITES: usize = 2000;
const CHANGES_AN_UPDATE: usize = 100;
const SECONDS: u64 = 120;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let mut next = || arguments.next().context("usage: nodes_bench DIRECTORY NODES");
    let (directory, nodes) = (PathBuf::from(next()?), next()?.parse::<usize>()?);
    let mut updates: Vec<Update> = Vec::new();
    busy::Busy::with_workers(RANKS, SITES, CHANGES_AN_UPDATE).run(SECONDS, |update| updates.push(update.clone()));
    std::fs::create_dir_all(&directory)?;
    for node in 0..nodes {
        updates[0].trace.as_mut().context("a first update")?.host = format!("node{node}");
        for (id, info) in &mut updates[0].processes[1..] {
            info.rank_variables.rank = Some((node * RANKS + id.index() - 1) as u32);
        }
        let mut writer = Writer::create(&directory.join(format!("node{node:04}.alloctop")))?;
        updates.iter().try_for_each(|update| writer.append(update))?;
        writer.finish()?;
    }
    Ok(())
}
