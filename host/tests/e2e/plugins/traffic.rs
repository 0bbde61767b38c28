//! Real requests through Traefik, to backends that listen on their Services' addresses.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;

use oarlock::control_plane::Process;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// The ports of the classes `nginx`, which is the default one, and `inner`.
pub const HTTP: u16 = 8000;
pub const HTTPS: u16 = 8443;
pub const INNER_HTTP: u16 = 8001;

pub struct Edge {
    pub host: Host,
    address: String,
    _traefik: Process,
    backends: Vec<AbortOnDropHandle<()>>,
    pub world: World,
}

#[derive(Debug, Default)]
pub struct Reply {
    pub protocol: String,
    pub status: u16,
    /// With names in lower case.
    pub headers: HashMap<String, String>,
    /// What the backend saw: `service`, `method`, `path`, `protocol` and `headers`.
    pub echo: Value,
}

impl Edge {
    pub async fn start() -> Option<Self> {
        let world = World::can(which::which("traefik").is_ok(), "traefik; see .ci/tools")
            .then_some(World::with_gateway_api())?
            .await?;
        let class = kind(GATEWAY.api_version, "GatewayClass", "gatewayclasses");
        world.create(class, "traefik", json!({"spec": {"controllerName": "traefik.io/gateway-controller"}})).await;
        let address = format!("127.79.{}.{}", fastrand::u8(..), fastrand::u8(1..255));
        let mut command = Command::new("traefik");
        command
            .env("KUBECONFIG", world.plane().kubeconfig())
            .args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
        command.args([HTTP, HTTPS, INNER_HTTP].map(|port| format!("--entrypoints.p{port}.address={address}:{port}")));
        command.args(
            ["=true", ".nativelbbydefault=true", ".statusaddress.ip=127.0.0.1"]
                .map(|option| format!("--providers.kubernetesgateway{option}")),
        );
        let traefik = Process::start(
            command.arg("--providers.providersthrottleduration=100ms"),
            &world.folder.path().join("traefik.log"),
        )
        .unwrap();
        let classes = json!([
            {"name": "nginx", "default": true, "config": {"gateway": {"httpPort": HTTP, "httpsPort": HTTPS}}},
            {"name": "inner", "config": {"gateway": {"httpPort": INNER_HTTP}}},
        ]);
        let config = json!({"gateway": {"className": "traefik", "namespace": "gateways"}});
        world.deployed("ingress-to-gateway", json!({"classes": classes, "config": config}));
        Some(Self { host: world.host().await, address, _traefik: traefik, backends: Vec::new(), world })
    }

    /// Makes a Service with the port `web`, 8080, and answers on it.
    pub async fn serve(&mut self, api: &Api, name: &str) {
        let service = api.create(SERVICE, name, json!({"spec": {"ports": [{"name": "web", "port": 8080}]}})).await;
        let listener = tokio::net::TcpListener::bind((text(&service["spec"]["clusterIP"]), 8080)).await.unwrap();
        let name = name.to_owned();
        let echo = async move |request: http::request::Parts| {
            let headers: Value =
                request.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
            let (method, path, protocol) =
                (request.method.as_str(), request.uri.path(), format!("{:?}", request.version));
            let seen =
                json!({"service": name, "method": method, "path": path, "protocol": protocol, "headers": headers});
            ([("server", "echo")], axum::Json(seen))
        };
        let server = async { axum::serve(listener, axum::Router::new().fallback(echo)).await.unwrap() };
        self.backends.push(AbortOnDropHandle::new(tokio::spawn(server)));
    }

    /// `target` is `HOST/PATH`, and `headers` are whole lines. The status is 0 if there is no answer.
    pub async fn send(&self, port: u16, method: &str, target: &str, headers: &str) -> Reply {
        let Ok(stream) = tokio::net::TcpStream::connect((self.address.as_str(), port)).await else {
            return Reply::default();
        };
        let target = if target.starts_with('/') { format!("{}{target}", self.address) } else { target.into() };
        exchange(stream, method, &target, headers).await
    }

    pub async fn get(&self, target: &str) -> Reply {
        self.send(HTTP, "GET", target, "").await
    }

    /// Trusts only `certificate`.
    pub async fn get_securely(&self, target: &str, certificate: &rcgen::Certificate) -> Reply {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.der().clone()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(oarlock::tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        let connector =
            tokio_rustls::TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
        let name = target.split('/').next().unwrap().to_owned().try_into().unwrap();
        let connect = async {
            connector.connect(name, tokio::net::TcpStream::connect((self.address.as_str(), HTTPS)).await?).await
        };
        match connect.await {
            Ok(stream) => exchange(stream, "GET", target, "").await,
            Err(_) => Reply::default(),
        }
    }
}

async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, method: &str, target: &str, headers: &str) -> Reply {
    let (host, path) = target.split_once('/').unwrap();
    let request = format!("{method} /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{headers}\r\n");
    let mut bytes = Vec::new();
    _ = stream.write_all(request.as_bytes()).await;
    _ = stream.read_to_end(&mut bytes).await;
    let reply = String::from_utf8(bytes).unwrap();
    let Some((head, body)) = reply.split_once("\r\n\r\n") else { return Reply::default() };
    let mut words = head.split(' ');
    Reply {
        protocol: words.next().unwrap().into(),
        status: words.next().unwrap().parse().unwrap(),
        headers: head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.to_lowercase(), value.into()))
            .collect(),
        echo: serde_json::from_str(body).unwrap_or_default(),
    }
}

impl Reply {
    /// The Service that answered, where it redirects to, or else its status.
    pub fn summary(&self) -> String {
        match (self.echo["service"].as_str(), self.headers.get("location")) {
            (Some(service), _) => service.into(),
            (_, Some(location)) => format!("{} {location}", self.status),
            _ => self.status.to_string(),
        }
    }
}
