//! Puts a version of a plugin in place, in a cluster or a folder. `add` and `rollout undo` share this.

mod bundle;
mod cluster;
mod folder;
mod manifest_edit;
mod rollout_end;

pub use bundle::{Bundle, cluster_scoped};
pub use cluster::{Installation, dependents, dry_run_apply, path_of, title};
pub use folder::{install_signature, replace_file};
pub use manifest_edit::{flow, rewrite};
use serde_json::Value;

pub fn spec_difference(old: &Value, new: &Value) -> String {
    let [old, new] = [old, new].map(|object| serde_saphyr::to_string(&object["spec"]).unwrap_or_default());
    difference(&old, &new)
}

pub fn difference(old: &str, new: &str) -> String {
    similar::TextDiff::from_lines(old, new).unified_diff().to_string()
}
