//! A private folder of checksummed files, which several processes may use at once.
//!
//! A file is written under another name and then renamed, and is never changed after that, so it is safe to map.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read, Seek as _, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, FileExt as _, MetadataExt as _};
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

/// Each file ends in the SHA-256 of its name and contents.
const CHECKSUM: usize = 32;
const WRITABLE_BY_OTHERS: u32 = 0o022;
pub(super) const PARTIAL: &str = "partial";

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("other users can write to it, and the host runs the code that is there; use a new folder inside it")]
    Shared,
    #[error("it is mounted noexec, so compiled code can't run from it; mount it with exec, or use another folder")]
    NoExec,
    #[error("{0}")]
    Io(#[from] io::Error),
}

pub(super) struct Folder {
    pub path: PathBuf,
}

impl Folder {
    /// Makes the folder if need be, and checks it. Every use does so, since a cache may be cleared at any time.
    pub fn open(&self) -> Result<File, FolderError> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let folder = File::open(&self.path)?;
        if !is_private(&folder.metadata()?) {
            return Err(FolderError::Shared);
        }
        if is_noexec(&folder) { Err(FolderError::NoExec) } else { Ok(folder) }
    }

    /// The file and the length of its contents, if it is there and whole.
    pub fn get(&self, name: &str) -> Option<(File, u64)> {
        // Through the handle that was checked: whoever can write to a parent could point the path elsewhere.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(self.open().ok()?, name, flags, Mode::empty()).ok()?);
        let Some(length) = verify(name, &file) else {
            tracing::warn!("{} is damaged or not private, and will be made again", self.path.join(name).display());
            return None;
        };
        // The time of its last use decides what is evicted.
        _ = file.set_modified(SystemTime::now());
        file.rewind().ok()?;
        Some((file, length))
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let (file, length) = self.get(name)?;
        let mut contents = vec![0; length.try_into().ok()?];
        file.read_exact_at(&mut contents, 0).ok()?;
        Some(contents)
    }

    pub fn put(&self, name: &str, mut contents: impl Read) -> Result<(), FolderError> {
        let mut partial = self.partial(name)?;
        io::copy(&mut contents, &mut partial)?;
        partial.rewind()?;
        let checksum = checksum(name, partial.as_file())?;
        partial.write_all(&checksum)?;
        // Without a sync a crash may leave it torn, which the checksum then shows.
        partial.persist(self.path.join(name)).map_err(io::Error::from)?;
        Ok(())
    }

    /// A new file that only this user can open, and that goes when it is dropped.
    pub fn partial(&self, name: &str) -> Result<NamedTempFile, FolderError> {
        self.open()?;
        let (prefix, suffix) = (format!("{name}."), format!(".{PARTIAL}"));
        Ok(tempfile::Builder::new().prefix(&prefix).suffix(&suffix).tempfile_in(&self.path)?)
    }
}

fn verify(name: &str, file: &File) -> Option<u64> {
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file() && is_private(metadata))?;
    let (length, mut stored) = (metadata.len().checked_sub(CHECKSUM as u64)?, [0; CHECKSUM]);
    file.read_exact_at(&mut stored, length).ok()?;
    (checksum(name, file.take(length)).ok()? == stored).then_some(length)
}

fn checksum(name: &str, mut contents: impl Read) -> io::Result<[u8; CHECKSUM]> {
    let mut hash = Sha256::new_with_prefix(name);
    io::copy(&mut contents, &mut hash)?;
    Ok(hash.finalize().into())
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & WRITABLE_BY_OTHERS == 0
}

#[cfg(target_os = "linux")]
pub fn is_noexec(file: &File) -> bool {
    rustix::fs::fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC))
}

/// Only Linux reports the flag this way.
#[cfg(not(target_os = "linux"))]
pub fn is_noexec(_: &File) -> bool {
    false
}
