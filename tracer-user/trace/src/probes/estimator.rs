//! Estimates the calls that a process makes outside its windows, with a 95% interval. Pure.
//!
//! Each window and each count is a sample of its calls for each second of its own CPU time, and that rate is applied
//! to its CPU time in the pauses. So a process that does not run gets no calls. The interval has two parts: how much
//! the samples differ, and how much of their CPU time was the probes', whose price is known only roughly. In a loop
//! that does little but allocate, that leaves no estimate worth the name, and the interval says so.

use std::ops::AddAssign;

use alloctop_core::analysis::floor::student_t;
use alloctop_core::model::Bounds;

/// By how much the price of the probes may be wrong.
const PRICE_ERROR: f64 = 0.2;
/// In a tight loop, whose few instructions stay in the caches, they can cost as little as this share of their price.
const LOWEST_PRICE: f64 = 0.67;
/// No allocation and its free take less.
const FASTEST_CALL_NS: f64 = 5.0;
/// One rate serves for this many samples, so that it follows a job from one phase to the next.
const SAMPLES_IN_A_STRATUM: usize = 16;
/// On each side of a sample.
const NEIGHBOURS: usize = 2;
/// An estimate never falls. It makes up for an error by running this much faster or slower.
const MAX_CORRECTION: f64 = 0.25;
/// Less of the process's own CPU time says nothing about what it does.
const MIN_WORK_NS: f64 = 1e6;
/// A running process's CPU clock lags by up to this, so so much of a window's work may have come before it.
const LONGEST_TICK_NS: f64 = 10e6;

/// What a process did between two readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub cpu_ns: f64,
    pub probes_ns: f64,
    pub calls: f64,
}

impl Span {
    /// Its CPU time without the probes', if those cost this many times what they are thought to.
    fn work_at(self, price: f64) -> f64 {
        (self.cpu_ns - self.probes_ns * price).max(self.calls * FASTEST_CALL_NS)
    }

    /// Where the program's own time is lost in the probes', this errs on the long side.
    pub fn work_ns(self) -> f64 {
        self.work_at(1.0).max(self.probes_ns * PRICE_ERROR)
    }

    /// Calls for each nanosecond of its own work.
    fn rate(self) -> f64 {
        self.calls / self.work_ns().max(1.0)
    }

    fn times(self, weight: f64) -> Self {
        Self { cpu_ns: self.cpu_ns * weight, probes_ns: self.probes_ns * weight, calls: self.calls * weight }
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, more: Self) {
        (self.cpu_ns, self.probes_ns, self.calls) =
            (self.cpu_ns + more.cpu_ns, self.probes_ns + more.probes_ns, self.calls + more.calls);
    }
}

fn pool(spans: impl Iterator<Item = Span>) -> Span {
    let mut all = Span::default();
    spans.for_each(|span| all += span);
    all
}

/// Calls, and how far they may be wrong.
#[derive(Clone, Copy, Default)]
struct Estimate {
    calls: f64,
    /// Those that a count saw.
    certain: f64,
    /// Errors that add up, since each part has the same one.
    below: f64,
    above: f64,
    /// The square of the errors that are independent.
    scatter: f64,
}

impl Estimate {
    fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            certain: self.certain + other.certain,
            below: self.below + other.below,
            above: self.above + other.above,
            scatter: self.scatter + other.scatter,
        }
    }
}

#[derive(Default)]
pub struct Estimator {
    /// The strata that are over.
    past: Estimate,
    /// The present one: its samples, its time outside windows, and the part of that since its last sample.
    samples: Vec<Span>,
    unseen: Span,
    since_sample: Span,
    /// What a call weighs in the last sample.
    one_call: f64,
    reported: f64,
}

impl Estimator {
    /// Whether there is unseen work that no calm window has followed.
    pub fn is_open(&self) -> bool {
        self.unseen.cpu_ns > 0.0 || !self.samples.is_empty()
    }

    fn pooled(&self) -> Span {
        pool(self.samples.iter().copied())
    }

    pub fn rate(&self) -> f64 {
        self.pooled().rate()
    }

    /// `worth` is its weight against the other samples. Its length gives it none, since a sample of a quiet phase lasts
    /// longer for the same price.
    pub fn add_sample(&mut self, sample: Span, worth: f64) {
        log::trace!("sample {sample:.0?}");
        if self.samples.len() >= SAMPLES_IN_A_STRATUM {
            self.past = self.past.plus(self.present());
            self.unseen = Span::default();
            // The next begins with some, or it would have no interval at first.
            self.samples.drain(..SAMPLES_IN_A_STRATUM * 3 / 4);
        }
        if sample.cpu_ns > 0.0 || sample.calls > 0.0 {
            let weight = worth * MIN_WORK_NS / sample.work_ns().max(MIN_WORK_NS);
            self.samples.push(sample.times(weight));
            (self.since_sample, self.one_call) = (Span::default(), weight);
        }
    }

    pub fn add_unseen(&mut self, span: Span) {
        self.unseen += span;
        self.since_sample += span;
        let (expected, behind) = (span.work_at(1.0) * self.rate(), self.total().calls - self.reported);
        self.reported += behind.clamp(expected * (1.0 - MAX_CORRECTION), expected * (1.0 + MAX_CORRECTION));
    }

    /// The process has calmed down, as this window shows.
    pub fn close(&mut self, window: Span) {
        if self.samples.is_empty() {
            self.add_sample(window, 1.0);
        }
        // It may have changed to the window's rate at any time since the last sample. If it only went to sleep, its
        // CPU time tells when.
        if window.work_ns() >= LONGEST_TICK_NS {
            self.past.scatter += (self.since_sample.work_ns() * (self.fastest() - window.rate())).powi(2);
        }
        *self = Self { past: self.total(), reported: self.reported, ..Self::default() };
    }

    /// This much of its work may have been at any of the rates that it has had lately.
    pub fn doubt(&mut self, work_ns: f64) {
        self.past.scatter += (work_ns * self.fastest()).powi(2);
    }

    fn fastest(&self) -> f64 {
        self.samples.iter().map(|sample| sample.rate()).reduce(f64::max).unwrap_or(1.0 / FASTEST_CALL_NS)
    }

    fn present(&self) -> Estimate {
        let (pooled, unseen) = (self.pooled(), self.unseen);
        if self.samples.is_empty() {
            let above = unseen.cpu_ns / FASTEST_CALL_NS;
            return Estimate { calls: unseen.calls, certain: unseen.calls, above, ..Estimate::default() };
        }
        let at_price = |price, calls: f64| calls * unseen.work_at(price) / pooled.work_at(price).max(1.0);
        let calls = (unseen.work_at(1.0) * self.rate()).max(unseen.calls);
        // The probes of the counts lie in the unseen time too, and a higher price takes from both.
        let fewest = at_price(LOWEST_PRICE, pooled.calls);
        // Windows and counts may disagree because the price is far off, as when another tracer probes the same calls.
        let scatter = self.relative_scatter();
        let highest_price = 1.0 + scatter.clamp(PRICE_ERROR, 1.0);
        // Having seen none, it is 95% sure that there were at most three.
        let fastest = (pooled.calls + 3.0 * self.one_call) / pooled.work_at(highest_price).max(1.0);
        // A window's probes linger into the pause, and a few per cent of their price can be all the rest of a burst.
        let most = fastest * unseen.work_at(LOWEST_PRICE);
        let (below, above) = ((calls - fewest).max(0.0), (most - calls).max(0.0));
        Estimate { calls, certain: unseen.calls, below, above, scatter: (calls * scatter).powi(2) }
    }

    /// Half the width of the rate's interval, as a share of the rate. Each sample is held against its neighbours, so
    /// that a change of phase counts once and not in every sample.
    fn relative_scatter(&self) -> f64 {
        let (samples, calls) = (&self.samples, self.pooled().calls);
        if samples.len() < 2 || calls == 0.0 {
            return 1.0;
        }
        let residual = |index: usize| {
            let near =
                (index.saturating_sub(NEIGHBOURS)..samples.len().min(index + NEIGHBOURS + 1)).filter(|&it| it != index);
            samples[index].calls - samples[index].work_ns() * pool(near.map(|it| samples[it])).rate()
        };
        let error = (0..samples.len()).map(|index| residual(index).powi(2)).sum::<f64>().sqrt() / calls;
        error * student_t((samples.len() - 1) as f64)
    }

    fn total(&self) -> Estimate {
        self.past.plus(self.present())
    }

    pub fn bounds(&mut self) -> Bounds {
        let Estimate { calls, certain, below, above, scatter } = self.total();
        let [below, above] = [below, above].map(|error| (error.powi(2) + scatter).sqrt());
        let bounds = |estimate: f64| Bounds {
            low: (calls - below).max(certain) as u64,
            estimate: estimate as u64,
            high: (calls + above).max(estimate) as u64,
        };
        // No rate is taken from an estimate that is not shown, so that one may catch up at once.
        if !bounds(self.reported).is_narrow() {
            self.reported = self.reported.max(calls);
        }
        bounds(self.reported)
    }
}
