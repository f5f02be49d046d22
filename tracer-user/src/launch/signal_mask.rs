//! Blocks signals in alloctop, and gives the command the mask and the dispositions that alloctop was started with.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use alloctop_trace::os::truncation;
use nix::sys::signal::{SigSet, Signal};

/// The kernel's `sigaction`: handler, flags, restorer and mask. The C library's calls refuse signals 32 and 33.
type Action = [usize; 4];
const SIGNALS: std::ops::RangeInclusive<c_int> = 1..=64;
const SET_BYTES: usize = size_of::<u64>();

static BLOCKED: AtomicU64 = AtomicU64::new(0);
static IGNORED: AtomicU64 = AtomicU64::new(0);

/// Rust ignores SIGPIPE before `main`, so what we inherited has to be read earlier still.
#[used]
// SAFETY: the section holds pointers to functions like this one, which needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: with no new mask, the call only writes the eight bytes of the present one.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, ptr::null::<u64>(), BLOCKED.as_ptr(), SET_BYTES)
    };
    for signal in SIGNALS {
        let mut action = Action::default();
        // SAFETY: with no new action, the call only fills in the present one.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, ptr::null::<Action>(), &raw mut action, SET_BYTES) };
        IGNORED.fetch_or(u64::from(action[0] == libc::SIG_IGN) << (signal - 1), Relaxed);
    }
    // If it is ignored, the kernel reaps our children and their statuses are lost.
    set_default(libc::SIGCHLD);
}

/// Whether whoever started alloctop had it ignored, as `nohup` has SIGHUP.
pub(super) fn is_ignored(signal: c_int) -> bool {
    IGNORED.load(Relaxed) >> (signal - 1) & 1 != 0
}

/// Keeps every signal pending for a [`Forwarder`](super::signals::Forwarder). A thread that is older must block them
/// itself.
pub fn block_all() -> nix::Result<()> {
    SigSet::all().thread_block()
}

/// For a process of ours that a signal to the whole job must not end. Call it before any thread is started.
pub fn ignore_all() -> nix::Result<()> {
    block_all()?;
    unblock_sigbus(|| {})
}

/// The kernel kills a thread that faults with SIGBUS blocked, and ours [survive that fault](truncation).
pub(super) fn unblock_sigbus(on_sent: fn()) -> nix::Result<()> {
    truncation::on_sent_signal(on_sent);
    SigSet::from(Signal::SIGBUS).thread_unblock()
}

pub(super) fn set_default(signal: c_int) {
    set_disposition(signal, libc::SIG_DFL);
}

/// Puts back what alloctop was started with. It allocates nothing, so a forked child may call it.
pub fn restore() {
    for signal in SIGNALS {
        set_disposition(signal, if is_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL });
    }
    // SAFETY: the call only reads the eight bytes of the new mask.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, BLOCKED.as_ptr(), ptr::null::<u64>(), SET_BYTES)
    };
}

fn set_disposition(signal: c_int, disposition: libc::sighandler_t) {
    let action: Action = [disposition, 0, 0, 0];
    // SAFETY: the call only reads the action, and neither disposition runs code of ours. SIGKILL and SIGSTOP refuse.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, ptr::null::<Action>(), SET_BYTES) };
}
