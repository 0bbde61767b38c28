//! This host on a cluster that the first release left behind, with that release's modules.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;

use oarlock_core::write::Request;

use crate::harness::*;

const RELEASE: &str = "4ec570b";
const SYSTEM: &str = "oarlock-system";
const SERVICE_ACCOUNT: Kind = kind("v1", "ServiceAccount", "serviceaccounts");
/// The release's plugins, and how many primaries each has at least.
const PRIMARIES: [(&str, u64); 5] =
    [("ingress-routes", 4), ("ingress-to-gateway", 4), ("puppet", 4), ("reloader", 1), ("replicator", 1)];

/// A control plane of the test's own, restored from the release's snapshot of etcd. No host runs on it yet.
/// None, after a word about it, if the snapshot or a program to restore it is missing.
pub async fn released_world() -> Option<World> {
    let packed = World::outside_data("../released")?.join(RELEASE).join("etcd.db.gz");
    let mut world = World::alone().await;
    // From etcd 3.6 on, only etcdutl restores.
    let tools = ["etcdutl", "etcdctl"].map(|name| world.plane().programs.etcd.with_file_name(name));
    let tool = tools.iter().find(|tool| tool.is_file());
    World::can(tool.is_some(), "etcdutl or etcdctl beside etcd");
    let snapshot = world.folder.path().join("etcd.db");
    let mut unpacked = flate2::read::GzDecoder::new(File::open(packed).unwrap());
    std::io::copy(&mut unpacked, &mut File::create(&snapshot).unwrap()).unwrap();

    let plane = world.own_plane.as_mut().unwrap();
    plane.stop_servers();
    std::fs::remove_dir_all(plane.etcd_data()).unwrap();
    let mut restore = Command::new(tool?);
    restore.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(plane.etcd_data());
    let output = restore.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    plane.start_servers().await.unwrap();
    plane.restart_collector().unwrap();
    world.create(NAMESPACE, &world.namespace, json!({})).await;
    Some(world)
}

/// Starts this host in the release's place, and waits until it leads every unit and has run every key.
pub async fn upgraded_host(world: &World) -> Host {
    let earlier: Vec<Value> = world.list(PLUGIN).await.iter().flat_map(leaders).collect();
    let launch = world.launch();
    let mut command = Command::new(env!("CARGO_BIN_EXE_oarlock"));
    command.args(["run", "--log-json", "--admin-address", "127.0.0.1:0", "--namespace", SYSTEM]);
    command.env("KUBECONFIG", launch.kubeconfig());
    let log = launch.file("log");
    let host = Host::start(&mut command, &log, log.file_stem().unwrap().to_str().unwrap().into()).await;
    world.add_host(&host);

    // The snapshot's statuses say Ready too, but name the release's host.
    let is_taken_over = |plugin: &Value| {
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        items(&plugin["status"]["conditions"]).iter().any(is_ready)
            && leaders(plugin).iter().all(|leader| leader.is_string() && !earlier.contains(leader))
    };
    for (name, primaries) in PRIMARIES {
        eventually!(is_taken_over(&world.get(PLUGIN, name).await));
        eventually!(host.metric("reconcile_total", &format!("plugin=\"{name}\"")).await >= primaries);
    }
    eventually!(host.units().await.iter().all(|unit| unit["state"] == "leading"));
    world.idle().await;
    host
}

fn leaders(plugin: &Value) -> Vec<Value> {
    items(&plugin["status"]["units"]).iter().map(|unit| unit["leader"].clone()).collect()
}

/// Every object but Events, by `RESOURCE/NAMESPACE/NAME`, less what a running host or API server keeps rewriting.
async fn all_objects(api: &Api) -> BTreeMap<String, Value> {
    let get = async |path: String| {
        let mut patience = Patience::new();
        loop {
            match api.send(Request::get(path.clone())).await {
                // The first list of a custom resource is turned away while its watch cache fills.
                Err(error) if error.code == 429 => patience.wait(&path, &error).await,
                reply => break reply.unwrap(),
            }
        }
    };
    let groups = get("/apis".into()).await;
    let root = |group: &Value| format!("/apis/{}", text(&group["preferredVersion"]["groupVersion"]));
    let mut objects = BTreeMap::new();
    for root in items(&groups["groups"]).iter().map(root).chain(["/api/v1".into()]) {
        for resource in items(&get(root.clone()).await["resources"]) {
            let plural = text(&resource["name"]);
            // A resource that can't be watched is computed, not stored.
            if plural == "events" || !items(&resource["verbs"]).contains(&json!("watch")) {
                continue;
            }
            for object in items(&get(format!("{root}/{plural}")).await["items"]) {
                let metadata = &object["metadata"];
                let lasting = match plural {
                    "leases" if metadata["namespace"] == "kube-system" => continue,
                    "leases" if text(&metadata["name"]).starts_with("owners-") => continue,
                    "leases" if metadata["labels"]["oarlock.dev/replica"].is_string() => continue,
                    "leases" => metadata["uid"].clone(),
                    "plugins" => json!([metadata["uid"], metadata["labels"], metadata["annotations"], object["spec"]]),
                    _ => object.clone(),
                };
                let id = format!("{plural}/{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
                objects.insert(id, lasting);
            }
        }
    }
    objects
}

/// The objects that came, changed or went.
fn changes(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) -> Vec<String> {
    let came = after.keys().filter(|id| !before.contains_key(*id)).map(|id| format!("{id} came"));
    let others = before.iter().filter_map(|(id, old)| match after.get(id) {
        None => Some(format!("{id} went")),
        Some(new) => (new != old).then(|| format!("{id} changed")),
    });
    came.chain(others).collect()
}

/// Whether an entry of the audit log is a write that any start of a host makes.
fn is_routine(entry: &Value) -> bool {
    let object = &entry["objectRef"];
    entry["verb"] != "delete"
        && matches!(
            (text(&object["resource"]), text(&object["subresource"])),
            ("leases" | "events", "") | ("plugins", "status")
        )
}

#[tokio::test]
async fn an_upgrade_from_the_first_release_deletes_and_rewrites_nothing_and_looks_after_its_children() {
    let Some(world) = released_world().await else { return };
    let (default, team) = (world.within("default"), world.within("team-1"));
    let before = all_objects(&world).await;
    let host = upgraded_host(&world).await;
    let (routine, others): (Vec<_>, Vec<_>) = world.audit().into_iter().partition(is_routine);
    assert!(!routine.is_empty(), "the audit log does not show this host");
    assert_eq!(others, [Value::Null; 0]);
    assert_eq!(changes(&before, &all_objects(&world).await), [""; 0]);
    assert_eq!(host.complaints(), [Value::Null; 0]);

    let route = default.names(HTTP_ROUTE).await.remove(0);
    let edits = [
        (&default, CONFIG_MAP, "routed-0-routes", "data", json!({"routes": "edited"})),
        (&default, HTTP_ROUTE, &route, "spec", json!({"hostnames": ["edited.example.com"]})),
        (&team, CONFIG_MAP, "held-0", "data", json!({"v": "edited"})),
        (&team, SECRET, "db", "data", json!({"k": "ZWRpdGVk"})),
    ];
    for (api, kind, name, field, edit) in edits {
        let kept = |object: Value| [object["metadata"]["uid"].clone(), object[field].clone()];
        let original = kept(api.get(kind, name).await);
        assert_ne!(kept(api.patch(kind, name, json!({field: edit})).await), original);
        becomes!(kept(api.get(kind, name).await), original);
    }

    // One primary has an owned child, one a finalizer and a child in another namespace, and one only such children.
    let repaired = all_objects(&world).await;
    default.delete(INGRESS, "routed-1").await;
    default.delete(SERVICE_ACCOUNT, "held-1").await;
    default.delete(SECRET, "db").await;
    let went = [
        "configmaps/default/routed-1-routes went",
        "configmaps/team-1/held-1 went",
        "ingresses/default/routed-1 went",
        "secrets/default/db went",
        "secrets/team-1/db went",
        "secrets/team-2/db went",
        "serviceaccounts/default/held-1 went",
    ];
    settles!(world, changes(&repaired, &all_objects(&world).await), went);
}
