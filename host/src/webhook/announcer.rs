//! Tells the other replicas what this one answers, and keeps track of what they do.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::object::Id;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::Namespace;
use oarlock_core::webhook::endpoint::SHARED_NAME;
use oarlock_core::webhook::replicas::{Replica, ReplicaState, Replicas};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::plugins::{Others, Webhooks};
use super::target::Target;
use crate::base::clock;
use crate::cache::{Caches, Condition};
use crate::cluster::Cluster;

/// Nothing signals that the host has become ready, or that another replica has fallen silent.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Announcer {
    webhooks: Arc<Webhooks>,
    lease: Target,
    replicas: Replicas,
    heartbeat: Duration,
    beats: u64,
    /// What this replica last tried to announce, when, and with what error.
    last: Option<(Replica, Moment, Option<CallError>)>,
}

impl Announcer {
    pub fn new(
        cluster: &Cluster,
        caches: &Caches,
        namespace: &Namespace,
        webhooks: &Arc<Webhooks>,
        timeout: Duration,
    ) -> Self {
        let resource = Resource::regular("coordination.k8s.io/v1", "Lease", true);
        let lease = Target::new(cluster, caches, resource, Id::new(namespace.as_str(), SHARED_NAME));
        let replicas = Replicas::new(&webhooks.state().own, timeout);
        Self { webhooks: webhooks.clone(), lease, replicas, heartbeat: timeout / 3, beats: 0, last: None }
    }

    /// Runs until `drained`, and then withdraws the announcement.
    pub async fn run(mut self, is_ready: impl Fn() -> bool, drained: CancellationToken) {
        let mut changes = self.webhooks.changes();
        let announce = async {
            loop {
                let state = if is_ready() { ReplicaState::Ready } else { ReplicaState::NotReady };
                self.webhooks.edit(|it| {
                    it.own.state != ReplicaState::Draining && std::mem::replace(&mut it.own.state, state) != state
                });
                let others = self.step().await;
                self.webhooks.edit(|state| {
                    others.is_some_and(|others| std::mem::replace(&mut state.others, others.clone()) != others)
                });
                tokio::select! {
                    () = self.lease.subscription.next() => {}
                    _ = changes.changed() => {}
                    () = tokio::time::sleep(POLL_INTERVAL) => {}
                }
            }
        };
        drained.run_until_cancelled::<_>(announce).await.unwrap_or(());
        if let (Some((own, ..)), Some(_)) = (&self.last, self.lease.object()) {
            let farewell =
                self.lease.write_unpinned(json!({"metadata": {"annotations": {own.annotation_name(): null}}}));
            _ = tokio::time::timeout(FAREWELL_TIMEOUT, farewell).await;
        }
    }

    /// Returns the other replicas, unless nothing new is known of them.
    async fn step(&mut self) -> Option<Others> {
        match self.lease.look() {
            Ok(lease) => {
                self.replicas
                    .observe(lease["metadata"]["annotations"].as_object().unwrap_or(&Map::new()), clock::now());
            }
            Err(why) => return why.map(|_| Others::Unknown),
        }
        let own = {
            let state = self.webhooks.state();
            state.replica(&state.registrations(self.webhooks.endpoint()?))
        };
        let is_due = |(told, at, error): &(Replica, Moment, Option<CallError>)| match error {
            None => *told != own || clock::now() >= *at + self.heartbeat,
            Some(error) => clock::now() >= *at + if error.code == 403 { self.heartbeat } else { POLL_INTERVAL / 5 },
        };
        if self.last.as_ref().is_none_or(is_due) {
            self.announce(own).await;
        }
        let error = self.last.as_ref().and_then(|(.., error)| error.as_ref());
        if error.is_some() || self.lease.subscription.watch.condition() != Condition::Synced {
            self.replicas.lose_sight(clock::now());
        }
        Some(if error.is_some_and(|error| error.code == 403) {
            Others::Unknown
        } else {
            Others::Seen(self.replicas.live(clock::now()))
        })
    }

    async fn announce(&mut self, own: Replica) {
        self.beats += 1;
        let mut annotations: Map<String, Value> =
            self.replicas.expired(clock::now()).map(|name| (name.into(), Value::Null)).collect();
        annotations.insert(own.annotation_name(), own.annotation(self.beats).into());
        let error = self.lease.write_unpinned(json!({"metadata": {"annotations": annotations}})).await.err();
        let is_news = self.last.as_ref().is_none_or(|(.., old)| old.is_none());
        if let Some(error) = error.as_ref().filter(|error| is_news && error.reason != Reason::Conflict) {
            tracing::warn!("can't tell other replicas which webhooks this one answers: {}", printable(&error.message));
        }
        self.last = Some((own, clock::now(), error));
    }
}
