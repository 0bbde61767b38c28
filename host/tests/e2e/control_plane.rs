//! The control plane on which the other tests run.

use crate::harness::*;

#[tokio::test]
async fn the_api_server_answers_consistent_lists_from_its_watch_cache_as_it_does_in_a_current_cluster() {
    let world = World::new().await;
    if !World::can(world.plane().programs.has_current_etcd(), "etcd 3.5.13 or later") {
        return;
    }
    let is_from_cache = |line: &str| {
        line.starts_with("apiserver_watch_cache_consistent_read_total{") && line.contains("success=\"true\"")
    };
    eventually!({
        world.list(CONFIG_MAP).await;
        world.cluster.get("/metrics".into()).await.unwrap().lines().any(is_from_cache)
    });
}
