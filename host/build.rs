//! Embeds the SDK's sources and the template, so that `oarlock new` needs nothing but the binary.

use std::fmt::Write as _;
use std::io;
use std::path::{Path, PathBuf};

/// Relative to the checkout.
const EMBEDDED: [&str; 11] = [
    "Cargo.toml",
    "LICENSE",
    "host/core/Cargo.toml",
    "host/core/src",
    "sdk/Cargo.toml",
    "sdk/go/_std",
    "sdk/go/oarlock",
    "sdk/go/tool",
    "sdk/src",
    "sdk/template",
    "wit",
];

fn main() -> io::Result<()> {
    let mut table = String::from("&[");
    for path in EMBEDDED {
        println!("cargo::rerun-if-changed=../{path}");
        list(Path::new(path), &mut table)?;
    }
    std::fs::write(PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default()).join("embedded.rs"), table + "]")
}

fn list(path: &Path, table: &mut String) -> io::Result<()> {
    let source = Path::new("..").join(path).canonicalize()?;
    if source.extension().is_some_and(|extension| extension == "wasm") {
        return Ok(());
    }
    if source.is_file() {
        _ = writeln!(table, "({:?}, include_str!({:?})),", path.to_string_lossy(), source.to_string_lossy());
        return Ok(());
    }
    let mut names = source.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    let is_source = |name: &&std::ffi::OsString| !name.to_string_lossy().starts_with('.') && *name != "target";
    names.iter().filter(is_source).try_for_each(|name| list(&path.join(name), table))
}
