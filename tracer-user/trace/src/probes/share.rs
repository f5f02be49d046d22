//! How the budget is shared out. The rest is for stacks, and for what the estimates miss.

pub const PROBES: f64 = 0.28;
/// For the calls that take a device's memory, in a process that makes any.
pub const DEVICES: f64 = 0.3;
pub const FAULT_HOOKS: f64 = 0.15;
pub const SURVEYS: f64 = 0.15;
/// For reading object graphs where no core is free: while memory is steady, and while it grows.
pub const GRAPHS: f64 = 0.1;
pub const GRAPHS_WHILE_GROWING: f64 = 0.4;
/// In the first seconds, what a second may have used for the next step to begin in it: of loading the programs, of
/// adopting the job, and then of windows, names and surveys.
pub const LOADING: f64 = 0.6;
pub const BEFORE_ADOPTING: f64 = 0.1;
pub const FIRST_READINGS: f64 = 0.35;
