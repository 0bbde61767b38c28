//! The flags that name the signers whose modules a host runs.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;

use crate::loader::trust::{Identity, Key, Root, Trust};

#[derive(clap::Args)]
#[command(next_help_heading = "Signatures")]
#[allow(clippy::struct_field_names)]
pub struct TrustFlags {
    /// Run only modules that a trusted key or identity has signed, and trust the public keys in this file; may be repeated
    #[arg(long, value_name = "PEM_FILE")]
    trusted_key: Vec<PathBuf>,
    /// The same for a keyless signer, named by its OIDC issuer and its certificate's subject; may be repeated
    #[arg(long, value_name = "ISSUER=SUBJECT")]
    trusted_identity: Vec<Identity>,
    /// The authorities and logs that vouch for those identities [default: those of Sigstore's public instance, built in]
    #[arg(long, value_name = "JSON_FILE", requires = "trusted_identity")]
    trusted_root: Option<PathBuf>,
}

impl TrustFlags {
    /// None if no signer is named, so that any module may run.
    pub fn read(&self) -> anyhow::Result<Option<Arc<Trust>>> {
        if self.trusted_key.is_empty() && self.trusted_identity.is_empty() {
            return Ok(None);
        }
        let mut keys = Vec::new();
        for file in &self.trusted_key {
            keys.extend(
                Key::read_all(file).map_err(|why| anyhow!("can't use --trusted-key {}: {why}", file.display()))?,
            );
        }
        let root = match &self.trusted_root {
            Some(file) => Root::read(file).map_err(|why| anyhow!("can't use --trusted-root {}: {why}", file.display())),
            None => Root::public().map_err(|why| anyhow!("can't use the built-in trusted root: {why}")),
        };
        Ok(Some(Arc::new(Trust::new(keys, self.trusted_identity.clone(), root?))))
    }
}
