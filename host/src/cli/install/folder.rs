//! Writes the files of a plugin folder.

use std::io::Write as _;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use anyhow::Context as _;

use crate::cli::{note, show};
use crate::loader::trust::{Rejection, check_subject};
use crate::source::signature::{bundle_path, read_bundle};

/// Leaves the signature of the module `bytes` beside `installed`, and never that of the module before.
pub fn install_signature(signature: Option<&str>, installed: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let (path, old) = (bundle_path(installed), read_bundle(installed).ok().flatten());
    match (signature, old) {
        (Some(new), old) if old.as_deref() != Some(new) => {
            replace_file(&path, new.as_bytes())?;
            show(&format!("copied its signature to {}", path.display()));
        }
        (None, Some(old)) if check_subject(&old, bytes) == Err(Rejection::OtherModule) => {
            std::fs::remove_file(&path).with_context(|| format!("can't remove {}", path.display()))?;
            note(&format!("this module is not signed; removed {}, the signature of the one before", path.display()));
        }
        _ => {}
    }
    Ok(())
}

/// A running host sees the old file or the new one, never half of one. A link stays a link.
pub fn replace_file(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let path = path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path));
        let folder = path.with_file_name("");
        std::fs::create_dir_all(&folder)?;
        let permissions = path.metadata().map_or(std::fs::Permissions::from_mode(0o644), |old| old.permissions());
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        file.write_all(contents)?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().with_context(|| format!("can't write {}", path.display()))
}
