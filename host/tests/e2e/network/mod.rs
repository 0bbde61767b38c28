//! How the host reaches the API server: connections, proxies, credentials and back-pressure.

mod connections;
mod credentials;
mod pressure;
mod proxies;
mod relay;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use oarlock::cluster::{Cluster, Settings};

use crate::harness::*;

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// A host that starts after the shell command `prelude`, with more fields in its kubeconfig's cluster and user.
fn launch<'a>(world: &'a World, prelude: &str, cluster: &Value, user: &Value) -> Launch<'a> {
    let launch = world.launch();
    let mut kubeconfig = read_json(&launch.kubeconfig());
    for (pointer, fields) in [("/clusters/0/cluster", cluster), ("/users/0/user", user)] {
        let all = kubeconfig.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
        all.extend(fields.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
    }
    let file = launch.file("edited");
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let clean = "unset HTTP_PROXY http_proxy HTTPS_PROXY https_proxy NO_PROXY no_proxy";
    launch.after(format!("{clean}\nexport KUBECONFIG='{}'\n{prelude}", file.display()).leak())
}

/// Shows that the host's watches and writes work.
async fn serves(world: &World, ingress: &str) {
    world.ingress(ingress, None).await;
    becomes!(world.address(ingress).await, "192.0.2.10");
}

/// A client that takes `service` for an API server.
async fn connect(service: &Service, user: &Value) -> Cluster {
    let authority = BASE64_STANDARD.encode(&service.certificate);
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": service.origin, "certificate-authority-data": authority}}],
        "users": [{"name": "u", "user": user}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    Settings::from_file(file.path()).await.unwrap().connect().unwrap()
}
