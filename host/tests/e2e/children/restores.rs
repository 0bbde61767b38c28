//! Objects that come back from a backup, with new uids and no owner references.

use std::time::Duration;

use super::*;

struct Backup {
    script: Value,
    near: Vec<Value>,
    far: Value,
}

/// Runs a plugin until a Script has its children, saves them all, and takes them away while no host runs.
async fn lose_everything(world: &World, far: &Api) -> Backup {
    let config = json!({"uses": [uses(CONFIG_MAP, "children")]});
    world.plugin("puppet", "puppet", json!({"config": config, "namespaces": [world.namespace, far.namespace]}));
    let mut host = world.host().await;
    world.script("s", json!([child("applied"), child("kept"), child("later"), child_in(far, "far")])).await;
    host.first("s").await;
    host.stop().await;
    // The module asks for `later` only once something else is back, and only keeps `kept`.
    let steps = json!([child("applied"), step("keep", CONFIG_MAP, "kept", json!({})), child_in(far, "far")]);
    let script = world.patch(SCRIPT, "s", json!({"spec": {"apply": steps}})).await;
    let backup = Backup { script, near: world.list(CONFIG_MAP).await, far: far.get(CONFIG_MAP, "far").await };
    for name in ["applied", "kept", "later"] {
        world.delete(CONFIG_MAP, name).await;
    }
    far.delete(CONFIG_MAP, "far").await;
    world.delete(SCRIPT, "s").await;
    // The server's times are in whole seconds, and a real backup is older than that.
    tokio::time::sleep(Duration::from_millis(2100)).await;
    backup
}

impl Backup {
    async fn restore_children(&self, world: &World, far: &Api, managed_fields: bool) {
        for child in &self.near {
            world.restore(CONFIG_MAP, child, managed_fields).await;
        }
        far.restore(CONFIG_MAP, &self.far, managed_fields).await;
    }
}

async fn assert_looked_after(world: &World, far: &Api, host: &Host, before: Vec<Value>) {
    let uid = world.get(SCRIPT, "s").await["metadata"]["uid"].take();
    for name in ["applied", "kept", "later"] {
        becomes!(owner(world, CONFIG_MAP, name).await, uid);
    }
    for (api, name) in [(&**world, "applied"), (far, "far")] {
        api.set(name, "spoiled").await;
        becomes!(api.value(name).await, "x");
    }
    settles!(world, [uids(world, CONFIG_MAP).await, uids(far, CONFIG_MAP).await].concat(), before);
    assert_eq!((deletions(world), host.complaints()), (vec![], vec![]));
    assert!(!host.phases("s").contains(&"letGo".to_owned()));

    rescript(world, host, "s", json!([child("applied")])).await;
    becomes!((world.names(CONFIG_MAP).await, far.names(CONFIG_MAP).await), (vec!["applied".into()], vec![]));
}

async fn children_come_first(managed_fields: bool) {
    let world = World::new().await;
    let far = world.another("far").await;
    let backup = lose_everything(&world, &far).await;
    let mut host = world.host().await;
    backup.restore_children(&world, &far, managed_fields).await;
    let before = [uids(&world, CONFIG_MAP).await, uids(&far, CONFIG_MAP).await].concat();
    settles!(world, (host.runs("s").len(), deletions(&world)), (0, vec![]));
    host.stop().await;
    let host = world.host().await;
    settles!(world, (host.runs("s").len(), deletions(&world)), (0, vec![]));
    world.restore(SCRIPT, &backup.script, managed_fields).await;
    assert_looked_after(&world, &far, &host, before).await;
}

#[tokio::test]
async fn restored_children_wait_for_their_primary() {
    children_come_first(false).await;
}

#[tokio::test]
async fn restored_children_wait_for_their_primary_also_with_their_managed_fields() {
    children_come_first(true).await;
}

#[tokio::test]
async fn what_was_restored_while_no_host_ran_is_looked_after() {
    let world = World::new().await;
    let far = world.another("far").await;
    let backup = lose_everything(&world, &far).await;
    world.restore(SCRIPT, &backup.script, true).await;
    backup.restore_children(&world, &far, true).await;
    let before = [uids(&world, CONFIG_MAP).await, uids(&far, CONFIG_MAP).await].concat();
    assert_looked_after(&world, &far, &world.host().await, before).await;
}

#[tokio::test]
async fn a_child_that_is_restored_after_its_primary_has_run_is_linked_to_it() {
    let world = World::new().await;
    let far = world.another("far").await;
    let backup = lose_everything(&world, &far).await;
    let host = world.host().await;
    world.restore(SCRIPT, &backup.script, false).await;
    host.first("s").await;
    for child in &backup.near[1..] {
        world.restore(CONFIG_MAP, child, false).await;
    }
    let before = [uids(&world, CONFIG_MAP).await, uids(&far, CONFIG_MAP).await].concat();
    assert_looked_after(&world, &far, &host, before).await;
}

#[tokio::test]
async fn a_restored_route_closes_when_its_ingress_gets_a_password() {
    let Some(world) = World::with_gateway_api().await else { return };
    let classes = json!([{"name": "nginx", "config": {"gateway": {"className": "any", "namespace": "gateways"}}}]);
    world.deployed("ingress-to-gateway", json!({"classes": classes}));
    let mut host = world.host().await;
    let mut saved = world.ingress("shop", Some("nginx")).await;
    becomes!(world.list(HTTP_ROUTE).await.len(), 1);
    host.stop().await;
    let route = world.list(HTTP_ROUTE).await.remove(0);
    assert!(route.to_string().contains(r#""name":"web""#));
    world.delete(HTTP_ROUTE, text(&route["metadata"]["name"])).await;
    world.delete(INGRESS, "shop").await;

    world.restore(HTTP_ROUTE, &route, false).await;
    saved["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/auth-type": "basic"});
    world.restore(INGRESS, &saved, false).await;
    let _host = world.host().await;
    eventually!(!json!(world.list(HTTP_ROUTE).await).to_string().contains(r#""name":"web""#));
}

#[tokio::test]
async fn an_orphaning_delete_frees_children_near_and_far_for_good() {
    let world = World::new().await;
    if !has_collector(&world) {
        return;
    }
    let far = world.another("far").await;
    let config = json!({"uses": [uses(CONFIG_MAP, "children")]});
    world.plugin("puppet", "puppet", json!({"config": config, "namespaces": [world.namespace, far.namespace]}));
    let mut host = world.host().await;
    world.script("watched", json!([child("near"), child_in(&far, "far")])).await;
    world.script("unwatched", json!([child("unseen"), child_in(&far, "far-unseen")])).await;
    becomes!(world.writes().len(), 4);
    let is_free = async |api: &Api, name| api.get(CONFIG_MAP, name).await["metadata"]["annotations"].is_null();

    world.delete_with(SCRIPT, "watched", "Orphan").await;
    eventually!(is_free(&world, "near").await && is_free(&far, "far").await);
    host.stop().await;
    world.delete_with(SCRIPT, "unwatched", "Orphan").await;
    eventually!(!world.has(SCRIPT, "unwatched").await);
    let host = world.host().await;
    eventually!(is_free(&world, "unseen").await && is_free(&far, "far-unseen").await);
    world.script("unwatched", json!([attempt(child("unseen")), child("other")])).await;
    assert_eq!(host.first("unwatched").await[0]["error"], "NotOwned");
    settles!(world, (world.names(CONFIG_MAP).await.len(), far.names(CONFIG_MAP).await.len()), (3, 2));
    assert_eq!((owner(&world, CONFIG_MAP, "unseen").await, deletions(&world)), (Value::Null, vec![]));
}

/// How many labels and owner references the host's Leases have for these primaries.
async fn recorded(world: &World, uids: &[Value]) -> usize {
    let request = oarlock_core::write::Request::get("/apis/coordination.k8s.io/v1/leases".into());
    let leases = world.send(request).await.unwrap();
    let count = |lease: &Value| {
        let (labels, owners) = (&lease["metadata"]["labels"], items(&lease["metadata"]["ownerReferences"]));
        uids.iter().filter(|uid| labels[format!("primary.oarlock.dev/{}", text(uid))].is_string()).count()
            + owners.iter().filter(|owner| uids.contains(&owner["uid"])).count()
    };
    items(&leases["items"]).iter().map(count).sum()
}

async fn far_children_go_or_stay_as_a_delete_that_no_host_saw_asked(finalizer: bool) {
    let world = World::new().await;
    if !has_collector(&world) {
        return;
    }
    let far = world.another("far").await;
    let config = json!({"uses": [uses(CONFIG_MAP, "children")], "finalizer": finalizer});
    world.plugin("puppet", "puppet", json!({"config": config, "namespaces": [world.namespace, far.namespace]}));
    let mut host = world.host().await;
    let deletes = [("a", "Orphan"), ("b", "Orphan"), ("c", "Background"), ("d", "Foreground")];
    for (name, _) in deletes {
        world.script(name, json!([child_in(&far, name)])).await;
    }
    let primaries = uids(&world, SCRIPT).await;
    becomes!(recorded(&world, &primaries).await, 8);
    host.stop().await;

    for (name, propagation) in deletes {
        world.delete_with(SCRIPT, name, propagation).await;
    }
    let has_only_ours = |script: &Value| items(&script["metadata"]["finalizers"]).len() == 1 && finalizer;
    eventually!(world.list(SCRIPT).await.iter().all(has_only_ours));
    if !finalizer {
        world.script("b", json!([child("new")])).await;
    }
    let _host = world.host().await;
    becomes!(recorded(&world, &primaries).await, 0);
    settles!(world, far.names(CONFIG_MAP).await, ["a", "b"]);
    assert!(far.list(CONFIG_MAP).await.iter().all(|child| child["metadata"]["annotations"].is_null()));
    assert_eq!(world.names(SCRIPT).await.len(), usize::from(!finalizer));
}

#[tokio::test]
async fn far_children_outlive_an_orphaning_delete_that_no_host_saw_and_no_other() {
    far_children_go_or_stay_as_a_delete_that_no_host_saw_asked(false).await;
}

#[tokio::test]
async fn far_children_outlive_an_orphaning_delete_that_waited_for_the_finalizer() {
    far_children_go_or_stay_as_a_delete_that_no_host_saw_asked(true).await;
}
