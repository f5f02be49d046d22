//! The offsets that we read, against each CPython's own headers.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use alloctop_trace::binary::Binary;

fn fields(text: &str, separator: char) -> BTreeMap<String, String> {
    let pairs = text.split(separator).filter_map(|field| field.trim().split_once(": "));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
#[ignore = "cargo xtask ml"]
fn offsets_match_each_versions_headers() {
    let environments = PathBuf::from(std::env::var_os("ALLOCTOP_ENVS").expect("`cargo xtask ml` sets ALLOCTOP_ENVS"));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/programs/python/offsets.c");
    let directory = tempfile::tempdir().unwrap();
    for minor in 9..=14 {
        let (home, printer) = (environments.join(format!("py3.{minor}")), directory.path().join("offsets"));
        let include = home.join(format!("include/python3.{minor}"));
        let mut gcc = Command::new("gcc");
        gcc.arg("-w")
            .arg("-I")
            .arg(&include)
            .arg("-I")
            .arg(include.join("internal"))
            .arg(&source)
            .arg("-o")
            .arg(&printer);
        assert!(gcc.status().unwrap().success());
        let printed = String::from_utf8(Command::new(printer).output().unwrap().stdout).unwrap();

        let python = Binary::read(File::open(home.join("bin/python")).unwrap(), "python".into()).unwrap();
        let layout = format!("{:?}", python.interpreter.unwrap().layout.unwrap());
        let mut ours = fields(layout.trim_start_matches("PythonLayout {").trim_end_matches('}'), ',');
        let theirs = fields(&printed, '\n');
        // What a version does not have is 0.
        ours.retain(|name, value| name != "runtime" && (value != "0" || theirs.contains_key(name)));
        assert_eq!(ours, theirs, "3.{minor}");
    }
}
