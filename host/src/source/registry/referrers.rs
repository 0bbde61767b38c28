//! Sigstore bundles that refer to a manifest: through the referrers API, or in the index under its fallback tag.

use std::collections::HashSet;

use oarlock_core::object::names::Digest;
use serde_json::{Value, json};

use super::manifest::{Descriptor, Manifest, descriptor};
use super::repository::{OCI_INDEX, OCI_MANIFEST, Repository};
use super::transport::RegistryError;
use crate::source::signature::{COSIGN_PREDICATE, MAX_BUNDLE};

/// The media type of each version of a bundle starts with this.
const ANY_BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const EMPTY: &str = "application/vnd.oci.empty.v1+json";
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";
const CONTENT_ANNOTATION: &str = "dev.sigstore.bundle.content";
/// How many referrers of one manifest are read.
const MAX_REFERRERS: usize = 32;

/// The tag under which a registry without the referrers API has the index of a manifest's referrers.
pub fn fallback_tag(subject: &Digest) -> String {
    subject.as_str().replace(':', "-")
}

/// The bundles that refer to a manifest.
pub async fn bundles(repository: &Repository, subject: &Digest) -> Result<Vec<String>, RegistryError> {
    // A registry that has gained the API may still have older signatures under the tag.
    let mut indexes = repository.referrers(subject).await?;
    indexes.extend(if_usable(repository.manifest(&fallback_tag(subject)).await)?);
    let mut listed: Vec<Descriptor> =
        indexes.iter().filter_map(|index| Manifest::parse(index).ok()?.manifests).flatten().collect();
    let mut seen = HashSet::new();
    listed.retain(|referrer| seen.insert(referrer.digest.clone()));
    // An index appends, so among equals the newest comes first.
    listed.reverse();
    listed.sort_by_key(rank);

    let mut bundles = Vec::new();
    for referrer in listed.iter().take(MAX_REFERRERS) {
        bundles.extend(if_usable(bundle_in(repository, referrer).await)?);
    }
    Ok(bundles)
}

/// Lower for what is more likely a signature. Nothing is ruled out, because registries list the wrong `artifactType`.
fn rank(referrer: &Descriptor) -> (bool, bool) {
    let predicate = referrer.annotations[PREDICATE_ANNOTATION].as_str();
    let is_bundle = referrer.artifact_type.as_ref().is_some_and(|name| name.starts_with(ANY_BUNDLE));
    (predicate.is_some_and(|predicate| predicate != COSIGN_PREDICATE), !is_bundle)
}

async fn bundle_in(repository: &Repository, referrer: &Descriptor) -> Result<String, RegistryError> {
    let digest = |it: &Descriptor| it.digest.parse::<Digest>().map_err(|_| RegistryError::Invalid("digest"));
    let manifest = Manifest::parse(&repository.manifest(digest(referrer)?.as_str()).await?)?;
    let is_bundle = |layer: &&Descriptor| layer.media_type.starts_with(ANY_BUNDLE) && layer.size <= MAX_BUNDLE.0;
    let layer = manifest.layers.iter().flatten().find(is_bundle).ok_or(RegistryError::Absent)?;
    let bytes = repository.blob(&digest(layer)?, "bundle", MAX_BUNDLE).await?;
    String::from_utf8(bytes).map_err(|_| RegistryError::Invalid("bundle"))
}

/// One referrer that is gone or broken must not hide the others.
fn if_usable<T>(result: Result<T, RegistryError>) -> Result<Option<T>, RegistryError> {
    use RegistryError::{Absent, Invalid, TooLarge, WrongDigest};
    match result {
        Err(Absent | Invalid(_) | TooLarge(..) | WrongDigest(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Stores the bundle of a file as a referrer of the manifest `subject`, in the form that cosign gives its own.
pub async fn attach(repository: &Repository, subject: &str, bundle: String) -> Result<(), RegistryError> {
    let annotations = json!({CONTENT_ANNOTATION: "message-signature"});
    let manifest = json!({
        "schemaVersion": 2, "mediaType": OCI_MANIFEST, "artifactType": BUNDLE, "annotations": annotations,
        "config": repository.push_blob(EMPTY, "{}".into()).await?,
        "layers": [repository.push_blob(BUNDLE, bundle.into()).await?],
        "subject": descriptor(OCI_MANIFEST, subject.as_bytes()),
    })
    .to_string();
    let pushed = repository.push_manifest(Digest::of(manifest.as_bytes()).as_str(), OCI_MANIFEST, &manifest).await?;
    if pushed.is_listed_as_referrer {
        return Ok(());
    }
    let mut entry = descriptor(OCI_MANIFEST, manifest.as_bytes());
    (entry["artifactType"], entry["annotations"]) = (json!(BUNDLE), annotations);
    add_to_index(repository, &fallback_tag(&Digest::of(subject.as_bytes())), entry).await
}

async fn add_to_index(repository: &Repository, tag: &str, entry: Value) -> Result<(), RegistryError> {
    let mut index = match repository.manifest(tag).await {
        Err(RegistryError::Absent) => json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": []}),
        text => serde_json::from_str(&text?).unwrap_or_default(),
    };
    let entries = index.get_mut("manifests").and_then(Value::as_array_mut);
    let entries = entries.ok_or(RegistryError::Invalid("index of referrers"))?;
    if entries.iter().any(|listed| listed["digest"] == entry["digest"]) {
        return Ok(());
    }
    entries.push(entry);
    repository.push_manifest(tag, OCI_INDEX, &index.to_string()).await.map(drop)
}
