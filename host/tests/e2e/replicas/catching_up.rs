//! A new leader has all that the last one wrote, and lists nothing for that.

use rustix::process::Signal;

use super::*;

fn lists(proxy: &Proxy, plural: &'static str) -> usize {
    proxy.seen(Requests::Reads(plural)).iter().filter(|seen| seen.url.contains("limit=500")).count()
}

#[tokio::test]
async fn fifty_units_that_start_or_take_over_list_their_kind_once() {
    let world = World::new().await;
    world.plugin("puppet", "puppet-classes", json!({"classes": classes(50)}));
    world.create(SCRIPT, "s", json!({"spec": {"class": "c7"}})).await;
    let proxies = [world.proxy().await, world.proxy().await];
    let mut first = world.launch().through(&proxies[0]).leading().await;
    let second = [world.launch().through(&proxies[1]).ready().await];
    first.stop().await;
    becomes!(loads(&second).await, [50]);
    assert_eq!(proxies.each_ref().map(|proxy| lists(proxy, "scripts")), [1, 1]);
}

#[tokio::test]
async fn a_standby_whose_watch_has_missed_the_last_writes_and_deletions_gets_them_before_it_reconciles() {
    for signal in [Signal::TERM, Signal::KILL] {
        let world = World::new().await;
        world.set("changed", "old").await;
        world.set("deleted", "old").await;
        world.puppet(json!({"uses": [uses(CONFIG_MAP, "read patch delete")]}));
        world.script("reader", json!([get("changed"), get("deleted")])).await;
        let (mut leader, proxy) = (world.launch().brisk().leading().await, world.proxy().await);
        let standby = world.launch().through(&proxy).brisk().ready().await;
        proxy.silence("configmaps");

        let writes = json!([put("merge", "changed", "new"), step("delete", CONFIG_MAP, "deleted", json!({}))]);
        world.script("writer", writes).await;
        leader.first("writer").await;
        leader.signal(signal);
        let seen = standby.first("reader").await;
        assert_eq!((&seen[0]["v"], &seen[1]), (&json!("new"), &Value::Null));
        assert_eq!((lists(&proxy, "configmaps"), lists(&proxy, "scripts")), (1, 1));
    }
}

#[tokio::test]
async fn a_write_whose_reconcile_was_cancelled_is_not_missed_either() {
    let world = World::new().await;
    world.set("a", "old").await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read patch")]}));
    world.script("reader", json!([get("a")])).await;
    let ((mut leader, own), proxy) = (world.proxied_host().await, world.proxy().await);
    let standby = world.launch().through(&proxy).ready().await;
    own.silence("configmaps");
    proxy.silence("configmaps");

    let held = own.rule(Requests::Writes("configmaps"), Fault::HoldReply);
    world.script("writer", json!([put("merge", "a", "new")])).await;
    becomes!(world.value("a").await, "new");
    leader.signal(Signal::TERM);
    becomes!(leader.leads().await.len(), 0);
    drop(held);
    assert_eq!(standby.first("reader").await[0]["v"], "new");
}
