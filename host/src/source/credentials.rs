//! Passwords for registries: Docker's own, or those in a pull secret.

use std::path::PathBuf;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use oarlock_core::kind::Resource;
use oarlock_core::names::{Namespace, ObjectName};
use oarlock_core::object::Id;
use oci_client::secrets::RegistryAuth;
use serde_json::{Value, json};

use crate::cluster::Cluster;

/// Where to look for a password.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    /// Where `docker login` keeps them.
    Docker,
    PullSecret(&'a Cluster, &'a Namespace, &'a ObjectName),
}

impl Credentials<'_> {
    /// No error repeats any part of them.
    pub(super) async fn for_registry(self, registry: &str) -> Result<RegistryAuth, String> {
        // Docker files Docker Hub under this name.
        let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry }.to_owned();
        let found = match self {
            Self::Docker => from_docker(server).await?,
            Self::PullSecret(cluster, namespace, name) => {
                let found = from_secret(cluster, namespace, name, &server).await;
                Some(found.map_err(|why| format!("can't use the pull secret {namespace}/{name}: {why}"))?)
            }
        };
        match found {
            None => Ok(RegistryAuth::Anonymous),
            Some(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
            Some(DockerCredential::IdentityToken(_)) => {
                Err(format!("the login for {registry} is an identity token; log in with a user name and a password"))
            }
        }
    }
}

async fn from_docker(server: String) -> Result<Option<DockerCredential>, String> {
    let folder =
        std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".docker")));
    let Some(path) = folder.map(|folder| folder.join("config.json")).filter(|path| path.exists()) else {
        return Ok(None);
    };
    let unusable = |why: &dyn std::error::Error| format!("can't use {}: {why}", path.display());
    let file = std::fs::File::open(&path).map_err(|error| unusable(&error))?;
    let found = tokio::task::spawn_blocking(move || docker_credential::get_credential_from_reader(file, &server)).await;
    match found.map_err(|error| unusable(&error))? {
        Ok(credential) => Ok(Some(credential)),
        // A helper fails when it has no entry for the server.
        Err(Failure::NoCredentialConfigured | Failure::HelperFailure { .. }) => Ok(None),
        Err(error) => Err(unusable(&error)),
    }
}

async fn from_secret(
    cluster: &Cluster,
    namespace: &Namespace,
    name: &ObjectName,
    server: &str,
) -> Result<DockerCredential, String> {
    let path = Resource::regular("v1", "Secret", true).object_path(&Id::new(namespace.as_str(), name.as_str()), "");
    let secret = cluster.find(path).await;
    let secret = secret.map_err(|error| error.message)?.ok_or("it does not exist")?;
    let text = secret["data"][".dockerconfigjson"].as_str();
    let config: Value = text
        .and_then(|text| serde_json::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok())
        .ok_or("it has no .dockerconfigjson; make it with `kubectl create secret docker-registry`")?;
    // The rest could name a helper, which is a program to run.
    let logins = json!({"auths": config["auths"]}).to_string();
    docker_credential::get_credential_from_reader(logins.as_bytes(), server).map_err(|error| match error {
        Failure::NoCredentialConfigured => format!("it has no login for {server}"),
        error => error.to_string(),
    })
}
