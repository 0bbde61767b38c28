//! The metrics of a plugin's own.

pub mod declaration;
pub mod series;
