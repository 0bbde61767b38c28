//! Reads manifests and modules from files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use oarlock_core::base::size::Size;
use oarlock_core::base::text::shorten;
use oarlock_core::object::names::PluginName;
use oarlock_core::plugin::manifest::{API_VERSION, Manifest};
use serde_json::Value;

use super::MAX_MODULE;

const MAX_MANIFEST: Size = Size::mebibytes(1);

pub(super) const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Where a plugin's manifest may be, the usual place first.
pub fn manifest_paths(folder: &Path, name: &PluginName) -> [PathBuf; 3] {
    MANIFEST_EXTENSIONS.map(|extension| folder.join(format!("{name}.{extension}")))
}

fn read(path: &Path, max: Size) -> io::Result<Vec<u8>> {
    // Checked before opening, because opening a pipe would block.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > max.0 {
        return Err(io::Error::other(format!("it has {} bytes, and the limit is {max}", metadata.len())));
    }
    read_within(File::open(path)?, max, Vec::with_capacity(Size(metadata.len()).as_usize()))
}

fn read_within(source: impl Read, max: Size, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if source.take(max.0 + 1).read_to_end(&mut bytes)? > max.as_usize() {
        return Err(io::Error::other(format!("it is larger than the limit of {max}")));
    }
    Ok(bytes)
}

pub fn read_module(path: &Path) -> io::Result<Vec<u8>> {
    read(path, MAX_MODULE)
}

pub fn read_manifest_text(path: &Path) -> Result<String, String> {
    read_text(path, MAX_MANIFEST)
}

pub fn read_text(path: &Path, max: Size) -> Result<String, String> {
    as_text(read(path, max))
}

/// A file of any objects, which may hold modules too; or standard input for `-`.
pub fn read_objects_text(path: &Path) -> Result<String, String> {
    as_text(if path == "-" { read_within(io::stdin(), MAX_MODULE, Vec::new()) } else { read(path, MAX_MODULE) })
}

fn as_text(read: io::Result<Vec<u8>>) -> Result<String, String> {
    let bytes = read.map_err(|error| format!("can't read the file: {error}"))?;
    String::from_utf8(bytes).map_err(|error| format!("the file is not UTF-8 text ({error}); save it as UTF-8"))
}

/// The Kubernetes objects in a YAML or JSON text.
pub fn read_objects(text: &str) -> Result<Vec<Value>, String> {
    read_documents(text)
}

fn read_documents<T: serde::de::DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    // A quoted string stays a string, as in kubectl. Unlike in kubectl, an unquoted `no` does too.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| explain(&error, text))
}

/// The objects in a file, with those in any list that `kubectl get` made.
pub fn read_listed_objects(path: &Path) -> Result<Vec<Value>, String> {
    let objects = read_objects(&read_objects_text(path)?)?.into_iter();
    Ok(objects.flat_map(|object| object["items"].as_array().cloned().unwrap_or_else(|| vec![object])).collect())
}

/// The Plugins among some objects. What looks like one and has another kind is an error.
pub fn plugins_among(objects: &[Value]) -> Result<Vec<Manifest>, String> {
    let is_meant = |object: &&Value| {
        object["apiVersion"].as_str().is_some_and(|text| text.starts_with("oarlock.dev"))
            || object["spec"]["grants"].is_array()
    };
    let read = |plugin: &Value| {
        let (kind, api_version) = (&plugin["kind"], &plugin["apiVersion"]);
        if kind != "Plugin" || api_version != API_VERSION {
            return Err(format!("it has the kind {kind} of {api_version}, where Plugin of {API_VERSION} is meant"));
        }
        // A field of the spec that is indented too little lands beside it.
        let fields = plugin.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let misplaced = plugin["metadata"].get("namespaces").map(|_| "metadata.namespaces");
        let mut unknown = fields.filter(|name| !["apiVersion", "kind", "metadata", "spec", "status"].contains(name));
        if let Some(name) = unknown.next().or(misplaced) {
            return Err(format!("unknown field {name:?}; check how it is indented"));
        }
        Manifest::from_parts(plugin["metadata"]["name"].as_str().unwrap_or_default(), &plugin["spec"])
    };
    objects.iter().filter(is_meant).map(read).collect()
}

pub fn only_plugin(objects: &[Value]) -> Result<Manifest, String> {
    match <[Manifest; 1]>::try_from(plugins_among(objects)?) {
        Ok([manifest]) => Ok(manifest),
        Err(none) if none.is_empty() => Err(format!("it holds no Plugin of {API_VERSION}")),
        Err(many) => Err(format!("it holds {} plugins; give each a file of its own", many.len())),
    }
}

/// Reads the manifest of the file at `path`. An error names the place in the file, but not the file.
pub fn parse_manifest(text: &str, path: &Path) -> Result<Manifest, String> {
    let documents: Vec<Manifest> = read_documents(text)?;
    let manifest = match <[Manifest; 1]>::try_from(documents) {
        Ok([manifest]) => manifest,
        Err(none) if none.is_empty() => return Err("the file is empty; `oarlock add` writes a manifest".into()),
        Err(many) => return Err(format!("the file holds {} plugins; give each a file of its own", many.len())),
    };
    let name = &manifest.metadata.name;
    if path.file_stem().is_none_or(|stem| stem != name.as_str()) {
        return Err(format!(
            "metadata.name: the plugin is named \"{name}\", so its file must be {name}.yaml; rename one"
        ));
    }
    manifest.spec.check()?;
    Ok(manifest)
}

/// Rewords the parser's error for someone who writes manifests, and quotes the line. The parser gives its wording only
/// as text.
fn explain(error: &serde_saphyr::Error, text: &str) -> String {
    let rendered = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let message = shorten(rendered.rsplit_once(" at line ").map_or(&rendered, |(message, _)| message), 1000)
        .replace("sequence start", "a list here, as in [a, b]")
        .replace("mapping start", "a map here, as in {key: value}")
        .replace("unknown variant", "unknown value");
    let Some(place) = error.location() else { return message };
    let line = usize::try_from(place.line()).ok().and_then(|number| text.lines().nth(number.checked_sub(1)?));
    format!(
        "line {}, column {} (`{}`): {message}",
        place.line(),
        place.column(),
        shorten(line.unwrap_or_default().trim(), 100).replace('\u{a0}', "<no-break space>")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_past_the_limit_is_refused_and_not_cut_short() {
        assert_eq!(read_within(&b"abc"[..], Size(3), Vec::new()).unwrap(), b"abc");
        let error = read_within(&b"abcd"[..], Size(3), Vec::new()).unwrap_err();
        assert!(error.to_string().contains("larger than the limit"), "{error}");
    }
}
