//! From nginx to a Gateway, and from the first release to this one.

use super::*;
use crate::released::{released_world, upgraded_host};

const NGINX: &str = "192.0.2.1";
const GATEWAY_ADDRESS: &str = "192.0.2.2";

#[tokio::test]
async fn diff_previews_each_ingress_and_nginxs_address_stays_until_the_cut_over() {
    let Some(world) = World::with_gateway_api().await else { return };
    let Some(shell) = Shell::new(&world, &[]) else { return };
    world.create(SERVICE, "web", json!({"spec": {"ports": [{"name": "web", "port": 80}]}})).await;
    let kinds = [
        ("plain", &[][..]),
        ("large", &[("proxy-body-size", "1g")]),
        ("locked", &[("auth-type", "basic")]),
        ("early", &[]),
        ("new", &[]),
    ];
    for (name, annotations) in kinds {
        let ingress = routing(&format!("{name}.test/"), "web", annotations);
        world.create(INGRESS, name, if name == "early" { with_tls("missing", ingress) } else { ingress }).await;
        if name != "new" {
            world
                .patch(
                    INGRESS,
                    &format!("{name}/status"),
                    json!({"status": {"loadBalancer": {"ingress": [{"ip": NGINX}]}}}),
                )
                .await;
        }
    }
    let deploy = |mut config: Value| {
        config["gateway"] = json!({"className": "traefik", "namespace": "gateways"});
        world
            .deployed("ingress-to-gateway", json!({"classes": [{"name": "nginx", "default": true, "config": config}]}));
    };
    deploy(json!({"cutOver": false}));
    let (_, preview) =
        shell.try_run(&format!("oarlock diff {}/ingress-to-gateway.yaml", world.plugins().display())).await;
    for (name, reason) in [("plain", "Served"), ("large", "NotCarriedOver"), ("locked", "NotPublished")] {
        assert!(preview.lines().any(|line| line.contains(reason) && line.contains(name)), "{preview}");
    }
    assert_eq!(preview.matches("whose body is larger than 1m").count(), 1, "{preview}");
    assert_eq!(world.list(HTTP_ROUTE).await.len(), 0);

    let (host, gateways) = (world.host().await, world.within("gateways"));
    let give = async |address: &str| {
        _ = gateways.patch(GATEWAY, "nginx/status", json!({"status": {"addresses": [{"value": address}]}})).await;
    };
    eventually!(gateways.has(GATEWAY, "nginx").await);
    expect_event(&gateways, "nginx", "changed", "proxy-body-size").await;
    give(GATEWAY_ADDRESS).await;
    let addresses = async || json!(futures::future::join_all(kinds.map(|(name, _)| world.address(name))).await);
    becomes!(world.list(HTTP_ROUTE).await.len(), 6);
    settles!(world, addresses().await, json!([NGINX, NGINX, NGINX, NGINX, null]));
    deploy(json!({}));
    settles!(world, addresses().await, json!([NGINX, NGINX, NGINX, NGINX, GATEWAY_ADDRESS]));
    give("192.0.2.3").await;
    becomes!(addresses().await, json!([NGINX, NGINX, NGINX, NGINX, "192.0.2.3"]));
    give(GATEWAY_ADDRESS).await;

    deploy(json!({"cutOver": true}));
    eventually!(host.plugin("ingress-to-gateway").await.to_string().contains("cutOver needs nginxConfigMap"));
    deploy(json!({"cutOver": true, "nginxConfigMap": {}}));
    settles!(world, addresses().await, json!([GATEWAY_ADDRESS, GATEWAY_ADDRESS, NGINX, NGINX, GATEWAY_ADDRESS]));
    let runs = host.reconciles().await;
    deploy(json!({"cutOver": false}));
    eventually!(host.reconciles().await >= runs + 6);
    world.patch(INGRESS, "plain/status", json!({"status": {"loadBalancer": {"ingress": [{"ip": NGINX}]}}})).await;
    settles!(world, addresses().await, json!([NGINX, GATEWAY_ADDRESS, NGINX, NGINX, GATEWAY_ADDRESS]));
}

#[tokio::test]
async fn an_upgrade_from_the_first_release_drops_no_request() {
    let Some(world) = released_world().await else { return };
    let Some(shell) = Shell::new(&world, &[]) else { return };
    // The release's manifest has the usual ports, on which only root may listen.
    let mut plugin = world.get(PLUGIN, "ingress-to-gateway").await;
    let config = &mut plugin["spec"]["classes"][0]["config"]["gateway"];
    (config["httpPort"], config["httpsPort"]) = (HTTP.into(), HTTPS.into());
    world.patch(PLUGIN, "ingress-to-gateway", json!({"spec": plugin["spec"]})).await;
    let Some(mut traefik) = Traefik::start(&world, &[HTTP, HTTPS]).await else { return };
    let default = world.within("default");
    let mut urls = Vec::new();
    for ingress in default.list(INGRESS).await.iter().filter(|it| it["spec"]["ingressClassName"] == "nginx") {
        let (rule, name) = (&ingress["spec"]["rules"][0], text(&ingress["metadata"]["name"]));
        let service = &rule["http"]["paths"][0]["backend"]["service"];
        let raised = json!([{"op": "replace", "path": "/spec/rules/0/http/paths/0/backend/service/port", "value": {"number": 8080}}]);
        let mut edited = ingress.clone();
        json_patch::patch(&mut edited, &serde_json::from_value::<json_patch::Patch>(raised).unwrap()).unwrap();
        default.patch(INGRESS, name, json!({"spec": edited["spec"]})).await;
        if !default.has(SERVICE, text(&service["name"])).await {
            traefik.serve(&default, text(&service["name"])).await;
        }
        urls.push(format!("{}{}", text(&rule["host"]), text(&rule["http"]["paths"][0]["path"])));
    }
    assert!(urls.len() >= 4, "{urls:?}");
    traefik.serve(&world, "web").await;
    tls_secret(&world, "safe", &["safe.test", "both.test"]).await;
    for (name, mut ingress) in [
        ("safe", with_tls("safe", routing("safe.test/app", "web", &[]))),
        ("both", with_tls("safe", routing("both.test/", "web", &[("ssl-redirect", "false")]))),
        ("regex", routing("regex.test/item/[0-9]+", "web", &[("use-regex", "true")])),
    ] {
        ingress["spec"]["ingressClassName"] = json!("nginx");
        world.create(INGRESS, name, ingress).await;
    }
    urls.extend(
        ["https://safe.test/app", "safe.test/app", "both.test/", "https://both.test/", "regex.test/item/7"]
            .map(String::from),
    );
    let host = upgraded_host(&world).await;
    traefik.sync().await;
    let answers = async || futures::future::join_all(urls.iter().map(|url| ask(&traefik, url))).await;
    let before = answers().await;
    assert!(before.iter().all(|it| !it.starts_with(['0', '4', '5'])), "{before:?}");
    let addresses = async || default.list(INGRESS).await.iter().map(|it| it["status"].clone()).collect::<Vec<_>>();
    let (statuses, gateway) = (addresses().await, world.within("gateways").get(GATEWAY, "nginx").await);

    let upgrade = async {
        shell
            .run("oarlock add $CHECKOUT/target/plugins/ingress-to-gateway.wasm --cluster --namespace oarlock-system --yes")
            .await;
        expect_event(&world, "safe", "served", "").await;
        becomes!(host.metric("queue_depth", "").await + host.metric("reconciles_running", "").await, 0);
        traefik.sync().await;
    };
    let requests = async {
        loop {
            assert_eq!(answers().await, before);
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::select! { () = upgrade => {}, () = requests => {} }
    assert!(traefik.https("safe.test/app").send().await.headers.contains_key("strict-transport-security"));
    assert_eq!((answers().await, addresses().await), (before, statuses));
    assert_eq!(world.within("gateways").get(GATEWAY, "nginx").await["spec"], gateway["spec"]);
}
