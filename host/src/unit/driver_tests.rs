//! When a unit campaigns, works and stops working, on paused time.

use std::sync::Arc;

use oarlock_core::election::shards::Shard;
use oarlock_core::plugin::access::Access;
use serde_json::json;
use tokio::sync::watch;

use super::test_host::{PUPPET, TestHost, manifest};
use super::{Assignment, Newest, Unit};
use crate::cluster::fake::{Fault, Verb};
use crate::leader::StopReason;
use crate::loader;
use crate::reconcile::{Blocker, Program};

async fn assignment(host: &TestHost, version: &str) -> Assignment {
    let (services, manifest) = (&host.services, manifest(version, &json!({})));
    let module = loader::open(&services.engine, PUPPET.as_ref(), None).await.unwrap();
    let units = loader::load(&services.engine, &manifest, &module).await.unwrap();
    let access = Access::new(&manifest.spec, &services.namespace);
    let program = Program::all(&module, &manifest, &units, access, &services.caches).remove(0);
    Assignment { program, shard: Shard::default(), rollout: None, newest: Newest::Running }
}

/// A unit that runs `v1`, and the sender of what its newest manifest grants.
async fn start(host: &TestHost) -> (Unit, watch::Sender<Arc<Access>>) {
    let assignment = assignment(host, "v1").await;
    let (grants, newest) = watch::channel(assignment.program.access.clone());
    (Unit::start(&host.services, &host.elections, assignment, newest, Arc::default()), grants)
}

fn forbid_pods(host: &TestHost) {
    host.server.fail(Verb::Watch, "pods", Fault::Status(403));
    host.server.break_watches("pods", 403);
}

#[tokio::test(start_paused = true)]
async fn a_unit_campaigns_only_once_its_caches_have_synced() {
    let host = TestHost::start().await;
    host.server.fail_once(Verb::List, "pods", Fault::SlowReply(5_000));
    let _unit = start(&host).await;
    host.server.run_until(7_000).await;
    assert_eq!(host.server.times(Verb::Create, "leases"), [5_000]);
    assert_eq!(host.created(), ["a-v1"]);
}

#[tokio::test(start_paused = true)]
async fn after_a_lease_has_expired_the_new_leader_waits_for_a_bookmark_and_does_not_list() {
    let host = TestHost::start().await;
    host.lose_lease();
    let _unit = start(&host).await;
    host.server.run_until(20_000).await;
    assert_eq!(host.server.times(Verb::List, "pods"), [0]);
    assert_eq!(host.server.times(Verb::Create, "services"), [17_000]);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_leader_stops_working_at_once_and_releases_its_lease_one_lease_duration_later() {
    let host = TestHost::start().await;
    let (unit, _grants) = start(&host).await;
    host.server.run_until(2_500).await;
    forbid_pods(&host);
    host.server.run_until(2_501).await;
    assert!(!unit.state.report().is_working);
    host.server.run_until(17_499).await;
    assert!(host.holds_lease());
    host.server.run_until(17_501).await;
    assert!(!host.holds_lease());
    host.server.run_until(60_000).await;
    assert!(!host.holds_lease());
}

#[tokio::test(start_paused = true)]
async fn a_blocked_leader_that_recovers_in_time_keeps_its_term_and_runs_every_key_again() {
    let host = TestHost::start().await;
    let (unit, _grants) = start(&host).await;
    host.server.run_until(2_500).await;
    forbid_pods(&host);
    host.server.run_until(5_000).await;
    host.server.recover();
    host.server.run_until(30_000).await;
    assert_eq!((host.holds_lease(), unit.state.context.stats.terms.get()), (true, 1));
    assert_eq!(host.server.times(Verb::Create, "services").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_standby_whose_watch_lags_does_not_take_a_free_lease() {
    let host = TestHost::start().await;
    host.lose_lease();
    let _unit = start(&host).await;
    host.server.run_until(14_000).await;
    host.server.fail(Verb::Watch, "pods", Fault::Status(503));
    host.server.end_watches();
    host.server.run_until(40_000).await;
    assert_eq!(host.server.times(Verb::Patch, "leases"), [0; 0]);
    host.server.recover();
    host.server.run_until(50_001).await;
    assert!(host.holds_lease());
}

#[tokio::test(start_paused = true)]
async fn narrower_grants_stop_the_work_at_once() {
    let host = TestHost::start().await;
    let (unit, grants) = start(&host).await;
    host.server.run_until(500).await;
    grants.send_replace(Arc::new(Access::new(&manifest("v1", &json!({"grants": []})).spec, &host.services.namespace)));
    host.server.put("pods", "b", &json!({}));
    host.server.run_until(5_000).await;
    assert!(matches!(unit.state.report().blocker, Some(Blocker::Stopped(_))));
    assert_eq!(host.created(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_swap_lets_running_reconciles_finish_and_then_runs_every_key_in_the_same_term() {
    let host = TestHost::start().await;
    let (unit, _grants) = start(&host).await;
    host.server.run_until(2_000).await;
    host.server.put("pods", "b", &json!({}));
    host.server.run_until(2_500).await;
    unit.assign(assignment(&host, "v2").await);
    host.server.run_until(10_000).await;
    assert_eq!(host.created(), ["a-v1", "a-v2", "b-v1", "b-v2"]);
    assert_eq!(host.server.times(Verb::Create, "services"), [1_000, 3_000, 3_500, 4_000]);
    assert_eq!(unit.state.context.stats.terms.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_swap_to_an_equal_program_runs_nothing() {
    let host = TestHost::start().await;
    let (unit, _grants) = start(&host).await;
    host.server.run_until(2_000).await;
    unit.assign(assignment(&host, "v1").await);
    host.server.run_until(10_000).await;
    assert_eq!(host.server.times(Verb::Create, "services"), [1_000]);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_term_cancels_its_reconciles_and_the_next_term_runs_them_again() {
    let host = TestHost::start().await;
    let (unit, _grants) = start(&host).await;
    host.server.run_until(500).await;
    assert_eq!(unit.state.report().running, 1);
    host.lose_lease();
    host.server.run_until(15_000).await;
    assert!(unit.state.context.stats.reconciles.lock().is_empty(), "the reconcile ran to its end");
    host.server.run_until(18_000).await;
    assert_eq!(host.server.times(Verb::Create, "services"), [17_500]);
}

#[tokio::test(start_paused = true)]
async fn a_unit_that_stops_keeps_its_lease_until_its_last_write_has_a_reply() {
    let host = TestHost::start().await;
    host.server.fail_once(Verb::Create, "services", Fault::SlowReply(3_000));
    let (unit, _grants) = start(&host).await;
    host.server.run_until(1_500).await;
    unit.stop(StopReason::ForNow).await.unwrap();
    assert_eq!((host.holds_lease(), host.server.times(Verb::Patch, "leases").pop()), (false, Some(4_000)));
}
