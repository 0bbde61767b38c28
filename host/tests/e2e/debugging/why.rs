use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use super::{assert_has, command};
use crate::harness::*;

async fn why(world: &World, host: &Host, object: &str) -> String {
    let namespace = if object.contains(" -n ") { String::new() } else { format!(" -n {}", world.namespace) };
    command(world, &format!("why {object}{namespace} --admin-address {}", host.admin)).await.1
}

async fn answer(world: &World, host: &Host, object: &str) -> Value {
    serde_json::from_str(&why(world, host, &format!("{object} --json")).await).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn why_names_the_missing_service_and_then_the_change_that_woke_the_ingress() {
    let world = World::new().await;
    let namespace = &world.namespace;
    world.ingress_routes();
    world.create(INGRESS, "shop", ingress("private-host", Some("public"), &json!({"name": "http"}))).await;
    let host = world.host().await;
    // The history has a reconcile a moment before the key stops running.
    settles!(world, items(&answer(&world, &host, "ingress/shop").await["keys"][0]["reconciles"]).len(), 1);
    let told = why(&world, &host, "ing/shop").await;
    assert_has(
        &told,
        &[
            &format!("Handled by ingress-routes [public] routes/{namespace}/shop\n  led by this host"),
            &format!("waits for Service {namespace}/web, which it did not find"),
            &format!("get    Service {namespace}/web: absent"),
            &format!("apply  Ingress {namespace}/shop status: sent"),
            &text(&digest(&module("ingress-routes")))[7..19],
        ],
    );
    assert!(!told.contains("internal"), "{told}");
    let service = answer(&world, &host, "svc/web").await;
    let key = json!({"plugin": "ingress-routes", "class": "public", "key": format!("routes/{namespace}/shop")});
    assert_eq!([&service["exists"], &service["dependents"]], [&json!(false), &json!([key])]);

    world.create(SERVICE, "web", json!({"spec": {"ports": [{"name": "http", "port": 80}]}})).await;
    settles!(world, items(&answer(&world, &host, "ingress/shop").await["keys"][0]["reconciles"]).len(), 2);
    let all = answer(&world, &host, "ingresses.v1.networking.k8s.io/shop").await;
    let newest = &all["keys"][0]["reconciles"][0];
    assert_eq!(
        [&all["keys"][0]["waitsFor"], &newest["cause"]],
        [&json!([]), &json!(format!("Service {namespace}/web changed"))]
    );
    assert_eq!(
        items(&newest["steps"]).iter().map(|step| text(&step["result"])).collect::<Vec<_>>(),
        ["found", "sent", "skipped"]
    );
    assert!(!all.to_string().contains("private-host") && !all.to_string().contains("192.0.2"), "{all}");
    assert_has(&why(&world, &host, "ConfigMap/shop-routes").await, &["Child of ingress-routes [public]"]);

    world.patch(INGRESS, "shop", json!({"spec": {"ingressClassName": "other"}})).await;
    eventually!(
        why(&world, &host, "cm/shop-routes").await.contains(&format!("delete ConfigMap {namespace}/shop-routes: sent"))
    );
    assert_has(&why(&world, &host, "ingress/shop").await, &["Nothing handles it", "its class is \"other\"", "let go"]);
    assert_has(
        &why(&world, &host, "ingress/shop -n elsewhere").await,
        &["the namespace elsewhere is not in spec.namespaces"],
    );
    assert_has(
        &why(&world, &host, "pod/shop").await,
        &["no plugin on this host uses the kind \"pod\"; they use ConfigMap"],
    );

    // Any other address stands for the pod network.
    for path in [format!("/why/ingress/{namespace}/shop"), "/activity".into()] {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        if World::can(socket.bind("127.0.0.6:0".parse().unwrap()).is_ok(), "a second loopback address") {
            let (mut stream, mut reply) = (socket.connect(host.admin.parse().unwrap()).await.unwrap(), String::new());
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
            stream.read_to_string(&mut reply).await.unwrap();
            assert_has(&reply, &[" 403 ", "loopback only"]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn why_shows_backoffs_timers_selectors_and_the_other_replica_and_no_secret() {
    let world = World::new().await;
    world.puppet(json!({"selector": "!skip", "uses": [uses(SECRET, "read patch")]}));
    world.create(SECRET, "key", json!({"stringData": {"v": "hunter2hunter2"}})).await;
    world.script("failing", json!([step("leak", SECRET, "key", json!({"text": "2retnuh2retnuh"}))])).await;
    world
        .script(
            "names",
            json!([step("get", SECRET, "key", json!({})), step("get", SECRET, "hunter2hunter2", json!({}))]),
        )
        .await;
    world
        .script("patches", json!([step("merge", SECRET, "key", json!({"body": {"metadata": {"labels": {"n": 1}}}}))]))
        .await;
    world.script("timed", json!([{"do": "again", "ms": 3_600_000}])).await;
    world.script("stalled", json!([{"do": "stall", "text": "\u{1b}[31mred"}])).await;
    world.create(SCRIPT, "skipped", json!({"metadata": {"labels": {"skip": "yes"}}})).await;
    let host = world.host().await;
    for (name, wait) in [("failing", "backoff"), ("timed", "timer"), ("stalled", "change")] {
        becomes!(
            answer(&world, &host, &format!("script/{name}")).await["keys"][0]["waitsFor"][0]["what"].clone(),
            wait
        );
    }
    let failing = why(&world, &host, "script/failing").await;
    assert!(failing.contains("failure") && failing.contains("[secret]") && !failing.contains("hunter2"), "{failing}");
    eventually!(why(&world, &host, "script/names").await.contains("/[secret]: absent"));
    assert!(!why(&world, &host, "script/names").await.contains("hunter2"));
    // The server's refusal quotes the whole Secret.
    eventually!(world.notes().await.iter().any(|note| note.contains("the patch would make Secret")));
    let told = [why(&world, &host, "script/patches").await, host.process.log(), world.notes().await.concat()].concat();
    assert!(!told.contains("aHVudGVy"), "{told}");
    assert_has(&why(&world, &host, "script/stalled").await, &["\\u{1b}[31mred"]);
    assert_has(&why(&world, &host, "script/skipped").await, &["its labels don't match !skip"]);

    let standby = world.launch().ready().await;
    let leader = answer(&world, &host, "script/timed").await["keys"][0]["leader"].clone();
    eventually!(
        why(&world, &standby, "script/timed").await.contains(&format!("led by {}\n  waits for", text(&leader)))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn why_names_both_plugins_of_a_fight_and_the_field() {
    let world = World::new().await;
    for name in ["left", "right"] {
        let config = json!({"singleton": true, "uses": [uses(CONFIG_MAP, "read create patch")], "apply": [
            step("apply", CONFIG_MAP, "prize", json!({"body": data(name), "namespace": world.namespace})),
        ]});
        world.plugin(name, "puppet", json!({"config": config}));
    }
    let host = world.host().await;
    let between = ["plugin left (controller puppet)", "plugin right (controller puppet)"];
    becomes!(
        answer(&world, &host, "configmap/prize").await["fights"].clone(),
        json!([{"between": between, "fields": "data.v"}])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn why_blames_the_lease_when_another_plugin_has_the_class() {
    let world = World::new().await;
    world.ingress_routes();
    world.ingress("shop", Some("public")).await;
    let host = world.host().await;
    world.plugin(
        "late",
        "ingress-routes",
        json!({"classes": [{"name": "public", "config": {"address": "192.0.2.9"}}]}),
    );
    eventually!(host.error("late").await.contains("already has"));
    let all = answer(&world, &host, "ingress/shop").await;
    let late = &items(&all["keys"]).iter().find(|key| key["plugin"] == "late").unwrap()["passedOver"];
    assert_eq!([&all["keys"][0]["plugin"], &late["reason"]], ["ingress-routes", "lease"]);
    assert_has(text(&late["message"]), &["plugin \"ingress-routes\" already has class \"public\""]);
}
