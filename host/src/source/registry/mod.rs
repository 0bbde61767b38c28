//! The client for OCI registries. `artifact` pulls and pushes a module, and the other files make its requests.
//!
//! A login is sent only to the registry that it is for, and to the token service that this registry names.

mod artifact;
mod credentials;
mod keyring;
mod manifest;
mod proxy;
mod referrers;
mod repository;
mod transport;

pub use artifact::{Artifact, Published, Upload};
pub use credentials::Credentials;
pub use manifest::module_of;
