//! Go operators, from `oarlock init` on. `host/tests/scaffold` has made the two projects.

mod authoring;
mod behaviour;
mod handover;
mod refusals;
mod rollouts;
mod scaffold;
mod shipping;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use oarlock::dev::control_plane::Process;

use crate::harness::*;

const MEMCACHED: Kind = kind("cache.example.com/v1", "Memcached", "memcacheds");

fn generated(name: &str) -> PathBuf {
    in_checkout("target/go-projects").join(name)
}

/// The project of this name, with its module.
fn built(name: &str) -> PathBuf {
    in_checkout("target/go-modules").join(name)
}

fn succeed(folder: &Path, arguments: &[&str]) -> String {
    let (is_ok, said) = oarlock(folder, None, arguments);
    assert!(is_ok, "{said}");
    said
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

/// Also compiles the modules, so that the tests' hosts find them in the cache.
fn build_both() {
    _ = std::fs::remove_dir_all(built(""));
    copy(&generated(""), &built(""));
    for name in ["memcached", "older"] {
        succeed(&built(name), &["init"]);
        if name == "older" {
            let entry = built(name).join("cmd/oarlock/main.go");
            let additions = r#"oarlock.PerClass("Conformance_Tasks", oarlock.ClassRule{Annotation: "class"})
                oarlock.Forgo("task_quantiles", "tasks.seen")
                oarlock.KeepProtobuf()
                oarlock.Register("#;
            std::fs::write(&entry, std::fs::read_to_string(&entry).unwrap().replace("oarlock.Register(", additions))
                .unwrap();
        }
        succeed(&built(name), &["build"]);
        succeed(&built(name), &["inspect", &format!("{name}.wasm")]);
    }
}

/// A cluster of its own that has the scaffold's CRDs. None without Go.
async fn world() -> Option<World> {
    static BUILT: OnceLock<()> = OnceLock::new();
    if !World::can(generated("generated").exists(), "Go, with which `make test` generates projects") {
        return None;
    }
    tokio::task::spawn_blocking(|| BUILT.get_or_init(build_both)).await.unwrap();
    let world = World::alone().await;
    for plural in ["memcacheds", "tiers"] {
        world
            .install(&read(&built("memcached").join(format!("config/crd/bases/cache.example.com_{plural}.yaml"))))
            .await;
    }
    Some(world)
}

fn read(path: &Path) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// Adds a plugin with the spec that `init` wrote, and `more` merged into it. Returns that spec.
fn add(world: &World, name: &str, more: &Value) -> Value {
    let mut spec = read(&built(name).join(format!("{name}.yaml")))["spec"].take();
    json_patch::merge(&mut spec, more);
    world.write(&format!("{name}.wasm"), std::fs::read(built(name).join(format!("{name}.wasm"))).unwrap());
    world.configure(name, spec.clone());
    spec
}

/// Adds `older` for the namespace of `api`. Its default class is `red`.
fn add_older(world: &World, api: &Api) -> Value {
    let class = |name| json!({"name": name, "default": name == "red", "config": {"env": {"COLOUR": name}}});
    let config = json!({"args": ["--namespace", api.namespace]});
    add(
        world,
        "older",
        &json!({"namespaces": [api.namespace], "config": config, "classes": [class("red"), class("blue")]}),
    )
}

/// A project's native manager, with no webhooks. Its conformance operator works in the namespace of `api`.
fn native(world: &World, name: &str, api: &Api, arguments: &[&str]) -> Process {
    let mut command = Command::new(generated(name).join("bin/manager"));
    command.args(arguments).env("KUBECONFIG", world.plane().kubeconfig());
    command.envs([("ONLY_IN", &*api.namespace), ("ENABLE_WEBHOOKS", "false"), ("MEMCACHED_IMAGE", "memcached:1.6")]);
    Process::start(&mut command, &world.folder.path().join(format!("{}.log", fastrand::u32(..)))).unwrap()
}

async fn task(api: &Api, name: &str, task: &str, data: Value) {
    api.create(CONFIG_MAP, name, json!({"metadata": {"labels": {"task": task}}, "data": data})).await;
}

async fn result(api: &Api, name: &str) -> String {
    eventually!(api.get(CONFIG_MAP, name).await["data"]["result"].is_string());
    text(&api.get(CONFIG_MAP, name).await["data"]["result"]).into()
}

async fn command(world: &World, line: &str) -> String {
    world.oarlock_in(world.plugins(), line).await
}
