//! Wildcards, TLS options, timeouts and proxies. The ranges that a wildcard never reaches are tested in the core.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;

fn request(url: &str, mut more: Value) -> Value {
    (more["do"], more["url"]) = ("request".into(), url.into());
    more
}

#[tokio::test]
async fn a_wildcard_reaches_loopback_only_if_the_manifest_names_that_range() {
    let world = World::new().await;
    let service = Service::start("http", |_| answer(200, "")).await;
    world.plugin("puppet", "puppet", json!({"network": [{"origin": "http://*:*"}]}));
    let host = world.host().await;
    let urls =
        ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"].map(|name| format!("http://{name}:{}/", service.port()));
    let steps = json!(urls.each_ref().map(|url| request(url, json!({}))));
    for result in items(&run(&world, &host, "public", steps.clone()).await) {
        assert_fails(result, "is at no public address");
    }
    assert!(service.requests().is_empty());

    world.delete(SCRIPT, "public").await;
    world.configure("puppet", json!({"network": [{"origin": "http://*:*", "addresses": ["127.0.0.1/32"]}]}));
    becomes!(host.said("loaded").len(), 2);
    let steps = json!([steps[0], steps[1], request(&format!("http://{}/why", host.admin), json!({}))]);
    let results = run(&world, &host, "named", steps).await;
    assert_eq!([&results[0]["status"], &results[1]["status"]], [200; 2]);
    assert_fails(&results[2], "is the host itself");
}

#[tokio::test]
async fn a_request_takes_its_authority_and_client_certificate_from_secrets_that_the_plugin_may_read() {
    let world = World::new().await;
    let client = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
    let (service, other) =
        (Service::start_for("https", Some(&client.cert), |_| answer(200, "in")).await, world.another("other").await);
    let identity = json!({"stringData": {"tls.crt": client.cert.pem(), "tls.key": client.signing_key.serialize_pem()}});
    world.create(SECRET, "client", identity.clone()).await;
    other.create(SECRET, "client", identity).await;
    world.create(SECRET, "ca", json!({"stringData": {"ca.crt": service.certificate}})).await;
    world.create(SECRET, "wrong", json!({"stringData": {"ca.crt": client.cert.pem()}})).await;
    let config = json!({"uses": [uses(SECRET, "read metadataOnly")]});
    world.plugin("puppet", "puppet", json!({"config": config, "network": [{"origin": service.origin}]}));
    let host = world.host().await;

    let options = [
        json!({"authority": "ca", "certificate": "client"}),
        json!({"authority": "ca", "certificate": "client", "serverName": "own.test"}),
        json!({"authority": "ca"}),
        json!({"certificate": "client"}),
        json!({"authority": "wrong", "certificate": "client"}),
        json!({"authority": "ca", "certificate": "client", "serverName": "another.test"}),
        json!({"authority": "ca", "certificate": format!("{}/client", other.namespace)}),
        json!({"authority": "client"}),
    ];
    let results = run(&world, &host, "s", json!(options.map(|it| request(&service.origin, it)))).await;
    assert_eq!([&results[0]["body"], &results[1]["body"], &results[2]["error"]], ["in", "in", "Unavailable"]);
    let reasons = ["certificate", "certificate", "another.test", "does not grant get", "has nothing under ca.crt"];
    items(&results)[3..].iter().zip(reasons).for_each(|(result, reason)| assert_fails(result, reason));
    assert_eq!(service.requests().len(), 2);

    world.patch(SECRET, "wrong", json!({"stringData": {"ca.crt": service.certificate}})).await;
    becomes!(host.runs("s").pop().unwrap()["results"][4]["body"].take(), "in");
}

#[tokio::test]
async fn a_request_has_its_own_timeout_and_cant_pass_for_another() {
    let world = World::new().await;
    let service =
        Service::start("http", |request| answer(200, vec![0; request.uri().path()[1..].parse().unwrap_or(0)])).await;
    world.plugin("puppet", "puppet", json!({"network": [{"origin": service.origin}], "limits": {"timeout": "1h"}}));
    let host = world.host().await;
    let headers = [["host", "another.test"], ["content-length", "5"], ["transfer-encoding", "chunked"]];
    let mut steps = Vec::from(headers.map(|header| request(&service.origin, json!({"header": header}))));
    steps.push(request(&format!("{}/hang", service.origin), json!({"ms": 1000})));
    steps.push(request(&format!("{}/{}", service.origin, (8 << 20) + 1), json!({})));
    let results = run(&world, &host, "s", steps.into()).await;
    items(&results)[..3].iter().for_each(|result| assert_fails(result, "misstate its host or length"));
    assert_fails(&results[3], "no answer in time");
    assert_fails(&results[4], "the response is too large");
}

#[tokio::test]
async fn a_proxy_is_asked_for_a_named_origin_by_name_and_for_a_wildcard_by_the_checked_address() {
    let world = World::new().await;
    let (service, listener) =
        (Service::start("http", |_| answer(200, "")).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (proxy, port, asked) =
        (format!("http://{}", listener.local_addr().unwrap()), service.port(), Arc::new(Mutex::new(Vec::new())));
    let seen = asked.clone();
    let _proxy = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut client, mut head) = (BufReader::new(stream), String::new());
            while !head.ends_with("\r\n\r\n") {
                client.read_line(&mut head).await.unwrap();
            }
            seen.lock().push(head.split(" HTTP").next().unwrap().to_owned());
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    }));
    let network = json!([{"origin": "http://named.test", "proxy": proxy}, {"origin": "http://localhost:*", "addresses": ["127.0.0.0/8"], "proxy": proxy}]);
    world.plugin("puppet", "puppet", json!({"network": network}));
    let host = world.host().await;
    let steps =
        ["http://named.test/a".into(), format!("http://localhost:{port}/b")].map(|url| request(&url, json!({})));
    run(&world, &host, "s", json!(steps)).await;
    assert_eq!(*asked.lock(), ["CONNECT named.test:80".into(), format!("CONNECT 127.0.0.1:{port}")]);
    assert_eq!(service.requests(), ["GET /a", "GET /b"]);
}
