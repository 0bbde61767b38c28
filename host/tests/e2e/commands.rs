//! `inspect`, `add`, and what `run` says when it can't start.

use crate::harness::*;

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ingress_routes.wasm"), module("ingress-routes")).unwrap();
    folder
}

/// A session at a terminal, with the module's digest left out.
fn transcript(folder: &tempfile::TempDir, commands: &[&str]) -> String {
    let run = |command: &&str| {
        let words = shlex::split(command).unwrap();
        let (succeeded, output) = oarlock(folder.path(), None, &words.iter().map(String::as_str).collect::<Vec<_>>());
        format!("$ oarlock {command}\n{output}{}\n", if succeeded { "" } else { "(failed)\n" })
    };
    commands.iter().map(run).collect::<String>().replace(text(&digest(&module("ingress-routes"))), "sha256:DIGEST")
}

#[test]
fn inspect_shows_what_a_module_watches_and_asks_for() {
    insta::assert_snapshot!(transcript(&folder(), &["inspect ingress_routes.wasm", "inspect absent.wasm"]));
}

#[test]
fn add_writes_a_manifest_with_just_the_grants_asked_for() {
    let folder = folder();
    let add = "add ingress_routes.wasm --plugins plugins";
    let refused = transcript(
        &folder,
        &[add, &format!("{add} --class public"), &format!("{add} --class public --config other:address=x")],
    );
    assert!(!folder.path().join("plugins").exists());
    let first = format!("{add} --class public --config address=192.0.2.10");
    let second = format!("{add} --class 10 --config 10:address=lb.example.com");
    insta::assert_snapshot!(refused + &transcript(&folder, &[&first, add, &second]));
    assert_eq!(std::fs::read(folder.path().join("plugins/ingress-routes.wasm")).unwrap(), module("ingress-routes"));
}

#[test]
fn add_updates_grants_and_keeps_comments_line_ends_and_narrowing() {
    let folder = folder();
    let manifest = format!(
        "\
# Ours.
apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata: {{name: ingress-routes}}
spec:
  module: {{path: ingress_routes.wasm, digest: 'sha256:{}'}}
  grants:
  - apiGroups: ['']
    resources: [configmaps, secrets] # Only in the shop.
    verbs: [get, list, watch]
    namespaces: [shop]
  - {{apiGroups: [networking.k8s.io], resources: ['*'], verbs: ['*']}}

  # The classes.
  classes: [{{name: public, config: {{address: 192.0.2.10}}}}]
",
        "0".repeat(64)
    );
    let path = folder.path().join("ingress-routes.yaml");
    std::fs::write(&path, manifest.replace('\n', "\r\n")).unwrap();
    insta::assert_snapshot!(transcript(&folder, &["add ingress_routes.wasm"]));
    let updated = std::fs::read_to_string(&path).unwrap();
    assert_eq!(updated.matches('\n').count(), updated.matches("\r\n").count());

    std::fs::write(&path, "kind: [").unwrap();
    assert!(transcript(&folder, &["add ingress_routes.wasm"]).contains("(failed)"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "kind: [");
}

#[test]
fn run_says_why_it_cant_start() {
    let commands = [
        "run --plugins absent",
        "run --plugins .",
        "run --plugins . --renew-deadline 15s",
        "run --plugins . --retry-period 5s",
    ];
    insta::assert_snapshot!(transcript(&folder(), &commands));
}
