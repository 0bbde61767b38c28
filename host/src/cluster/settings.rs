//! Finds a cluster, from a kubeconfig or from inside a pod.

use std::path::Path;
use std::sync::Arc;

use kube::config::{ExecAuthCluster, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::proxy::{self, Proxy};
use super::{Cluster, Login};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("found no cluster ({0}); set KUBECONFIG, or run in a pod")]
    NoCluster(KubeconfigError),
    #[error("the cluster's certificate authority is not PEM")]
    Authority(#[from] rustls::pki_types::pem::Error),
    #[error("the cluster's tls-server-name is invalid")]
    ServerName(#[from] rustls::pki_types::InvalidDnsNameError),
    /// It leaves the value out, which may hold a password.
    #[error("{0} is not the URL of a proxy; write it as http://, https:// or socks5://HOST:PORT")]
    Proxy(&'static str),
    #[error("can't set up TLS for the proxy")]
    ProxyTls(#[from] rustls::Error),
    #[error("can't use the cluster's settings")]
    Client(#[from] Box<kube::Error>),
    #[error("the reading of the cluster's settings was cut short")]
    Interrupted(#[from] tokio::task::JoinError),
}

/// Where a cluster is, and how to log in.
#[derive(Clone)]
pub struct Settings {
    pub(super) config: kube::Config,
    pub(super) proxy: Option<Proxy>,
    /// The namespace of the pod that this process runs in, if its service account is used.
    pub pod_namespace: Option<String>,
}

impl Settings {
    /// Finds the cluster as kubectl does, or else from inside a pod.
    pub async fn find(context: Option<&str>) -> Result<Self, Error> {
        let file = spawn_blocking(Kubeconfig::read).await?.map_err(Error::NoCluster);
        match file.and_then(|file| Self::from_kubeconfig(&file, context)) {
            Err(error @ Error::NoCluster(_)) if context.is_none() => {
                let config = kube::Config::incluster().map_err(|_| error)?;
                let proxy = proxy::choose(&config.cluster_url, None, variable)?;
                Ok(Self { pod_namespace: Some(config.default_namespace.clone()), config, proxy })
            }
            settings => settings,
        }
    }

    pub async fn from_file(kubeconfig: &Path) -> Result<Self, Error> {
        let path = kubeconfig.to_owned();
        Self::from_kubeconfig(&spawn_blocking(|| Kubeconfig::read_from(path)).await?.map_err(Error::NoCluster)?, None)
    }

    /// kube's own loader lets `NO_PROXY` overrule `proxy-url`, and fails on values of it that kubectl accepts.
    fn from_kubeconfig(file: &Kubeconfig, context: Option<&str>) -> Result<Self, Error> {
        let (mut config, cluster) = select(file, context).map_err(Error::NoCluster)?;
        if let Some(pem) = &cluster.certificate_authority_data {
            let certificates = CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec()));
            config.root_cert = Some(certificates.collect::<Result<_, _>>()?);
        }
        let proxy = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), variable)?;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
        config.tls_server_name.clone_from(&cluster.tls_server_name);
        if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            exec.cluster = Some(cluster);
        }
        Ok(Self { config, proxy, pod_namespace: None })
    }

    pub fn server(&self) -> String {
        self.config.cluster_url.to_string()
    }

    pub fn is_on_loopback(&self) -> bool {
        let host = self.config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }

    /// A client with its own connections, which run on the current runtime whoever uses it.
    pub fn connect(&self) -> Result<Cluster, Error> {
        crate::base::tls::install_provider();
        let login = Arc::new(Login::new(self.clone())?);
        Ok(Cluster {
            login,
            queues: Arc::default(),
            queue: None,
            runtime: Handle::current(),
            parse_cache: Arc::default(),
        })
    }
}

/// A context's server and user, and its cluster with the certificate authority read in.
fn select(file: &Kubeconfig, context: Option<&str>) -> Result<(kube::Config, ExecAuthCluster), KubeconfigError> {
    let name = context.or(file.current_context.as_deref()).ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = (file.contexts.iter().find(|named| named.name == name).and_then(|named| named.context.as_ref()))
        .ok_or_else(|| KubeconfigError::LoadContext(name.into()))?;
    let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = (cluster.and_then(|named| named.cluster.as_ref()))
        .ok_or_else(|| KubeconfigError::LoadClusterOfContext(context.cluster.clone()))?;
    let server = cluster.server.as_ref().ok_or(KubeconfigError::MissingClusterUrl)?;
    let mut config = kube::Config::new(server.parse().map_err(KubeconfigError::ParseClusterUrl)?);
    let user = file.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    config.auth_info = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    Ok((config, cluster.try_into()?))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
