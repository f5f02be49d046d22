//! The signals that end tracing when no command was launched. Tokio's own streams could not be given up again.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use tokio::net::unix::pipe;

const ENDING: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

/// The handler's end of the pipe, which stays open for good.
static PIPE: AtomicI32 = AtomicI32::new(-1);

pub struct Signals {
    pipe: pipe::Receiver,
    former: Vec<(Signal, SigAction)>,
}

impl Signals {
    /// They are caught until the drop.
    pub fn catch() -> Result<Self> {
        let (sender, pipe) = pipe::pipe()?;
        PIPE.store(sender.into_nonblocking_fd()?.into_raw_fd(), Ordering::SeqCst);
        let action = SigAction::new(SigHandler::Handler(report), SaFlags::SA_RESTART, SigSet::empty());
        let mut former = Vec::new();
        for signal in ENDING {
            // SAFETY: the handler only writes to a pipe, which is async-signal-safe.
            let before = unsafe { sigaction(signal, &action) }?;
            if signal == Signal::SIGHUP && matches!(before.handler(), SigHandler::SigIgn) {
                // SAFETY: ignoring runs no code. It is what `nohup` asked for.
                unsafe { sigaction(signal, &before) }?;
            }
            former.push((signal, before));
        }
        Ok(Self { pipe, former })
    }

    pub async fn next(&self) -> c_int {
        let mut byte = [0];
        loop {
            if self.pipe.readable().await.is_ok() && self.pipe.try_read(&mut byte).is_ok() {
                return byte[0].into();
            }
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.former {
            // SAFETY: this puts back what was there before.
            let _ = unsafe { sigaction(*signal, action) };
        }
    }
}

extern "C" fn report(signal: c_int) {
    let errno = Errno::last_raw();
    let byte = [signal as u8];
    // SAFETY: the buffer holds the one byte. If the pipe is full, enough signals are waiting already.
    unsafe { libc::write(PIPE.load(Ordering::SeqCst), byte.as_ptr().cast(), 1) };
    Errno::set_raw(errno);
}
