//! Keeps alloctop alive when a file that it has mapped is cut short, as `cp` over a library does.
//!
//! Reading past the new end raises SIGBUS. The handler puts a page of zeros there, which parsers take for damage.

use std::sync::{Once, OnceLock};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::os::pages::page_size;

static ON_SENT: OnceLock<fn()> = OnceLock::new();

/// Has the handler call `hook` for a SIGBUS that a process sent, which would otherwise end us.
pub fn on_sent_signal(hook: fn()) {
    let _ = ON_SENT.set(hook);
    survive();
}

pub fn survive() {
    static ONCE: Once = Once::new();
    // Looked up now, so that the handler need not.
    page_size();
    let action =
        SigAction::new(SigHandler::SigAction(fill_page), SaFlags::SA_ONSTACK | SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler makes nothing but system calls.
    ONCE.call_once(|| _ = unsafe { sigaction(Signal::SIGBUS, &action) });
}

extern "C" fn fill_page(signal: i32, info: *mut libc::siginfo_t, _context: *mut libc::c_void) {
    const FLAGS: i32 = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel passes a valid `info`. The page that is replaced has nothing behind it any more.
    unsafe {
        if let Some(hook) = ON_SENT.get().filter(|_| (*info).si_code <= 0) {
            return hook();
        }
        let page = (*info).si_addr().map_addr(|address| address & !(page_size() as usize - 1));
        let is_past_the_end = (*info).si_code == libc::BUS_ADRERR;
        if !is_past_the_end || libc::mmap(page, page_size() as usize, libc::PROT_READ, FLAGS, -1, 0) != page {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
