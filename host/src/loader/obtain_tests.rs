//! Loading a folder's earlier version by its digest, on a host that requires signatures.

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::module_source::ModuleSource;
use oarlock_core::plugin::status::NotReadyReason;
use rcgen::{KeyPair, SigningKey as _};
use serde_json::json;

use super::obtain::{self, Loader};
use super::trust::{Key, Root, Trust};
use crate::base::tasks::Tasks;
use crate::cluster::fake::{FakeServer, NAMESPACE};
use crate::source::Origin;
use crate::source::signature::bundle_path;
use crate::wasm::Engine;

const PUPPET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/test-modules/puppet.wasm");

/// The trust of a host that has just started.
fn trusting(key: &KeyPair, folder: &Path) -> Arc<Trust> {
    let file = folder.join("key.pub");
    std::fs::write(&file, key.public_key_pem()).unwrap();
    Arc::new(Trust::new(Key::read_all(&file).unwrap(), Vec::new(), Root::public().unwrap()))
}

#[tokio::test]
async fn an_overwritten_version_loads_from_the_cache_only_while_its_signer_is_trusted() {
    let (bytes, folder) = (std::fs::read(PUPPET).expect("run `make test`"), tempfile::tempdir().unwrap());
    let (digest, file) = (Digest::of(&bytes), folder.path().join("puppet.wasm"));
    let [ours, theirs] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let bundle = json!({
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json", "verificationMaterial": {"publicKey": {}},
        "messageSignature": {"signature": BASE64_STANDARD.encode(ours.sign(&bytes).unwrap())},
    });
    std::fs::write(&file, &bytes).unwrap();
    std::fs::write(bundle_path(&file), bundle.to_string()).unwrap();

    let (tasks, server) = (Tasks::default(), FakeServer::start());
    let (engine, cluster) = (Engine::with_compiled(&bytes, &tasks).await, server.connect());
    let source = ModuleSource { path: Some("puppet.wasm".into()), ..ModuleSource::default() };
    let origin = Origin::File { path: folder.path().join("puppet.yaml"), module: None };
    let load = async |key: &KeyPair, digest: Option<&Digest>| {
        let (trust, namespace) = (trusting(key, folder.path()), NAMESPACE.parse().unwrap());
        let loader = Loader { engine: &engine, cluster: &cluster, namespace: &namespace, trust: Some(&trust) };
        obtain::module(loader, &source, &origin, digest).await.map_err(|refusal| refusal.reason)
    };
    let _running = load(&ours, None).await.unwrap();

    std::fs::write(&file, "the next version").unwrap();
    std::fs::write(bundle_path(&file), "its bundle").unwrap();
    assert_eq!(load(&ours, None).await.err(), Some(NotReadyReason::UntrustedModule));
    assert_eq!(load(&ours, Some(&digest)).await.unwrap().digest, digest);
    assert_eq!(load(&theirs, Some(&digest)).await.err(), Some(NotReadyReason::UntrustedModule));
    assert_eq!(super::cached_bundle(&engine, &digest).await, Some(bundle.to_string()));
}
