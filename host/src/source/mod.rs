//! Reads manifests from a plugin folder or Plugin resources, and modules and their signatures from files,
//! ConfigMaps and registries.

pub mod config_map;
mod folder;
mod found;
mod manifest_file;
pub mod registry;
pub mod resources;
mod scan;
pub mod signature;

pub use folder::{follow, has_changed};
pub use found::{Found, Origin, Plugins, Revision};
pub use manifest_file::{
    manifest_paths, only_plugin, parse_manifest, plugins_among, read_listed_objects, read_manifest_text, read_module,
    read_objects, read_objects_text, read_text,
};
use oarlock_core::base::size::Size;
pub use scan::{plugin_of, suggested_name};

/// The limit on a module's size, from any source and after unzipping.
const MAX_MODULE: Size = Size::mebibytes(128);
