//! Modules in an OCI registry, in the CNCF's layout for Wasm artifacts.

use std::collections::HashSet;

use oarlock_core::object::names::{Digest, Namespace};
use oarlock_core::plugin::module_source::OciSource;
use oci_spec::distribution::Reference;
use rustls::pki_types::CertificateDer;
use serde_json::json;

use super::Credentials;
use super::keyring::is_docker_hub;
use super::manifest::{LAYER, Manifest, TITLE, module_of};
use super::referrers;
use super::repository::{OCI_MANIFEST, Repository};
use super::transport::{self, Redirects, RegistryError};
use crate::cluster::Cluster;
use crate::network::authorities;
use crate::source::MAX_MODULE;
use crate::source::signature::Signature;

const DOCKER_HUB_API: &str = "registry-1.docker.io";
const CONFIG: &str = "application/vnd.wasm.config.v0+json";

/// An OCI reference that names its registry.
pub struct Address(Reference);

impl std::str::FromStr for Address {
    type Err = String;

    /// A name without a registry would mean Docker Hub to some tools and a mistake to others, so it is refused.
    fn from_str(text: &str) -> Result<Self, String> {
        let has_registry =
            text.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
        let has_known_digest = |it: &Reference| it.digest().is_none_or(|digest| digest.parse::<Digest>().is_ok());
        let reference = text.parse().ok().filter(|reference| has_registry && has_known_digest(reference));
        reference.map(Self).ok_or_else(|| {
            "write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX, in lower case and with no scheme".into()
        })
    }
}

/// One artifact, with a client for its repository.
pub struct Artifact {
    repository: Repository,
    reference: Reference,
}

/// A module to publish.
pub struct Upload<'a> {
    pub bytes: Vec<u8>,
    /// The signature of those bytes.
    pub bundle: Option<String>,
    pub file_name: String,
    pub imports: &'a [String],
    pub exports: &'a [String],
}

pub struct Published {
    /// A reference that names the artifact by its digest.
    pub exact: String,
    /// Why the registry did not take the tag by which a host finds the signatures once the named tag has moved.
    pub module_tag_problem: Option<String>,
}

impl Artifact {
    /// With the pull secret and the authority that a manifest names.
    pub async fn of(
        address: Address,
        oci: &OciSource,
        cluster: &Cluster,
        namespace: &Namespace,
    ) -> Result<Self, String> {
        let secret = |name| Credentials::PullSecret(cluster, namespace, name);
        let credentials = oci.pull_secret.as_ref().map_or(Credentials::Docker, secret);
        let authorities = match &oci.ca_from {
            Some(source) => authorities(source, cluster, namespace).await?,
            None => Vec::new(),
        };
        Self::at(address, oci.plain_http, credentials, &authorities).await
    }

    /// A registry on loopback is taken to have no TLS, unless there are `authorities` for it.
    pub async fn at(
        Address(reference): Address,
        plain_http: bool,
        credentials: Credentials<'_>,
        authorities: &[CertificateDer<'_>],
    ) -> Result<Self, String> {
        let name = reference.repository();
        let registry = if is_docker_hub(reference.registry()) { DOCKER_HUB_API } else { reference.registry() };
        let has_tls = !authorities.is_empty() || !(plain_http || transport::is_loopback(registry));
        let base = format!("{}://{registry}/v2/{name}/", if has_tls { "https" } else { "http" });
        let base = base.parse().map_err(|error| format!("{registry} is not an address: {error}"))?;
        let client = |redirects| transport::client(registry, has_tls, authorities, redirects);
        let (client, oauth_client) = (client(Redirects::Any)?, client(Redirects::KeepBodyInOrigin)?);
        let logins = credentials.logins(reference.registry(), name).await?;
        Ok(Self { repository: Repository::new(client, oauth_client, base, name.into(), logins), reference })
    }

    /// The digest of the module that the reference leads to now.
    pub async fn resolve(&self) -> Result<Digest, String> {
        module_of(&self.manifests(self.tag_or_digest()).await?.ok_or(RegistryError::Absent)?)
    }

    /// The module with this digest, from the reference's repository.
    pub async fn pull(&self, digest: &Digest) -> Result<Vec<u8>, String> {
        Ok(self.repository.blob(digest, "module", MAX_MODULE).await?)
    }

    /// What may be signatures of the module with this digest, to which the reference leads or once led.
    pub async fn signatures(&self, module: &Digest) -> Result<Vec<Signature>, String> {
        let (mut subjects, mut signatures) = (HashSet::new(), Vec::new());
        for start in [self.tag_or_digest(), &module_tag(module)] {
            // Once the reference has led to the module, a failure to read the module's tag loses nothing.
            let found = self.manifests(start).await;
            let found = if subjects.is_empty() { found? } else { found.ok().flatten() };
            let manifests = found.filter(|all| module_of(all).as_ref() == Ok(module)).unwrap_or_default();
            for (place, manifest) in manifests.iter().enumerate() {
                let subject = Digest::of(manifest.as_bytes());
                if subjects.insert(subject.clone()) {
                    let bundles = referrers::bundles(&self.repository, &subject).await?.into_iter();
                    signatures.extend(bundles.map(|bundle| Signature { bundle, manifests: manifests[place..].into() }));
                }
            }
        }
        if subjects.is_empty() {
            return Err(format!("the reference no longer leads to {module}; name that artifact by its digest"));
        }
        Ok(signatures)
    }

    pub async fn push(&self, upload: Upload<'_>) -> Result<Published, String> {
        let Upload { bytes, bundle, file_name, imports, exports } = upload;
        let (repository, module_tag) = (&self.repository, module_tag(&Digest::of(&bytes)));
        let mut layer = repository.push_blob(LAYER, bytes.into()).await?;
        layer["annotations"] = json!({TITLE: file_name});
        // The date is fixed, so that pushing the same module gives the same digest.
        let config = json!({
            "created": jiff::Timestamp::UNIX_EPOCH.to_string(), "architecture": "wasm", "os": "wasip2",
            "layerDigests": [layer["digest"]], "component": {"imports": imports, "exports": exports},
        });
        let config = repository.push_blob(CONFIG, config.to_string().into()).await?;
        let manifest =
            json!({"config": config, "layers": [layer], "mediaType": OCI_MANIFEST, "schemaVersion": 2}).to_string();
        let digest = Digest::of(manifest.as_bytes());
        // The tag comes after the signature, so that no host finds the module without it.
        if let Some(bundle) = bundle {
            repository.push_manifest(digest.as_str(), OCI_MANIFEST, &manifest).await?;
            referrers::attach(repository, &manifest, bundle).await?;
        }
        repository.push_manifest(self.tag(), OCI_MANIFEST, &manifest).await?;
        Ok(Published {
            exact: self.reference.clone_with_digest(digest.to_string()).whole(),
            module_tag_problem: self.tag_once(&module_tag, &manifest).await.err().map(Into::into),
        })
    }

    /// A tag that exists stays, because the manifest that it names may be the signed one.
    async fn tag_once(&self, tag: &str, manifest: &str) -> Result<(), RegistryError> {
        match self.repository.manifest(tag).await {
            Err(RegistryError::Absent) => self.repository.push_manifest(tag, OCI_MANIFEST, manifest).await.map(drop),
            found => found.map(drop),
        }
    }

    fn tag(&self) -> &str {
        self.reference.tag().unwrap_or("latest")
    }

    fn tag_or_digest(&self) -> &str {
        self.reference.digest().unwrap_or(self.tag())
    }

    /// The manifest of this name, and after an index the one that it lists for wasm. None if there is no such name.
    async fn manifests(&self, tag_or_digest: &str) -> Result<Option<Vec<String>>, String> {
        let first = match self.repository.manifest(tag_or_digest).await {
            Err(RegistryError::Absent) => return Ok(None),
            found => found?,
        };
        Ok(Some(match Manifest::parse(&first)?.entry()? {
            Some(entry) => vec![first, self.repository.manifest(entry.as_str()).await?],
            None => vec![first],
        }))
    }
}

/// Signatures refer to a manifest, while a status records only the module. This tag leads from the one to the other.
fn module_tag(module: &Digest) -> String {
    format!("{}.module", referrers::fallback_tag(module))
}

impl From<RegistryError> for String {
    fn from(error: RegistryError) -> Self {
        error.to_string()
    }
}
