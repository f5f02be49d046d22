//! A child process that a test talks to, and that never outlives the test.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

/// It leads a process group of its own, which is killed on drop.
pub struct Job {
    child: Child,
    stdout: Lines,
    stderr: Lines,
    patience: Duration,
}

impl Job {
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let stdout = Lines::of(child.stdout.take().expect("a pipe"));
        let stderr = Lines::of(child.stderr.take().expect("a pipe"));
        Self { child, stdout, stderr, patience: crate::PATIENCE }
    }

    /// Spawns a program that says `ready`, and waits until it has.
    pub fn ready(command: &mut Command) -> Self {
        let mut job = Self::spawn(command);
        job.wait_for("ready");
        job
    }

    /// As [`Self::ready`], for one that then waits, and is to be looked at from outside.
    pub fn idle(command: &mut Command) -> Self {
        let job = Self::ready(command);
        crate::wait_until_idle(job.pid());
        job
    }

    /// Sets how long each wait may take.
    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line on stdout that starts with `prefix`.
    pub fn wait_for(&mut self, prefix: &str) -> String {
        let line = self.stdout.within(self.patience).find(|line| line.starts_with(prefix));
        line.unwrap_or_else(|| self.fail(&format!("no line starting with {prefix:?} came on stdout")))
    }

    /// The next line on stderr that starts with `prefix`.
    pub fn wait_for_stderr(&mut self, prefix: &str) -> String {
        let line = self.stderr.within(self.patience).find(|line| line.starts_with(prefix));
        line.unwrap_or_else(|| self.fail(&format!("no line starting with {prefix:?} came on stderr")))
    }

    pub fn send(&mut self, line: &str) {
        // In one write, since a program may take each read for a line.
        let whole = format!("{line}\n");
        if let Err(error) = self.child.stdin.as_ref().expect("stdin is open").write_all(whole.as_bytes()) {
            self.fail(&format!("cannot send {line:?}: {error}"));
        }
    }

    /// Sends a line, and returns the next one on stdout that starts with `prefix`.
    pub fn ask(&mut self, line: &str, prefix: &str) -> String {
        self.send(line);
        self.wait_for(prefix)
    }

    /// Closes its stdin, and waits for the exit that this asks for.
    pub fn finish(&mut self) -> ExitStatus {
        self.close_stdin();
        self.wait()
    }

    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    /// Signals the process alone, not its group.
    pub fn signal(&self, signal: Signal) {
        kill(self.id(), signal).expect("the job exists until it is dropped");
    }

    /// Waits for its exit. It stays a zombie until the drop, so that its pid cannot go to another process.
    pub fn wait(&mut self) -> ExitStatus {
        use std::os::unix::process::ExitStatusExt;
        let deadline = Instant::now() + self.patience;
        loop {
            match waitid(Id::Pid(self.id()), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) {
                Ok(WaitStatus::Exited(_, code)) => return ExitStatus::from_raw(code << 8),
                Ok(WaitStatus::Signaled(_, signal, _)) => return ExitStatus::from_raw(signal as i32),
                _ if Instant::now() > deadline => self.fail("it did not exit"),
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }

    /// All of stdout, lines already waited for included, once it has been closed.
    pub fn stdout(&mut self) -> String {
        self.stdout.all(self.patience)
    }

    /// All of stderr, likewise.
    pub fn stderr(&mut self) -> String {
        self.stderr.all(self.patience)
    }

    pub(crate) fn fail(&mut self, what: &str) -> ! {
        let moment = Duration::from_millis(200);
        let (stdout, stderr) = (self.stdout.all(moment), self.stderr.all(moment));
        panic!("pid {}: {what}\n--- stdout\n{stdout}--- stderr\n{stderr}", self.pid())
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = killpg(self.id(), Signal::SIGKILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A pipe that a thread drains, so that the child never blocks on it.
struct Lines {
    coming: Receiver<String>,
    seen: String,
}

impl Lines {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, coming) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self { coming, seen: String::new() }
    }

    /// Those that come in that time.
    fn within(&mut self, patience: Duration) -> impl Iterator<Item = String> {
        let (Self { coming, seen }, deadline) = (self, Instant::now() + patience);
        let next = move || coming.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        std::iter::from_fn(next).inspect(|line| seen.extend([line.as_str(), "\n"]))
    }

    fn all(&mut self, patience: Duration) -> String {
        self.within(patience).for_each(drop);
        self.seen.clone()
    }
}
