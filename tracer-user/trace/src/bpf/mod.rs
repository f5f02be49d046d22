//! Loads the eBPF programs, and wraps their maps, rings and links. It decides nothing.

pub mod btf;
mod event_rings;
mod fault_hooks;
mod hooks;
mod lifecycle_ring;
mod links;
mod load;
mod multi;
mod object;
mod perf_events;
mod prober;
mod processes;
mod pythons;
pub mod requirements;
mod resident;
mod sys;
mod tracefs;
pub mod trials;

pub use event_rings::{Batch, CopiedStack, Record};
pub use fault_hooks::FaultHooks;
pub use hooks::{Hooks, Misses, WITHOUT_FEXIT};
pub use lifecycle_ring::{LifecycleRecord, LifecycleRing};
pub use links::Links;
pub use load::Programs;
pub use prober::{Probe, Prober, Scope};
pub use processes::{Adopter, ProcessMap};
pub use pythons::PythonMap;
