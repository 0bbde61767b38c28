//! One look at a plugin folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oarlock_core::manifest::Manifest;
use oarlock_core::names::{PluginName, slug};

use super::manifest_file::{MANIFEST_EXTENSIONS, parse_manifest, read_manifest_text};

/// By the name of the file without its extension.
pub type Plugins = BTreeMap<String, Found>;

/// A plugin's files. Two are equal if loading them would give the same result.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    /// The manifest, or a module that has none.
    pub file: PathBuf,
    pub manifest: Result<Arc<Manifest>, String>,
    /// A module with no manifest is no plugin, and has no claim to any class.
    pub has_manifest: bool,
    module_state: Option<FileState>,
}

/// Changes whenever a file is written or replaced, also behind a link.
#[derive(Clone, Debug, PartialEq)]
struct FileState {
    identity: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl FileState {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            identity: (file.dev(), file.ino()),
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

impl Found {
    pub fn module_path(&self, manifest: &Manifest) -> PathBuf {
        self.file.with_file_name("").join(&manifest.spec.module.path)
    }

    fn manifest(file: PathBuf) -> Self {
        let manifest = read_manifest_text(&file).and_then(|text| parse_manifest(&text, &file)).map(Arc::new);
        let mut found = Self { file, manifest, has_manifest: true, module_state: None };
        found.module_state =
            found.manifest.as_ref().ok().and_then(|manifest| FileState::of(&found.module_path(manifest)));
        found
    }

    fn lone_module(file: PathBuf, folder: &Path) -> Self {
        let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
        let manifest = Err(format!(
            "the module has no manifest, so it is not run; to grant it what it asks for, run this, with --class and \
             --config if it takes them: oarlock add {} --plugins {}",
            quote(&file),
            quote(folder),
        ));
        Self { file, manifest, has_manifest: false, module_state: None }
    }
}

/// The name that `oarlock add` gives the plugin of a module.
pub fn suggested_name(module: &Path) -> Option<PluginName> {
    let stem = module.file_stem()?.to_str()?;
    stem.parse().or_else(|_| slug(stem, 63).parse()).ok()
}

/// The plugin in `folder` whose manifest names this very file.
pub fn plugin_of(folder: &Path, module: &Path) -> Option<PluginName> {
    let (plugins, module) = (scan(&Path::new(".").join(folder)).ok()?, FileState::of(module)?);
    let found = plugins.into_values().find(|found| found.module_state.as_ref() == Some(&module))?;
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
    files.sort();
    let having = |extensions: &'static [&str]| {
        files
            .iter()
            .filter(|file| file.extension().and_then(OsStr::to_str).is_some_and(|own| extensions.contains(&own)))
    };
    let stem = |file: &Path| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();

    let mut plugins = Plugins::new();
    for file in having(&MANIFEST_EXTENSIONS) {
        let mut found = Found::manifest(file.clone());
        if let Some(twin) = plugins.get(&stem(file)) {
            found.manifest = Err(format!("{} is a manifest for the same plugin; remove one", twin.file.display()));
        }
        plugins.insert(stem(file), found);
    }
    let used: Vec<_> = plugins.values().filter_map(|found| Some(found.module_state.as_ref()?.identity)).collect();
    for file in
        having(&["wasm"]).filter(|file| FileState::of(file).is_some_and(|state| !used.contains(&state.identity)))
    {
        let name = suggested_name(file).map_or_else(|| stem(file), |name| name.to_string());
        plugins.entry(name).or_insert_with(|| Found::lone_module(file.clone(), folder));
    }
    Ok(plugins)
}
