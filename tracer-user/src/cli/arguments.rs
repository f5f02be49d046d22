//! Flags and their help.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use alloctop_core::model::Mode;
use alloctop_core::report::ReportOptions;
use alloctop_trace::session::{Settings, Target};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use itertools::Itertools;

use super::{offline, time};
use crate::launch::signals::witness;
use crate::launch::{elevated, relay};
use crate::tui::Look;

const USAGE: &str = "\
alloctop [OPTIONS] --pid PID[,PID…]
       alloctop [OPTIONS] -- COMMAND [ARG…]
       alloctop [OPTIONS] --cgroup PATH
       alloctop [OPTIONS] [--all]
       alloctop <SUBCOMMAND>";

const EXAMPLES: &str = "\
Examples:
  sudo alloctop --pid 1234                 watch a running job and its workers
  alloctop -- python train.py              start one; only the tracer goes through sudo
  sudo alloctop                            find out which process of the machine grows
  sudo alloctop holders --pid 1234         see what holds its memory now
  sudo alloctop -p 1234 -d 90s --json r.json

Exit status: 0; 1 for a failure; 2 for bad usage. With a command, the command's own (128 + N for signal N).";

/// Shows why a running job's memory grows
#[derive(Debug, Parser)]
#[command(name = "alloctop", version, override_usage = USAGE, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, subcommand_help_heading = "Subcommands")]
pub struct Arguments {
    #[command(subcommand)]
    pub(super) subcommand: Option<Subcommand>,
    #[command(flatten)]
    pub(super) trace: TraceArguments,
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Subcommand {
    /// Say what holds the memory of running processes now, without tracing or stopping them
    Holders(super::holders::Arguments),
    #[command(flatten)]
    Offline(offline::Command),
    #[command(flatten)]
    Manuals(super::manuals::Command),
    /// Say what this kernel and these privileges allow, and how to get the rest
    Doctor,
    #[command(name = relay::SUBCOMMAND, hide = true)]
    Relay(relay::Arguments),
    #[command(name = witness::SUBCOMMAND, hide = true)]
    Witness(witness::Arguments),
}

#[derive(Debug, clap::Args)]
pub(super) struct TraceArguments {
    /// Trace running processes, with their present and future descendants
    #[arg(short, long = "pid", value_name = "PID[,PID…]", value_delimiter = ',', group = "target")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub pids: Vec<u32>,
    /// Start this command, and trace it from its first allocation
    #[arg(last = true, group = "target")]
    pub command: Vec<OsString>,
    /// Trace every process in a cgroup and below it: a container, a Slurm job, a systemd unit
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<PathBuf>,
    /// Trace every visible process, in light mode unless --mode says otherwise (the default)
    #[arg(long, group = "target")]
    all: bool,
    #[command(flatten)]
    tracing: TracingArguments,
    /// Stop by itself after this long: 90s, 10m, 2h
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,
    /// No TUI: print a text report at the end (implied when stdout is not a terminal)
    #[arg(long, help_heading = "Output")]
    pub batch: bool,
    /// Write the JSON report at the end (- for stdout, in place of the text)
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub json: Option<PathBuf>,
    /// Record to FILE (.alloctop by convention)
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub output: Option<PathBuf>,
    /// Serve metrics, heap profiles and the JSON report over HTTP. A bare port means loopback
    #[arg(long, value_name = "ADDR", value_parser = crate::http::parse, help_heading = "Output")]
    pub listen: Option<SocketAddr>,
    #[arg(long = elevated::FLAG, hide = true)]
    pub tracer_for: Option<elevated::Link>,
    #[command(flatten)]
    pub report: ReportOptions,
    #[command(flatten)]
    pub look: Look,
}

/// The flags that become a session's [`Settings`].
#[derive(Debug, clap::Args)]
struct TracingArguments {
    /// Leave descendants alone
    #[arg(long)]
    no_follow: bool,
    /// How allocator calls are traced [default: auto; light with --all]
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    /// The slowdown that tracing may cause; exact mode's probes are outside it
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    budget: f64,
    /// Which allocations carry a stack
    #[arg(long, value_enum, default_value_t, value_name = "WHICH")]
    stacks: StacksFlag,
    /// Miss no call of a newborn child, in exact mode; other users of the same library pay for the probes
    #[arg(long)]
    gapless: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum StacksFlag {
    /// A random sample, and every large block; the figures of a stack are estimates
    #[default]
    Sampled,
    /// Every one; exact, and much slower
    All,
}

impl Arguments {
    /// Exits on bad usage, and after printing help.
    pub(super) fn read() -> Self {
        let arguments = Self::parse();
        if let (None, Some(message)) = (&arguments.subcommand, arguments.trace.misuse()) {
            Self::command().error(ErrorKind::ArgumentConflict, message).exit();
        }
        arguments
    }
}

impl TraceArguments {
    /// Whether stdout is taken by the JSON report or the recording, and so must hold nothing else.
    pub fn data_on_stdout(&self) -> bool {
        [&self.json, &self.output].into_iter().flatten().any(|path| is_stdout(path))
    }

    /// A command has no pid yet.
    pub fn target(&self) -> Target {
        let is_named = !self.pids.is_empty() || !self.command.is_empty() || self.tracer_for.is_some();
        match &self.cgroup {
            Some(path) => Target::Cgroup(path.clone()),
            None if is_named && !self.all => Target::Pids(self.pids.iter().copied().sorted().dedup().collect()),
            None => Target::Everyone,
        }
    }

    /// The target in words.
    pub fn whom(&self, launched: Option<u32>) -> String {
        match self.target() {
            Target::Cgroup(path) => format!("cgroup {}", path.display()),
            Target::Pids(pids) => format!("pid {}", pids.iter().chain(&launched).join(", ")),
            _ => "every process".into(),
        }
    }

    pub fn settings(&self) -> Settings {
        let TracingArguments { no_follow, mode, budget, stacks, gapless } = self.tracing;
        let usual = if matches!(self.target(), Target::Everyone) { Mode::Light } else { Mode::Auto };
        let mode = if gapless { Mode::Exact } else { mode.unwrap_or(usual) };
        Settings { mode, budget: budget / 100.0, follow: !no_follow, all_stacks: stacks == StacksFlag::All, gapless }
    }

    fn misuse(&self) -> Option<&'static str> {
        let outputs = self.json.as_deref().zip(self.output.as_deref());
        if self.tracing.no_follow && !matches!(self.target(), Target::Pids(_)) {
            Some("--no-follow needs --pid or a command: --all and --cgroup take in every new process")
        } else if outputs.is_some_and(|(json, recording)| is_same_output(json, recording)) {
            Some("--json and --output name the same file: give each its own")
        } else if self.tracing.gapless && self.tracing.mode == Some(Mode::Light) {
            Some("--gapless sets probes and --mode light sets none: leave one of them out")
        } else {
            None
        }
    }
}

pub(super) fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path == Path::new(name))
}

fn is_same_output(one: &Path, other: &Path) -> bool {
    let resolve = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    (is_stdout(one) && is_stdout(other)) || resolve(one).is_some_and(|one| Some(one) == resolve(other))
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').parse().ok().filter(|number| (0.1..=1000.0).contains(number));
    number.ok_or_else(|| "give a percentage from 0.1 to 1000, such as 5; --mode light sets no probes at all".into())
}

fn duration(text: &str) -> Result<Duration, String> {
    time::parse(text).filter(|time| !time.is_zero()).ok_or("give a time above zero, such as 90s, 10m or 2h".into())
}
