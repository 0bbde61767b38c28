//! How the configurations and certificates follow plugins and replicas.

use rustix::process::Signal;

use super::*;

async fn entry_names(world: &World) -> Vec<String> {
    let configuration = world.get(VALIDATING, &configuration_name(world)).await;
    items(&configuration["webhooks"]).iter().map(|entry| text(&entry["name"]).to_owned()).collect()
}

async fn bundle(world: &World) -> Value {
    world.get(VALIDATING, &configuration_name(world)).await["webhooks"][0]["clientConfig"]["caBundle"].take()
}

/// A replica behind `balancer`.
fn behind<'a>(world: &'a World, balancer: &KubeProxy) -> Launch<'a> {
    world
        .launch()
        .with(&format!("--webhook-address 127.0.0.1:0 --webhook-url https://{} --webhook-drain 2s", balancer.address))
}

/// Sends requests without a pause until `work` is done. Returns the warnings that they got, without repeats.
async fn under_load(world: &World, work: impl Future<Output = ()>) -> Vec<Vec<String>> {
    let mut seen = Vec::new();
    let load = async {
        loop {
            seen.extend(futures::future::join_all([(); 3].map(|()| warnings(world))).await);
            seen.dedup();
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = work => {}
        () = load => {}
    }
    seen.sort();
    seen.dedup();
    seen
}

#[tokio::test]
async fn a_removed_plugin_leaves_no_entry_even_if_the_host_was_down_and_its_removal_fails_no_request() {
    let world = World::new().await;
    for name in ["a", "b", "c"] {
        world.plugin(name, "puppet", strict(CONFIG_MAP, &json!([])));
    }
    let mut host = world.launch().serving().leading().await;
    assert_eq!(entry_names(&world).await, ["a", "b", "c"].map(|name| format!("configmaps.v1.{name}.oarlock.dev")));
    let removal = async {
        world.remove("a");
        becomes!(entry_names(&world).await.len(), 2);
    };
    under_load(&world, removal).await;

    host.stop().await;
    assert!(
        try_out(&world, CONFIG_MAP, json!({}))
            .await
            .is_err_and(|error| error.message.contains("failed calling webhook"))
    );
    world.remove("b");
    // A manifest that can't be read is no removal, and must not open the gate.
    world.write("c.yaml", "not: [a manifest");
    let _host = world.launch().serving().ready().await;
    stays_a_while!(entry_names(&world).await, ["configmaps.v1.c.oarlock.dev"]);
    world.remove("c");
    stays_a_while!(world.has(VALIDATING, &configuration_name(&world)).await, false);
    assert!(!world.has(MUTATING, &configuration_name(&world)).await);
}

#[tokio::test]
async fn an_edited_or_deleted_configuration_is_put_right_and_a_right_one_is_never_written() {
    let world = World::new().await;
    let mut spec =
        intercepting(CONFIG_MAP, &json!([{"type": "validating", "selector": "a in (b,c),!d"}, {"type": "mutating"}]));
    spec["webhooks"][0]["failurePolicy"] = "Fail".into();
    world.plugin("puppet", "puppet", spec);
    let (_host, name) = (world.launch().serving().leading().await, configuration_name(&world));
    let writes = || world.writes().iter().filter(|write| write.contains("webhookconfigurations")).count();
    stays_a_while!(writes(), 2);

    let right = world.get(VALIDATING, &name).await["webhooks"].take();
    let mut edited = right.clone();
    (edited[0]["failurePolicy"], edited[0]["clientConfig"]["caBundle"]) = ("Ignore".into(), Value::Null);
    world.patch(VALIDATING, &name, json!({"webhooks": edited})).await;
    becomes!(world.get(VALIDATING, &name).await["webhooks"].take(), right);
    world.delete(VALIDATING, &name).await;
    becomes!(world.get(VALIDATING, &name).await["webhooks"].take(), right);
    assert_eq!(world.get(VALIDATING, &name).await["metadata"]["ownerReferences"][0]["name"], world.system().namespace);
}

#[tokio::test]
async fn webhooks_are_served_while_no_lease_can_be_had() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", strict(CONFIG_MAP, &warn("seen")));
    let proxy = world.proxy().await;
    let _refusal = proxy.rule(Requests::All("/leases"), Fault::Status(403));
    let host = world.launch().serving().through(&proxy).ready().await;
    assert_eq!((warnings(&world).await, host.leads().await), (vec!["seen".to_owned()], Vec::new()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_webhook_is_registered_only_when_every_ready_replica_has_it() {
    let world = World::new().await;
    let (balancer, late_folder) = (KubeProxy::start("127.0.0.1:0"), world.folder.path().join("late"));
    std::fs::create_dir(&late_folder).unwrap();
    let (early, late) =
        (behind(&world, &balancer).ready().await, behind(&world, &balancer).on(late_folder.clone()).ready().await);
    balancer.add(&early);
    balancer.add(&late);
    let announced = async || {
        world.system().get(LEASE, "oarlock-webhooks").await.to_string().matches(r#"\"state\":\"ready\""#).count()
    };
    becomes!((balancer.ready_pods(), announced().await), (2, 2));

    let arrival = async {
        world.plugin("puppet", "puppet", strict(CONFIG_MAP, &warn("seen")));
        eventually!(
            text(&early.plugin("puppet").await["webhooks"]["problem"])
                .contains("not registered yet, because the replica")
        );
        assert!(!world.has(VALIDATING, &configuration_name(&world)).await);
        for file in ["puppet.wasm", "puppet.yaml"] {
            std::fs::copy(world.plugins().join(file), late_folder.join(file)).unwrap();
        }
        eventually!(is_registered(&early, "puppet").await && is_registered(&late, "puppet").await);
    };
    under_load(&world, arrival).await;
    assert_eq!(warnings(&world).await, ["seen"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_cant_answer_is_not_ready_and_one_that_has_died_holds_nothing_up() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", strict(CONFIG_MAP, &warn("old")));
    let (balancer, broken_folder) = (KubeProxy::start("127.0.0.1:0"), world.folder.path().join("broken"));
    std::fs::create_dir(&broken_folder).unwrap();
    std::fs::copy(world.plugins().join("puppet.yaml"), broken_folder.join("puppet.yaml")).unwrap();
    let (good, mut doomed) =
        (behind(&world, &balancer).brisk().leading().await, behind(&world, &balancer).brisk().ready().await);
    let broken = behind(&world, &balancer).on(broken_folder).started().await;
    eventually!(broken.ask("/readyz").await.1.contains("but can't answer them here"));

    doomed.signal(Signal::KILL);
    balancer.add(&good);
    balancer.add(&broken);
    world.configure("puppet", strict(SECRET, &warn("new")));
    becomes!(entry_names(&world).await, ["secrets.v1.puppet.oarlock.dev"]);
    eventually!(try_out(&world, SECRET, json!({})).await.is_ok_and(|warnings| warnings == ["new"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopping_replica_releases_its_lease_at_once_and_answers_until_its_connections_have_drained() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", strict(CONFIG_MAP, &warn("seen")));
    let balancer = KubeProxy::start("127.0.0.1:0");
    let (mut old, new) = (behind(&world, &balancer).leading().await, behind(&world, &balancer).ready().await);
    balancer.add(&old);
    becomes!(balancer.ready_pods(), 1);
    let stop = async {
        eventually!(old.metric("webhook_requests_total", "").await > 10);
        balancer.add(&new);
        becomes!(balancer.ready_pods(), 2);
        old.signal(Signal::TERM);
        eventually!(!old.said("released the Lease").is_empty());
        assert_eq!(old.ask("/readyz").await, (503, "the host is stopping\n".into()));
        eventually!(old.process.exit_status().is_some());
        eventually!(new.metric("webhook_requests_total", "").await > 10 && new.leads().await.len() == 1);
    };
    assert_eq!(under_load(&world, stop).await, [["seen"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_authority_is_replaced_before_it_expires_and_no_request_fails() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", strict(CONFIG_MAP, &warn("seen")));
    let host = world.launch().serving().with("--webhook-certificate-lifetime 45s").leading().await;
    let first = bundle(&world).await;
    let rotation = async {
        eventually!(!host.said("a certificate of the new authority").is_empty());
        // The old authority is dropped, so the bundle has one certificate again.
        eventually!(text(&bundle(&world).await).len() < text(&first).len() * 3 / 2);
    };
    assert_eq!(under_load(&world, rotation).await, [["seen"]]);
    assert_ne!(bundle(&world).await, first);
}

#[tokio::test]
async fn a_swap_to_a_version_that_reads_less_fails_no_request_and_a_refused_one_ends_the_reads() {
    let world = World::new().await;
    world.set("known", "1").await;
    let mut reading = strict(CONFIG_MAP, &json!([step("get", CONFIG_MAP, "known", json!({}))]));
    reading["config"]["uses"] = json!([uses(CONFIG_MAP, "read")]);
    world.plugin("puppet", "puppet", reading.clone());
    let host = world.launch().serving().leading().await;
    let read = [r#"{"v":"1"}"#];
    assert_eq!(warnings(&world).await, read);
    let swap = async {
        let mut blind = strict(CONFIG_MAP, &warn("blind"));
        blind["grants"] = json!([]);
        world.configure("puppet", blind);
        becomes!(warnings(&world).await, ["blind"]);
    };
    let seen = under_load(&world, swap).await;
    assert!(seen.iter().all(|warnings| *warnings == read || *warnings == ["blind"]), "{seen:?}");

    world.plugin("puppet", "puppet", reading.clone());
    becomes!(warnings(&world).await, read);
    reading["grants"] = json!([]);
    world.configure("puppet", reading);
    eventually!(host.error("puppet").await.contains("does not grant"));
    eventually!(warnings(&world).await[0].contains("grant"));
    let mut mistyped = strict(CONFIG_MAP, &warn("unseen"));
    mistyped["webhooks"][0]["resource"] = "configmap".into();
    world.configure("puppet", mistyped);
    eventually!(text(&host.plugin("puppet").await["webhooks"]["problem"]).contains("for configmaps is off"));
}

#[tokio::test]
async fn the_namespaces_that_aks_exempts_stay_exempt() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", validating(CONFIG_MAP));
    let _host = world.launch().serving().leading().await;
    let name = configuration_name(&world);
    let mut webhooks = world.get(VALIDATING, &name).await["webhooks"].take();
    let exemption = json!({"key": "control-plane", "operator": "NotIn", "values": ["true"]});
    webhooks[0]["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap().push(exemption);
    let mut edited = webhooks.clone();
    edited[0]["clientConfig"]["caBundle"] = "".into();
    world.patch(VALIDATING, &name, json!({"webhooks": edited})).await;
    becomes!(world.get(VALIDATING, &name).await["webhooks"].take(), webhooks);
}
