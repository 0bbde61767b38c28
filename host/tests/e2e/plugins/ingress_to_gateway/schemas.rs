//! What the real API server takes, with each version of the CRDs. No Gateway runs here.

use super::*;

const LISTENER_SET: Kind = kind(GATEWAY.api_version, "ListenerSet", "listenersets");
const FEATURES: &str = "HTTPRouteSchemeRedirect HTTPRouteResponseHeaderModification HTTPRouteCORS HTTPRoute308RedirectStatusCode ListenerSet \
    GatewayFrontendClientCertificateValidation TLSRoute GRPCRoute";

#[tokio::test]
async fn what_a_class_lists_is_carried_over_as_soon_as_the_crds_have_it_too() {
    let (Some(world), Some(newer)) = (World::with_gateway_api().await, World::outside_data("gateway-api-1.5")) else {
        return;
    };
    world.create(GATEWAY_CLASS, "traefik", json!({"spec": {"controllerName": "example.com/gateway"}})).await;
    let features: Vec<Value> = FEATURES.split_whitespace().map(|name| json!({"name": name})).collect();
    world.patch(GATEWAY_CLASS, "traefik/status", json!({"status": {"supportedFeatures": features}})).await;
    world.create(SERVICE, "web", json!({"spec": {"ports": [{"name": "web", "port": 80}]}})).await;
    world.create(SECRET, "any", json!({"stringData": {"ca.crt": "any"}})).await;
    let cors = [
        ("enable-cors", "true"),
        ("cors-allow-origin", "https://b.test, https://c.test:8443"),
        ("cors-allow-methods", "get"),
    ];
    for (name, annotations) in [
        ("cors", &cors[..]),
        ("client", &[("auth-tls-secret", "any")]),
        ("through", &[("ssl-passthrough", "true")]),
        ("grpc", &[("backend-protocol", "GRPC")]),
    ] {
        world.create(INGRESS, name, with_tls("any", routing(&format!("{name}.test/"), "web", annotations))).await;
    }
    world.deployed("ingress-to-gateway", json!({"classes": [{"name": "nginx", "default": true, "config": {"gateway": {"className": "traefik", "namespace": "gateways"}}}]}));
    let host = world.host().await;
    for name in ["cors", "client", "through"] {
        expect_event(&world, name, "closed", "needs Gateway API's CRDs of version 1.5").await;
    }
    expect_event(&world, "grpc", "served", "a redirect is 301, not 308").await;

    for crd in newer.read_dir().unwrap().flat_map(|file| documents(&file.unwrap().path())) {
        install_or_upgrade(&world, crd).await;
    }
    let of = async |kind: Kind, ingress: &str| {
        json!(
            world
                .list(kind)
                .await
                .iter()
                .filter(|it| it["metadata"]["ownerReferences"][0]["name"] == ingress)
                .map(|it| &it["spec"])
                .collect::<Vec<_>>()
        )
        .to_string()
    };
    eventually!(of(HTTP_ROUTE, "cors").await.contains(r#""allowMethods":["GET"]"#));
    eventually!(of(HTTP_ROUTE, "cors").await.contains(r#""statusCode":308"#));
    eventually!(of(TLS_ROUTE, "through").await.contains(r#""sectionName":"tls-through"#));
    let gateways = world.within("gateways");
    becomes!(gateways.names(GATEWAY).await.len(), 2);
    let guarded = gateways.list(GATEWAY).await.into_iter().find(|it| it["spec"]["tls"].is_object()).unwrap();
    assert_eq!(guarded["spec"]["tls"]["frontend"]["default"]["validation"]["caCertificateRefs"][0]["name"], "any");
    assert_eq!(guarded["spec"]["listeners"][1]["hostname"], "client.test");
    eventually!(of(HTTP_ROUTE, "client").await.contains("ssl-client-verify"));
    // The earlier route is pruned only when the reconcile ends.
    world.idle().await;
    assert!(!of(HTTP_ROUTE, "client").await.contains(r#""name":"nginx","#));

    let mut many = routing("h69.test/", "web", &[]);
    many["spec"]["tls"] =
        json!([{"hosts": (0..70).map(|n| format!("h{n:02}.test")).collect::<Vec<_>>(), "secretName": "any"}]);
    world.create(INGRESS, "many", many).await;
    eventually!(of(HTTP_ROUTE, "many").await.contains(r#""kind":"ListenerSet","name":"nginx--2""#));
    world.idle().await;
    assert_eq!((gateways.names(LISTENER_SET).await.len(), gateways.names(GATEWAY).await.len()), (1, 2));
    assert_eq!(gateways.get(GATEWAY, "nginx").await["spec"]["allowedListeners"]["namespaces"]["from"], "Same");
    assert!(of(REFERENCE_GRANT, "many").await.contains("ListenerSet"));
    becomes!(host.metric("keys_failing", "").await, 0);
}

#[tokio::test]
async fn the_server_takes_what_a_large_ingress_is_split_into() {
    let Some(world) = World::with_gateway_api().await else { return };
    create_usual_namespace(&world).await;
    world.deployed("ingress-to-gateway", json!({}));
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let path = |path: String| json!({"path": path, "pathType": "Prefix", "backend": backend});
    let paths: Vec<Value> =
        (0..40).map(|n| path(format!("/p{n}"))).chain(["/a b", "/100%", "/é"].map(|odd| path(odd.into()))).collect();
    let tls: Vec<Value> =
        (0..70).map(|n| json!({"hosts": [format!("h{n:02}.test")], "secretName": format!("s{n}")})).collect();
    let rules = [0, 69].map(|n| json!({"host": format!("h{n:02}.test"), "http": {"paths": paths}}));
    world
        .create(INGRESS, &"long".repeat(60), json!({"spec": {"ingressClassName": "nginx", "tls": tls, "rules": rules}}))
        .await;
    let host = world.host().await;

    let gateways = world.within("gateways");
    becomes!(gateways.names(GATEWAY).await, ["nginx", "nginx--2"]);
    let is_plain = |rule: &&Value| rule["matches"][0]["path"]["type"] == "PathPrefix";
    let rules_at = async |gateway: &str| {
        let routes =
            world.list(HTTP_ROUTE).await.into_iter().filter(|route| route["spec"]["parentRefs"][0]["name"] == gateway);
        routes.map(|route| items(&route["spec"]["rules"]).iter().filter(is_plain).count()).sum::<usize>()
    };
    // Each plain path has its rule, and its redirect to HTTPS.
    becomes!([rules_at("nginx").await, rules_at("nginx--2").await], [80; 2]);
    gateways.patch(GATEWAY, "nginx/status", json!({"status": {"addresses": [{"value": "192.0.2.1"}]}})).await;
    gateways
        .patch(GATEWAY, "nginx--2/status", json!({"status": {"addresses": [{"type": "Hostname", "value": "lb.test"}]}}))
        .await;
    becomes!(
        world.list(INGRESS).await[0]["status"]["loadBalancer"]["ingress"].clone(),
        json!([{"ip": "192.0.2.1"}, {"hostname": "lb.test"}])
    );
    assert_eq!(host.complaints(), [Value::Null; 0]);
}
