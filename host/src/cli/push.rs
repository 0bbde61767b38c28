//! `oarlock push`

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use serde_json::json;

use crate::loader;
use crate::source::registry::{Artifact, Upload};
use crate::source::{Credentials, read_module};
use crate::tasks::Tasks;
use crate::wasm::{Engine, EngineOptions};

/// Publish a module to an OCI registry, with the credentials of `docker login`.
///
/// The module is checked first. The last line printed is a reference to just what was pushed.
#[derive(clap::Args)]
pub struct Push {
    /// A .wasm module
    file: PathBuf,
    /// REGISTRY/NAME:TAG
    #[arg(value_name = "REF")]
    reference: String,
    /// Use HTTP without TLS, which is otherwise done only on loopback
    #[arg(long)]
    plain_http: bool,
}

impl Push {
    pub async fn run(self) -> anyhow::Result<()> {
        let failed = |problem: String| anyhow!("can't push to {}: {problem}", self.reference);
        let address = self.reference.parse().map_err(failed)?;
        ensure!(!self.reference.contains('@'), failed("name a tag; the digest follows from the module".into()));
        let engine = Engine::new(EngineOptions::default(), &Tasks::default())?;
        let module = loader::open(&engine, &self.file, None).await?;
        loader::inspect(&engine, &module).await.map_err(|problem| anyhow!("{}: {problem}", self.file.display()))?;

        let artifact = Artifact::at(address, self.plain_http, Credentials::Docker).await.map_err(failed)?;
        let file_name = self.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let upload =
            Upload { bytes: read_module(&self.file)?, file_name, imports: &module.imports, exports: &module.exports };
        let exact = artifact.push(upload).await.map_err(failed)?;
        let plain = if self.plain_http { ", plainHttp: true" } else { "" };
        let (reference, digest) = (json!(self.reference), &module.digest);
        super::show(&format!(
            "pushed; in a manifest, it is\n  module: {{oci: {{ref: {reference}{plain}}}, digest: \"{digest}\"}}\n{exact}"
        ));
        Ok(())
    }
}
