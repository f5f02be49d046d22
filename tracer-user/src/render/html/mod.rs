//! The HTML report: one file that holds its script, its style and its data, and may fetch nothing.
//!
//! The data travels as gzipped JSON in base64, so no text from a target is ever part of the markup. `page/data.d.ts`
//! describes it for the script.

mod heap;
mod holders;
mod listing;
mod processes;
mod ranks;
mod sites;
mod stacks;
mod summary;
mod timeline;

use std::io::{self, BufWriter, Write};

use alloctop_core::report::Report;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use self::listing::Listing;

const BODY: &str = include_str!("page/body.html");
const STYLE: &str = concat!(include_str!("page/base.css"), include_str!("page/charts.css"));
/// These share one scope, and only the last runs anything.
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("page/format.js"),
    include_str!("page/dom.js"),
    include_str!("page/view.js"),
    include_str!("page/table.js"),
    include_str!("page/stacks.js"),
    include_str!("page/findings.js"),
    include_str!("page/scope.js"),
    include_str!("page/chart.js"),
    include_str!("page/timeline.js"),
    include_str!("page/processes.js"),
    include_str!("page/ranks.js"),
    include_str!("page/weights.js"),
    include_str!("page/flame.js"),
    include_str!("page/sites.js"),
    include_str!("page/heap.js"),
    include_str!("page/holders.js"),
    include_str!("page/main.js"),
);

#[derive(Serialize)]
struct Page {
    summary: Value,
    findings: Vec<Value>,
    holders: Value,
    ranks: Value,
    /// Only the page of many recordings has these, and it has none of the next three.
    hosts: Vec<ranks::Host>,
    tree: Vec<timeline::Point>,
    marks: timeline::Marks,
    processes: Vec<processes::Process>,
    sites: sites::Sites,
    stacks: stacks::Tables,
}

/// `sites_stored_ns` lists, in order, the times at which the snapshot's sites were up to date. It is `None` if they
/// always were, as in a live run.
pub fn write(report: &Report, sites_stored_ns: Option<&[u64]>, out: &mut dyn Write) -> io::Result<()> {
    let (listing, mut stacks) = (Listing::new(report), stacks::Stacks::new(report));
    let findings = report.summary.findings.iter();
    let page = Page {
        summary: summary::head(report, &listing),
        findings: findings.map(|it| summary::finding(report, it, &listing, &mut stacks)).collect(),
        holders: holders::answers(&report.summary, &listing),
        ranks: ranks::ranks(report, &listing),
        hosts: ranks::hosts(&report.summary),
        tree: report.snapshot.map(timeline::of_tree).unwrap_or_default(),
        marks: report.snapshot.map(|snapshot| timeline::marks(snapshot, &listing)).unwrap_or_default(),
        processes: report.snapshot.map(|snapshot| processes::list(snapshot, &listing, &mut stacks)).unwrap_or_default(),
        sites: sites::list(report, sites_stored_ns, &listing, &mut stacks),
        stacks: stacks.finish(),
    };
    let mut packer = BufWriter::with_capacity(1 << 16, GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut packer, &page)?;
    let data = BASE64_STANDARD.encode(packer.into_inner()?.finish()?);

    let [script_hash, style_hash] = [SCRIPT, STYLE].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    let html = format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>alloctop report</title>
<style>{STYLE}</style>
</head>
<body>
{BODY}<script id="data" type="application/octet-stream">{data}</script>
<script>{SCRIPT}</script>
</body>
</html>
"#
    );
    out.write_all(html.as_bytes())?;
    out.flush()
}
