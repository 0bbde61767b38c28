//! Proxies from the environment and from the kubeconfig.

use super::relay::Relay;
use super::{launch, serves};
use crate::harness::*;

#[tokio::test]
async fn a_proxy_from_the_environment_gets_the_servers_name_and_its_own_password() {
    let world = World::new().await;
    world.ingress_routes();
    let connect = ["CONNECT cluster.localhost:1 ", "Basic bWU6cEBzcw=="];
    let cases = [
        ("HTTPS_PROXY", "http", connect),
        ("HTTPS_PROXY", "https", connect),
        ("https_proxy", "socks5", ["@cluster.localhost", "me:p@ss@"]),
    ];
    for (variable, scheme, expected) in cases {
        let relay = Relay::start(&world, scheme).await;
        let prelude = format!("export NO_PROXY=, {variable}={scheme}://me:p%40ss@{}", relay.address);
        let cluster = json!({"server": "https://cluster.localhost:1", "tls-server-name": "127.0.0.1"});
        let mut host = launch(&world, &prelude, &cluster, &json!({})).leading().await;
        serves(&world, scheme).await;
        let greeting = relay.state.lock().greetings[0].clone();
        assert!(expected.iter().all(|part| greeting.contains(part)), "{greeting}");
        host.stop().await;
    }
}

#[tokio::test]
async fn loopback_goes_to_a_proxy_only_if_the_kubeconfig_says_so() {
    let world = World::new().await;
    world.ingress_routes();
    let relay = Relay::start(&world, "http").await;
    let url = format!("http://{}", relay.address);
    let prelude = format!("export HTTPS_PROXY={url} HTTP_PROXY={url}");
    let mut host = launch(&world, &prelude, &json!({}), &json!({})).leading().await;
    serves(&world, "direct").await;
    host.stop().await;
    assert_eq!(relay.state.lock().peak, 0);

    let _host = launch(&world, "export NO_PROXY='*'", &json!({"proxy-url": url}), &json!({})).leading().await;
    serves(&world, "proxied").await;
    assert!(relay.state.lock().peak > 0);
}
