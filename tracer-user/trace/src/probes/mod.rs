//! Attaches the allocator probes, and keeps them, the stacks and the fault hooks within the budget.

mod attacher;
mod attachment;
mod budget;
mod cost;
mod devices;
mod estimator;
pub mod fault_windows;
mod meter;
mod modes;
mod saturation;
mod scheduler;
pub mod share;
mod stack_rates;
mod tree_budget;

pub use attachment::copied_up;
pub use saturation::{Load, busy_cores, competes_with_job, load};
pub use scheduler::Scheduler;
