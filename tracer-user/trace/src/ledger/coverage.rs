//! For how much of a process's life its allocator calls were seen.

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// A process that is older than the trace. Its time counts from its first probes or its first exec.
    #[default]
    Adopting,
    /// From a birth or an exec until the probes are in place.
    Awaiting,
    Probed,
    Unprobed,
    Ended,
}

#[derive(Clone, Copy, Default)]
pub struct Coverage {
    state: State,
    since_ns: u64,
    pub gap_ns: u64,
    pub probed_ns: u64,
    pub unprobed_ns: u64,
    pub ever_probed: bool,
    /// Calls may have gone unseen outside the gap.
    pub interrupted: bool,
    pub has_paused: bool,
}

/// A program that has waited this long for probes is getting none.
const LONGEST_GAP_NS: u64 = 2_000_000_000;

impl Coverage {
    pub fn new(since_ns: u64, forked: bool) -> Self {
        Self { state: if forked { State::Awaiting } else { State::Adopting }, since_ns, ..Self::default() }
    }

    #[inline]
    pub fn is_probed(&self) -> bool {
        self.state == State::Probed
    }

    /// How long it has been probed without a break.
    pub fn probed_for_ns(&self, time_ns: u64) -> u64 {
        if self.is_probed() { time_ns.saturating_sub(self.since_ns) } else { 0 }
    }

    pub fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    pub fn probe(&mut self, time_ns: u64, after_gap: bool) {
        if self.state == State::Awaiting {
            self.gap_ns += if after_gap { time_ns.saturating_sub(self.since_ns) } else { 0 };
            self.since_ns = time_ns;
        }
        self.enter(State::Probed, time_ns);
        self.ever_probed = true;
    }

    pub fn unprobe(&mut self, time_ns: u64) {
        // A wait for probes that ends without them was no gap.
        if self.state == State::Awaiting {
            self.state = State::Unprobed;
        }
        self.enter(State::Unprobed, time_ns);
        (self.interrupted, self.has_paused) = (true, true);
    }

    pub fn exec(&mut self, time_ns: u64) {
        if self.state != State::Unprobed {
            self.enter(State::Awaiting, time_ns);
        }
    }

    pub fn end(&mut self, time_ns: u64) {
        // It ran a program that was never probed, however briefly.
        self.interrupted |= self.state == State::Awaiting;
        self.enter(State::Ended, time_ns);
    }

    /// As it would be if the present state ended now.
    pub fn at(mut self, time_ns: u64) -> Self {
        self.enter(self.state, time_ns);
        self
    }

    fn enter(&mut self, state: State, time_ns: u64) {
        let elapsed_ns = time_ns.saturating_sub(self.since_ns);
        match self.state {
            State::Adopting => {}
            State::Awaiting if elapsed_ns < LONGEST_GAP_NS => self.gap_ns += elapsed_ns,
            State::Awaiting | State::Unprobed => {
                self.unprobed_ns += elapsed_ns;
                self.interrupted = true;
            }
            State::Probed => self.probed_ns += elapsed_ns,
            State::Ended => return,
        }
        (self.state, self.since_ns) = (state, time_ns.max(self.since_ns));
    }
}
