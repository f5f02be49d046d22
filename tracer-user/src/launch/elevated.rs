//! Runs the tracer alone through sudo, so that the command keeps our user and environment.
//!
//! The tracer only holds a [`Session`] and streams its updates back; the screen and the files stay with the user.
//! sudo closes descriptors and may take over the terminal, so the tracer opens our pipes through `/proc` and detaches,
//! and sudo is gone before the command starts. We cannot signal root, so one of the pipes carries our requests.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::thread::{self, JoinHandle};

use alloctop_core::error::problem;
use alloctop_core::model::{Control, Ending, Mode, Update};
use alloctop_core::recording::Reader;
use alloctop_trace::session::{Session, Settings, Target};
use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::signal_mask;
use crate::recorder::Recorder;

/// The hidden flag that makes alloctop the tracer, and whose value is a [`Link`].
pub const FLAG: &str = "internal-tracer-for";

/// The user's side: like a [`Session`], which another process runs.
pub struct Elevated {
    pub pid: u32,
    requests: PipeWriter,
    /// It shows that tracing has started, and waits here until it is taken.
    first: Option<Box<Update>>,
    updates: UnboundedReceiver<Update>,
    errors: JoinHandle<String>,
}

impl Elevated {
    /// `flags` are those of our own command line. The held process is released only if tracing starts.
    pub async fn start(held: u32, release: File, flags: impl Iterator<Item = OsString>) -> Result<Self> {
        let (their_requests, mut requests) = io::pipe()?;
        let (mut stream, their_stream) = io::pipe()?;
        let (errors, their_errors) = io::pipe()?;
        let pipes =
            [release.as_raw_fd(), their_requests.as_raw_fd(), their_stream.as_raw_fd(), their_errors.as_raw_fd()];
        run_sudo(&Link { owner: std::process::id(), held, pipes }, flags)?;
        drop((release, their_requests, their_stream, their_errors));
        // If the tracer is gone already, its error says why.
        let mut pid = [0; 4];
        let _ = stream.read_exact(&mut pid).and_then(|()| requests.write_all(&[0]));

        let errors = thread::spawn(move || io::read_to_string(errors).unwrap_or_default());
        let mut updates = read_updates(stream);
        let first = updates.recv().await.map(Box::new);
        let tracer = Self { pid: u32::from_ne_bytes(pid), requests, first, updates, errors };
        match tracer.first {
            Some(_) => Ok(tracer),
            None => Err(tracer.error().unwrap_or_else(|| anyhow!("the tracer ended without a word"))),
        }
    }

    pub async fn next(&mut self) -> Option<Update> {
        if let Some(first) = self.first.take() { Some(*first) } else { self.updates.recv().await }
    }

    pub fn ask(&self, request: Request) {
        let _ = (&self.requests).write_all(&request.encode());
    }

    /// Waits for the tracer to exit, and returns what it wrote to its stderr.
    pub fn error(self) -> Option<anyhow::Error> {
        drop(self.requests);
        let text = self.errors.join().ok()?;
        Some(text.trim().trim_start_matches("alloctop: ")).filter(|text| !text.is_empty()).map(|text| anyhow!("{text}"))
    }
}

fn run_sudo(link: &Link, flags: impl Iterator<Item = OsString>) -> Result<()> {
    let Link { owner, held, pipes: [release, requests, stream, errors] } = link;
    let mut sudo = Command::new("sudo");
    sudo.args(["--prompt", "alloctop needs root for its tracer. Password for %p: ", "--"]);
    sudo.arg(std::env::current_exe()?).arg(format!("--{FLAG}={owner},{held},{release},{requests},{stream},{errors}"));
    // SAFETY: the closure makes system calls and nothing else.
    unsafe {
        sudo.pre_exec(|| {
            signal_mask::restore();
            Ok(())
        })
    };
    let cause = match sudo.args(flags).stdin(Stdio::null()).stdout(Stdio::null()).status() {
        Ok(status) if status.success() => return Ok(()),
        Ok(_) => "sudo did not start the tracer".into(),
        Err(error) => format!("tracing needs root, and sudo cannot be run: {error}"),
    };
    Err(problem(cause, "The command was not started. Run alloctop as root, or as a user who may use sudo."))
}

fn read_updates(stream: PipeReader) -> UnboundedReceiver<Update> {
    let (sender, updates) = unbounded_channel();
    thread::spawn(move || -> Option<()> {
        let mut reader = Reader::new(BufReader::new(stream)).ok()?;
        loop {
            sender.send(reader.step().ok()??.update).ok()?;
        }
    });
    updates
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Stop(Ending),
    ChangeMode(Control),
}

impl Request {
    /// Each is sent as its place in this list, and the number that it may carry.
    fn kinds(number: u32) -> [Self; 9] {
        [
            Self::Stop(Ending::Quit),
            Self::Stop(Ending::AllExited),
            Self::Stop(Ending::DurationReached),
            Self::Stop(Ending::Signal(number.cast_signed())),
            Self::ChangeMode(Control::Mode(Mode::Exact)),
            Self::ChangeMode(Control::Mode(Mode::Auto)),
            Self::ChangeMode(Control::Mode(Mode::Light)),
            Self::ChangeMode(Control::Calls { pid: number, on: true }),
            Self::ChangeMode(Control::Calls { pid: number, on: false }),
        ]
    }

    fn encode(self) -> [u8; 8] {
        let number = match self {
            Self::Stop(Ending::Signal(signal)) => signal.cast_unsigned(),
            Self::ChangeMode(Control::Calls { pid, .. }) => pid,
            _ => 0,
        };
        bytemuck::cast([Self::kinds(number).iter().position(|&kind| kind == self).unwrap_or(0) as u32, number])
    }

    fn decode(bytes: [u8; 8]) -> Self {
        let [kind, number]: [u32; 2] = bytemuck::cast(bytes);
        Self::kinds(number).get(kind as usize).copied().unwrap_or(Self::Stop(Ending::Quit))
    }
}

/// How the tracer finds the process that asked for it.
#[derive(Clone, Debug)]
pub struct Link {
    owner: u32,
    held: u32,
    /// The owner's descriptors for the release, the requests, the updates and the errors.
    pipes: [RawFd; 4],
}

impl FromStr for Link {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split(',').map(str::parse).collect::<Result<Vec<u32>, _>>()?;
        let [owner, held, pipes @ ..] = <[u32; 6]>::try_from(numbers).ok().context("expected six numbers")?;
        Ok(Self { owner, held, pipes: pipes.map(|number| number as RawFd) })
    }
}

impl Link {
    fn open(&self, descriptor: RawFd, write: bool) -> Result<File> {
        let path = format!("/proc/{}/fd/{descriptor}", self.owner);
        let pipe = File::options().read(!write).write(write).open(&path).context(format!("cannot open {path}"))?;
        ensure!(pipe.metadata()?.file_type().is_fifo(), "{path} is not a pipe");
        Ok(pipe)
    }
}

/// Root's side. It must be called before any thread is started.
pub fn serve(link: &Link, settings: &Settings) -> Result<()> {
    let [release, requests, stream, errors] = link.pipes;
    let (release, mut requests) = (link.open(release, true)?, link.open(requests, false)?);
    let (mut stream, errors) = (link.open(stream, true)?, link.open(errors, true)?);
    // sudo's terminal may hang up before we have left it, and we stay in the job's cgroup.
    signal_mask::ignore_all()?;
    nix::unistd::daemon(true, false)?;
    nix::unistd::dup2_stderr(errors)?;
    stream.write_all(&std::process::id().to_ne_bytes())?;
    requests.read_exact(&mut [0])?;

    let (asking, mut asked) = unbounded_channel();
    thread::spawn(move || {
        let mut bytes = [0; 8];
        while requests.read_exact(&mut bytes).is_ok() {
            let _ = asking.send(Request::decode(bytes));
        }
        // Tracing never outlives the process that asked for it.
        asking.send(Request::Stop(Ending::Quit))
    });
    let mut recorder = Recorder::create(Path::new(&format!("/dev/fd/{}", stream.as_raw_fd())))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut session = Session::start(Target::Held { pid: link.held, release }, settings)?;
        loop {
            tokio::select! {
                update = session.next() => match update {
                    Some(update) => recorder.record(&update),
                    None => return recorder.finish(),
                },
                Some(request) = asked.recv() => match request {
                    Request::Stop(ending) => session.stop(ending),
                    Request::ChangeMode(request) => session.change_mode(request),
                },
            }
        }
    })
}
