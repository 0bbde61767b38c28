//! Modules in an OCI registry, in the CNCF's layout for Wasm artifacts.

use std::net::IpAddr;
use std::time::Duration;

use futures::TryStreamExt as _;
use oarlock_core::names::Digest;
use oarlock_core::text::shorten;
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{ImageIndexEntry, OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::json;

use super::{Credentials, MOST_MODULE};
use crate::cluster::root_cause;

const LAYER: &str = "application/wasm";
const CONFIG: &str = "application/vnd.wasm.config.v0+json";
const TITLE: &str = "org.opencontainers.image.title";
const CONNECTS_WITHIN: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// A checked reference.
pub struct Address(Reference);

impl std::str::FromStr for Address {
    type Err = String;

    /// A name without a registry would mean Docker Hub to some tools and a mistake to others, so it is refused.
    fn from_str(text: &str) -> Result<Self, String> {
        let has_registry =
            text.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
        let reference = text.parse().ok().filter(|_| has_registry);
        reference.map(Self).ok_or_else(|| {
            "write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX, in lower case and with no scheme".into()
        })
    }
}

impl Address {
    fn is_loopback(&self) -> bool {
        let host = self.0.registry().split(':').next().unwrap_or_default();
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

/// One artifact, and the way to its registry.
pub struct Artifact {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
}

/// A module to publish.
pub struct Upload<'a> {
    pub bytes: Vec<u8>,
    pub file_name: String,
    pub imports: &'a [String],
    pub exports: &'a [String],
}

impl Artifact {
    pub async fn at(address: Address, plain_http: bool, credentials: Credentials<'_>) -> Result<Self, String> {
        crate::tls::install_provider();
        let config = ClientConfig {
            protocol: if plain_http || address.is_loopback() { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(CONNECTS_WITHIN),
            read_timeout: Some(LONGEST_SILENCE),
            user_agent: concat!("oarlock/", env!("CARGO_PKG_VERSION")),
            platform_resolver: Some(Box::new(for_wasm)),
            ..ClientConfig::default()
        };
        let (auth, reference) = (credentials.for_registry(address.0.registry()).await?, address.0);
        let client = Client::try_from(config).map_err(explain)?;
        client.store_auth_if_needed(reference.resolve_registry(), &auth).await;
        Ok(Self { client, reference, auth })
    }

    /// The digest of the module that the reference leads to now.
    pub async fn resolve(&self) -> Result<Digest, String> {
        let (manifest, _) = self.client.pull_image_manifest(&self.reference, &self.auth).await.map_err(explain)?;
        // `oras push` gives a file a media type only if it is told one.
        let is_module = |layer: &&OciDescriptor| {
            let title = layer.annotations.as_ref().and_then(|all| all.get(TITLE));
            layer.media_type == LAYER || title.is_some_and(|title| title.rsplit('.').next() == Some("wasm"))
        };
        match manifest.layers.iter().filter(is_module).collect::<Vec<_>>()[..] {
            [layer] if layer.size.unsigned_abs() > MOST_MODULE.0 => {
                Err(format!("it has {} bytes, and the limit is {MOST_MODULE}", layer.size))
            }
            [layer] => layer.digest.parse(),
            ref layers => Err(format!(
                "it has {} layers of the type {LAYER}, not one; publish it with `oarlock push`",
                layers.len()
            )),
        }
    }

    /// The module with this digest, from the reference's repository. The caller checks that it has it.
    pub async fn pull(&self, digest: &Digest) -> Result<Vec<u8>, String> {
        let mut chunks = self.client.pull_blob_stream(&self.reference, digest.as_str()).await.map_err(explain)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(|error| format!("the download failed: {error}"))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MOST_MODULE.as_usize() {
                return Err(format!("it is larger than the limit of {MOST_MODULE}"));
            }
        }
        Ok(bytes)
    }

    /// Returns a reference that names what was pushed by its digest.
    pub async fn push(&self, Upload { bytes, file_name, imports, exports }: Upload<'_>) -> Result<String, String> {
        let layers = [ImageLayer::new(bytes, LAYER.into(), Some([(TITLE.into(), file_name)].into()))];
        // With no real date in it, one module always makes one artifact.
        let config = json!({
            "created": jiff::Timestamp::UNIX_EPOCH.to_string(), "architecture": "wasm", "os": "wasip2",
            "layerDigests": [layers[0].sha256_digest()], "component": {"imports": imports, "exports": exports},
        });
        let config = Config::new(config.to_string(), CONFIG.into(), None);
        let manifest = OciImageManifest {
            media_type: Some(OCI_IMAGE_MEDIA_TYPE.into()),
            ..OciImageManifest::build(&layers, &config, None)
        };
        self.client.push(&self.reference, &layers, config, &self.auth, Some(manifest)).await.map_err(explain)?;
        let digest = self.client.fetch_manifest_digest(&self.reference, &self.auth).await.map_err(explain)?;
        Ok(self.reference.clone_with_digest(digest).whole())
    }
}

fn for_wasm(entries: &[ImageIndexEntry]) -> Option<String> {
    let is_wasm =
        |entry: &&ImageIndexEntry| entry.platform.as_ref().is_none_or(|it| it.architecture.to_string() == "wasm");
    entries.iter().find(is_wasm).map(|entry| entry.digest.clone())
}

#[allow(clippy::needless_pass_by_value)]
fn explain(failure: Failure) -> String {
    const LOGIN: &str = "the registry refuses access; check the name, and the pull secret or `docker login`";
    const ABSENT: &str = "the registry does not have it";
    let code = match &failure {
        Failure::ServerError { code, .. } => Some(*code),
        Failure::RequestError(error) => error.status().map(|status| status.as_u16()),
        Failure::AuthenticationFailure(_) | Failure::UnauthorizedError { .. } => Some(401),
        Failure::RegistryError { envelope, .. } => envelope.errors.iter().find_map(|error| match error.code {
            OciErrorCode::Unauthorized | OciErrorCode::Denied => Some(401),
            OciErrorCode::ManifestUnknown | OciErrorCode::BlobUnknown | OciErrorCode::NameUnknown => Some(404),
            _ => None,
        }),
        _ => None,
    };
    match (code, &failure) {
        (Some(401 | 403), _) => LOGIN.into(),
        (Some(404), _) => ABSENT.into(),
        (Some(code), _) => format!("the registry answered {code}"),
        (None, Failure::RequestError(error)) => match root_cause(error).to_string() {
            cause if cause.contains("InvalidContentType") => {
                "the registry does not speak TLS; to do without, ask for plain HTTP".into()
            }
            cause => format!("no answer from the registry: {cause}"),
        },
        (None, _) => shorten(&failure.to_string(), 500).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_address_counts_as_one() {
        let is_loopback = |registry: &str| format!("{registry}/a:1").parse::<Address>().unwrap().is_loopback();
        assert!(["localhost", "localhost:5000", "127.0.0.1:5000", "127.9.9.9"].into_iter().all(is_loopback));
        assert!(!["localhost.example.com", "127.0.0.1.example.com:80", "192.0.2.1"].into_iter().any(is_loopback));
    }
}
