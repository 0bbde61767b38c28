//! examples/valkey, with real servers on loopback addresses as its pods.

use std::process::Command;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use oarlock::dev::control_plane::Process;
use rustix::process::Signal;

use super::*;

const VALKEY: Kind = kind("examples.oarlock.dev/v1", "Valkey", "valkeys");

struct Member {
    address: Ipv4Addr,
    password: String,
    process: Process,
}

impl Member {
    /// Does a kubelet's work for a pod of the StatefulSet `cache`.
    async fn start(world: &World, ordinal: usize) -> Self {
        let (name, address) = (format!("cache-{ordinal}"), loopback_address());
        let password =
            BASE64_STANDARD.decode(text(&world.get(SECRET, "cache-auth").await["data"]["password"])).unwrap();
        let (password, template) =
            (String::from_utf8(password).unwrap(), world.get(STATEFUL_SET, "cache").await["spec"]["template"].take());
        let folder = world.folder.path().join(&name);
        std::fs::create_dir_all(&folder).unwrap();
        let fill_in =
            |word: &Value| text(word).replace("$(PASSWORD)", &password).replace("/data", folder.to_str().unwrap());
        let mut command = Command::new("valkey-server");
        command.args(items(&template["spec"]["containers"][0]["args"]).iter().map(fill_in));
        command.args(["--bind", &address.to_string(), "--repl-diskless-sync-delay", "0"]);
        let process = Process::start(&mut command, &folder.join("log")).unwrap();
        pod(world, &name, address, json!({"metadata": template["metadata"]})).await;
        Self { address, password, process }
    }

    fn call(&self, words: &str) -> String {
        let mut command = Command::new("valkey-cli");
        command
            .args(["-h", &self.address.to_string(), "--no-auth-warning", "--pass", &self.password])
            .args(words.split(' '));
        String::from_utf8(command.output().unwrap().stdout).unwrap().trim().into()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_reaches_the_replicas_and_outlives_the_primary() {
    if !World::can(which::which("valkey-server").is_ok(), "valkey-server; see .ci/tools") {
        return;
    }
    let world = World::alone().await;
    world.plugin("valkey", "valkey", World::example_spec("valkey"));
    world.install(&serde_saphyr::from_str(&command(&world, "inspect --crds plugins/valkey.wasm").await).unwrap()).await;
    let host = world.host().await;
    world.create(VALKEY, "cache", json!({"spec": {"replicas": 3}})).await;
    let status = async || {
        let status = world.get(VALKEY, "cache").await["status"].take();
        [&status["primary"], &status["conditions"][0]["reason"]].map(|it| text(it).to_owned())
    };
    becomes!(status().await, ["", "NoPrimary"]);
    let mut members = vec![Member::start(&world, 0).await];
    becomes!(status().await, ["cache-0", "Degraded"]);
    members.extend([Member::start(&world, 1).await, Member::start(&world, 2).await]);
    becomes!(status().await, ["cache-0", "Replicating"]);
    assert_eq!(members[0].call("set answer 42"), "OK");
    becomes!([members[1].call("get answer"), members[2].call("get answer")], ["42"; 2]);

    world.patch(VALKEY, "cache", json!({"spec": {"paused": true}})).await;
    becomes!(status().await, ["cache-0", "Paused"]);
    members[0].process.signal(Signal::KILL);
    stays_a_while!(status().await, ["cache-0", "Paused"]);
    world.patch(VALKEY, "cache", json!({"spec": {"paused": false}})).await;
    eventually!(status().await[0] != "cache-0");
    let name = status().await[0].clone();
    let (new, other) = if name == "cache-1" { (1, 2) } else { (2, 1) };
    becomes!(members[new].call("set later 7"), "OK");
    assert_eq!(members[new].call("get answer"), "42");
    becomes!(members[other].call("get later"), "7");
    assert_eq!(world.get(SERVICE, "cache").await["spec"]["selector"]["statefulset.kubernetes.io/pod-name"], *name);

    // The old primary returns at another address, and the claims grow, for which the StatefulSet is made again.
    world.delete(POD, "cache-0").await;
    members[0] = Member::start(&world, 0).await;
    world.patch(VALKEY, "cache", json!({"spec": {"storage": "2Gi"}})).await;
    let storage = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
    eventually!(world.get(STATEFUL_SET, "cache").await.pointer(storage).is_some_and(|size| size == "2Gi"));
    becomes!(status().await, [&name, "Replicating"]);
    assert_eq!((members[0].call("get later"), &members[0].password), ("7".into(), &members[1].password));
    let metrics = host.ask("/metrics").await.1;
    let linked = format!(
        r#"valkey_replicas_linked{{plugin="valkey",class="",namespace="{}",name="cache"}} 2.0"#,
        world.namespace
    );
    assert!(metrics.contains(r#"valkey_failovers_total{plugin="valkey",class=""} 1.0"#), "{metrics}");
    eventually!(host.ask("/metrics").await.1.contains(&linked));

    world.patch(VALKEY, "cache", json!({"spec": {"replicas": 1}})).await;
    becomes!(
        (status().await, members[0].call("set last 1")),
        (["cache-0", "Replicating"].map(String::from), "OK".into())
    );
    eventually!(members[new].call("set lost 1").starts_with("READONLY"));
    assert!(!host.process.log().contains(&members[0].password));
}
