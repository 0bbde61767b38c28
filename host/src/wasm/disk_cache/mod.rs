//! What `--cache-dir` keeps between starts: modules, their signatures and compiled code, where OCI references led, and
//! the specs of a plugin folder's versions.
//!
//! Any entry may be missing, and a failure to store one stops nothing.

mod folder;

use std::collections::HashSet;
use std::fs::{DirEntry, File};
use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
pub(super) use folder::is_noexec;
use folder::{Folder, PARTIAL};
use oarlock_core::base::size::Size;
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::status::LastGood;
use tempfile::NamedTempFile;

pub const CACHE_DIR_VARIABLE: &str = "OARLOCK_CACHE_DIR";

const MODULE: &str = "module";
const CODE: &str = "code";
const BUNDLE: &str = "bundle";
const SIGNATURE: &str = "signature";
const REFERENCE: &str = "reference";
const VERSION: &str = "version";
/// The least room that a file takes.
const BLOCK: u64 = 4096;

#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// None: in the user's cache folder, or nowhere if that can't be used.
    pub folder: Option<PathBuf>,
    pub size: Size,
}

impl Default for CacheOptions {
    fn default() -> Self {
        let folder = std::env::var_os(CACHE_DIR_VARIABLE).filter(|folder| !folder.is_empty()).map(Into::into);
        Self { folder, size: Size::mebibytes(1024) }
    }
}

/// The cache has room for one signature of each kind for a module.
#[derive(Clone, Copy, Debug)]
pub enum SignatureKind {
    /// A bundle from beside the module.
    File,
    /// A bundle from a registry, with the manifests that lead from it to the module.
    Artifact,
}

impl SignatureKind {
    fn extension(self) -> &'static str {
        match self {
            Self::File => BUNDLE,
            Self::Artifact => SIGNATURE,
        }
    }
}

#[derive(Clone)]
pub struct DiskCache {
    folder: Option<Arc<Folder>>,
    size: Size,
    /// A hash of the host's version and the compiler's settings.
    build: u64,
}

impl DiskCache {
    /// Fails only for a folder that the user has named.
    pub(super) fn open(options: &CacheOptions, runtime: &wasmtime::Engine) -> anyhow::Result<Self> {
        let open = |path: PathBuf| {
            let folder = Folder { path };
            folder.open().with_context(|| format!("can't use {} as --cache-dir", folder.path.display()))?;
            anyhow::Ok(Arc::new(folder))
        };
        let folder = match &options.folder {
            Some(named) => Some(open(named.clone())?),
            None => (dirs::cache_dir().context("this user has no cache folder; set --cache-dir"))
                .and_then(|caches| open(caches.join("oarlock/modules")))
                .inspect_err(|error| tracing::warn!("every start will fetch and compile its modules: {error:#}"))
                .ok(),
        };
        let mut build = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), runtime.precompile_compatibility_hash()).hash(&mut build);
        Ok(Self { folder, size: options.size, build: build.finish() })
    }

    pub async fn module(&self, digest: &Digest) -> Option<Vec<u8>> {
        let name = name(digest, MODULE);
        self.with_folder(move |folder| folder.read(&name)).await
    }

    pub(super) async fn keep_module(&self, digest: &Digest, bytes: Arc<Vec<u8>>) {
        let name = name(digest, MODULE);
        self.with_folder(move |folder| folder.get(&name).map(drop).or_else(|| put(folder, &name, bytes.as_slice())))
            .await;
    }

    /// It was kept under the trust of its time, so it must be verified again.
    pub async fn signature(&self, digest: &Digest, kind: SignatureKind) -> Option<String> {
        let name = name(digest, kind.extension());
        self.with_folder(move |folder| String::from_utf8(folder.read(&name)?).ok()).await
    }

    pub async fn keep_signature(&self, digest: &Digest, kind: SignatureKind, text: String) {
        let name = name(digest, kind.extension());
        self.with_folder(move |folder| put(folder, &name, text.as_bytes())).await;
    }

    /// The module that was last loaded from this OCI reference.
    pub async fn resolved(&self, reference: &str) -> Option<Digest> {
        let name = name(&Digest::of(reference.as_bytes()), REFERENCE);
        self.with_folder(move |folder| String::from_utf8(folder.read(&name)?).ok()?.parse().ok()).await
    }

    pub async fn keep_resolved(&self, reference: &str, digest: &Digest) {
        if self.resolved(reference).await.as_ref() != Some(digest) {
            let (name, digest) = (name(&Digest::of(reference.as_bytes()), REFERENCE), digest.clone());
            self.with_folder(move |folder| put(folder, &name, digest.as_str().as_bytes())).await;
        }
    }

    /// The spec and digest of the version with this id.
    pub async fn version(&self, id: &str) -> Option<LastGood> {
        let name = name(&Digest::of(id.as_bytes()), VERSION);
        self.with_folder(move |folder| serde_json::from_slice(&folder.read(&name)?).ok()).await
    }

    pub async fn keep_version(&self, id: &str, version: &LastGood) {
        let (name, text) = (name(&Digest::of(id.as_bytes()), VERSION), serde_json::json!(version).to_string());
        self.with_folder(move |folder| put(folder, &name, text.as_bytes())).await;
    }

    /// The module's compiled code, if this user has compiled it with the same `build`. The file never changes.
    pub(super) async fn code(&self, digest: &Digest) -> Option<File> {
        let name = self.code_name(digest);
        self.with_folder(move |folder| Some(folder.get(&name)?.0)).await
    }

    /// Returns the cache's copy.
    pub(super) async fn keep_code(&self, digest: &Digest, code: File) -> Option<File> {
        let name = self.code_name(digest);
        self.with_folder(move |folder| put(folder, &name, code).and_then(|()| Some(folder.get(&name)?.0))).await
    }

    /// A file for the compiler to write to.
    pub(super) fn scratch(&self, digest: &Digest) -> Option<NamedTempFile> {
        self.folder.as_ref()?.partial(&self.code_name(digest)).ok()
    }

    /// Deletes what was used least recently until the rest fits. What a restart would need goes last.
    pub(super) async fn trim(&self, loaded: &[Digest]) {
        let (loaded, size): (HashSet<String>, _) = (loaded.iter().map(|it| hex(it).into()).collect(), self.size);
        let describe = move |entry: DirEntry| {
            let (name, metadata) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
            let (key, kind) = parse(&name)?;
            let is_needed = [REFERENCE, VERSION].contains(&kind) || (kind != PARTIAL && loaded.contains(key));
            Some((is_needed, metadata.modified().ok()?, metadata.len().max(BLOCK), entry.path()))
        };
        self.with_folder(move |folder| {
            let mut entries: Vec<_> = folder.path.read_dir().ok()?.flatten().filter_map(describe).collect();
            entries.sort();
            let mut total: u64 = entries.iter().map(|(_, _, length, _)| length).sum();
            for (_, _, length, path) in entries {
                if total <= size.0 {
                    break;
                }
                // A host that has mapped the file keeps its contents.
                _ = std::fs::remove_file(path);
                total -= length;
            }
            Some(())
        })
        .await;
    }

    fn code_name(&self, digest: &Digest) -> String {
        name(digest, &format!("{:016x}.{CODE}", self.build))
    }

    async fn with_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let (folder, span) = (self.folder.clone()?, tracing::Span::current());
        tokio::task::spawn_blocking(move || span.in_scope(|| work(&folder))).await.ok()?
    }
}

fn put(folder: &Folder, name: &str, contents: impl Read) -> Option<()> {
    let warn = |error: &_| tracing::warn!("can't write to the cache in {}: {error}", folder.path.display());
    folder.put(name, contents).inspect_err(warn).ok()
}

fn hex(digest: &Digest) -> &str {
    digest.as_str().trim_start_matches("sha256:")
}

fn name(key: &Digest, kind: &str) -> String {
    format!("{}.{kind}", hex(key))
}

/// An entry's key and kind. None for any other file, which is not the cache's to delete.
fn parse(name: &str) -> Option<(&str, &str)> {
    let (key, kind) = (name.split_once('.')?.0, name.rsplit_once('.')?.1);
    let is_entry = format!("sha256:{key}").parse::<Digest>().is_ok()
        && [MODULE, CODE, BUNDLE, SIGNATURE, REFERENCE, VERSION, PARTIAL].contains(&kind);
    is_entry.then_some((key, kind))
}
