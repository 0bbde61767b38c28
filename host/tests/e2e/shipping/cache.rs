//! Modules and compiled code that outlast a host.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

use super::*;

/// No module compiles in this time.
const NO_COMPILER: &str = "--compile-timeout 1ms";

/// A registry, and the tag that `ingress-routes` has there.
pub async fn published(world: &World) -> Option<(Registry, String)> {
    let shell = Shell::new(world, &["docker-registry"])?;
    let registry = Registry::start(world, false).await;
    let tag = format!("{}/routes:latest", registry.address);
    shell.run(&format!("oarlock push $CHECKOUT/target/plugins/ingress-routes.wasm {tag}")).await;
    Some((registry, tag))
}

/// A plugin that has the class of its own name.
#[allow(clippy::needless_pass_by_value)]
pub fn configure(world: &World, name: &str, module: Value) {
    world.configure(name, json!({"module": module, "classes": [{"name": name}], "config": {"address": "192.0.2.10"}}));
}

fn entries(cache: &Path, kind: &str) -> Vec<PathBuf> {
    let all = cache.read_dir().unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|extension| extension == kind)).collect()
}

#[tokio::test]
async fn a_restart_on_a_folder_needs_neither_the_registry_nor_the_compiler() {
    let world = World::new().await;
    let Some((mut registry, tag)) = published(&world).await else { return };
    let cache = world.folder.path().join("cache");
    configure(&world, "bare", json!({"oci": {"ref": tag}}));
    configure(&world, "pinned", json!({"oci": {"ref": tag}, "digest": digest(&module("ingress-routes"))}));
    world.launch().caching_in(&cache).leading().await.stop().await;
    assert_eq!([&cache, &entries(&cache, "code")[0]].map(|it| it.metadata().unwrap().mode() & 0o777), [0o700, 0o600]);

    registry.stop();
    let mut host = world.launch().caching_in(&cache).with(NO_COMPILER).leading().await;
    assert_eq!(host.leads().await, ["bare", "pinned"]);
    assert_eq!(host.said("using the cached module").len(), 1);
    world.ingress("a", Some("bare")).await;
    becomes!(world.address("a").await, "192.0.2.10");
    host.stop().await;

    // A registry that answers has the last word on a tag.
    registry.resume().await;
    let (shell, next) = (Shell::new(&world, &[]).unwrap(), module("ingress-routes-count"));
    shell.write("next.wasm", &next);
    shell.run(&format!("oarlock push next.wasm {tag}")).await;
    world.configure("pinned", json!({}));
    let host = world.launch().caching_in(&cache).ready().await;
    becomes!(host.plugin("bare").await["digest"].take(), digest(&next));
}

#[tokio::test]
async fn a_restart_runs_a_pinned_tag_and_the_last_good_version_from_the_cache() {
    let world = world_with_plugins().await;
    let Some((mut registry, tag)) = published(&world).await else { return };
    let cache = world.folder.path().join("cache");
    add_routes(&world, json!({"oci": {"ref": tag}})).await;
    let mut host = world.launch().on_resources().caching_in(&cache).leading().await;
    reason_becomes(&world, "Running").await;
    registry.stop();
    host.stop().await;

    let restart = async || world.launch().on_resources().caching_in(&cache).with(NO_COMPILER).leading().await;
    let mut host = restart().await;
    assert_serves(&world, "192.0.2.10").await;
    assert_eq!(host.complaints(), [Value::Null; 0]);
    edit(&world, json!({"limits": {"workers": 2}})).await;
    reason_becomes(&world, "ModuleUnavailable").await;
    host.stop().await;

    let _host = restart().await;
    assert_serves(&world, "192.0.2.10").await;
}

#[tokio::test]
async fn damaged_entries_are_made_again_in_new_files() {
    let world = World::new().await;
    let Some((_registry, tag)) = published(&world).await else { return };
    let cache = world.folder.path().join("cache");
    configure(&world, "routes", json!({"oci": {"ref": tag}}));
    world.launch().caching_in(&cache).leading().await.stop().await;
    let damage = |kind| {
        let path = entries(&cache, kind).remove(0);
        let (whole, mut damaged) = (std::fs::read(&path).unwrap(), std::fs::read(&path).unwrap());
        damaged[whole.len() / 2] ^= 1;
        std::fs::write(&path, &damaged).unwrap();
        (std::fs::File::open(&path).unwrap(), path, whole)
    };
    let damaged = ["code", "module", "reference"].map(damage);

    let host = world.launch().caching_in(&cache).leading().await;
    assert_eq!(host.leads().await, ["routes"]);
    for (old, path, whole) in damaged {
        assert!(std::fs::read(&path).unwrap() == whole, "{}", path.display());
        assert_ne!(old.metadata().unwrap().ino(), path.metadata().unwrap().ino());
    }
}

#[tokio::test]
async fn a_full_cache_loses_what_is_not_in_use_and_no_file_that_is_not_its_own() {
    let world = World::new().await;
    world.ingress_routes();
    let cache = world.folder.path().join("cache");
    let host = world.launch().caching_in(&cache).with("--cache-size 64Mi").leading().await;
    let running = entries(&cache, "code").remove(0);
    let [unused, foreign] = [format!("{}.0.code", "0".repeat(64)), "mine.code".into()].map(|name| cache.join(name));
    for file in [&unused, &foreign] {
        std::fs::File::create(file).unwrap().set_len(64 << 20).unwrap();
    }
    let next = respun(module("ingress-routes"), 1);
    world.write("ingress-routes.wasm", &next);
    becomes!(host.plugin("ingress-routes").await["digest"].clone(), digest(&next));
    assert_eq!([&running, &unused, &foreign].map(|file| file.exists()), [true, false, true]);
}

#[tokio::test]
async fn inspect_fills_the_cache_for_a_host_and_a_host_without_a_cache_still_runs() {
    let world = World::new().await;
    world.ingress_routes();
    let (shell, cache) = (Shell::new(&world, &[]).unwrap(), world.folder.path().join("cache"));
    shell.run("OARLOCK_CACHE_DIR=cache oarlock inspect plugins/ingress-routes.wasm").await;
    let mut host = world.launch().caching_in(&cache).with(NO_COMPILER).leading().await;
    assert_eq!(host.leads().await.len(), 2);
    host.stop().await;

    let homeless = "unset OARLOCK_CACHE_DIR XDG_CACHE_HOME; export HOME=/dev/null";
    let host = world.launch().after(homeless).leading().await;
    assert_eq!((host.leads().await.len(), host.said("every start will fetch and compile").len()), (2, 1));
}

#[tokio::test]
async fn a_folder_that_others_can_write_or_that_is_noexec_is_refused_with_the_cure() {
    let world = World::new().await;
    world.ingress_routes();
    let (shell, open) = (Shell::new(&world, &[]).unwrap(), world.folder.path().join("open"));
    std::fs::create_dir(&open).unwrap();
    std::fs::set_permissions(&open, Permissions::from_mode(0o770)).unwrap();
    let run = "oarlock run --admin-address 127.0.0.1:0 --plugins plugins --cache-dir";
    let said = shell.fail(&format!("{run} open")).await;
    assert!(said.contains("can't use open as --cache-dir: other users can write to it"), "{said}");

    let in_noexec = |command: &str| format!("unshare --mount sh -ec 'mount -t tmpfs -o noexec tmp open; {command}'");
    if !World::can(shell.try_run(&in_noexec("true")).await.0, "the right to mount") {
        return;
    }
    let said = shell.fail(&in_noexec(&format!("{run} open/cache"))).await;
    assert!(said.contains("mounted noexec") && said.contains("mount it with exec"), "{said}");
    let inspect = "TMPDIR=open oarlock inspect plugins/ingress-routes.wasm";
    shell.run(&in_noexec(&format!("OARLOCK_CACHE_DIR=cache {inspect}"))).await;
    let said = shell.fail(&in_noexec(&format!("OARLOCK_CACHE_DIR= XDG_CACHE_HOME=$PWD/open {inspect}"))).await;
    assert!(said.contains("mounted noexec; set --cache-dir or TMPDIR"), "{said}");
}
