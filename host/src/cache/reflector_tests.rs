//! When the reflector lists, watches and waits, on paused time.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::Resource;
use serde_json::json;

use super::{Barrier, Caches, Condition, Watch, Watermarks};
use crate::base::clock;
use crate::base::tasks::Tasks;
use crate::cluster::Query;
use crate::cluster::fake::{FakeServer, Fault, NAMESPACE, Verb, assert_backoff};

const PODS: &str = "pods";

/// A server with the pod `a` at version 1, and a cache that starts when the test first waits. Watches last 45 to 60 s.
fn start() -> (FakeServer, Arc<Watch>) {
    let server = FakeServer::start();
    server.put(PODS, "a", &json!({}));
    let caches = Caches::new(server.connect(), Tasks::default(), Duration::from_mins(1));
    (server, caches.watch(&Query::all(&Resource::regular("v1", "Pod", true), NAMESPACE)))
}

fn names(cache: &Watch) -> Vec<String> {
    cache.list(&Filter::default()).iter().map(|pod| pod.id.name.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_resumes_from_its_last_event_without_a_list() {
    let (server, cache) = start();
    server.run_until(1_000).await;
    server.put(PODS, "b", &json!({}));
    server.run_until(5_000).await;
    server.end_watches();
    server.put(PODS, "c", &json!({}));
    server.run_until(5_001).await;
    assert_eq!(names(&cache), ["a", "b", "c"]);
    assert_eq!((server.times(Verb::List, PODS), server.watched_from()), (vec![0], vec![1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_moves_the_version_from_which_a_watch_resumes() {
    let (server, cache) = start();
    server.run_until(5_000).await;
    server.put("services", "unrelated", &json!({}));
    server.send_bookmark(PODS);
    server.end_watches();
    server.run_until(5_001).await;
    assert_eq!(server.watched_from(), [1, 2]);
    assert_eq!(names(&cache), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn failed_lists_back_off_up_to_ten_seconds_and_a_steady_watch_resets_the_backoff() {
    let (server, cache) = start();
    server.fail(Verb::List, PODS, Fault::Status(500));
    server.run_until(40_000).await;
    assert_backoff(&server.times(Verb::List, PODS), &[200, 400, 800, 1_600, 3_200, 6_400, 10_000, 10_000]);
    assert!(matches!(cache.condition(), Condition::Failing(_)));

    server.recover();
    server.run_until(60_000).await;
    assert_eq!(cache.condition(), Condition::Synced);
    server.break_watches(PODS, 500);
    server.run_until(61_000).await;
    assert_backoff(&[60_000, server.times(Verb::Watch, PODS)[1]], &[200]);
}

#[tokio::test(start_paused = true)]
async fn watches_that_end_at_once_back_off_too() {
    let (server, _cache) = start();
    server.fail(Verb::Watch, PODS, Fault::Empty);
    server.run_until(4_000).await;
    assert_backoff(&server.times(Verb::Watch, PODS), &[200, 400, 800, 1_600]);
}

#[tokio::test(start_paused = true)]
async fn the_wait_that_the_server_asks_for_is_added_to_the_backoff() {
    let (server, _cache) = start();
    server.fail_once(Verb::Watch, PODS, Fault::RetryAfter(7));
    server.run_until(10_000).await;
    assert_backoff(&[7_000, server.times(Verb::Watch, PODS)[1]], &[200]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_causes_a_list_and_the_cache_stays_synced() {
    let (server, cache) = start();
    server.run_until(5_000).await;
    server.break_watches(PODS, 410);
    server.put(PODS, "b", &json!({}));
    server.run_until(5_001).await;
    assert_eq!((cache.condition(), names(&cache).len()), (Condition::Synced, 1));
    server.run_until(5_201).await;
    assert_eq!((server.times(Verb::List, PODS).len(), server.watched_from()), (2, vec![1, 2]));
    assert_eq!(names(&cache), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_gets_no_list_and_the_cache_stays_readable() {
    let (server, cache) = start();
    server.run_until(5_000).await;
    server.fail(Verb::Watch, PODS, Fault::Status(503));
    server.end_watches();
    server.run_until(20_000).await;
    assert!(matches!(cache.condition(), Condition::Lagging(_)));
    server.recover();
    server.run_until(30_001).await;
    assert_eq!((cache.condition(), server.times(Verb::List, PODS)), (Condition::Synced, vec![0]));
}

#[tokio::test(start_paused = true)]
async fn a_cache_is_unreadable_once_its_watch_is_forbidden_or_its_kind_is_gone() {
    for (code, condition) in
        [(403, Condition::Failing("the API server answered 403".into())), (404, Condition::Missing)]
    {
        let (server, cache) = start();
        server.run_until(5_000).await;
        server.fail(Verb::Watch, PODS, Fault::Status(code));
        server.end_watches();
        server.run_until(10_000).await;
        assert_eq!(cache.condition(), condition);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_replaced_soon_after_its_timeout() {
    let (server, cache) = start();
    server.fail_once(Verb::Watch, PODS, Fault::Silence);
    server.run_until(1_000).await;
    server.put(PODS, "b", &json!({}));
    server.run_until(47_999).await;
    assert_eq!(names(&cache), ["a"]);
    server.run_until(63_002).await;
    assert_eq!(names(&cache), ["a", "b"]);
    assert_eq!(server.times(Verb::List, PODS), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_ahead_of_a_restored_server_lists_again() {
    let (server, cache) = start();
    server.run_until(5_000).await;
    server.restore_empty_backup();
    server.end_watches();
    server.run_until(5_001).await;
    assert_eq!((server.times(Verb::List, PODS), names(&cache).len()), (vec![0, 5_000], 0));
}

#[tokio::test(start_paused = true)]
async fn a_list_follows_every_thirty_watches() {
    let (server, _cache) = start();
    server.run_until(31 * 60_000).await;
    assert_eq!(server.times(Verb::List, PODS), [0, server.times(Verb::Watch, PODS)[30]]);
}

/// A barrier at 5 s, by which time the server has gone past the cache's position.
async fn barrier(server: &FakeServer) -> Barrier {
    server.run_until(5_000).await;
    server.put("services", "unrelated", &json!({}));
    Barrier { since: clock::now(), ..Barrier::default() }
}

#[tokio::test(start_paused = true)]
async fn a_cache_whose_watch_was_silent_catches_up_by_a_bookmark_without_a_list() {
    let (server, cache) = start();
    server.fail_once(Verb::Watch, PODS, Fault::Silence);
    server.run_until(1_000).await;
    server.put(PODS, "b", &json!({}));
    let barrier = barrier(&server).await;
    assert!(!cache.catch_up_to(&barrier));
    server.run_until(5_999).await;
    assert!(!cache.catch_up_to(&barrier));
    server.run_until(6_001).await;
    assert_eq!((cache.catch_up_to(&barrier), names(&cache).len()), (true, 2));
    server.run_until(20_000).await;
    assert_eq!((server.times(Verb::List, PODS), server.times(Verb::Watch, PODS)), (vec![0], vec![0, 5_000, 6_000]));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_gets_no_bookmark_catches_up_by_a_list() {
    let (server, cache) = start();
    let barrier = barrier(&server).await;
    server.fail_once(Verb::Watch, PODS, Fault::Empty);
    assert!(!cache.catch_up_to(&barrier));
    server.run_until(5_001).await;
    assert_eq!((cache.catch_up_to(&barrier), server.times(Verb::List, PODS)), (true, vec![0, 5_000]));
}

#[tokio::test(start_paused = true)]
async fn a_cache_has_caught_up_when_it_reaches_the_watermark_of_another() {
    let (server, cache) = start();
    let caches = Caches::new(server.connect(), Tasks::default(), Duration::from_mins(1));
    server.run_until(1).await;
    server.fail_once(Verb::Watch, PODS, Fault::Silence);
    let lagging = caches.watch(cache.query());
    server.run_until(1_000).await;
    server.put(PODS, "b", &json!({}));
    let barrier =
        Barrier { since: barrier(&server).await.since, watermarks: Watermarks::of(std::slice::from_ref(&cache)) };
    assert_eq!([cache.catch_up_to(&barrier), lagging.catch_up_to(&barrier)], [true, false]);
    server.run_until(5_001).await;
    assert_eq!((lagging.catch_up_to(&barrier), names(&lagging).len()), (true, 2));
}
