//! Faults that other controllers have had. Those that a promise rules out are tested with that promise.

mod availability;
mod containment;
mod files;
mod finalizers;
mod limits;
mod objects;
mod outside;
mod restarts;
mod starvation;
mod watches;
