//! What ingress-nginx would do with a host's Ingresses. Nothing here reads the cluster or knows a Gateway.

pub mod annotations;
pub mod body_size;
pub mod canary;
pub mod certificates;
pub mod cors;
pub mod globals;
pub mod outline;
pub mod pattern;
pub mod restrictions;
pub mod server;
pub mod settings;
pub mod target;
