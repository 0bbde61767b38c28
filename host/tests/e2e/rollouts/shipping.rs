//! `add --cluster`, `rbac` and `undo`, on a running plugin.

use super::*;
use crate::shipping::add::installed;
use crate::shipping::world_with_plugins;

const WAIT: &str = "kubectl wait --for=condition=Ready plugin/puppet --timeout=3m";

/// Writes the manifest from which `add` starts, with a config that makes these children and reads this kind.
fn describe(shell: &Shell, tag: &str, children: &[&str], read: Kind, rollout: &Value) {
    let reads = [step("get", read, "any", json!({"live": true}))];
    let steps: Value =
        reads.into_iter().chain(children.iter().map(|it| put("child", &format!("$name-{it}"), tag))).collect();
    let config = json!({"tag": tag, "uses": [uses(CONFIG_MAP, "children"), uses(read, "read")], "apply": steps});
    let spec = json!({"module": {"path": "puppet.wasm"}, "config": config, "rollout": rollout});
    let manifest =
        json!({"apiVersion": "oarlock.dev/v1alpha1", "kind": "Plugin", "metadata": {"name": "puppet"}, "spec": spec});
    shell.write("puppet.yaml", manifest.to_string());
}

async fn may_read(world: &World, kind: Kind) -> bool {
    world.get(CLUSTER_ROLE, "oarlock-plugin-puppet").await["rules"].to_string().contains(kind.plural)
}

#[tokio::test]
async fn add_asks_before_it_deletes_keeps_the_old_rights_until_the_end_and_can_be_undone() {
    let Some((world, shell, host)) = installed().await else { return };
    let add = format!("oarlock add puppet.wasm --cluster --plugins . --namespace {}", world.system().namespace);
    let generation = async || world.get(PLUGIN, "puppet").await["metadata"]["generation"].take();
    create_scripts(&world, 4, &[]).await;
    shell.write("puppet.wasm", module("puppet"));
    describe(&shell, "first", &["a", "b"], SECRET, &json!({}));
    assert!(!shell.run(&format!("{add}; {WAIT}")).await.contains("dry run"));
    becomes!(world.get(PLUGIN, "puppet").await["status"]["lastGood"]["generation"].take(), 1);
    settles!(world, world.names(CONFIG_MAP).await.len(), 8);
    assert!(shell.fail("oarlock rollout undo puppet").await.contains("has had no good version before this one"));

    shell.write("puppet.wasm", respun(module("puppet"), 1));
    describe(&shell, "second", &["a"], SERVICE, &json!({"steps": [{"percent": 50, "pause": "manual"}]}));
    let refusal = shell.fail(&add).await;
    assert!(
        refusal.contains("4 keys: 0 to create, 4 to change, 4 to delete") && refusal.contains("add --yes"),
        "{refusal}"
    );
    if World::can(which::which("script").is_ok(), "script, from util-linux") {
        let asked = shell.fail(&format!("echo n | script --quiet --return --command '{add}' /dev/null")).await;
        assert!(
            asked.contains("would delete 4 objects; ship it? [y/N]") && asked.contains("nothing was changed"),
            "{asked}"
        );
        assert_eq!(generation().await, 1);
        shell.run(&format!("echo y | script --quiet --return --command '{add}' /dev/null")).await;
        assert_eq!(generation().await, 2);
    }
    assert!(shell.run(&format!("{add} --yes")).await.contains("the host keeps the old version's RBAC"));
    let waiting = (0..4).map(|number| format!("s{number}")).find(|name| last_tag(&host, name) == "first").unwrap();
    let runs = host.runs(&waiting).len();
    world.touch(SCRIPT, &waiting).await;
    becomes!((host.runs(&waiting).len(), host.last(&waiting)[0].take()), (runs + 1, Value::Null));

    shell.run(&format!("oarlock rollout promote puppet; {WAIT}; {add}")).await;
    settles!(world, (world.names(CONFIG_MAP).await.len(), may_read(&world, SECRET).await), (4, false));

    shell.run(&format!("oarlock rollout undo puppet; {WAIT}")).await;
    assert_eq!(world.get(PLUGIN, "puppet").await["status"]["digest"], digest(&module("puppet")));
    assert_eq!((world.names(CONFIG_MAP).await.len(), world.value("s0-a").await), (8, json!("first")));
    assert_eq!((may_read(&world, SECRET).await, may_read(&world, SERVICE).await), (true, false));
}

#[tokio::test]
async fn rbac_for_two_manifests_of_one_plugin_has_the_rules_of_both() {
    let world = World::new().await;
    for (file, kind) in [("old", SECRET), ("new", SERVICE)] {
        world.write(file, world.manifest("puppet", &json!({"grants": [rule(kind, "get")]})));
    }
    let printed = world.oarlock_in(world.plugins(), "rbac old new").await;
    assert_eq!(
        ["kind: Role\n", "secrets", "services"].map(|word| printed.matches(word).count()),
        [2, 1, 1],
        "{printed}"
    );
}

#[tokio::test]
async fn undo_brings_back_the_bytes_that_a_moved_tag_had() {
    let world = world_with_plugins().await;
    let Some(shell) = Shell::new(&world, &["kubectl", "docker-registry"]) else { return };
    let registry = Registry::start(&world, false).await;
    let tag = format!("{}/puppet:latest", registry.address);
    create_scripts(&world, 2, &[]).await;
    let _host = world.launch().on_resources().cold().ready().await;
    for (number, name) in [(1, "first"), (2, "second")] {
        shell.write("puppet.wasm", respun(module("puppet"), number));
        shell.run(&format!("oarlock push puppet.wasm {tag}")).await;
        let spec =
            json!({"spec": {"module": {"oci": {"ref": tag}}, "config": {"tag": name}, "grants": [rule(SCRIPT, "*")]}});
        if world.try_create(PLUGIN, "puppet", spec.clone()).await.is_err() {
            world.patch(PLUGIN, "puppet", spec).await;
        }
        becomes!(world.get(PLUGIN, "puppet").await["status"]["lastGood"]["generation"].take(), number);
    }
    shell.run(&format!("oarlock rollout undo puppet; {WAIT}")).await;
    assert_eq!(world.get(PLUGIN, "puppet").await["status"]["digest"], digest(&respun(module("puppet"), 1)));
}

#[tokio::test]
async fn undo_in_a_folder_restores_the_files_and_skips_the_pauses() {
    let world = World::new().await;
    let host = running(&world, 4, good("first")).await;
    let undo = async || rollout(&world, "undo --plugins plugins").await;
    let runs = async |tag: &str, module: &[u8]| {
        settles!(world, (0..4).all(|number| last_tag(&host, &format!("s{number}")) == tag), true);
        let plugin = host.plugin("puppet").await;
        assert_eq!(
            [&plugin["digest"], &plugin["error"], &plugin["rollout"]],
            [&digest(module), &Value::Null, &Value::Null]
        );
    };
    assert!(undo().await.contains("has had no version before this one"));
    let (first, second) = (module("puppet"), respun(module("puppet"), 2));
    // The manifest goes first: if the host sees it alone, the pause keeps that version from becoming a good one.
    world.configure("puppet", pausing_at(with(good("second"), "limits", json!({"workers": 2})), 50));
    world.write("puppet.wasm", &second);
    world.idle().await;
    eventually!(is_paused(&host).await);
    rollout(&world, "promote").await;
    runs("second", &second).await;

    world.write("puppet.wasm", b"broken");
    eventually!(!host.error("puppet").await.is_empty());
    undo().await;
    becomes!(host.error("puppet").await, "");
    runs("second", &second).await;
    undo().await;
    runs("first", &first).await;
    for undone in [&second[..], b"broken"] {
        let copy = format!("puppet.wasm.{}.undone", &text(&digest(undone))[7..19]);
        assert_eq!(std::fs::read(world.plugins().join(copy)).unwrap(), undone);
    }
}
