//! Kubernetes objects as the host keeps and finds them: kinds, names, selectors, the cache's contents, and the stamp.

pub mod error;
pub mod field_path;
pub(crate) mod field_set;
pub mod filter;
pub mod kind;
pub(crate) mod managed_fields;
pub mod names;
pub mod owner_record;
pub mod primary_filter;
pub mod projection;
pub mod redact;
pub mod selector;
pub mod stamp;
pub mod store;
mod stored;
pub mod takeover;

pub use stored::*;
