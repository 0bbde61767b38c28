//! What a plugin is and may do: its manifest, its module's descriptor, its grants, its webhooks, its units and its status.

pub mod access;
pub mod bound_controller;
pub mod crd_change;
pub mod descriptor;
pub mod grants;
pub mod manifest;
pub mod module_source;
pub mod network;
pub mod peers;
pub mod rights;
pub mod rollout;
pub mod status;
pub mod unit_spec;
pub mod webhook;
