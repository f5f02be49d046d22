//! The signals that alloctop got, while it is not yet known whether the command got them too.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::time::{Duration, Instant};

/// How far apart alloctop and a witness may get a signal that is sent to one process after another.
pub const GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    pub signal: c_int,
    pub sender: u32,
    /// What `sigqueue` sent along.
    pub value: Option<u64>,
    /// It went to our process group, which the command has left.
    pub to_group: bool,
}

impl Sent {
    pub fn is_stop(&self) -> bool {
        matches!(self.signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
    }

    /// The kernel counts these, and merges the others while they are pending.
    fn is_real_time(&self) -> bool {
        self.signal > libc::SIGSYS
    }

    /// A signal that was merged with another has lost its sender.
    fn is_same(&self, other: &Self) -> bool {
        self.signal == other.signal && (self.sender == other.sender || !self.is_real_time())
    }

    /// The kernel discards a pending stop at a SIGCONT and the reverse, so a witness may never tell of `earlier`.
    fn discards(&self, earlier: &Self) -> bool {
        (self.signal == libc::SIGCONT && earlier.is_stop()) || (self.is_stop() && earlier.signal == libc::SIGCONT)
    }
}

/// A signal that a witness got.
struct Sighting {
    sent: Sent,
    at: Instant,
    /// Our own copy of it has come.
    is_matched: bool,
}

#[derive(Default)]
pub struct Pending {
    held: VecDeque<(Sent, Instant)>,
    sightings: VecDeque<Sighting>,
}

impl Pending {
    /// We got a signal. `parent` may be passing on its own copy of one that the whole job got, as sudo does.
    pub fn receive(&mut self, sent: Sent, parent: u32, now: Instant) {
        self.forget_sightings(now);
        let is_passed_on = |it: &Sighting| it.sent.signal == sent.signal && it.sent.sender != parent;
        if sent.sender == parent && !sent.is_real_time() && self.sightings.iter().any(is_passed_on) {
            return;
        }
        match self.sightings.iter_mut().find(|it| !it.is_matched && it.sent.is_same(&sent)) {
            Some(ours) => {
                ours.is_matched = true;
                self.held.retain(|(earlier, _)| !sent.discards(earlier));
            }
            None => self.held.push_back((sent, now)),
        }
    }

    /// A witness got a signal, and so the command did.
    pub fn sight(&mut self, sent: Sent, now: Instant) {
        self.forget_sightings(now);
        let ours = self.held.iter().position(|(held, _)| held.is_same(&sent));
        if let Some(place) = ours {
            let later = self.held.split_off(place).into_iter().skip(1);
            self.held.retain(|(earlier, _)| !sent.discards(earlier));
            self.held.extend(later.filter(|(held, _)| sent.is_real_time() || held.signal != sent.signal));
        }
        self.sightings.push_back(Sighting { sent, at: now, is_matched: ours.is_some() });
    }

    /// Only the witness in our process group got a signal, and the command is in another.
    pub fn redirect(&mut self, sent: Sent) {
        let ours = self.held.iter_mut().find(|(held, _)| held.is_same(&sent) && !held.to_group);
        ours.into_iter().for_each(|(held, _)| held.to_group = true);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.held.front().map(|&(_, at)| at + GRACE)
    }

    /// The next signal that was sent to us alone.
    pub fn take_due(&mut self, now: Instant) -> Option<Sent> {
        self.held.pop_front_if(|(_, at)| *at + GRACE <= now).map(|(sent, _)| sent)
    }

    fn forget_sightings(&mut self, now: Instant) {
        while self.sightings.pop_front_if(|it| it.at + GRACE < now).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use libc::{SIGCONT, SIGTERM, SIGTSTP, SIGUSR1};

    use super::*;

    const PARENT: u32 = 1;
    const OTHER: u32 = 2;
    const REAL_TIME: c_int = 40;

    /// Who got it.
    enum To {
        Us,
        Witness,
    }
    use To::{Us, Witness};

    /// Each step has its time in milliseconds, the signal and its sender.
    fn forwarded(steps: &[(u64, To, c_int, u32)]) -> Vec<c_int> {
        let (mut pending, start, mut forwarded) = (Pending::default(), Instant::now(), Vec::new());
        for &(time, ref to, signal, sender) in steps {
            let now = start + Duration::from_millis(time);
            forwarded.extend(std::iter::from_fn(|| pending.take_due(now)));
            let sent = Sent { signal, sender, value: None, to_group: false };
            match to {
                Us => pending.receive(sent, PARENT, now),
                Witness => pending.sight(sent, now),
            }
        }
        forwarded.extend(std::iter::from_fn(|| pending.take_due(start + Duration::from_secs(60))));
        forwarded.iter().map(|sent| sent.signal).collect()
    }

    #[test]
    fn what_we_alone_got_is_forwarded_in_order() {
        let steps = [(0, Us, SIGUSR1, OTHER), (1, Us, SIGTERM, PARENT), (2, Us, SIGUSR1, OTHER)];
        assert_eq!(forwarded(&steps), [SIGUSR1, SIGTERM, SIGUSR1]);
    }

    #[test]
    fn what_a_witness_got_before_or_after_us_is_not() {
        assert_eq!(forwarded(&[(0, Us, SIGTERM, OTHER), (90, Witness, SIGTERM, OTHER)]), [0; 0]);
        assert_eq!(forwarded(&[(0, Witness, SIGTERM, OTHER), (90, Us, SIGTERM, OTHER)]), [0; 0]);
    }

    #[test]
    fn a_sighting_hides_neither_a_second_signal_nor_a_later_or_another_one() {
        let twice = [(0, Witness, SIGTERM, PARENT), (1, Us, SIGTERM, PARENT), (2, Us, SIGTERM, PARENT)];
        assert_eq!(forwarded(&twice), [SIGTERM]);
        assert_eq!(forwarded(&[(0, Witness, SIGTERM, OTHER), (110, Us, SIGTERM, OTHER)]), [SIGTERM]);
        assert_eq!(forwarded(&[(0, Us, SIGUSR1, OTHER), (1, Witness, SIGTERM, OTHER)]), [SIGUSR1]);
    }

    #[test]
    fn the_copy_that_sudo_or_timeout_adds_is_dropped() {
        let sudo = [(0, Us, SIGTERM, OTHER), (1, Witness, SIGTERM, OTHER), (5, Us, SIGTERM, PARENT)];
        let timeout = [(0, Us, SIGTERM, PARENT), (0, Us, SIGTERM, PARENT), (1, Witness, SIGTERM, PARENT)];
        assert_eq!([forwarded(&sudo), forwarded(&timeout)], [[0; 0]; 2]);
    }

    #[test]
    fn real_time_signals_are_counted() {
        let steps = [Us, Us, Us, Witness].map(|to| (0, to, REAL_TIME, OTHER));
        assert_eq!(forwarded(&steps), [REAL_TIME; 2]);
    }

    #[test]
    fn a_continue_is_forwarded_though_the_stop_is_sighted_after_it() {
        let steps = [(0, Us, SIGTSTP, OTHER), (1, Us, SIGCONT, OTHER), (2, Witness, SIGTSTP, OTHER)];
        assert_eq!(forwarded(&steps), [SIGCONT]);
    }

    #[test]
    fn a_stop_that_the_witness_never_read_is_not_forwarded_after_the_continue() {
        for [first, second] in [[Us, Witness], [Witness, Us]] {
            let steps = [(0, Us, SIGTSTP, OTHER), (1, first, SIGCONT, OTHER), (2, second, SIGCONT, OTHER)];
            assert_eq!(forwarded(&steps), [0; 0]);
        }
    }
}
