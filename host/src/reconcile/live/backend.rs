//! The backend of a reconcile on a host that leads: its writes pass the gate, and its reads join the queue's read sets.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use oarlock_core::Moment;
use oarlock_core::base::shared::shared;
use oarlock_core::base::text::printable;
use oarlock_core::call::exchange::Level;
use oarlock_core::call::stash::Stash;
use oarlock_core::election::claims::Claim;
use oarlock_core::election::shards::{Shard, ShardId};
use oarlock_core::lifecycle::hold::{ChildId, Pruning};
use oarlock_core::lifecycle::terms::TermIndex;
use oarlock_core::metrics::series::SeriesStore;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::{Kind, Resource};
use oarlock_core::object::names::Key;
use oarlock_core::object::{Extent, Id, Object, Version};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::bound_controller::BoundController;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::grants::Verb;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::reconcile::{Backend, Event, PruneSkipReason, ReadBackend, Reply};
use oarlock_core::schedule::queue::{Lane, Pending};
use oarlock_core::schedule::reads::Read;
use oarlock_core::write::{Request, Write};
use tracing::Instrument as _;

use super::gate::Gate;
use super::replies::Replies;
use super::review::SharedReview;
use super::scheduler::SharedScheduler;
use crate::base::clock;
use crate::cluster::EventRequest;
use crate::network::Connections;
use crate::reconcile::job::Job;
use crate::reconcile::reporter::at_level;

pub struct LiveBackend {
    pub job: Job,
    pub gate: Gate,
    pub scheduler: Arc<SharedScheduler>,
    pub review: Arc<SharedReview>,
    pub writes: AtomicU32,
    /// Whether its newest write counts among the term's unrecorded ones.
    pub has_unrecorded_write: AtomicBool,
    pub replies: Replies,
    pub connections: Connections,
}

impl LiveBackend {
    async fn send(&self, request: Request) -> Result<(String, Vec<String>), CallError> {
        let unit = &self.job.unit;
        unit.throttle.pace(self.writes.fetch_add(1, Ordering::Relaxed) + 1).await;
        let _permit = unit.throttle.acquire().await;
        unit.stats.writes_sent.inc_by(self.gate.term.is_open().into());
        self.gate.term.unrecorded_writes.fetch_add(1, Ordering::SeqCst);
        self.has_unrecorded_write.store(true, Ordering::Relaxed);
        let reply = self.replies.note(Box::pin(self.gate.send(request))).await;
        if reply.as_ref().is_err_and(|error| (400..500).contains(&error.code)) {
            self.note_recorded();
        }
        if reply.as_ref().is_err_and(|error| error.code == 403) {
            unit.may_lack_rights.notify_one();
        }
        reply
    }

    /// Call when the caches show all that the newest write has done.
    fn note_recorded(&self) {
        if self.has_unrecorded_write.swap(false, Ordering::Relaxed) {
            self.gate.term.unrecorded_writes.fetch_sub(1, Ordering::SeqCst);
        }
    }

    /// `left_over` is the uid of the child that the Event is about. If sending fails, that child is reported again
    /// later.
    fn send_event(&self, event: &Event, delay: Duration, left_over: Option<Arc<str>>) {
        let (gate, unit) = (self.gate.clone(), self.job.unit.clone());
        let request = EventRequest(event).request(
            unit.id.plugin.as_str(),
            self.job.key.controller.as_str(),
            &self.job.services.identity,
        );
        let work = crate::base::activity::Work::begin();
        let send = async move {
            let _work = work;
            tokio::time::sleep(delay).await;
            if let Err(error) = gate.send_event(request).await {
                left_over.inspect(|uid| unit.reporter.forget_left_over(uid));
                unit.stats.events_dropped.inc();
                let level = if error.code == 403 && unit.reporter.admit_failure() { Level::Warn } else { Level::Debug };
                at_level!(level, event, "can't record an Event: {}", printable(&error.message));
            }
        };
        self.job.services.cluster.runtime().spawn(send.in_current_span());
    }
}

impl ReadBackend for LiveBackend {
    fn unit_spec(&self) -> &UnitSpec {
        &self.job.program.unit_spec
    }

    fn access(&self) -> &Access {
        &self.job.program.access
    }

    fn newer_access(&self) -> Option<Arc<Access>> {
        self.job.newer_access()
    }

    fn resource(&self, usage: &KindUse) -> Result<Arc<Resource>, CallError> {
        let resource = self.job.program.resource(usage)?;
        // The unit does not wait for an optional kind whose API is down, so its cache may be from before this term.
        let view = self.job.program.view(usage).zip(self.gate.term.barrier());
        if usage.optional && !view.is_some_and(|(view, barrier)| view.catch_up_to(barrier)) {
            return Err(Reason::Unavailable.error(format!("the cache of {} has not caught up", usage.kind())));
        }
        Ok(resource)
    }

    fn cached(&self, usage: &KindUse, id: &Id) -> Option<Arc<Object>> {
        self.job.program.cached(usage, id)
    }

    fn cached_list(&self, usage: &KindUse, filter: &Filter) -> Vec<Arc<Object>> {
        self.job.program.cached_list(usage, filter)
    }

    fn term_index(&self) -> Option<Arc<TermIndex>> {
        self.job.program.term_index()
    }

    async fn get(&self, resource: &Resource, id: &Id) -> Result<Option<Arc<Object>>, CallError> {
        self.replies.note(self.job.get(resource, id)).await
    }

    async fn list(
        &self,
        usage: &KindUse,
        filter: &Filter,
        keep: impl FnMut(&Object) -> Result<bool, CallError> + Send,
    ) -> Result<Vec<Arc<Object>>, CallError> {
        self.replies.note(self.job.list(usage, filter, keep)).await
    }

    async fn get_subresource(&self, resource: &Resource, id: &Id, name: &str) -> Result<String, CallError> {
        self.replies.note(self.job.get_subresource(resource, id, name)).await
    }

    fn admits_log(&self, level: Level) -> bool {
        self.job.admits_log(level)
    }

    fn log(&self, level: Level, line: &str) {
        at_level!(level, event, "{line}");
    }

    fn watch(&self, kind: &Kind, read: Read) {
        let Job { program, key, .. } = &self.job;
        let mut controllers = program.unit_spec.controllers.iter().map(|bound| &bound.controller);
        if !controllers.any(|controller| controller.maps_events() && controller.name == key.controller) {
            self.scheduler.lock().read(key, kind, read);
        }
    }
}

impl Backend for LiveBackend {
    fn version(&self) -> &str {
        &self.job.program.version
    }

    fn now(&self) -> Moment {
        clock::now()
    }

    fn time_of_day(&self) -> SystemTime {
        SystemTime::now()
    }

    fn serves(&self, usage: &KindUse, verb: Verb, subresource: &str) -> bool {
        self.job.program.serves(usage, verb, subresource)
    }

    async fn write(&self, write: &Write, current: Option<&Arc<Object>>, pinned: bool) -> Result<Reply, CallError> {
        let (body, warnings) = self.send(write.request(current.map(|current| &**current), pinned)).await?;
        let Job { program, key, .. } = &self.job;
        let is_for_kind = |bound: &BoundController| {
            bound.controller.name == key.controller && bound.controller.is_for(&write.resource.kind)
        };
        if write.id != key.id || !program.unit_spec.controllers.iter().any(is_for_kind) {
            self.replies.note_change();
        }
        if let Some(declared) = self.job.program.kind(&write.resource.kind) {
            declared.view.learn_verb(write.operation.verb(), &write.subresource);
        }
        Ok(Reply { body, warnings })
    }

    async fn delete(&self, _: &Resource, _: &Arc<Object>, request: Request) -> Result<(), CallError> {
        self.send(request).await.map(drop)
    }

    fn parse(&self, reply: &str, kind: &Kind) -> Result<Arc<Object>, CallError> {
        self.job.services.cluster.parse_cache.parse(reply, kind, Extent::Whole)
    }

    async fn publish(&self, resource: &Resource, stored: &Arc<Object>) {
        self.job.services.caches.record_write(resource, stored).await;
        self.note_recorded();
    }

    async fn get_after_write(&self, resource: &Resource, id: &Id) -> Result<Option<Arc<Object>>, CallError> {
        self.job.services.caches.refresh_after_write(resource, id).await.inspect(|_| self.note_recorded())
    }

    async fn try_out(&self, request: Request) -> Result<String, CallError> {
        let _permit = self.job.unit.throttle.acquire().await;
        self.replies.note(self.job.services.cluster.send(request.dry_run())).await
    }

    fn with_series(&self, work: impl FnOnce(&mut SeriesStore)) {
        let mut series = self.job.unit.series.lock();
        if self.gate.term.is_open() {
            work(&mut series);
        }
    }

    fn with_stash<T>(&self, work: impl FnOnce(&mut Stash) -> T) -> T {
        self.job.unit.with_stash(&self.job.program.access, work)
    }

    fn server_warning(&self, line: &str) {
        if self.job.unit.reporter.admit_warning(line) {
            tracing::warn!("{line}");
        }
    }

    fn admits_event(&self, is_warning: bool) -> bool {
        let has_room = self.job.unit.reporter.events.lock().may_admit(&self.job.key, is_warning, clock::now());
        self.job.unit.stats.events_dropped.inc_by((!has_room).into());
        has_room
    }

    fn event(&self, event: &Event) {
        if self.job.unit.reporter.admit_event(&self.job.key, &EventRequest(event)) {
            self.send_event(event, Duration::ZERO, None);
        } else {
            self.job.unit.stats.events_dropped.inc();
        }
    }

    fn left_over(&self, event: &Event) {
        let uid = &event.regarding.uid;
        if let Some(delay) = self.job.unit.reporter.queue_left_over(uid) {
            self.send_event(event, delay, Some(uid.clone()));
        }
    }

    fn skipped_pruning(&self, why: PruneSkipReason, line: &str, is_repeat: bool) {
        if !is_repeat && self.job.unit.reporter.admit_failure() {
            match why {
                PruneSkipReason::Unfinished => tracing::info!("{}", printable(line)),
                PruneSkipReason::NoChildWanted => tracing::warn!("{}", printable(line)),
            }
        }
    }

    fn pruned(&self, kind: &Kind, id: &Id, why: &str) {
        tracing::info!("pruned {} {}, because {why}", kind.kind, printable(&id.to_string()));
        self.job.unit.stats.pruned.lock().entry(shared(&kind.unversioned())).or_default().inc();
    }

    fn skipped_write(&self) {
        self.job.unit.stats.writes_skipped.inc();
    }

    fn echo(&self, kind: &Kind, id: &Id, version: &Version) {
        self.scheduler.lock().echo(&self.job.key, kind, id, version);
    }

    fn requeue(&self) {
        self.scheduler.lock().push(&self.job.key, Lane::Fresh, clock::now());
    }

    fn is_due(&self, key: &Key) -> bool {
        let shard = Shard::of(&key.id, self.scheduler.shard.count);
        if shard == self.scheduler.shard {
            return matches!(self.scheduler.lock().pending(key), Some(Pending::Ready | Pending::Running));
        }
        let leader = self.review.lease_view.leader(&ShardId { unit: self.job.unit.id.clone(), index: shard.index });
        self.scheduler.foreign_keys.lock().may_be_due(key, leader.is_some(), clock::now())
    }

    fn orphaned(&self) -> Option<Arc<str>> {
        self.scheduler.lock().orphaned(&self.job.key)
    }

    async fn lease(&self, name: &str) -> Result<Option<serde_json::Value>, CallError> {
        self.job.lease(name).await
    }

    async fn write_lease(&self, make: impl FnOnce(String) -> Request + Send) -> Result<(), CallError> {
        let _permit = self.job.unit.throttle.acquire().await;
        self.gate.send(make(self.job.leases_path())).await.map(drop)
    }

    fn is_claimed_elsewhere(&self, claim: &Claim) -> bool {
        self.review.lease_view.is_claimed_by_another(&self.job.unit.id.plugin, claim)
    }

    fn defer(&self, pruning: Pruning) -> HashSet<ChildId> {
        self.review.lock().defer(&self.job.key, pruning, clock::now())
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
}
