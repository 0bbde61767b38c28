//! The folders of the host are layers. Each may import only those before it in its list, as docs/architecture.md says.

use std::path::{Path, PathBuf};

const CORE: &str = "base object network metrics election schedule plugin write call lifecycle rollout reconcile webhook debug generated";
const HOST: &str =
    "base cluster wasm network cache source loader leader reconcile unit webhook supervisor admin dev cli";

fn roots() -> [(PathBuf, Vec<&'static str>); 2] {
    let core = Path::new(env!("CARGO_MANIFEST_DIR"));
    [(core.join("src"), CORE), (core.with_file_name("src"), HOST)]
        .map(|(root, layers)| (root, layers.split(' ').collect()))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The path and all below it.
fn walk(path: &Path) -> Vec<PathBuf> {
    let below = if path.is_dir() { entries(path) } else { Vec::new() };
    [path.to_owned()].into_iter().chain(below.iter().flat_map(|entry| walk(entry))).collect()
}

/// Each file of a layer, without its comments.
fn sources(root: &Path, layer: &str) -> Vec<(PathBuf, String)> {
    let code = |file: PathBuf| {
        let text = std::fs::read_to_string(&file).unwrap();
        (file, text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))
    };
    walk(&root.join(layer)).into_iter().filter(|path| path.is_file()).map(code).collect()
}

/// The names that follow each `start` that is not the end of a longer name.
fn names_after<'a>(code: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let places =
        code.match_indices(start).map(|(place, _)| place).filter(move |place| !code[..*place].ends_with(is_name));
    places.map(move |place| code[place + start.len()..].split(|c| !is_name(c)).next().unwrap())
}

/// What follows each `start`, such as `crate::`, and every word of a `crate::{…};`.
fn imported<'a>(code: &'a str, start: &'a str) -> Vec<&'a str> {
    let groups = code.split(start).skip(1).filter_map(|rest| rest.strip_prefix('{')?.split(';').next());
    names_after(code, start).chain(groups.flat_map(|group| group.split([',', ':', '}']).map(str::trim))).collect()
}

#[test]
fn no_folder_imports_one_that_comes_after_it() {
    let mut wrong = Vec::new();
    for (root, layers) in roots() {
        for (place, layer) in layers.iter().enumerate() {
            for (file, code) in sources(&root, layer) {
                let later = imported(&code, "crate::").into_iter().filter(|name| layers[place + 1..].contains(name));
                wrong.extend(later.map(|name| format!("{} imports crate::{name}", file.display())));
                let beside = imported(&code, "super::").into_iter().filter(|name| {
                    let is_own =
                        root.join(layer).join(name).exists() || root.join(layer).join(format!("{name}.rs")).exists();
                    !is_own && layers.contains(name)
                });
                wrong.extend(beside.map(|name| format!("{} reaches {name} through super", file.display())));
                let is_top = file == root.join(layer).join("mod.rs");
                if code.contains("crate::*") || (is_top && code.lines().any(|line| line == "use super::*;")) {
                    wrong.push(format!("{} imports every folder", file.display()));
                }
            }
        }
        assert!(!std::fs::read_to_string(root.join("lib.rs")).unwrap().contains("use "), "lib.rs would hide an import");
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn every_file_is_in_a_layer_and_every_folder_says_what_belongs_in_it() {
    for (root, layers) in roots() {
        for entry in entries(&root) {
            let name = entry.file_name().unwrap().to_str().unwrap();
            assert!(
                layers.contains(&name) || ["lib.rs", "main.rs"].contains(&name),
                "{} is in no layer",
                entry.display()
            );
        }
        for folder in layers.iter().flat_map(|layer| walk(&root.join(layer))).filter(|path| path.is_dir()) {
            let first = std::fs::read_to_string(folder.join("mod.rs")).unwrap();
            assert!(first.starts_with("//! "), "{} does not say what belongs in it", folder.display());
        }
    }
}

#[test]
fn only_cluster_uses_kube_and_only_wasm_uses_wasmtime() {
    let [_, (root, layers)] = roots();
    for (library, owner) in
        [("kube::", "cluster"), ("wasmtime::", "wasm"), ("wasmtime_wasi::", "wasm"), ("wasmtime_wasi_http::", "wasm")]
    {
        let uses =
            |layer: &&str| sources(&root, layer).iter().any(|(_, code)| names_after(code, library).next().is_some());
        assert_eq!(layers.iter().copied().filter(uses).collect::<Vec<_>>(), [owner]);
    }
}
