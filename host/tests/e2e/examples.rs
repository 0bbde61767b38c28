//! The example plugins.

use crate::harness::*;

#[tokio::test]
async fn ingress_routes_lists_each_path_and_waits_for_a_named_port() {
    let world = World::new().await;
    world.ingress_routes();
    let _host = world.host().await;
    let path = |path: Option<&str>, service: &str, port: Value| json!({"path": path, "pathType": "ImplementationSpecific", "backend": {"service": {"name": service, "port": port}}});
    let rules = json!([
        {"host": "shop.example.com", "http": {"paths": [path(Some("/a"), "web", json!({"number": 80})), path(Some("/b"), "api", json!({"name": "grpc"}))]}},
        {"http": {"paths": [path(None, "fallback", json!({"number": 8080}))]}},
    ]);
    let ingress =
        world.create(INGRESS, "shop", json!({"spec": {"ingressClassName": "internal", "rules": rules}})).await;
    becomes!(world.routes("shop").await, "shop.example.com /a web:80\n* / fallback:8080\n");
    becomes!(world.address("shop").await, "192.0.2.20");
    let owner = world.get(CONFIG_MAP, "shop-routes").await["metadata"]["ownerReferences"][0].take();
    assert_eq!((&owner["uid"], &owner["controller"]), (&ingress["metadata"]["uid"], &json!(true)));

    let ports = |grpc: u16| json!({"spec": {"ports": [{"name": "http", "port": 1}, {"name": "grpc", "port": grpc}]}});
    world.create(SERVICE, "api", ports(9000)).await;
    becomes!(
        world.routes("shop").await,
        "shop.example.com /a web:80\nshop.example.com /b api:9000\n* / fallback:8080\n"
    );
    world.patch(SERVICE, "api", ports(9001)).await;
    eventually!(text(&world.routes("shop").await).contains("api:9001"));
    world.delete(INGRESS, "shop").await;
    becomes!(world.routes("shop").await, Value::Null);
}

#[tokio::test]
async fn a_plugin_without_namespaces_works_in_all_of_them() {
    let world = World::new().await;
    let other = world.another("other").await;
    let classes = json!([{"name": "everywhere", "config": {"address": "lb.example.com"}}]);
    world.plugin("ingress-routes", "ingress-routes", json!({"classes": classes, "namespaces": null}));
    let _host = world.host().await;
    world.system().ingress("a", Some("everywhere")).await;
    for api in [&*world, &other] {
        api.ingress("a", Some("everywhere")).await;
        becomes!(
            api.get(INGRESS, "a").await["status"]["loadBalancer"]["ingress"].clone(),
            json!([{"hostname": "lb.example.com"}])
        );
    }
    settles!(world, world.system().routes("a").await, Value::Null);
}

async fn claim(world: &World) -> Value {
    world.get(DEPLOYMENT, "web").await["metadata"]["annotations"]["examples.oarlock.dev/policy"].clone()
}

fn policy(lazy: bool) -> Value {
    json!({"spec": {"lazy": lazy, "selector": {"matchLabels": {"app": "web"}}}})
}

async fn lazy_world() -> (World, Host) {
    let world = World::new().await;
    world.plugin("lazy-policy", "lazy-policy", World::example_spec("lazy-policy"));
    let host = world.host().await;
    world.create(DEPLOYMENT, "web", deployment("web")).await;
    world.create(DEPLOYMENT, "unselected", deployment("other")).await;
    world.create(POLICY, "lazy", policy(true)).await;
    settles!(world, (claim(&world).await, world.names(BINDING).await), (json!("lazy"), vec![]));
    (world, host)
}

#[tokio::test]
async fn a_deleted_lazy_policy_leaves_no_stale_claim_in_the_way_of_an_ordinary_one() {
    let (world, _host) = lazy_world().await;
    let spec = world.get(DEPLOYMENT, "web").await["spec"].take();
    world.delete(POLICY, "lazy").await;
    becomes!(world.get(DEPLOYMENT, "web").await["metadata"]["annotations"].clone(), Value::Null);
    world.create(POLICY, "ordinary", policy(false)).await;
    becomes!(world.get(BINDING, "web").await["spec"].clone(), json!({"deployment": "web", "policy": "ordinary"}));
    assert_eq!((claim(&world).await, world.get(DEPLOYMENT, "web").await["spec"].take()), (json!("ordinary"), spec));
    assert!(!world.writes().iter().any(|write| write.contains("unselected")));
}

#[tokio::test]
async fn a_lazy_policy_binds_after_an_edit_of_the_spec_and_not_after_a_restart() {
    let (world, mut host) = lazy_world().await;
    host.stop().await;
    let host = world.host().await;
    becomes!(host.reconciles().await, 2);
    world.touch(DEPLOYMENT, "web").await;
    settles!(world, (host.reconciles().await, world.names(BINDING).await), (3, vec![]));

    world.patch(DEPLOYMENT, "web", json!({"spec": {"replicas": 2}})).await;
    becomes!(world.names(BINDING).await, ["web"]);
    world.patch(DEPLOYMENT, "web", json!({"spec": {"replicas": 1}})).await;
    settles!(world, world.names(BINDING).await, ["web"]);
}

#[tokio::test]
async fn a_policy_deleted_while_no_host_runs_is_released() {
    let (world, mut host) = lazy_world().await;
    world.patch(POLICY, "lazy", policy(false)).await;
    becomes!(world.names(BINDING).await, ["web"]);
    host.stop().await;
    world.delete(POLICY, "lazy").await;
    let _host = world.host().await;
    becomes!((claim(&world).await, world.names(BINDING).await), (Value::Null, vec![]));
}

#[tokio::test]
async fn a_foo_keeps_its_deployment_and_never_takes_over_another() {
    const FOO: Kind = kind("samplecontroller.k8s.io/v1alpha1", "Foo", "foos");
    let Some(folder) = World::outside_data("sample-controller") else { return };
    let read = |file| serde_saphyr::from_str::<Value>(&std::fs::read_to_string(folder.join(file)).unwrap()).unwrap();
    let world = World::new().await;
    world.install(&read("crd-status-subresource.yaml")).await;
    world.plugin("sample-controller", "sample-controller", World::example_spec("sample-controller"));
    let _host = world.host().await;
    let available = async |foo| world.get(FOO, foo).await["status"]["availableReplicas"].clone();
    let replicas = async |name| world.get(DEPLOYMENT, name).await["spec"]["replicas"].clone();

    world.create(FOO, "example-foo", read("example-foo.yaml")).await;
    becomes!([replicas("example-foo").await, available("example-foo").await], [1, 0]);
    world
        .patch(
            DEPLOYMENT,
            "example-foo/status",
            json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}}),
        )
        .await;
    becomes!(available("example-foo").await, 1);
    world.patch(FOO, "example-foo", json!({"spec": {"replicas": 3}})).await;
    becomes!(replicas("example-foo").await, 3);
    world.patch(DEPLOYMENT, "example-foo", json!({"spec": {"replicas": 9}})).await;
    becomes!(replicas("example-foo").await, 3);

    let theirs = world.create(DEPLOYMENT, "theirs", deployment("theirs")).await;
    world.create(FOO, "greedy", json!({"spec": {"deploymentName": "theirs", "replicas": 5}})).await;
    eventually!(world.notes().await.concat().contains("theirs already exists and is not this key's child"));
    assert_eq!(world.get(DEPLOYMENT, "theirs").await, theirs);
    world.delete(DEPLOYMENT, "theirs").await;
    becomes!(replicas("theirs").await, 5);
}

#[derive(Default)]
struct Directory {
    token: u32,
    is_down: bool,
    entries: std::collections::BTreeMap<String, Value>,
}

impl Directory {
    fn respond(&mut self, request: &http::Request<bytes::Bytes>) -> http::Response<bytes::Bytes> {
        let (path, body) = (request.uri().path(), serde_json::from_slice::<Value>(request.body()).unwrap_or_default());
        let token = format!("token-{}", self.token);
        let is_known =
            request.headers().get("authorization").is_some_and(|header| *header == format!("Bearer {token}"));
        match request.method().as_str() {
            _ if self.is_down => answer(503, ""),
            "POST" if path == "/login" && body["password"] == "open sesame" => {
                answer(200, json!({"token": token, "seconds": 600}).to_string())
            }
            "PUT" if is_known => answer(if self.entries.insert(path.into(), body).is_some() { 200 } else { 201 }, ""),
            "DELETE" if is_known => answer(if self.entries.remove(path).is_some() { 200 } else { 404 }, ""),
            _ => answer(401, ""),
        }
    }
}

#[tokio::test]
async fn the_registrar_logs_in_once_and_holds_a_deletion_until_the_entry_is_removed() {
    let world = World::new().await;
    let directory = std::sync::Arc::new(parking_lot::Mutex::new(Directory::default()));
    let service = Service::start("https", {
        let directory = directory.clone();
        move |request| directory.lock().respond(request)
    })
    .await;
    world.create(SECRET, "directory", json!({"stringData": {"password": "open sesame"}})).await;
    world.create(NAMESPACE, &world.system().namespace, json!({})).await;
    world.system().create(CONFIG_MAP, "directory-ca", json!({"data": {"ca.crt": service.certificate}})).await;
    let spec = World::example_spec("registrar").to_string().replace("https://directory.example.com", &service.origin);
    world.plugin("registrar", "registrar", serde_json::from_str(&spec.replace("default", &world.namespace)).unwrap());
    let _host = world.host().await;
    let logins = || service.requests().iter().filter(|request| *request == "POST /login").count();

    for name in ["a", "b"] {
        let body =
            json!({"metadata": {"labels": {"examples.oarlock.dev/register": ""}}, "spec": {"ports": [{"port": 80}]}});
        let address = world.create(SERVICE, name, body).await["spec"]["clusterIP"].take();
        let path = format!("/services/{}/{name}", world.namespace);
        becomes!(directory.lock().entries.get(&path).cloned(), Some(json!({"address": address})));
    }
    assert_eq!(logins(), 1);

    directory.lock().token += 1;
    world.patch(SERVICE, "a", json!({"metadata": {"labels": null}})).await;
    becomes!((directory.lock().entries.len(), logins()), (1, 2));

    directory.lock().is_down = true;
    world.delete(SERVICE, "b").await;
    eventually!(world.notes().await.concat().contains("the service answered 503"));
    assert!(world.has(SERVICE, "b").await);
    directory.lock().is_down = false;
    becomes!(world.names(SERVICE).await, ["a"]);
    assert!(directory.lock().entries.is_empty());
}

#[tokio::test]
async fn a_module_written_in_python_runs_on_the_same_host() {
    if !World::can(
        in_checkout("target/plugins/python-templates.wasm").exists(),
        "Python 3.10 or later, with which `make python-example` builds the module",
    ) {
        return;
    }
    let world = World::new().await;
    let grants = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch", "create", "patch", "delete"]}]);
    let service = Service::start("http", |_| answer(200, r#"{"greeting": "Hi"}"#)).await;
    world.plugin("templates", "python-templates", json!({"grants": grants, "network": [{"origin": service.origin}]}));
    // Compiling 18 MB takes minutes while other tests run, so this wait has only the host's own limit.
    let host = world.launch().with("--compile-timeout 20m").started().await;
    while host.ask("/readyz").await.0 != 200 {
        tokio::time::sleep(A_WHILE).await;
    }
    assert_eq!(host.error("templates").await, "");
    world
        .create(
            CONFIG_MAP,
            "page",
            json!({"metadata": {"labels": {"examples.oarlock.dev/values": "values"}}, "data": {"v": "Hello, $v!"}}),
        )
        .await;
    becomes!(world.notes().await, ["the ConfigMap values has no value 'v'"]);
    world.set("values", "wörld").await;
    becomes!(world.value("page-rendered").await, "Hello, wörld!");
    becomes!(host.said("rendered 1 keys").len(), 1);
    let annotations = json!({"examples.oarlock.dev/defaults": service.origin});
    world
        .patch(CONFIG_MAP, "page", json!({"metadata": {"annotations": annotations}, "data": {"v": "$greeting, $v!"}}))
        .await;
    becomes!(world.value("page-rendered").await, "Hi, wörld!");
    world.patch(CONFIG_MAP, "page", json!({"metadata": {"labels": null}})).await;
    becomes!(world.value("page-rendered").await, Value::Null);
}
