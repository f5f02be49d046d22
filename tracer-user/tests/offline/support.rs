use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use alloctop::input::load::{self, Loaded};
use alloctop::recorder::Writer;
pub use alloctop_core::model::script::SECOND;
use alloctop_core::model::script::{Call, Script};
use alloctop_core::model::{
    CallCounters, Ending, Exit, Memory, Notice, ProcessCounters, SiteCounters, SiteKind, SiteRole, Update,
};
use alloctop_core::recording::range::TimeRange;
use tempfile::TempDir;

use crate::busy::Busy;

/// Has all that could end a field, a line or a terminal's patience.
pub const AWKWARD: &str = "=cmd|' /C x';a,\"b\"\n\x1b[2J数 12";

/// Each metric with its total in [`job`], worked out by hand.
pub const TOTALS: [(&str, u64); 7] = [
    ("live", 4 * ((5 << 30) + 300 + 70)),
    ("peak", 4 * ((5 << 30) + 300 + 70) + 3),
    ("allocated", 8 * ((5 << 30) + 300 + 70)),
    ("count", 4 * (1 + 1000 + 2)),
    ("heap-growth", 8 * 4096),
    ("faults", 8 * 8192),
    ("cow", 8 * 12_288),
];

/// Four seconds of a trainer and its worker, in which every site grows by the same amount each second.
pub fn job() -> Script {
    use SiteKind::*;
    use SiteRole::*;
    let mut script = Script::new();
    let trainer = script.process(100, None, "python train.py");
    let worker = script.process(101, Some(trainer), AWKWARD);
    let main = Call::Python("main", "/job/train.py", 40);
    let eval = Call::Native("_PyEval_EvalFrameDefault", "/env/bin/python3.12");
    let load =
        [Call::Native("alloc_tensor", "/env/lib/libc10.so"), Call::Python("load", "/job/data.py", 7), eval, main];
    let awkward = [Call::Python(AWKWARD, AWKWARD, 1), Call::Native(AWKWARD, AWKWARD)];
    let sites = [
        (script.site(trainer, Malloc, Program, &load), 1, 5 << 30),
        (script.site(trainer, Malloc, Program, &[Call::Python("churn", "/job/train.py", 9), main]), 1000, 300),
        (script.site(worker, Mmap, Program, &awkward), 2, 70),
        (script.site(trainer, Mmap, Allocator, &load), 1, 999),
        (script.site(trainer, Brk, Allocator, &load), 1, 4096),
        (script.site(trainer, Fault, Program, &load), 2, 8192),
        (script.site(worker, Cow, Program, &[Call::Cut("[stack too deep]"), main]), 3, 12_288),
    ];
    script.next.modules.iter_mut().zip(1..).for_each(|(module, byte)| module.build_id = vec![byte; 20]);
    script.next.notices.push(Notice { time_ns: 0, text: "a notice".into() });
    for second in 1..=4 {
        for (site, calls, bytes) in sites {
            let (allocations, live_bytes) = (second * calls, second * bytes);
            let (allocated_bytes, peak_bytes) = (2 * live_bytes, live_bytes + 1);
            let counters =
                SiteCounters { allocations, allocated_bytes, live_bytes, peak_bytes, ..SiteCounters::default() };
            script.site_counters(site, SiteCounters { exact: true, live_blocks: second, ..counters });
        }
        let calls = Some(CallCounters { allocations: 1001 * second, ..CallCounters::default() });
        let memory = Memory { rss: Some(second << 20), ..Memory::default() };
        script.counters(trainer, ProcessCounters { calls, memory, exact: true, ..ProcessCounters::default() });
        script.counters(worker, ProcessCounters::default());
        if second == 4 {
            script.exit(worker, Exit { time_ns: 3 * SECOND + 1, status: Some(9), oom_killed: true });
            script.next.ending = Some(Ending::Signal(2));
        }
        script.tick(second * SECOND);
    }
    script
}

/// A directory in which commands run, holding `run.alloctop`.
pub struct Desk(TempDir);

impl Desk {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(updates: &[Update]) -> Self {
        let desk = Self::empty();
        desk.write("run.alloctop", updates).finish().unwrap();
        desk
    }

    /// Dropping the writer leaves what `kill -9` would.
    pub fn write(&self, name: &str, updates: &[Update]) -> Writer {
        let mut writer = Writer::create(&self.path(name)).unwrap();
        updates.iter().for_each(|update| writer.append(update).unwrap());
        writer
    }

    /// A finished recording of so many seconds.
    pub fn record(&self, name: &str, mut job: Busy, seconds: u64) {
        let mut writer = self.write(name, &[]);
        job.run(seconds, |update| writer.append(update).unwrap());
        writer.finish().unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments.split(' ')).current_dir(self.0.path()).env_remove("SUDO_UID");
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.command(env!("CARGO_BIN_EXE_alloctop"), arguments).output().unwrap()
    }

    /// The stdout of an alloctop command that must succeed.
    pub fn output(&self, arguments: &str) -> String {
        stdout(self.run(arguments))
    }

    /// The stdout of another program, which must succeed without a warning.
    pub fn tool(&self, program: &str, arguments: &str) -> String {
        let output = self.command(program, arguments).output().unwrap();
        assert_eq!(stderr(&output), "");
        stdout(output)
    }

    /// The stderr of an alloctop command that must fail with status 1.
    pub fn error(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.output(arguments)).unwrap()
    }
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, stderr(&output));
    String::from_utf8_lossy(&output.stdout).into()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    assert_eq!(parts.iter().find(|part| !text.contains(**part)), None, "it is missing from {text}");
}

pub fn read(bytes: &[u8]) -> anyhow::Result<Loaded> {
    read_time_range(bytes, TimeRange::default())
}

pub fn read_time_range(bytes: &[u8], time_range: TimeRange) -> anyhow::Result<Loaded> {
    load::read(bytes, "the file", time_range, &mut |_, _, _| Ok(()))
}

/// Whether a program is installed; if not, the test has been reported as skipped.
pub fn has(program: &str) -> bool {
    let found = Command::new(program).arg("version").output().is_ok_and(|output| output.status.success());
    if !found {
        alloctop_tests::skip(&format!("it needs `{program}` on the PATH"));
    }
    found
}
