//! Two units that are busy at once, beside one that has all their keys.

use std::time::{Duration, Instant};

use axum::Json;
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::StreamExt as _;
use oarlock::base::tasks::Task;

use super::stage::{Contender, Stage};
use super::{Figures, SMALL, USUAL};
use crate::harness::*;

pub const COLUMNS: [&str; 2] = ["one unit", "two units"];
pub const ROWS: [&str; 2] = ["all objects right, s", "the same behind a 100 ms webhook, s"];
const DELAY: Duration = Duration::from_millis(100);

pub async fn run(figures: &mut Figures) {
    for (what, ingresses) in ROWS.into_iter().zip([USUAL, SMALL]) {
        for (who, units) in COLUMNS.into_iter().zip(1..) {
            let mut stage = Stage::new(ingresses, units).await;
            let _webhook = if what == ROWS[1] { Some(slow_webhook(&stage.world).await) } else { None };
            let began = Instant::now();
            let _host = stage.start(Contender::Host, 0).await;
            stage.converged().await;
            figures.add(who, what, began.elapsed().as_secs_f64());
            stage.check().await;
        }
    }
}

/// It admits each write of a ConfigMap or of an Ingress's status, after the delay.
async fn slow_webhook(world: &World) -> Task {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(oarlock::base::tls::provider());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let (tls, listener) = (
        tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config)),
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let url = format!("https://{}/", listener.local_addr().unwrap());
    let admit = post(async |Json(review): Json<Value>| {
        tokio::time::sleep(DELAY).await;
        let response = json!({"uid": review["request"]["uid"], "allowed": true});
        Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
    });
    let serve = move |plain| {
        let (accept, admit) = (tls.accept(plain), admit.clone());
        async move {
            let Ok(stream) = accept.await.map(hyper_util::rt::TokioIo::new) else { return };
            let service = hyper::service::service_fn(|request| tower::ServiceExt::oneshot(admit.clone(), request));
            _ = hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await;
        }
    };
    let connections =
        futures::stream::unfold(listener, async |listener| Some((listener.accept().await.ok()?.0, listener)));
    let server = Task::new(tokio::spawn(connections.for_each_concurrent(None, serve)));

    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["configmaps", "ingresses/status"]});
    let webhook = json!({
        "name": "slow.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())},
    });
    world.create(VALIDATING, "slow", json!({"webhooks": [webhook]})).await;
    let is_slow = async || {
        let began = Instant::now();
        world.set("probe", &fastrand::u64(..).to_string()).await;
        began.elapsed() >= DELAY
    };
    eventually!(is_slow().await && is_slow().await);
    server
}
