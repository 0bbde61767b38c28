//! When a Lease is taken, renewed, lost and released, on paused time.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::election::Timings;
use oarlock_core::election::claims::{Claim, Claims};
use oarlock_core::election::shards::ShardId;
use oarlock_core::object::names::UnitId;
use serde_json::{Value, json};

use super::{Campaign, Candidate, Elections, StopReason, Term};
use crate::base::tasks::Tasks;
use crate::cluster::fake::{FakeServer, Fault, NAMESPACE, Verb};

const LEASES: &str = "leases";
const TIMINGS: Timings =
    Timings { lease: Duration::from_secs(15), renew_deadline: Duration::from_secs(10), retry: Duration::from_secs(2) };

fn unit(plugin: &str) -> UnitId {
    UnitId { plugin: plugin.parse().unwrap(), class: None }
}

fn claims() -> Claims {
    [Claim { kind: "Pod".into(), class: "blue".into() }].into()
}

/// A new replica that campaigns for the plugin's Lease.
fn campaign(server: &FakeServer, plugin: &str) -> Candidate {
    let namespace = NAMESPACE.parse().unwrap();
    let elections = Elections::new(&server.connect(), Tasks::default(), namespace, TIMINGS, Duration::from_mins(2));
    let candidate = elections.candidate(&ShardId::first(unit(plugin)));
    candidate.campaign(Some(Campaign { claims: claims(), ..Campaign::default() }));
    candidate
}

/// A replica that took the Lease of the plugin `p` at time 0. It is now time 1.
async fn leader() -> (FakeServer, Candidate, Arc<Term>) {
    let server = FakeServer::start();
    let candidate = campaign(&server, "p");
    server.run_until(1).await;
    let term = term(&candidate).unwrap();
    (server, candidate, term)
}

fn term(candidate: &Candidate) -> Option<Arc<Term>> {
    candidate.state.borrow().term.clone()
}

fn lease(server: &FakeServer) -> Value {
    server.get(LEASES, &unit("p").name())
}

fn is_held(server: &FakeServer) -> bool {
    lease(server)["spec"]["holderIdentity"].is_string()
}

fn edit_lease(server: &FakeServer, patch: &Value) {
    server.put(LEASES, &unit("p").name(), patch);
}

#[tokio::test(start_paused = true)]
async fn a_free_lease_is_taken_at_once_and_renewed_every_retry_period() {
    let (server, candidate, term) = leader().await;
    server.run_until(13_000).await;
    assert_eq!(server.times(Verb::Create, LEASES), [0]);
    assert_eq!(server.times(Verb::Patch, LEASES), [2_000, 4_000, 6_000, 8_000, 10_000, 12_000]);
    assert!(term.is_open());
    assert_eq!(candidate.state.borrow().uncontested, claims());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_until_the_leases_have_been_listed() {
    let server = FakeServer::start();
    server.fail_once(Verb::List, LEASES, Fault::SlowReply(3_000));
    let _candidate = campaign(&server, "p");
    server.run_until(4_000).await;
    assert_eq!(server.times(Verb::Create, LEASES), [3_000]);
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_one_lease_duration_after_the_last_renewal() {
    let (server, crashed, _) = leader().await;
    let standby = campaign(&server, "p");
    server.run_until(5_000).await;
    drop(crashed);
    server.run_until(19_001).await;
    assert_eq!(server.times(Verb::Patch, LEASES), [2_000, 4_000, 19_000]);
    assert!(term(&standby).is_some());
    assert_eq!(lease(&server)["spec"]["leaseTransitions"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_standby_waits_for_the_holders_duration_and_ignores_the_holders_clock() {
    let server = FakeServer::start();
    let spec = json!({"holderIdentity": "other", "leaseDurationSeconds": 40, "renewTime": "2001-01-01T00:00:00Z"});
    edit_lease(&server, &json!({"spec": spec}));
    let _standby = campaign(&server, "p");
    server.run_until(41_000).await;
    assert_eq!(server.times(Verb::Patch, LEASES), [40_000]);
}

#[tokio::test(start_paused = true)]
async fn of_two_replicas_that_write_at_the_same_moment_only_one_leads() {
    let (server, crashed, _) = leader().await;
    drop(crashed);
    server.fail(Verb::Watch, LEASES, Fault::Silence);
    let replicas = [campaign(&server, "p"), campaign(&server, "p")];
    server.run_until(15_002).await;
    assert_eq!(server.times(Verb::Patch, LEASES), [15_001, 15_001]);
    assert_eq!(replicas.iter().filter_map(term).count(), 1);
    assert!(replicas.iter().all(|replica| replica.state.borrow().problem.is_none()));
}

#[tokio::test(start_paused = true)]
async fn one_hung_renewal_leaves_time_for_another() {
    let (server, _candidate, term) = leader().await;
    server.fail_once(Verb::Patch, LEASES, Fault::Hang);
    server.run_until(11_000).await;
    assert_eq!(server.times(Verb::Patch, LEASES), [2_000, 6_000, 8_000, 10_000]);
    assert!(term.is_open());
}

#[tokio::test(start_paused = true)]
async fn a_term_ends_at_the_renew_deadline_if_renewals_hang_and_is_never_reopened() {
    let (server, candidate, first) = leader().await;
    server.fail(Verb::Patch, LEASES, Fault::Hang);
    server.run_until(9_999).await;
    assert!(first.admit().is_some());
    server.run_until(10_001).await;
    assert!(first.admit().is_none() && term(&candidate).is_none());
    assert!(candidate.state.borrow().problem.as_ref().unwrap().ends_with("no answer in time"));

    server.recover();
    server.run_until(15_001).await;
    assert!(term(&candidate).unwrap().is_open() && !first.is_open());
    assert_eq!(candidate.state.borrow().problem, None);
}

#[tokio::test(start_paused = true)]
async fn the_renew_deadline_counts_from_when_the_renewal_was_sent() {
    let (server, _candidate, term) = leader().await;
    server.fail_once(Verb::Patch, LEASES, Fault::SlowReply(1_500));
    server.run_until(3_000).await;
    server.fail(Verb::Patch, LEASES, Fault::Status(500));
    server.run_until(11_999).await;
    assert!(term.is_open());
    server.run_until(12_001).await;
    assert!(!term.is_open());
}

#[tokio::test(start_paused = true)]
async fn a_term_ends_as_soon_as_the_watch_shows_another_holder() {
    let (server, _candidate, term) = leader().await;
    edit_lease(&server, &json!({"spec": {"holderIdentity": "other"}}));
    server.run_until(2).await;
    assert!(!term.is_open());
}

#[tokio::test(start_paused = true)]
async fn a_conflict_with_a_harmless_edit_is_retried_at_once_in_the_same_term() {
    let (server, candidate, term) = leader().await;
    server.fail(Verb::Watch, LEASES, Fault::Silence);
    server.end_watches();
    edit_lease(&server, &json!({"metadata": {"labels": {"team": "a"}}}));
    server.run_until(3_000).await;
    assert_eq!(server.times(Verb::Patch, LEASES), [2_000, 2_000]);
    assert!(term.is_open() && candidate.state.borrow().problem.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_policy_refuses_is_reported_and_waits_for_the_retry_period() {
    let (server, candidate, _) = leader().await;
    server.fail(Verb::Patch, LEASES, Fault::Status(422));
    server.run_until(7_000).await;
    assert_eq!(server.times(Verb::Patch, LEASES), [2_000, 4_000, 6_000]);
    assert!(candidate.state.borrow().problem.as_ref().unwrap().ends_with("422"));
}

#[tokio::test(start_paused = true)]
async fn the_lease_passes_to_a_standby_when_the_last_write_of_the_term_has_its_reply() {
    let (server, candidate, first) = leader().await;
    let (standby, write) = (campaign(&server, "p"), first.admit().unwrap());
    let _leaving = candidate.leave(StopReason::ForNow);
    assert!(first.admit().is_none());
    server.run_until(3_000).await;
    assert!(term(&standby).is_none());
    drop(write);
    server.run_until(3_001).await;
    assert!(term(&standby).is_some());
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_left_to_expire_if_a_write_never_has_its_reply() {
    let (server, candidate, term) = leader().await;
    let _write = term.admit().unwrap();
    let leaving = candidate.leave(StopReason::ForNow);
    server.run_until(5_000).await;
    assert!(!leaving.is_finished());
    server.run_until(5_002).await;
    assert!(leaving.is_finished() && is_held(&server));
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_released_even_if_the_reply_that_granted_it_never_came() {
    let server = FakeServer::start();
    server.fail_once(Verb::Create, LEASES, Fault::SlowReply(60_000));
    let candidate = campaign(&server, "p");
    server.run_until(1_000).await;
    assert!(is_held(&server) && term(&candidate).is_none());
    candidate.leave(StopReason::ForNow).await.unwrap();
    assert_eq!((is_held(&server), server.times(Verb::Patch, LEASES)), (false, vec![1_000]));
}

#[tokio::test(start_paused = true)]
async fn a_released_lease_keeps_its_claims_unless_its_unit_was_removed() {
    for (reason, kept) in [(StopReason::ForNow, claims()), (StopReason::ForGood, Claims::new())] {
        let (server, candidate, _) = leader().await;
        candidate.leave(reason).await.unwrap();
        assert!(!is_held(&server));
        assert_eq!(lease(&server)["metadata"]["annotations"]["oarlock.dev/claims"], json!(kept).to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_plugin_is_refused_a_class_until_its_owner_is_removed() {
    let (server, owner, _) = leader().await;
    let rival = campaign(&server, "rival");
    server.run_until(31_000).await;
    assert!(term(&rival).is_none() && rival.state.borrow().refusal.is_some());
    owner.leave(StopReason::ForGood).await.unwrap();
    server.run_until(31_001).await;
    assert_eq!(rival.state.borrow().uncontested, claims());
}
