//! Reads a plugin folder once.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oarlock_core::object::names::{PluginName, slug};

use super::found::{FileState, Found, ModuleFiles, Origin, Plugins};
use super::manifest_file::{MANIFEST_EXTENSIONS, parse_manifest, read_manifest_text};
use super::signature::BUNDLE_SUFFIX;

fn with_manifest(path: PathBuf) -> Found {
    let manifest = read_manifest_text(&path).and_then(|text| parse_manifest(&text, &path)).map(Arc::new);
    let relative = manifest.as_ref().ok().and_then(|manifest| manifest.spec.module.path.as_ref());
    let module = relative.and_then(|relative| ModuleFiles::of(&path.with_file_name("").join(relative)));
    Found {
        origin: Origin::File { path, module },
        bounds: manifest.clone().ok(),
        manifest,
        has_manifest: true,
        last_good: None,
    }
}

fn lone_module(path: PathBuf, folder: &Path) -> Found {
    let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
    let manifest = Err(format!(
        "the module has no manifest, so it is not run; to grant it what it asks for, run this, with --class and \
         --config if it takes them: oarlock add {} --plugins {}",
        quote(&path),
        quote(folder),
    ));
    Found { origin: Origin::File { path, module: None }, manifest, bounds: None, has_manifest: false, last_good: None }
}

/// The name that `oarlock add` gives the plugin of a module.
pub fn suggested_name(module: &Path) -> Option<PluginName> {
    let stem = module.file_stem()?.to_str()?;
    stem.parse().or_else(|_| slug(stem, 63).parse()).ok()
}

/// The plugin in `folder` whose manifest names this very file.
pub fn plugin_of(folder: &Path, module: &Path) -> Option<PluginName> {
    let (plugins, module) = (scan(&Path::new(".").join(folder)).ok()?, FileState::of(module)?);
    let found = plugins.into_values().find(|found| found.origin.module_file() == Some(&module))?;
    Some(found.manifest.ok()?.metadata.name.clone())
}

pub fn scan(folder: &Path) -> io::Result<Plugins> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        // Editors' temporary files start like this or have another extension. So does a volume's `..data`.
        if !matches!(entry.file_name().as_encoded_bytes().first(), Some(b'.' | b'#' | b'~')) && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    // A bundle's name ends as a manifest's may. Its state is part of its module's.
    files.retain(|file| !file.as_os_str().as_encoded_bytes().ends_with(BUNDLE_SUFFIX.as_bytes()));
    files.sort();
    let having = |extensions: &'static [&str]| {
        files
            .iter()
            .filter(|file| file.extension().and_then(OsStr::to_str).is_some_and(|own| extensions.contains(&own)))
    };
    let stem = |file: &Path| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();

    let mut plugins = Plugins::new();
    for file in having(&MANIFEST_EXTENSIONS) {
        let mut found = with_manifest(file.clone());
        if let Some(Found { origin: Origin::File { path: duplicate, .. }, .. }) = plugins.get(&stem(file)) {
            found.manifest = Err(format!("{} is a manifest for the same plugin; remove one", duplicate.display()));
        }
        plugins.insert(stem(file), found);
    }
    let used: Vec<_> = plugins.values().filter_map(|found| Some(found.origin.module_file()?.identity)).collect();
    for file in
        having(&["wasm"]).filter(|file| FileState::of(file).is_some_and(|state| !used.contains(&state.identity)))
    {
        let name = suggested_name(file).map_or_else(|| stem(file), |name| name.to_string());
        plugins.entry(name).or_insert_with(|| lone_module(file.clone(), folder));
    }
    Ok(plugins)
}
