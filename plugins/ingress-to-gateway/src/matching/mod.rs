//! Path matches that make a Gateway choose as nginx does. Nothing here reads the cluster.
//!
//! Exact paths and prefixes, which every Gateway ranks alike, take the usual requests. Expressions take the rest: other
//! cases, `/app.php` for `/app`, and encoded slashes.

mod matcher;
mod plan;
mod rewrite;
mod rule;
mod spelling;
mod table;

pub use matcher::Matcher;
pub use rewrite::PathChange;
pub use rule::{Action, Rule, shields};
pub use table::Table;
