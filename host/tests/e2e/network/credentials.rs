//! Credentials from an exec plugin.

use std::time::Instant;

use super::{connect, launch, read_json, serves};
use crate::harness::*;

/// Sets the token that the plugin gives from now on. It claims to last for long.
fn issue(world: &World, token: &Value) {
    answer_with(world, &json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}));
}

fn answer_with(world: &World, status: &Value) {
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    std::fs::write(world.folder.path().join("credential"), credential.to_string()).unwrap();
}

fn valid_token(world: &World) -> Value {
    read_json(&world.plane().kubeconfig())["users"][0]["user"]["token"].take()
}

/// A user whose plugin notes, at each run, the soft limit of open files that it has from the host.
fn user(world: &World) -> Value {
    let arguments = json!(["-c", "cd \"$0\"; ulimit -Sn >> runs; cat credential", world.folder.path()]);
    let version = "client.authentication.k8s.io/v1";
    json!({"token": null, "exec": {"apiVersion": version, "command": "sh", "args": arguments, "interactiveMode": "Never"}})
}

fn runs(world: &World) -> Vec<u64> {
    let runs = std::fs::read_to_string(world.folder.path().join("runs")).unwrap_or_default();
    runs.lines().map(|limit| limit.parse().unwrap()).collect()
}

#[tokio::test]
async fn a_refused_token_is_replaced_without_running_the_plugin_for_each_request() {
    let world = World::new().await;
    world.ingress_routes();
    issue(&world, &json!("revoked"));
    let began = Instant::now();
    let host = launch(&world, "", &json!({}), &user(&world)).started().await;
    eventually!(runs(&world).len() >= 5);
    assert_ne!(host.ask("/readyz").await.0, 200);
    issue(&world, &valid_token(&world));
    serves(&world, "web").await;
    // Each of the two clients runs it at its start, at its first 401, and then at most every 2 s.
    assert!(runs(&world).len() as u64 <= 2 * (2 + began.elapsed().as_secs() / 2), "{:?}", runs(&world));
}

#[tokio::test]
async fn a_write_that_meets_a_401_is_sent_again_with_new_credentials_in_the_same_reconcile() {
    let world = World::new().await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read create")]}));
    issue(&world, &valid_token(&world));
    let proxy = world.proxy().await;
    let cluster = json!({"server": format!("http://{}", proxy.address)});
    let host = launch(&world, "", &cluster, &user(&world)).leading().await;
    let (before, refusal) = (runs(&world).len(), proxy.times(1, Requests::Writes("configmaps"), Fault::Status(401)));
    world.script("s", json!([attempt(put("create", "made", "x"))])).await;
    host.first("s").await;
    assert_eq!((world.value("made").await, refusal.hits(), runs(&world).len()), (json!("x"), 1, before + 1));
}

#[tokio::test]
async fn the_soft_limit_of_open_files_is_raised_to_the_hard_one() {
    let world = World::new().await;
    issue(&world, &valid_token(&world));
    let _host = launch(&world, "ulimit -Sn 100; ulimit -Hn 900", &json!({}), &user(&world)).ready().await;
    assert_eq!(runs(&world)[0], 900);
}

#[tokio::test]
async fn a_certificate_is_replaced_when_it_has_expired_and_not_before() {
    let world = World::new().await;
    let identity = rcgen::generate_simple_self_signed(["me".to_owned()]).unwrap();
    let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let status =
        |expiry| json!({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": expiry});
    answer_with(&world, &status("2001-01-01T00:00:00Z"));
    let service = Service::start("https", |_| answer(200, "")).await;
    let cluster = connect(&service, &user(&world)).await;
    let per_login = runs(&world).len();
    answer_with(&world, &status("2999-01-01T00:00:00Z"));
    for _ in 0..3 {
        cluster.get("/".into()).await.unwrap();
        assert_eq!(runs(&world).len(), 2 * per_login);
        tokio::time::sleep(A_WHILE).await;
    }
}
