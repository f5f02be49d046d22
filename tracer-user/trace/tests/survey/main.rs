//! Surveys real processes, and holds the figures against what glibc, CPython and the kernel say themselves.

mod breakdown;
mod census;
mod damage;
mod lifetime;
mod sampling;
mod slabs;
mod target;
