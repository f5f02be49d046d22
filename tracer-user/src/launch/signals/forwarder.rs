//! The thread that takes alloctop's signals while a command runs. It is a thread of its own so that no signal waits
//! for sudo, the kernel's verifier or an output.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{getpgrp, getpid, getppid, gettid, tcgetpgrp, tcsetpgrp};
use tokio::sync::watch;

use super::pending::{Pending, Sent};
use super::witness::Witnesses;
use crate::launch::child::{Child, State};
use crate::launch::signal_mask;

/// The thread's id, for a signal handler.
static THREAD: AtomicI32 = AtomicI32::new(0);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ExitState {
    /// The command has exited, and may be reaped: no signal goes to its pid any more.
    pub has_exited: bool,
    /// It has exited, and this signal has asked the job to end, so what it left running is not waited for.
    pub ended_by: Option<c_int>,
}

pub struct Forwarder {
    command: Child,
    signals: SignalFd,
    witnesses: Option<Witnesses>,
    pending: Pending,
    exit: watch::Sender<ExitState>,
    /// Each signal that we have got, as a bit.
    received: u64,
    /// The job was told to stop, and not yet to continue.
    is_to_stop: bool,
    /// Job control had stopped the command at the last SIGCHLD.
    was_stopped: bool,
    suspend: fn(&dyn Fn()),
}

impl Forwarder {
    /// [All signals must be blocked](signal_mask::block_all). `suspend` gets the terminal ready for a shell, and then
    /// calls its argument, which returns when we are continued.
    pub fn start(
        command: Child,
        witnesses: Option<Witnesses>,
        suspend: fn(&dyn Fn()),
    ) -> Result<watch::Receiver<ExitState>> {
        let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let (exit, receiver) = watch::channel(ExitState::default());
        let pending = Pending::default();
        let forwarder = Self {
            command,
            signals,
            witnesses,
            pending,
            exit,
            received: 0,
            is_to_stop: false,
            was_stopped: false,
            suspend,
        };
        let thread = std::thread::Builder::new().name("signals".into());
        thread.spawn(|| forwarder.run()).context("cannot start a thread for the command's signals")?;
        // SAFETY: the call takes no pointer, and a signal handler may make it.
        let pass_on = || _ = unsafe { libc::tgkill(getpid().as_raw(), THREAD.load(Relaxed), libc::SIGBUS) };
        signal_mask::unblock_sigbus(pass_on)?;
        Ok(receiver)
    }

    fn run(mut self) {
        THREAD.store(gettid().as_raw(), Relaxed);
        loop {
            self.listen();
            match self.command.state() {
                State::Ended { signal, .. } => break self.outlive(signal),
                State::Stopped(signal) if self.is_to_stop => self.stop_too(signal),
                _ => self.wait(),
            }
        }
    }

    fn wait(&self) {
        let witnesses = self.witnesses.iter().flat_map(|it| [it.in_group.socket(), it.outside.socket()]).flatten();
        let watched = witnesses.chain([self.signals.as_fd()]).map(|it| PollFd::new(it, PollFlags::POLLIN));
        let timeout = self.pending.next_due().map(|due| due.saturating_duration_since(Instant::now()).into());
        let _ = ppoll(&mut watched.collect::<Vec<_>>(), timeout, None);
    }

    /// Reads what we and the witnesses got, and forwards what is due.
    fn listen(&mut self) {
        let now = Instant::now();
        let is_due = self.pending.next_due().is_some_and(|due| due <= now);
        let [in_group, outside] = self.witnesses.as_mut().map_or_else(Default::default, |both| {
            [&mut both.in_group, &mut both.outside].map(|it| if is_due { it.ask() } else { it.told() })
        });
        // Ours are read last, so that our copy of a signal to the group is in before the witness's is looked at.
        self.receive();
        let shares_our_group = self.command.group() == Some(getpgrp());
        // One witness is enough to go by, and two would count a signal twice.
        let (proof, hints) = if shares_our_group { (in_group, Vec::new()) } else { (outside, in_group) };
        hints.into_iter().for_each(|sent| self.pending.redirect(sent));
        for sent in proof.into_iter().filter(|sent| sent.sender != std::process::id()) {
            self.pending.sight(sent, Instant::now());
        }
        while let Some(sent) = self.pending.take_due(now) {
            self.command.signal(sent.signal, sent.value, sent.to_group);
        }
    }

    fn receive(&mut self) {
        while let Ok(Some(info)) = self.signals.read_signal() {
            let Some(sent) = self.meant_for_the_command(&info) else { continue };
            self.received |= 1 << (sent.signal - 1);
            self.is_to_stop = sent.is_stop() || (self.is_to_stop && sent.signal != libc::SIGCONT);
            self.pending.receive(sent, getppid().as_raw().cast_unsigned(), Instant::now());
        }
    }

    fn meant_for_the_command(&mut self, info: &siginfo) -> Option<Sent> {
        let (signal, sender) = (info.ssi_signo.cast_signed(), info.ssi_pid);
        let is_from_kernel = info.ssi_code > 0;
        if signal == libc::SIGCHLD {
            self.look_for_stop(info);
        }
        match signal {
            libc::SIGCHLD if is_from_kernel => None,
            // It is our own time that has run out.
            libc::SIGXCPU if is_from_kernel => None,
            libc::SIGCONT if self.witnesses.as_ref().is_some_and(|it| it.outside.pid() == sender) => {
                self.is_to_stop = false;
                None
            }
            _ => {
                let value = (info.ssi_code == libc::SI_QUEUE).then_some(info.ssi_ptr);
                Some(Sent { signal, sender, value, to_group: false })
            }
        }
    }

    /// The SIGCHLD of the command's stop is lost if another is pending, so its state counts too.
    fn look_for_stop(&mut self, info: &siginfo) {
        // A SIGSTOP to the command alone is a debugger's or a throttle's, and its workers may still run.
        let is_stopped = matches!(self.command.state(), State::Stopped(signal) if signal != libc::SIGSTOP);
        let was_stopped = std::mem::replace(&mut self.was_stopped, is_stopped);
        let tells_of_it = info.ssi_code == libc::CLD_STOPPED && info.ssi_pid == self.command.pid();
        self.is_to_stop |= is_stopped && (tells_of_it || !was_stopped);
    }

    /// A shell takes the terminal back only when its own child stops.
    fn stop_too(&mut self, cause: c_int) {
        self.is_to_stop = false;
        let wants_terminal = Signal::try_from(cause).ok().filter(|it| matches!(it, Signal::SIGTTIN | Signal::SIGTTOU));
        if wants_terminal.is_some() && self.hand_terminal_over().is_some() {
            return self.command.signal(libc::SIGCONT, None, true);
        }
        let signal = wants_terminal.unwrap_or(Signal::SIGTSTP);
        signal_mask::set_default(signal as c_int);
        // It stays pending until it is unblocked, so a SIGCONT that comes first discards it.
        let _ = raise(signal);
        self.witnesses.iter_mut().for_each(|it| it.outside.tell_of_stop(true));
        (self.suspend)(&|| {
            let signal = SigSet::from(signal);
            let _ = signal.thread_unblock().and_then(|()| signal.thread_block());
        });
        self.witnesses.iter_mut().for_each(|it| it.outside.tell_of_stop(false));
    }

    /// A command that makes itself a group's leader, as `timeout` does, would have led the foreground group in our
    /// place.
    fn hand_terminal_over(&self) -> Option<()> {
        let group = self.command.group().filter(|group| group.as_raw().cast_unsigned() == self.command.pid())?;
        let terminal = File::open("/dev/tty").ok().filter(|terminal| tcgetpgrp(terminal) == Ok(getpid()))?;
        tcsetpgrp(terminal, group).ok()
    }

    /// After the command's exit, signals only say whether to wait for the processes that it has left.
    fn outlive(mut self, killed_by: Option<c_int>) {
        self.witnesses = None;
        let ending_signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
        let ending_signals =
            ending_signals.into_iter().filter(|&signal| signal != libc::SIGHUP || !signal_mask::is_ignored(signal));
        loop {
            self.receive();
            self.pending = Pending::default();
            let ended_by =
                killed_by.into_iter().chain(ending_signals.clone()).find(|it| self.received >> (it - 1) & 1 != 0);
            self.exit.send_replace(ExitState { has_exited: true, ended_by });
            self.wait();
        }
    }
}
