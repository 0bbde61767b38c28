//! `pods/exec` and `pods/log`, through the real API server to a stand-in for the kubelet.

use oarlock::dev::control_plane::Process;

use super::*;

const NODE: Kind = kind("v1", "Node", "nodes");

/// With the pod `db` on its node, which has the containers `main` and `side`.
pub async fn kubelet(world: &World) -> Option<Process> {
    let program = in_checkout("target/test-modules/kubelet");
    if !World::can(program.exists(), "Go, with which `make test` builds the stand-in for the kubelet") {
        return None;
    }
    let folder = world.folder.path();
    let kubelet =
        Process::start(std::process::Command::new(program).current_dir(folder), &folder.join("kubelet.log")).unwrap();
    eventually!(kubelet.log().ends_with('\n'));
    let port: u16 = kubelet.log().trim().rsplit(':').next().unwrap().parse().unwrap();
    let addresses = json!([{"type": "InternalIP", "address": "127.0.0.1"}]);
    let status = json!({"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
    world.create(NODE, &world.namespace, json!({"status": status})).await;
    let containers = ["main", "side"].map(|name| json!({"name": name, "image": "none"}));
    pod(world, "db", loopback_address(), json!({"spec": {"nodeName": world.namespace, "containers": containers}}))
        .await;
    Some(kubelet)
}

fn shell(script: &str, mut more: Value) -> Value {
    (more["do"], more["name"], more["command"]) = ("pod".into(), "db".into(), json!(["sh", "-c", script]));
    more["container"] = "side".into();
    more
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_gets_its_input_and_returns_its_bounded_output_and_exit_code() {
    let world = World::new().await;
    let Some(_kubelet) = kubelet(&world).await else { return };
    world.puppet(json!({"uses": [uses(POD, "exec:create")]}));
    let host = world.host().await;
    let steps = json!([
        shell("cat; echo \"$CONTAINER & é?\" >&2; exit 3", json!({"text": "input"})),
        shell("cat", json!({"text": "x", "count": 3_000_000})),
        shell("echo deaf", json!({"text": "x", "count": 1000})),
        shell("head -c 9000000 /dev/zero", json!({})),
        shell("sleep 3", json!({"ms": 100})),
        {"do": "pod", "name": "db", "container": "main", "command": ["no-such-program"]},
        {"do": "pod", "name": "db", "command": ["true"]},
        {"do": "pod", "name": "absent", "command": ["true"]},
        {"do": "pod", "name": "db", "container": "main"},
        step("create", POD, "db", json!({"subresource": "exec", "body": {}})),
    ]);
    let results = run(&world, &host, "s", steps).await;
    assert_eq!(
        json!(items(&results)[..3]),
        json!([[3, "input", "side & é?\n"], [0, 3_000_000, ""], [0, "deaf\n", ""]])
    );
    let reasons = [
        "is over 8Mi",
        "no answer in time",
        "not found",
        "container name must be specified",
        "\"absent\" not found",
        "did not declare",
        "is no object",
    ];
    items(&results)[3..].iter().zip(reasons).for_each(|(result, reason)| assert_fails(result, reason));
    // The module tells its results before the reconcile ends.
    eventually!(host.reconciles().await > 0);
    let why = command(&world, &format!("why script/s -n {} --admin-address {}", world.namespace, host.admin)).await;
    assert!(why.contains(&format!("Pod {}/db exec", world.namespace)) && !why.contains("CONTAINER"), "{why}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_is_bounded_and_neither_stream_works_without_a_grant_in_the_hosts_namespace_or_in_a_diff() {
    let world = World::new().await;
    let Some(_kubelet) = kubelet(&world).await else { return };
    let (system, folder) = (world.system().namespace, world.folder.path());
    std::fs::write(folder.join(format!("{}_db_main", world.namespace)), "first\nlast\n").unwrap();
    std::fs::write(folder.join(format!("{}_db_side", world.namespace)), "line\n".repeat(2 << 20)).unwrap();
    let mut on_pods = rule(POD, "get create");
    (on_pods["resources"], on_pods["resourceNames"]) = (json!(["pods/exec", "pods/log"]), json!(["db"]));
    let (config, grants) =
        (json!({"uses": [uses(POD, "exec:create log:get")]}), json!([rule(SCRIPT, "get list watch"), on_pods]));
    world.plugin(
        "puppet",
        "puppet",
        json!({"config": config, "grants": grants, "namespaces": [world.namespace, system]}),
    );
    world.script("touch", json!([shell("touch ran", json!({}))])).await;
    let said = command(&world, "diff plugins/puppet.yaml").await;
    assert!(said.contains("it runs a command in the pod") && !folder.join("ran").exists(), "{said}");
    let roles: Vec<Value> =
        serde_saphyr::from_str_multiple(&command(&world, "rbac plugins/puppet.yaml").await).unwrap();
    let on_exec = items(&roles[0]["rules"]).iter().find(|rule| rule["resources"] == json!(["pods/exec"]));
    assert_eq!(on_exec.unwrap()["verbs"], json!(["get", "create"]));

    let host = world.host().await;
    let log = |container: &str| json!({"do": "pod", "name": "db", "container": container});
    let steps = json!([
        log("main"), {"do": "pod", "name": "db", "container": "side", "tail": true}, log("side"),
        {"do": "pod", "name": "other"}, shell("true", json!({"namespace": system})),
    ]);
    let results = run(&world, &host, "s", steps).await;
    assert_eq!([&results[0], &results[1]], ["first\nlast\n", "line\n"]);
    let reasons = ["is over 8Mi", "does not grant get pods/log", "in the host's own namespace"];
    items(&results)[2..].iter().zip(reasons).for_each(|(result, reason)| assert_fails(result, reason));
    assert!(folder.join("ran").exists());
}
