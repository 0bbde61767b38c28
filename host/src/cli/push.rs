//! `oarlock push`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use rustls::pki_types::CertificateDer;
use serde_json::json;

use crate::base::tasks::Tasks;
use crate::loader;
use crate::network::parse_authorities;
use crate::source::read_module;
use crate::source::registry::{Artifact, Credentials, Published, Upload};
use crate::wasm::{Engine, EngineOptions};

/// Publish a module to an OCI registry, with the credentials of `docker login`.
///
/// The module is checked first, and a signature beside it in FILE.sigstore.json goes along.
/// The last line printed is a reference to just what was pushed.
#[derive(clap::Args)]
pub struct Push {
    /// A .wasm module
    file: PathBuf,
    /// REGISTRY/NAME:TAG
    #[arg(value_name = "REF")]
    reference: String,
    /// Use HTTP without TLS, which is otherwise done only on loopback with no --ca-file
    #[arg(long)]
    plain_http: bool,
    /// Trust these certificates, beside the system's authorities
    #[arg(long, value_name = "PEM_FILE", conflicts_with = "plain_http")]
    ca_file: Option<PathBuf>,
}

impl Push {
    pub async fn run(self) -> anyhow::Result<()> {
        let failed = |problem: String| anyhow!("can't push to {}: {problem}", self.reference);
        let address = self.reference.parse().map_err(failed)?;
        ensure!(!self.reference.contains('@'), failed("name a tag; the digest follows from the module".into()));
        let authorities = self.ca_file.as_deref().map(read_authorities).transpose()?.unwrap_or_default();
        let engine = Engine::new(EngineOptions::default(), &Tasks::default())?;
        let module = loader::open(&engine, &self.file, None).await?;
        loader::inspect(&engine, &module).await.map_err(|problem| anyhow!("{}: {problem}", self.file.display()))?;
        let bundle = super::signature::beside(&self.file)?;
        let what = if bundle.is_some() { "pushed with its signature" } else { "pushed" };

        let artifact =
            Artifact::at(address, self.plain_http, Credentials::Docker, &authorities).await.map_err(failed)?;
        let file_name = self.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let upload = Upload {
            bytes: read_module(&self.file)?,
            bundle,
            file_name,
            imports: &module.imports,
            exports: &module.exports,
        };
        let Published { exact, module_tag_problem } = artifact.push(upload).await.map_err(failed)?;
        if let Some(problem) = module_tag_problem {
            super::note(&format!(
                "can't add the tag that is named after the module ({problem}); for a host that requires signatures, \
                 never move this tag, or name the artifact by its digest"
            ));
        }
        let options = match (self.plain_http, &self.ca_file) {
            (true, _) => ", plainHttp: true",
            (false, Some(_)) => ", caFrom: {configMap: {name: NAME, key: KEY}}",
            (false, None) => "",
        };
        let (reference, digest) = (json!(self.reference), &module.digest);
        super::show(&format!(
            "{what}; in a manifest, it is\n  module: {{oci: {{ref: {reference}{options}}}, digest: \"{digest}\"}}\n{exact}"
        ));
        Ok(())
    }
}

fn read_authorities(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let unusable = || format!("can't use --ca-file {}", file.display());
    parse_authorities(&std::fs::read(file).with_context(unusable)?).map_err(anyhow::Error::msg).with_context(unusable)
}
