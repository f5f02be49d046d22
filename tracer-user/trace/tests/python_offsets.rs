//! The offsets that we read, against each CPython's own headers.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use alloctop_tests::{compile, output_of};
use alloctop_trace::binary::Binary;
use alloctop_trace::runtimes::cpython::ObjectLayout;

fn fields(text: &str, separator: char) -> BTreeMap<String, String> {
    let pairs = text.split(separator).filter_map(|field| field.trim().split_once(": "));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
#[ignore = "cargo xtask ml"]
fn offsets_match_each_versions_headers() {
    let environments = PathBuf::from(std::env::var_os("ALLOCTOP_ENVS").expect("`cargo xtask ml` sets ALLOCTOP_ENVS"));
    for version in alloctop_tests::PYTHONS {
        let home = environments.join(format!("py{version}"));
        let include = format!("-I{}/include/python{version}", home.display());
        let flags = ["-w", &include, &format!("{include}/internal"), &format!("{include}/internal/mimalloc")];
        let print = |name| output_of(&mut Command::new(compile(name, &flags)));
        let printed = print("python/offsets.c") + &print("python/object_offsets.c");

        let python = Binary::read(File::open(home.join("bin/python")).unwrap(), "python".into()).unwrap();
        let layout = python.interpreter.unwrap().layout.unwrap();
        let objects = ObjectLayout::of(&layout, |place| python.image.read(layout.runtime + place)).unwrap();
        let mut ours = fields(&format!("{layout:?},{objects:?}").replace(['{', '}'], ","), ',');
        let theirs = fields(&printed, '\n');
        // What a version does not have is 0.
        ours.retain(|name, value| name != "runtime" && (value != "0" || theirs.contains_key(name)));
        assert_eq!(ours, theirs, "{version}");
    }
}
