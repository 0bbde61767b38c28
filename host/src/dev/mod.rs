//! Tools for plugin authors, which a running host does not use: their project, a throwaway control plane, and a host on
//! it.

pub mod control_plane;
pub mod go;
pub mod host;
pub mod project;

/// The paths and texts of the SDKs, the template and the WIT file.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));
