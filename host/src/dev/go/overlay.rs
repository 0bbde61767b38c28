//! The files that the Go compiler sees in place of those on disk, or beside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use serde_json::json;

use super::embedded;

/// A file here joins the standard package of its folder. A line `//oarlock:hook FILE | LINE | CODE` in it puts the
/// code at the end of that line of that file, so that line numbers stay as they are.
const STD: &str = "sdk/go/_std/";
const HOOK: &str = "//oarlock:hook ";

pub type Overlay = BTreeMap<PathBuf, String>;

/// What routes the network through the host, and gives each instance its own random numbers.
pub fn standard_library(go_root: &Path) -> anyhow::Result<Overlay> {
    let mut files = Overlay::new();
    for (name, text) in embedded(STD) {
        let added = go_root.join("src").join(name);
        for hook in text.lines().filter_map(|line| line.strip_prefix(HOOK)) {
            let [file, line, code] = hook.split(" | ").collect::<Vec<_>>()[..] else { bail!("{name} has a bad hook") };
            let path = added.with_file_name(file);
            let source = files.remove(&path).map_or_else(|| std::fs::read_to_string(&path), Ok);
            let source = source.with_context(|| format!("can't read {}", path.display()))?;
            let Some((before, after)) = source.split_once(line) else {
                bail!("oarlock does not know this release of Go, whose {file} lacks `{line}`; use Go 1.26")
            };
            files.insert(path, format!("{before}{line} {code};{after}"));
        }
        files.insert(added, text.into());
    }
    Ok(files)
}

/// Returns the file for `go build -overlay`.
pub fn write(overlay: &Overlay, folder: &Path) -> std::io::Result<PathBuf> {
    let mut replaced = BTreeMap::new();
    for (number, (path, text)) in overlay.iter().enumerate() {
        let file = folder.join(format!("{number}.go"));
        std::fs::write(&file, text)?;
        replaced.insert(path, file);
    }
    let file = folder.join("overlay.json");
    std::fs::write(&file, json!({"Replace": replaced}).to_string())?;
    Ok(file)
}
