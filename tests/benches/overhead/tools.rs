//! The tools that attach to a running job.

use std::process::Command;

use alloctop_tests::{Job, Report, Signal, Tracer, alloctop_path};

use crate::jobs::with_children;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Floor,
    Bpftrace,
    Exact,
    Auto,
    Light,
}

pub enum Attached {
    Ours(Tracer),
    Other(Job),
}

/// What bcc's memleak does, without its stacks.
const MEMLEAK: &str = r#"
    BEGIN { printf("tracing\n"); }
    uprobe:libc:malloc { @size[tid] = arg0; }
    uretprobe:libc:malloc /@size[tid]/ { @blocks[retval] = @size[tid]; @live = sum(@size[tid]); delete(@size[tid]); }
    uprobe:libc:free /@blocks[arg0]/ { @live = sum(-@blocks[arg0]); delete(@blocks[arg0]); }
    END { clear(@size); clear(@blocks); }"#;

/// A program of `tracer-user/examples`.
pub fn example(name: &str) -> Command {
    Command::new(alloctop_path().with_file_name("examples").join(name))
}

impl Tool {
    pub fn attach(self, pid: u32) -> Attached {
        let other = |command: &mut Command| {
            let mut job = Job::spawn(command);
            job.wait_for("tracing");
            Attached::Other(job)
        };
        match self {
            Self::Floor => other(example("empty_probes").args(with_children(pid).iter().map(u32::to_string))),
            Self::Bpftrace => {
                let attached =
                    other(Command::new("bpftrace").args(["-B", "none", "-p", &pid.to_string(), "-e", MEMLEAK]));
                // It runs BEGIN before it sets the other probes, and says nothing afterwards.
                std::thread::sleep(std::time::Duration::from_secs(1));
                attached
            }
            _ => Attached::Ours(Tracer::attach(pid, &["--mode", &format!("{self:?}").to_lowercase()])),
        }
    }
}

impl Attached {
    pub fn pid(&self) -> u32 {
        match self {
            Self::Ours(Tracer { job, .. }) | Self::Other(job) => job.pid(),
        }
    }

    pub fn stop(self) -> Option<Report> {
        match self {
            Self::Ours(tracer) => Some(tracer.stop()),
            Self::Other(mut job) => {
                // A shell's background job ignores SIGINT, and so would the floor.
                job.signal(Signal::SIGTERM);
                job.wait();
                None
            }
        }
    }
}
