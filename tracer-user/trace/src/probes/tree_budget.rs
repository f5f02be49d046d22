//! The budget of all processes together. Each one's own has a floor, and those of hundreds would exceed the whole.

use super::budget::Income;
use super::saturation::Saturation;
use super::share;
use crate::os::scheduling::CPUS;

#[derive(Default)]
pub struct TreeBudget {
    /// The slowdown that tracing may cause, as a fraction.
    pub budget: f64,
    /// The part of that which probes may take now.
    rate: f64,
    pub saturation: Saturation,
    pub balance_ns: f64,
    /// What forked processes borrow their first balance from, so that a storm of forks cannot multiply the budget.
    fork_reserve_ns: f64,
}

impl TreeBudget {
    pub fn new(budget: f64) -> Self {
        let empty = Self { budget, rate: budget * share::PROBES, ..Self::default() };
        Self { fork_reserve_ns: empty.full_fork_reserve_ns(), balance_ns: empty.income(1).savings_ns(), ..empty }
    }

    /// Of each of so many processes.
    pub fn income(&self, processes: usize) -> Income {
        Income { rate: self.rate, fair_share: (*CPUS as f64 / processes.max(1) as f64).min(1.0) }
    }

    /// `busy` is the number of cores that the traced processes use.
    pub fn earn(&mut self, time_ns: u64, elapsed_ns: f64, busy: f64) {
        let (cores, savings_ns) = (busy.clamp(1.0, *CPUS as f64), self.income(1).savings_ns());
        self.balance_ns = (self.balance_ns + elapsed_ns * self.rate * cores).min(savings_ns * cores);
        let earned_ns = elapsed_ns * self.rate * *CPUS as f64 / 4.0;
        self.fork_reserve_ns = (self.fork_reserve_ns + earned_ns).min(self.full_fork_reserve_ns());
        self.rate = self.saturation.rate_for_probes(self.budget, time_ns, busy);
    }

    pub fn is_overdrawn(&self) -> bool {
        self.balance_ns < -self.income(1).savings_ns() / 2.0
    }

    /// Lends a forked process up to `wanted_ns`. The reserve also pays for attaching its probes.
    pub fn lend(&mut self, wanted_ns: f64, attach_ns: f64) -> f64 {
        let loan_ns = wanted_ns.min(self.fork_reserve_ns / 2.0 - attach_ns).max(0.0);
        self.fork_reserve_ns -= if loan_ns > 0.0 { loan_ns + attach_ns } else { 0.0 };
        loan_ns
    }

    pub fn repay(&mut self, unspent_ns: f64) {
        self.fork_reserve_ns += unspent_ns;
    }

    fn full_fork_reserve_ns(&self) -> f64 {
        self.income(1).savings_ns() * *CPUS as f64 * 2.0
    }
}
