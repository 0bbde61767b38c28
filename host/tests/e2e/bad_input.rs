//! Files that are wrong, or merely untidy.

use std::fmt::Write as _;

use crate::harness::*;

const GOOD: &str = "\
apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: NAME
spec:
  module:
    path: routes.wasm
  namespaces: [NS]
  classes:
    - name: NAME
      config: {address: 192.0.2.10}
  grants:
    - {apiGroups: ['*'], resources: ['*'], verbs: ['*']}
";
const CLASSES: &str = "  classes:\n    - name: NAME\n      config: {address: 192.0.2.10}\n";

fn fill(world: &World, name: &str, manifest: &str) -> String {
    manifest.replace("NAME", name).replace("NS", &world.namespace)
}

#[tokio::test]
async fn each_refusal_names_the_file_the_place_and_the_cure_and_the_rest_keep_running() {
    let world = World::new().await;
    world.write("routes.wasm", module("ingress-routes"));
    world.write("puppet.bin", module("puppet"));
    world.write("text.bin", "#!/bin/sh\n");
    world.write("core.bin", b"\0asm\x01\0\0\0");
    world.write("empty.bin", b"\0asm\x0d\0\x01\0");
    let cases = [
        ("good", "", ""),
        ("unknown-field", "  grants:", "  grnats:"),
        ("wrong-type", "[NS]", "shop"),
        ("null-namespaces", " [NS]", ""),
        ("not-yaml", "192.0.2.10}", "192.0.2.10"),
        ("tab", "  grants:", "\tgrants:"),
        ("twice", "  grants:", "  namespaces: [a]\n  grants:"),
        ("wrong-kind", "kind: Plugin", "kind: ConfigMap"),
        ("wrong-name", "  name: NAME\nspec", "  name: other\nspec"),
        ("empty", GOOD, "# nothing\n"),
        ("wrong-verb", "verbs: ['*']", "verbs: [read]"),
        ("no-unit", "  grants:", "  limits: {timeout: 30}\n  grants:"),
        ("tiny-memory", "  grants:", "  limits: {memory: 64}\n  grants:"),
        ("missing-module", "routes.wasm", "absent.wasm"),
        ("not-wasm", "routes.wasm", "text.bin"),
        ("core-module", "routes.wasm", "core.bin"),
        ("other-world", "routes.wasm", "empty.bin"),
        ("wrong-digest", "routes.wasm", &format!("text.bin\n    digest: sha256:{}", "0".repeat(64))),
        ("config-missing", "{address: 192.0.2.10}", "{}"),
        ("config-type", "192.0.2.10", "[1]"),
        ("config-value", "192.0.2.10", "not an address"),
        ("needs-classes", CLASSES, ""),
        ("takes-no-classes", "routes.wasm", "puppet.bin"),
        ("class-twice", CLASSES, &format!("{CLASSES}    - name: NAME\n")),
        ("no-grants", "['*'], verbs", "[ingresses, services, configmaps], verbs"),
    ];
    for (name, from, to) in cases {
        assert!(GOOD.contains(from));
        world.write(&format!("{name}.yaml"), fill(&world, name, &GOOD.replacen(from, to, 1)));
    }
    let host = world.host().await;
    world.ingress("a", Some("good")).await;
    becomes!(world.address("a").await, "192.0.2.10");

    let mut refusals = String::new();
    for (name, ..) in &cases[1..] {
        let error = host.error(name).await;
        assert_eq!(host.said(&error).len(), 1, "{name} is logged once");
        writeln!(refusals, "{}\n", error.replace(&format!("{}/", world.plugins().display()), "")).unwrap();
    }
    insta::assert_snapshot!(refusals);
}

#[tokio::test]
async fn the_last_good_version_outlasts_a_broken_manifest_and_a_missing_module() {
    let world = World::new().await;
    world.write("routes.wasm", module("ingress-routes"));
    world.write("routes.yaml", fill(&world, "routes", GOOD));
    let host = world.host().await;
    world.write("routes.yaml", "spec: [");
    eventually!(host.error("routes").await.contains("line 1"));
    world.ingress("a", Some("routes")).await;
    becomes!(world.address("a").await, "192.0.2.10");

    std::fs::remove_file(world.plugins().join("routes.wasm")).unwrap();
    world.write("routes.yaml", fill(&world, "routes", GOOD));
    eventually!(host.error("routes").await.contains("no such file"));
    world.ingress("b", Some("routes")).await;
    becomes!(world.address("b").await, "192.0.2.10");
    assert_eq!(host.plugin("routes").await["digest"], digest(&module("ingress-routes")));
}

#[tokio::test]
async fn manifests_read_as_people_save_them_and_editors_files_are_ignored() {
    let world = World::new().await;
    world.write("routes.wasm", module("ingress-routes"));
    let as_json = serde_saphyr::from_str::<Value>(GOOD).unwrap();
    let forms = [
        ("crlf.yaml", GOOD.replace('\n', "\r\n")),
        ("bom.yaml", format!("\u{feff}{GOOD}")),
        ("documents.yml", format!("# A comment.\n---\n{GOOD}\n---\n# Another.\n")),
        ("json.json", format!("\u{feff}{as_json:#}")),
        ("nulls.yaml", format!("{GOOD}  config:\n  network:\n  limits:\n")),
    ];
    for (file, manifest) in &forms {
        world.write(file, fill(&world, file.split('.').next().unwrap(), manifest));
    }
    for file in [
        ".crlf.yaml.swp",
        "crlf.yaml~",
        "#crlf.yaml#",
        ".#crlf.yaml",
        "4913",
        "crlf.yaml.tmp",
        ".routes.wasm",
        "README.md",
    ] {
        world.write(file, "junk");
    }
    let host = world.host().await;
    assert_eq!(host.leads().await, ["bom", "crlf", "documents", "json", "nulls"]);
    assert_eq!((host.plugins().await.len(), host.complaints()), (5, vec![]));
}

#[tokio::test]
async fn a_module_without_a_manifest_is_not_run_until_the_command_that_is_shown_grants_it() {
    let world = World::new().await;
    let host = world.host().await;
    world.write("my routes.wasm", module("ingress-routes"));
    eventually!(host.error("my-routes").await.contains("has no manifest"));
    assert_eq!((host.units().await.len(), host.said("oarlock add").len()), (0, 1));

    let error = host.error("my-routes").await;
    let words = shlex::split(error.rsplit_once(": oarlock ").unwrap().1).unwrap();
    let words: Vec<&str> =
        words.iter().map(String::as_str).chain(["--class", "added", "--config", "address=192.0.2.7"]).collect();
    let (succeeded, output) = oarlock("/".as_ref(), None, &words);
    assert!(succeeded, "{output}");
    world.ingress("a", Some("added")).await;
    becomes!(world.address("a").await, "192.0.2.7");
    assert_eq!((host.plugins().await.len(), host.error("my-routes").await), (1, String::new()));
}
