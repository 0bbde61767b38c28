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
        "run --plugins . --watch-timeout 1s",
    ];
    insta::assert_snapshot!(transcript(&folder(), &commands));
}

#[test]
fn new_build_and_dev_say_what_is_in_their_way() {
    let folder = folder();
    std::fs::create_dir_all(folder.path().join("taken/src")).unwrap();
    insta::assert_snapshot!(transcript(
        &folder,
        &["new taken", "new 9lives", "build", "dev", "inspect --crds ingress_routes.wasm"]
    ));
}

#[test]
fn build_says_how_to_get_a_missing_wasm_target() {
    let folder = folder();
    assert!(oarlock(folder.path(), None, &["new", "hello"]).0);
    // A compiler whose libraries lie in an empty folder.
    let rustc = folder.path().join("rustc");
    std::fs::write(&rustc, "#!/bin/sh\necho /nowhere\n").unwrap();
    std::fs::set_permissions(&rustc, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let mut build = std::process::Command::new(env!("CARGO_BIN_EXE_oarlock"));
    let output = build.arg("build").current_dir(folder.path().join("hello")).env("PATH", path).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).ends_with("run: rustup target add wasm32-wasip2\n"), "{output:?}");
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let (succeeded, script) = oarlock("/".as_ref(), None, &["completions", shell]);
        assert!(succeeded && script.contains("admin-address"), "{shell}");
    }
}

#[test]
fn the_command_line_reference_is_what_help_prints() {
    let help = |words: &[&str]| {
        oarlock("/".as_ref(), None, &[words, &["--help"]].concat())
            .1
            .lines()
            .map(str::trim_end)
            .collect::<Vec<_>>()
            .join("\n")
    };
    let commands = |words: &[&str]| -> Vec<String> {
        let overview = help(words);
        let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|it| !it.is_empty());
        let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
        names.filter(|name| *name != "help").map(Into::into).collect()
    };
    let section = |words: &[&str]| format!("## oarlock {}\n\n```text\n{}\n```\n", words.join(" "), help(words));
    let mut sections = Vec::new();
    for name in commands(&[]) {
        sections.push(section(&[&name]));
        sections.extend(commands(&[&name]).iter().map(|inner| section(&[&name, inner])));
    }
    let page = format!("# The command line\n\nThis page is generated from `--help`.\n\n{}", sections.join("\n"));
    check_generated("docs/cli.md", &page);
}
