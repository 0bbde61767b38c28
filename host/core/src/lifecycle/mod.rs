//! The life of a primary and its children: which phase runs, whose a child is, and when it may be pruned.

pub mod child;
pub mod events;
pub(crate) mod field_record;
pub mod hold;
pub(crate) mod inherit;
pub mod leftover;
pub mod phase;
pub mod terms;
