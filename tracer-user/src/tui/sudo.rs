//! sudo runs us on a terminal of its own, and does not notice when a shell's `fg` finds it running. It looks again only
//! when its child stops for wanting the terminal.

use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};
use procfs::process::{Process, Stat};

pub fn ask_for_terminal() {
    if is_due() == Some(true)
        && let Ok(former) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_UNBLOCK)
    {
        let _ = raise(Signal::SIGTTOU);
        let _ = former.thread_set_mask();
    }
}

/// sudo's second process holds our terminal, while its first is in the foreground of the real one.
fn is_due() -> Option<bool> {
    let parent = |of: &Stat| Process::new(of.ppid).ok()?.stat().ok();
    let own = Process::myself().ok()?.stat().ok()?;
    let second = parent(&own).filter(|it| it.comm == "sudo" && it.pid == own.session && it.pgrp == own.tpgid)?;
    parent(&second).map(|first| first.pgrp == first.tpgid)
}
