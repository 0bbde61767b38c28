//! TCP and HTTP to pods and Services.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// It answers each connection, once that has ended, with what it got.
struct Echo {
    address: SocketAddr,
    /// Connections that were accepted, connections that have ended, and bytes.
    counts: Arc<[AtomicUsize; 3]>,
    _server: AbortOnDropHandle<()>,
}

impl Echo {
    async fn start(address: Ipv4Addr, port: u16) -> Self {
        let listener = tokio::net::TcpListener::bind((address, port)).await.unwrap();
        let (address, counts) = (listener.local_addr().unwrap(), Arc::<[AtomicUsize; 3]>::default());
        let shared = counts.clone();
        let server = tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (counts, mut got) = (shared.clone(), Vec::new());
                counts[0].fetch_add(1, Ordering::Relaxed);
                tokio::spawn(async move {
                    while let Ok(count @ 1..) = stream.read_buf(&mut got).await {
                        counts[2].fetch_add(count, Ordering::Relaxed);
                    }
                    counts[1].fetch_add(1, Ordering::Relaxed);
                    _ = stream.write_all(&got).await;
                });
            }
        });
        Self { address, counts, _server: AbortOnDropHandle::new(server) }
    }

    /// The server of a new pod.
    async fn in_pod(api: &Api, name: &str, more: Value) -> Self {
        let address = loopback_address();
        pod(api, name, address, more).await;
        Self::start(address, PORT).await
    }

    fn counts(&self) -> [usize; 3] {
        self.counts.each_ref().map(|count| count.load(Ordering::Relaxed))
    }
}

const PORT: u16 = 7007;

fn dial(address: impl std::fmt::Display) -> Value {
    json!({"do": "tcp", "address": address.to_string(), "text": "ping"})
}

fn with(mut step: Value, more: Value) -> Value {
    json_patch::merge(&mut step, &{ more });
    step
}

fn to_pods() -> Value {
    json!({"network": [{"pods": "app=db", "ports": [PORT]}]})
}

async fn service(api: &Api, name: &str, spec: Value) -> Value {
    let spec = with(json!({"ports": [{"port": PORT}], "selector": {"app": "db"}}), spec);
    api.create(SERVICE, name, json!({"metadata": {"labels": {"app": "db"}}, "spec": spec})).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_module_dials_pods_and_services_by_address_and_by_each_of_their_names() {
    let world = World::new().await;
    let namespace = &world.namespace;
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let in_pod =
        Echo::in_pod(&world, "db-0", json!({"spec": {"hostname": "db-0", "subdomain": "all"}, "status": ready})).await;
    service(&world, "all", json!({"clusterIP": "None"})).await;
    let cluster_ip = text(&service(&world, "db", json!({})).await["spec"]["clusterIP"]).parse().unwrap();
    let in_service = Echo::start(cluster_ip, PORT).await;
    let web =
        Service::start("http", |request| answer(200, request.headers()["host"].to_str().unwrap().to_owned())).await;
    pod(
        &world,
        "web",
        Ipv4Addr::LOCALHOST,
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"hostname": "w", "subdomain": "web"}}),
    )
    .await;
    let network = json!([{"pods": "app=db", "ports": [PORT]}, {"services": "app=db", "ports": [PORT]}, {"pods": "app=web", "ports": [web.port()]}]);
    world.plugin("puppet", "puppet", json!({"network": network}));
    let host = world.host().await;

    let (address, dashed) = (in_pod.address.ip().to_string(), in_pod.address.ip().to_string().replace('.', "-"));
    let of_pod = [
        &address,
        "db-0.all",
        "db-0.all.@",
        "DB-0.all.@.svc.cluster.local.",
        &format!("{dashed}.@.pod.cluster.local"),
        "all",
    ];
    let of_service = [&cluster_ip.to_string(), "db", "db.@", "db.@.svc", "db.@.svc.other.domain"];
    let steps = of_pod.iter().chain(&of_service).map(|name| dial(format!("{}:{PORT}", name.replace('@', namespace))));
    assert_eq!(run(&world, &host, "names", steps.collect()).await, json!(vec!["ping"; 11]));
    assert_eq!([in_pod.counts()[0], in_service.counts()[0]], [6, 5]);

    let name = format!("w.web:{}", web.port());
    let steps = json!([
        {"do": "request", "url": format!("http://{name}/")}, {"do": "http", "url": web.origin},
        with(dial(in_pod.address), json!({"text": "x".repeat(1000), "count": 5000})),
        with(dial(in_pod.address), json!({"ms": 50})),
    ]);
    let results = run(&world, &host, "more", steps).await;
    assert_eq!(json!([results[0]["body"], results[1]["status"], results[2]]), json!([name, 200, 5_000_000]));
    assert!(["WouldBlock", "TimedOut"].contains(&text(&results[3]["failed"])), "{results}");
    let why = command(&world, &format!("why script/more -n {namespace} --admin-address {}", host.admin)).await;
    assert!(why.contains(&format!("Pod {namespace}/db-0 {}", in_pod.address)), "{why}");
}

#[tokio::test(flavor = "multi_thread")]
async fn any_other_server_is_refused_before_a_packet_is_sent() {
    let world = World::new().await;
    let (other, granted) = (world.another("other").await, Echo::in_pod(&world, "granted", json!({})).await);
    let std::net::IpAddr::V4(granted_address) = granted.address.ip() else { unreachable!() };
    let cluster_ip = text(&service(&world, "ungranted", json!({})).await["spec"]["clusterIP"]).parse().unwrap();
    let external = json!({"type": "ExternalName", "externalName": "localhost", "selector": null});
    world.create(SERVICE, "external", json!({"metadata": {"labels": {"app": "external"}}, "spec": external})).await;
    let on_node = json!({"spec": {"hostNetwork": true}});
    let servers = [
        Echo::start(loopback_address(), PORT).await,
        Echo::start(granted_address, PORT + 1).await,
        Echo::start(cluster_ip, PORT).await,
        Echo::in_pod(&world, "unlabelled", json!({"metadata": {"labels": {"app": "other"}}})).await,
        Echo::in_pod(&world, "on-node", on_node).await,
        Echo::in_pod(&world, "ended", json!({"status": {"phase": "Failed"}})).await,
        Echo::in_pod(&other, "elsewhere", json!({})).await,
    ];
    let mut spec = json!({"namespaces": [world.namespace, other.namespace], "network": to_pods()["network"]});
    spec["network"].as_array_mut().unwrap().push(json!({"services": "app=external", "ports": [PORT]}));
    world.plugin("puppet", "puppet", spec.clone());
    let host = world.host().await;

    let by_tcp = servers.iter().map(|server| dial(server.address));
    let results = run(&world, &host, "tcp", by_tcp.collect()).await;
    assert_eq!(results, json!(vec![json!({"failed": "PermissionDenied"}); servers.len()]));
    let by_http = servers.iter().map(|server| json!({"do": "request", "url": format!("http://{}/", server.address)}));
    assert!(items(&run(&world, &host, "http", by_http.collect()).await).iter().all(|it| it["error"] == "Forbidden"));
    let results = run(
        &world,
        &host,
        "names",
        json!(["external", "ungranted", "localhost"].map(|name| dial(format!("{name}:{PORT}")))),
    )
    .await;
    assert!(items(&results).iter().all(|result| result["failed"].is_string()), "{results}");
    assert_eq!(host.said("is not the name of a pod or Service that spec.network grants").len(), 3);
    assert_eq!(servers.each_ref().map(Echo::counts), [[0; 3]; 7]);

    // Named namespaces replace the primary's. The host is refused even if a pod claims its address.
    let (admin, in_system) = (host.admin.clone(), Echo::in_pod(&world.system(), "beside-the-host", json!({})).await);
    pod(&other, "impostor", Ipv4Addr::LOCALHOST, json!({})).await;
    let admin_port: u16 = admin.rsplit(':').next().unwrap().parse().unwrap();
    spec["network"] =
        json!([{"pods": "", "ports": [PORT, admin_port], "namespaces": [other.namespace, world.system().namespace]}]);
    for name in ["tcp", "http", "names"] {
        world.delete(SCRIPT, name).await;
    }
    world.configure("puppet", spec);
    becomes!(host.said("loaded").len(), 2);
    let steps = json!([dial(servers[6].address), dial(granted.address), dial(in_system.address), dial(admin)]);
    let denied = json!({"failed": "PermissionDenied"});
    assert_eq!(run(&world, &host, "named", steps).await, json!(["ping", denied, denied, denied]));
    assert_eq!(host.said("is the host itself").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_are_bounded_end_with_their_reconcile_and_send_nothing_without_the_lease() {
    let world = World::new().await;
    let server = Echo::in_pod(&world, "db", json!({})).await;
    world.plugin("puppet", "puppet", to_pods());
    let proxy = world.proxy().await;
    let host = world.launch().through(&proxy).brisk().leading().await;
    world.script("hold", json!([with(dial(server.address), json!({"hold": 40}))])).await;
    assert_eq!(host.first("hold").await, json!([32]));
    becomes!(server.counts(), [32, 32, 0]);
    world.delete(SCRIPT, "hold").await;

    world.script("pulse", json!([with(dial(server.address), json!({"text": "x", "count": 500, "pulse": true}))])).await;
    eventually!(server.counts()[2] > 0);
    let _blocked = proxy.rule(Requests::Writes("leases"), Fault::Hang);
    becomes!(host.leads().await.len(), 0);
    let sent = server.counts()[2];
    becomes!(server.counts()[1], 33);
    assert!(server.counts()[2] <= sent + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn diff_connects_to_nothing_and_a_recording_holds_tcp_only_if_it_may_hold_secrets() {
    let world = World::new().await;
    let server = Echo::in_pod(&world, "db", json!({})).await;
    world.plugin("puppet", "puppet", to_pods());
    world.script("s", json!([dial(server.address), {"do": "stall", "text": "at the end"}])).await;
    let said = command(&world, "diff plugins/puppet.yaml").await;
    assert!(said.contains(&format!("it connects to {}", server.address)) && server.counts() == [0; 3], "{said}");

    for (folder, flag, ending) in
        [("cut", "", "because the reconcile used TCP"), ("whole", "--record-secrets", "the same as the recording")]
    {
        let folder = world.folder.path().join(folder);
        let mut host = world.launch().with(format!("--record {} {flag}", folder.display()).trim_end()).leading().await;
        eventually!(!host.said("recorded in").is_empty());
        host.stop().await;
        let before = server.counts();
        let said = command(&world, &host.said("recorded in")[0].replace("recorded in", "replay")).await;
        assert!(said.contains(ending) && said.contains("connect to 127.") && server.counts() == before, "{said}");
    }
}

#[tokio::test]
async fn the_host_needs_the_right_to_watch_the_pods_and_the_module_needs_no_grant_on_them() {
    let world = World::new().await;
    let server = Echo::in_pod(&world, "db", json!({})).await;
    world.plugin("puppet", "puppet", with(to_pods(), json!({"grants": [rule(SCRIPT, "get list watch")]})));
    let roles: Vec<Value> =
        serde_saphyr::from_str_multiple(&command(&world, "rbac plugins/puppet.yaml").await).unwrap();
    let rules = roles.iter().flat_map(|role| items(&role["rules"]));
    let on_pods: Vec<_> =
        rules.filter(|rule| rule["resources"] == json!(["pods"])).map(|rule| &rule["verbs"]).collect();
    assert_eq!(json!(on_pods), json!([["get", "list", "watch"]]));
    let host = world.host().await;
    assert_eq!(run(&world, &host, "s", json!([dial(server.address)])).await, json!(["ping"]));
}
