//! Requests to the webhook port that no API server would send.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use super::*;

/// Sends `head` and `body` and nothing more, and returns the whole reply.
async fn exchange(world: &World, host: &Host, head: &str, body: &[u8]) -> String {
    let configuration = world.get(VALIDATING, &configuration_name(world)).await;
    let bundle = BASE64_STANDARD.decode(text(&configuration["webhooks"][0]["clientConfig"]["caBundle"])).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&bundle).unwrap()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(oarlock::base::tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let connector =
        tokio_rustls::TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
    let stream = tokio::net::TcpStream::connect(host.webhook_address()).await.unwrap();
    let mut stream = connector.connect("127.0.0.1".try_into().unwrap(), stream).await.unwrap();
    _ = stream.write_all(&[format!("{head}\r\nHost: a\r\nConnection: close\r\n\r\n").as_bytes(), body].concat()).await;
    let mut reply = Vec::new();
    _ = stream.read_to_end(&mut reply).await;
    String::from_utf8(reply).unwrap()
}

#[tokio::test]
async fn a_review_that_is_malformed_too_large_or_for_an_unknown_path_is_refused_at_once() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", strict(CONFIG_MAP, &warn("seen")));
    let host = world.launch().serving().leading().await;
    let post = async |path: &str, body: &str| {
        exchange(&world, &host, &format!("POST {path} HTTP/1.1\r\nContent-Length: {}", body.len()), body.as_bytes())
            .await
    };
    for path in ["/", "/validating/absent", "/validating/../puppet", "/conversion/puppet", "/validating/puppet/more"] {
        assert!(post(path, "{}").await.starts_with("HTTP/1.1 404"), "{path}");
    }
    let deep = format!(r#"{{"request":{{"uid":{}"#, "[".repeat(100_000));
    for (path, body) in [
        ("/validating/puppet", ""),
        ("/validating/puppet", "{}"),
        ("/validating/puppet", &deep),
        ("/conversion", r#"{"request":{"uid":"1","desiredAPIVersion":"a/v1","objects":[1]}}"#),
    ] {
        let reply = post(path, body).await;
        assert!(reply.starts_with("HTTP/1.1 400") && reply.contains("the body is not a"), "{reply}");
    }
    assert!(exchange(&world, &host, "GET /conversion HTTP/1.1", b"").await.starts_with("HTTP/1.1 405"));
    // No body follows, so a host that waited for it would answer 408.
    let large = exchange(&world, &host, "POST /validating/puppet HTTP/1.1\r\nContent-Length: 9000000", b"").await;
    assert!(large.starts_with("HTTP/1.1 413") && large.ends_with("over the limit of 8Mi"), "{large}");

    // The host keeps to the plugin's namespaces, whatever the configuration lets through.
    let review = |namespace: &str| {
        let request = json!({"uid": "1", "resource": {"version": "v1", "resource": "configmaps"}, "operation": "CREATE", "namespace": namespace, "object": {}});
        json!({"request": request}).to_string()
    };
    assert!(post("/validating/puppet", &review(&world.namespace)).await.contains("seen"));
    let elsewhere = post("/validating/puppet", &review("default")).await;
    assert!(elsewhere.contains(r#""allowed":true"#) && !elsewhere.contains("seen"), "{elsewhere}");
    assert_eq!(host.complaints(), [Value::Null; 0]);
}
