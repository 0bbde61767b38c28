//! A short hash, for comparing texts without keeping them.

use std::hash::{BuildHasher as _, Hash};

use sha2::{Digest as _, Sha256};

/// A hash of a sequence of texts. It is long enough that equal hashes mean equal texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 16]);

impl Fingerprint {
    pub fn of<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.as_ref().len() as u64).to_be_bytes());
            hash.update(part);
        }
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&hash.finalize()[..16]);
        Self(bytes)
    }

    pub fn bytes(self) -> [u8; 16] {
        self.0
    }

    /// A fingerprint of this one and `text`.
    pub fn with(self, text: &str) -> Self {
        Self::of([&self.0, text.as_bytes()])
    }
}

/// A hash that is much cheaper than a [`Fingerprint`], for where a collision does no harm. It is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Checksum(u64);

impl Checksum {
    pub fn of(value: impl Hash) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(value))
    }
}
