//! Makes a project from `sdk/template`. The SDK is not published, so a copy of it goes into the project.

use std::path::Path;

use oarlock_core::object::names::PluginName;

use crate::dev::FILES;

const TEMPLATE: &str = "sdk/template/";
const VENDOR: &str = "vendor/oarlock";
/// The template's own name, which stands for the plugin's.
const PLACEHOLDER: &str = "oarlock-template";

/// Settings that only a workspace's root may have. The template can't hold them, because it is a member of this
/// workspace.
const ROOT_SETTINGS: &str = r#"
[workspace]
exclude = ["vendor"]

# A save is rebuilt in seconds, and the module keeps its function names for backtraces.
[profile.release]
opt-level = "s"
incremental = true
strip = "debuginfo"

[profile.dev.package."*"]
debug = false
"#;

pub fn create(folder: &Path, name: &PluginName) -> std::io::Result<()> {
    let write = |path: &str, text: &str| {
        let path = folder.join(path);
        std::fs::create_dir_all(path.with_file_name(""))?;
        std::fs::write(path, text)
    };
    for (path, text) in FILES.iter().filter(|(path, _)| !path.starts_with("sdk/go/")) {
        let named = |text: &str| text.replace(PLACEHOLDER, name.as_str());
        match path.strip_prefix(TEMPLATE) {
            Some("Cargo.toml") => write(
                "Cargo.toml",
                &(named(text).replace("path = \"..\"", &format!("path = \"{VENDOR}/sdk\"")) + ROOT_SETTINGS),
            )?,
            Some(path) => write(&named(path), &named(text))?,
            None if *path == "Cargo.toml" => write(&format!("{VENDOR}/Cargo.toml"), &vendored_workspace(text))?,
            None => write(&format!("{VENDOR}/{path}"), text)?,
        }
    }
    write(".gitignore", "/target\n/*.wasm\n")
}

/// The settings that the SDK's packages inherit, with none of the checkout's other members or its profiles.
fn vendored_workspace(checkout: &str) -> String {
    let shared = &checkout
        [checkout.find("[workspace.package]").unwrap_or(0)..checkout.find("[profile").unwrap_or(checkout.len())];
    format!("[workspace]\nresolver = \"3\"\nmembers = [\"sdk\", \"host/core\"]\n\n{}\n", shared.trim_end())
}
