//! Small tools that know nothing of Kubernetes or plugins.

pub mod backoff;
pub(crate) mod bloom;
pub(crate) mod defaults;
pub(crate) mod duration;
pub(crate) mod fields;
pub mod fingerprint;
pub(crate) mod guarded;
pub mod rate;
pub mod shared;
pub mod size;
pub mod text;
