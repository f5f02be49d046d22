//! How the budget is shared out. The rest is for stacks, and for what the estimates miss.

pub const PROBES: f64 = 0.28;
pub const FAULT_HOOKS: f64 = 0.15;
pub const SURVEYS: f64 = 0.15;
