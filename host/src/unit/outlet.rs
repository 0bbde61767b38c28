//! Where a reconcile's writes go.

use std::sync::Arc;

use super::gate::Gate;
use super::trial::Trial;

#[derive(Clone)]
pub enum Outlet {
    Gate(Gate),
    Trial(Arc<Trial>),
}

impl Outlet {
    /// Whether they are real, and can still be sent.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Gate(gate) if gate.term.is_open())
    }
}
