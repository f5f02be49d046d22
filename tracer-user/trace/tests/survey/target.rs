//! The programs under survey.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::{env, fs};

use alloctop_core::model::{CensusCounters, Survey};
use alloctop_tests::{Job, wait_until_idle};
use alloctop_trace::survey::Surveyor;
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;

pub fn beside_the_tests(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/survey").join(name)
}

pub fn directory_from(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("set {variable}; see docs/contributing.md")).into()
}

/// A build of `heaps.c`.
pub struct Program(TempDir);

impl Program {
    pub fn build(flags: &[&str]) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut gcc = Command::new("gcc");
        gcc.args(["-fno-builtin", "-pthread", "-w", "-std=gnu11", "-o"]).arg(directory.path().join("heaps"));
        assert!(gcc.arg(beside_the_tests("heaps.c")).args(flags).status().unwrap().success(), "{gcc:?}");
        fs::File::create(directory.path().join("data")).unwrap().set_len(20 * MIB).unwrap();
        Self(directory)
    }

    pub fn start(&self, tunables: &str) -> Target {
        let mut command = Command::new(self.0.path().join("heaps"));
        let mut job = Job::spawn(command.current_dir(&self.0).env("GLIBC_TUNABLES", tunables));
        job.wait_for("done");
        Target { job }
    }
}

pub struct Target {
    pub job: Job,
}

impl Target {
    /// Runs the commands, and returns who answered the last and what its `mallinfo` said, once it is idle again.
    pub fn run(&mut self, commands: &str) -> (u32, CensusCounters) {
        let answers = commands.split(' ').map(|command| self.job.ask(command, "done"));
        let numbers = numbers(&answers.collect::<Vec<_>>().pop().unwrap());
        wait_until_idle(numbers[0] as u32);
        (numbers[0] as u32, CensusCounters { in_use: numbers[1], free: numbers[2], mmapped: numbers[3] })
    }

    pub fn survey(&self) -> Survey {
        survey(self.job.pid())
    }
}

pub fn numbers(line: &str) -> Vec<u64> {
    line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

pub fn survey(pid: u32) -> Survey {
    Surveyor::new(pid).unwrap().full(&AtomicBool::new(false)).unwrap()
}

/// The sum of the lines of `smaps_rollup` that start with `prefix`.
pub fn rollup(pid: u32, prefix: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    text.lines().filter(|line| line.starts_with(prefix)).map(|line| numbers(line)[0] * 1024).sum()
}

/// Present pages of the brk heap and the large anonymous mappings, zero pages included.
pub fn present(pid: u32) -> usize {
    let pagemap = fs::File::open(format!("/proc/{pid}/pagemap")).unwrap();
    let maps = procfs::process::Process::new(pid as i32).unwrap().maps().unwrap();
    let writable = maps.iter().filter(|map| map.inode == 0 && map.perms.as_str().starts_with("rw"));
    let count = |(start, end): (u64, u64)| {
        let mut entries = vec![0u64; ((end - start) / 4096) as usize];
        pagemap.read_exact_at(bytemuck::cast_slice_mut(&mut entries), start / 4096 * 8).unwrap();
        entries.iter().filter(|entry| *entry >> 63 != 0).count()
    };
    writable.map(|map| count(map.address)).sum()
}

#[track_caller]
pub fn assert_near(what: &str, found: u64, expected: u64, slack: u64) {
    assert!(found.abs_diff(expected) <= slack, "{what}: found {found}, expected {expected} give or take {slack}");
}
