//! `oarlock dev` on a cluster that others use too, and how `why` and `status` find its host.
//!
//! A script stands in for cargo and hands over the puppet, which saves each test a build. The tutorial's test builds.

use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use oarlock::dev::control_plane::Process;
use oarlock_core::write::Request;
use rustix::process::Signal;

use crate::harness::*;

const PROPS: &str = "props.test.oarlock.dev";
const GADGET: Kind = kind("dev.oarlock.dev/v1", "Gadget", "gadgets");

struct Project<'a> {
    world: &'a World,
    folder: PathBuf,
}

impl<'a> Project<'a> {
    fn new(world: &'a World, name: &str) -> Self {
        let folder = world.folder.path().canonicalize().unwrap().join(name);
        std::fs::create_dir_all(folder.join("samples")).unwrap();
        let (project, target) = (Self { world, folder }, json!({"crate_types": ["cdylib"]}));
        let package =
            json!({"name": name, "id": name, "manifest_path": project.folder.join("Cargo.toml"), "targets": [target]});
        let artifact = json!({"package_id": name, "target": target, "filenames": [in_checkout("target/test-modules/puppet.wasm")]});
        let metadata = json!({"packages": [package], "target_directory": project.folder.join("target")});
        let no_flags = json!({"env": [["FLAGS", "<>"]]});
        let answers = format!("metadata) echo '{metadata}';; check) echo '{no_flags}';; *) echo '{artifact}';;");
        project.save("cargo", &format!("#!/bin/sh\ncase $1 in {answers} esac\n"));
        std::fs::set_permissions(project.folder.join("cargo"), std::fs::Permissions::from_mode(0o755)).unwrap();
        project.save("Cargo.toml", "");
        project.save(&format!("{name}.yaml"), &world.manifest(name, &json!({})));
        project
    }

    fn save(&self, file: &str, text: &str) {
        std::fs::write(self.folder.join(".saving"), text).unwrap();
        std::fs::rename(self.folder.join(".saving"), self.folder.join(file)).unwrap();
    }

    fn start(&self, flags: &str) -> Process {
        let mut command = command(self.world, &self.folder, &format!("dev --context oarlock {flags}"));
        command.env("PATH", format!("{}:{}", self.folder.display(), std::env::var("PATH").unwrap()));
        Process::start(&mut command, &self.folder.join(format!("{}.log", fastrand::u32(..)))).unwrap()
    }

    /// Returns once the host has the module.
    async fn dev(&self, flags: &str) -> Process {
        let mut dev = self.start(flags);
        says(&mut dev, "loaded sha256").await;
        dev
    }

    async fn refusal(&self, flags: &str) -> String {
        let mut dev = self.start(flags);
        eventually!(dev.exit_status().is_some() || dev.log().contains("Using the context"));
        assert!(dev.exit_status().is_some_and(|status| !status.success()), "{}", dev.log());
        dev.log()
    }
}

/// With a cache folder of the world's own, so that it sees no other test's `dev`.
fn command(world: &World, folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oarlock"));
    command.args(arguments.split_whitespace()).current_dir(folder);
    command.env("KUBECONFIG", world.plane().kubeconfig()).env("XDG_CACHE_HOME", world.folder.path().join("cache"));
    command
}

/// Whether it succeeded, and both of its outputs.
async fn ask(world: &World, folder: &Path, arguments: &str) -> (bool, String) {
    let output = tokio::process::Command::from(command(world, folder, arguments)).output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

async fn says(dev: &mut Process, part: &str) {
    let mut patience = Patience::new();
    while !dev.log().contains(part) {
        dev.check_running().unwrap();
        patience.wait(part, &dev.log()).await;
    }
}

/// Presses Ctrl-C, and returns all that it said.
async fn interrupt(mut dev: Process) -> String {
    dev.signal(Signal::INT);
    eventually!(dev.exit_status().is_some());
    assert!(dev.exit_status().unwrap().success(), "{}", dev.log());
    dev.log()
}

fn gadgets(fields: &[&str]) -> String {
    let fields: Value = fields.iter().map(|name| (*name, json!({"type": "integer"}))).collect();
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
    let spec = json!({
        "group": GADGET.group(), "scope": "Namespaced", "names": {"kind": GADGET.name, "plural": GADGET.plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    sample(CRD, "", &GADGET.crd_name(), json!({"spec": spec}))
}

fn sample(kind: Kind, namespace: &str, name: &str, mut body: Value) -> String {
    (body["apiVersion"], body["kind"]) = (json!(kind.api_version), json!(kind.name));
    body["metadata"] =
        if namespace.is_empty() { json!({"name": name}) } else { json!({"namespace": namespace, "name": name}) };
    body.to_string()
}

#[tokio::test]
async fn dev_elects_with_the_deployed_host_in_whatever_namespace_that_is() {
    let world = World::alone().await;
    let (project, home) = (Project::new(&world, "puppet"), world.system().namespace);
    world.puppet(json!({}));
    let mut host = world.host().await;
    let holds = world.holds().await;

    let mut dev = project.dev("").await;
    stays_a_while!(ask(&world, &project.folder, "status").await.1.contains(&format!("{}\n", host.identity())), true);
    assert_eq!(world.holds().await, holds);
    assert!(!world.has(NAMESPACE, "oarlock-system").await);
    host.stop().await;
    world.script("later", json!([])).await;
    says(&mut dev, "/later").await;
    interrupt(dev).await;
    assert_eq!(world.holds().await.len(), 1);

    let refusal = project.refusal("--namespace mistyped").await;
    assert!(refusal.contains(&format!("there is no host in mistyped, but there is one in {home}")), "{refusal}");

    // A host that has no plugin yet shows only by its Deployment.
    let (other, mut body) = (world.another("other").await, deployment("oarlock"));
    body["metadata"]["labels"] = json!({"app.kubernetes.io/name": "oarlock"});
    other.create(DEPLOYMENT, "oarlock", body).await;
    let refusal = project.refusal("").await;
    assert!(refusal.contains(&format!("{}, {home}", other.namespace)) && refusal.contains("--namespace"), "{refusal}");
    let _dev = project.dev(&format!("--namespace {}", other.namespace)).await;
    becomes!(other.names(LEASE).await.iter().filter(|name| name.starts_with("puppet")).count(), 1);
}

#[tokio::test]
async fn ctrl_c_leaves_each_crd_and_namespace_that_holds_what_dev_did_not_make() {
    let world = World::alone().await;
    if !World::can(world.plane().programs.controller_manager.is_some(), "a garbage collector") {
        return;
    }
    let project = Project::new(&world, "puppet");
    project.save("samples/1.yaml", &gadgets(&["size"]));
    project.save("samples/2.yaml", &sample(NAMESPACE, "", "shared", json!({})));
    project.save("samples/3.yaml", &sample(NAMESPACE, "", "private", json!({})));
    project.save("samples/4.yaml", &sample(GADGET, "shared", "ours", json!({})));
    project.save("samples/5.yaml", &sample(GADGET, "private", "last", json!({})));
    let mut dev = project.dev("").await;
    says(&mut dev, "applied Gadget last").await;

    let (shared, private, system) = (world.within("shared"), world.within("private"), world.within("oarlock-system"));
    let uid = private.get(GADGET, "last").await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": GADGET.api_version, "kind": GADGET.name, "name": "last", "uid": uid});
    private.create(GADGET, "child", json!({"metadata": {"ownerReferences": [owner]}})).await;
    let props = "/apis/test.oarlock.dev/v1/props";
    let prop = json!({"apiVersion": "test.oarlock.dev/v1", "kind": "Prop", "metadata": {"name": "theirs"}});
    world.send(Request::json("POST", props.into(), &prop)).await.unwrap();
    shared.set("theirs", "1").await;
    system.set("theirs", "1").await;

    let said = interrupt(dev).await;
    for (name, held) in [
        (format!("customresourcedefinition {PROPS}"), "Prop theirs"),
        ("namespace shared".into(), "ConfigMap shared/theirs"),
        ("namespace oarlock-system".into(), "ConfigMap oarlock-system/theirs"),
    ] {
        assert!(
            said.contains(&format!("{name} stays, because it holds objects that dev did not make: {held}\n")),
            "{said}"
        );
        assert!(said.contains(&format!("kubectl --context oarlock delete {name}\n")), "{said}");
    }
    world.send(Request::get(format!("{props}/theirs"))).await.unwrap();
    world.collect_garbage().await;
    stays_a_while!([shared.value("theirs").await, system.value("theirs").await], ["1", "1"]);
    assert!(!world.has(CRD, &GADGET.crd_name()).await && !world.has(NAMESPACE, "private").await, "{said}");
    assert!(system.list(LEASE).await.is_empty());
}

#[tokio::test]
async fn a_save_narrows_a_crd_only_while_it_holds_nothing_of_others() {
    let world = World::alone().await;
    let project = Project::new(&world, "puppet");
    project.save("samples/1.yaml", &gadgets(&["size"]));
    project.save("samples/2.yaml", &sample(GADGET, &world.namespace, "ours", json!({})));
    let mut dev = project.dev("").await;
    says(&mut dev, "applied Gadget ours").await;
    world.create(GADGET, "theirs", json!({"size": 7})).await;
    let fields = async || {
        let crd = world.get(CRD, &GADGET.crd_name()).await;
        let fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"].as_object().unwrap();
        fields.keys().cloned().collect::<Vec<_>>()
    };

    project.save("samples/1.yaml", &gadgets(&["age", "size"]));
    becomes!(fields().await, ["age", "size"]);
    project.save("samples/1.yaml", &gadgets(&["age"]));
    says(&mut dev, &format!("(Gadget {}/theirs) could lose data (v1: .size is removed)", world.namespace)).await;
    assert_eq!(fields().await, ["age", "size"]);
    assert_eq!(world.get(GADGET, "theirs").await["size"], 7);

    world.delete(GADGET, "theirs").await;
    project.save("samples/1.yaml", &gadgets(&["age"]));
    becomes!(fields().await, ["age"]);
}

#[tokio::test]
async fn why_and_status_find_the_dev_that_is_meant_while_the_default_port_is_taken() {
    let world = World::alone().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:9780").await;
    if !World::can(listener.is_ok() && cfg!(target_os = "linux"), "port 9780, and XDG_CACHE_HOME") {
        return;
    }
    let other_host = axum::Router::new().fallback(async || r#"{"plugins": [], "identity": "other", "replicas": {}}"#);
    tokio::spawn(axum::serve(listener.unwrap(), other_host).into_future());
    let (first, second, elsewhere) =
        (Project::new(&world, "first"), Project::new(&world, "second"), world.folder.path());
    let plugin_seen_from = async |folder: &Path| {
        let output = tokio::process::Command::from(command(&world, folder, "status --json")).output().await.unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["plugins"][0]["name"].take()
    };

    world.script("s", json!([])).await;
    let mut first_dev = first.dev("").await;
    says(&mut first_dev, "/s ").await;
    assert_eq!(plugin_seen_from(elsewhere).await, "first");
    let (succeeded, why) = ask(&world, elsewhere, &format!("why script/s -n {}", world.namespace)).await;
    assert!(succeeded && why.contains(&format!("first puppet/{}/s", world.namespace)), "{why}");

    let mut second_dev = second.dev("").await;
    assert_eq!(plugin_seen_from(&first.folder.join("samples")).await, "first");
    assert_eq!(plugin_seen_from(&second.folder).await, "second");
    let (succeeded, refusal) = ask(&world, elsewhere, "status").await;
    assert!(!succeeded, "{refusal}");
    let flag = refusal.split_once(", or --").unwrap().1.split_once(" for ").unwrap().0;
    assert!(ask(&world, &first.folder, &format!("status --{flag}")).await.1.contains("second"), "{refusal}");

    second_dev.signal(Signal::KILL);
    eventually!(second_dev.exit_status().is_some());
    assert_eq!(plugin_seen_from(&second.folder).await, "first");
    interrupt(first_dev).await;
    assert_eq!(ask(&world, &first.folder, "status").await, (true, "The host has no plugins.\n".into()));
}

#[tokio::test]
async fn samples_pass_the_modules_webhooks_and_nothing_of_those_is_left() {
    let world = World::alone().await;
    let project = Project::new(&world, "hooked");
    let mut spec = crate::webhooks::validating(CONFIG_MAP);
    spec["webhooks"] = Value::Null;
    project.save("hooked.yaml", &world.manifest("hooked", &spec));
    let refused =
        json!({"data": {"validating": json!([{"do": "deny", "field": "data.v", "text": "is wrong"}]).to_string()}});
    project.save("samples/a.yaml", &sample(CONFIG_MAP, &world.namespace, "a", refused));
    let system = world.system().namespace;

    let mut unreachable = project.start(&format!("--namespace {system}"));
    says(&mut unreachable, "add --webhook-address and --webhook-url").await;
    interrupt(unreachable).await;

    eventually!(!world.has(NAMESPACE, &system).await);
    let mut dev = project
        .dev(&format!("--namespace {system} --webhook-address 127.0.0.1:0 --webhook-url https://127.0.0.1:0"))
        .await;
    says(&mut dev, "samples/a.yaml: can't apply ConfigMap a: admission webhook").await;
    says(&mut dev, "validating create configmaps").await;
    interrupt(dev).await;
    assert!(!world.has(VALIDATING, &format!("{system}.oarlock.dev")).await);
    eventually!(!world.has(NAMESPACE, &system).await);
}
