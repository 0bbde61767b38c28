//! Where plugins come from: a folder of manifests and modules.

mod folder;
mod manifest_file;
mod scan;

pub use folder::follow;
pub use manifest_file::{manifest_paths, parse_manifest, read_manifest_text, read_module, read_objects};
pub use scan::{Found, Plugins, plugin_of, suggested_name};
