//! The containment of HTTP and of the stash.

use crate::harness::*;

fn fetch(service: &Service, path: &str) -> Value {
    json!({"do": "http", "url": format!("{}{path}", service.origin), "try": true})
}

async fn echo(scheme: &str) -> Service {
    Service::start(scheme, |request| answer(200, format!("got {}", request.body().len()))).await
}

#[tokio::test]
async fn http_reaches_only_the_named_origins_and_follows_no_redirect() {
    let world = World::new().await;
    let other = echo("http").await;
    let location = other.origin.clone();
    let allowed = Service::start("http", move |_| {
        http::Response::builder().status(302).header("location", &location).body("".into()).unwrap()
    })
    .await;
    world.plugin("puppet", "puppet", json!({"network": [{"origin": allowed.origin}]}));
    let host = world.host().await;
    let disguised = format!("{}@{}/", allowed.origin, other.origin.trim_start_matches("http://"));
    let tried = [disguised, allowed.origin.replace("http", "https"), allowed.origin.replace("127.0.0.1", "localhost")];
    let steps = [fetch(&allowed, "/a?b=c"), fetch(&other, "/")]
        .into_iter()
        .chain(tried.map(|url| json!({"do": "http", "url": url, "try": true})));
    world.script("s", steps.collect()).await;

    let results = host.first("s").await;
    assert_eq!(results[0]["status"], 302);
    assert!(
        items(&results)[1..]
            .iter()
            .all(|result| text(&result["message"]).contains("not in the manifest's spec.network")),
        "{results}"
    );
    assert_eq!((allowed.requests(), other.requests()), (vec!["GET /a?b=c".to_owned()], vec![]));
    assert_eq!(host.said(&format!("add to spec.network: {{origin: \"{}\"}}", other.origin)).len(), 1);
}

#[tokio::test]
async fn https_trusts_the_named_authority_and_no_other() {
    let world = World::new().await;
    let services = [echo("https").await, echo("https").await, echo("https").await, echo("https").await];
    world.create(CONFIG_MAP, "ca", data(&services[0].certificate)).await;
    world.create(SECRET, "ca", json!({"stringData": {"v": services[1].certificate}})).await;
    let place = json!({"namespace": world.namespace, "name": "ca", "key": "v"});
    let sources = [json!({"configMap": place}), json!({"secret": place}), json!({"configMap": place}), Value::Null];
    let network: Vec<_> = services
        .iter()
        .zip(sources)
        .map(|(service, source)| json!({"origin": service.origin, "caFrom": source}))
        .collect();
    world.plugin("puppet", "puppet", json!({"network": network}));
    let host = world.host().await;
    world.script("s", services.iter().map(|service| fetch(service, "/")).collect()).await;

    let results = host.first("s").await;
    assert_eq!([&results[0]["body"], &results[1]["body"]], ["got 0"; 2]);
    assert!(items(&results)[2..].iter().all(|result| text(&result["message"]).contains("certificate")), "{results}");
    assert_eq!(services.each_ref().map(|service| service.requests().len()), [1, 1, 0, 0]);
}

#[tokio::test]
async fn bodies_are_bounded_and_a_request_ends_with_its_reconcile() {
    let world = World::new().await;
    let sized = Service::start("http", |request| {
        answer(200, vec![b'x'; request.uri().path()[1..].parse().unwrap_or(request.body().len())])
    })
    .await;
    let network = json!([{"origin": sized.origin}]);
    world.plugin("puppet", "puppet", json!({"network": network}));
    let hang = json!({"primary": SECRET, "apply": [fetch(&sized, "/hang")]});
    world.plugin("hasty", "puppet", json!({"network": network, "config": hang, "limits": {"timeout": "1s"}}));
    let host = world.host().await;
    let post = |count: usize| json!({"do": "http", "url": sized.origin, "count": count, "try": true});
    let most = 8 << 20;
    world
        .script(
            "s",
            json!([
                post(100_000),
                post((4 << 20) + 1),
                fetch(&sized, &format!("/{most}")),
                fetch(&sized, &format!("/{}", most + 1))
            ]),
        )
        .await;
    let results = host.first("s").await;
    assert_eq!([&results[0]["length"], &results[2]["length"]], [100_000, most]);
    assert!(text(&results[1]["message"]).ends_with("the request is too large"), "{results}");
    assert!(text(&results[3]["message"]).ends_with("the response is too large"), "{results}");

    world.script("long", json!([{"do": "http", "url": format!("http://{}/", "a".repeat(301)), "try": true}])).await;
    assert!(text(&host.first("long").await[0]["message"]).contains("is not valid"));

    world.create(SECRET, "hasty", json!({})).await;
    eventually!(host.metric("reconcile_total", "hasty").await > 0);
    assert!(sized.requests().contains(&"GET /hang".into()));
}

#[tokio::test]
async fn http_stops_with_the_lease_and_as_soon_as_the_manifest_narrows() {
    let world = World::new().await;
    let service = echo("http").await;
    let spec = |network: Value| json!({"network": network, "config": {"uses": [uses(CONFIG_MAP, "read")]}});
    world.plugin("puppet", "puppet", spec(json!([{"origin": service.origin}])));
    let proxy = world.proxy().await;
    let host = world.launch().through(&proxy).brisk().leading().await;
    let pulse = [fetch(&service, "/pulse"), json!({"do": "sleep", "ms": 50})];
    world.script("pulse", std::iter::repeat_n(pulse, 400).flatten().collect()).await;
    eventually!(!service.requests().is_empty());
    let blocked = proxy.rule(Requests::Writes("leases"), Fault::Hang);
    becomes!(host.leads().await.len(), 0);
    let sent = service.requests().len();
    tokio::time::sleep(A_WHILE).await;
    assert!(service.requests().len() <= sent + 1);
    world.delete(SCRIPT, "pulse").await;
    drop(blocked);

    let barrier_rule = proxy.barrier();
    world.script("s", json!([barrier(), fetch(&service, "/late")])).await;
    barrier_rule.hit().await;
    world.configure("puppet", spec(json!([])));
    becomes!(host.said("loaded").len(), 2);
    drop(barrier_rule);
    assert!(text(&host.first("s").await[1]["message"]).contains("spec.network"));
    assert!(!service.requests().contains(&"GET /late".into()));
}

#[tokio::test]
async fn credentials_in_headers_urls_and_the_stash_stay_out_of_the_log() {
    let world = World::new().await;
    let service = Service::start("http", |_| {
        http::Response::builder().header("set-cookie", "id=cookie-value; Path=/").body("".into()).unwrap()
    })
    .await;
    world.plugin("puppet", "puppet", json!({"network": [{"origin": service.origin}]}));
    let host = world.launch().after("export RUST_LOG=trace").leading().await;
    let mut send = fetch(&service, "/?api_key=TOKEN");
    send["token"] = json!("eulav-reraeb");
    world.script("s", json!([send, {"do": "stash", "name": "token", "text": "stashed-value"}])).await;
    host.first("s").await;
    assert_eq!(service.requests(), ["GET /?api_key=bearer-value"]);
    assert_eq!([host.said("?api_key=[secret]").len(), host.said("stashed [secret]").len()], [1, 1]);
    for value in ["bearer-value", "cookie-value", "stashed-value"] {
        assert_eq!(host.process.log().lines().find(|line| line.contains(value)), None);
    }
}

#[tokio::test]
async fn the_stash_is_per_unit_bounded_and_expiring_and_outlasts_a_swap() {
    let world = World::new().await;
    world.plugin("puppet", "puppet-classes", json!({"classes": [{"name": "a"}, {"name": "b"}]}));
    let host = world.host().await;
    let stash = |name: &str, count: usize, ms: u64| json!({"do": "stash", "name": name, "text": "v", "count": count, "ms": ms, "try": true});
    let run = async |name: &str, class: &str, steps: Value| {
        world.create(SCRIPT, name, json!({"spec": {"class": class, "apply": steps}})).await;
        let results = host.first(name).await;
        world.delete(SCRIPT, name).await;
        results
    };
    let both = json!([stash("long", 5, 900_000), stash("short", 5, 300)]);
    assert_eq!(run("first", "a", both.clone()).await, json!([null, null]));
    assert_eq!(run("other-class", "b", both.clone()).await, json!([null, null]));
    world.write("puppet.wasm", respun(module("puppet-classes"), 1));
    becomes!(host.said("swapped in").len(), 1);
    assert_eq!(run("later", "a", both).await, json!([5, null]));

    let flood = (0..20).chain([0]).map(|n| stash(&format!("k{n}"), 60_000, 600_000));
    let results = run("flood", "a", flood.chain([stash("huge", 70_000, 1000)]).collect()).await;
    assert_eq!((&results[20], &results[21]["error"]), (&Value::Null, &json!("Invalid")));
}
