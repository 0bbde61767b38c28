//! The children that a new version no longer wants.

use super::*;

fn making(tag: &str, children: &[&str]) -> Value {
    version(tag, &children.iter().map(|child| put("child", &format!("$name-{child}"), tag)).collect())
}

async fn count(world: &World, child: &str) -> usize {
    world.names(CONFIG_MAP).await.iter().filter(|name| name.ends_with(child)).count()
}

#[tokio::test]
async fn nothing_is_pruned_until_a_version_has_all_keys_so_a_rollback_loses_nothing() {
    let world = World::new().await;
    let host = running(&world, 6, making("old", &["kept", "dropped"])).await;
    let uids = async || world.list(CONFIG_MAP).await.iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let before = uids().await;
    world.configure("puppet", pausing_at(making("new", &["kept", "added"]), 50));
    settles!(world, (is_paused(&host).await, count(&world, "added").await), (true, 3));
    eventually!(
        text(&host.plugin("puppet").await["rollout"]["message"]).contains("3 children that it no longer wants stay")
    );
    rollout(&world, "abort").await;
    settles!(world, uids().await, before);

    rollout(&world, "promote").await;
    settles!(world, is_paused(&host).await, true);
    rollout(&world, "promote").await;
    settles!(world, (count(&world, "dropped").await, count(&world, "added").await), (0, 6));
}

#[tokio::test]
async fn children_that_the_old_version_makes_during_a_pause_are_reviewed_too() {
    let world = World::new().await;
    let host = running(&world, 0, making("old", &["kept", "dropped"])).await;
    world.configure("puppet", pausing_at(making("new", &["kept"]), 0));
    settles!(world, is_paused(&host).await, true);
    create_scripts(&world, 12, &[]).await;
    settles!(world, count(&world, "dropped").await, 12);
    rollout(&world, "promote").await;
    settles!(world, host.metric("deletions_held", "").await, 12);
    assert_eq!(count(&world, "dropped").await, 12);
}
