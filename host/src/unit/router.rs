//! Turns the caches' changes into queued keys, for the controllers whose module maps them itself.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use oarlock_core::base::backoff::Backoff;
use oarlock_core::lifecycle::events::{Event, EventsResponse, MappedKey, PendingEvents, batch};
use oarlock_core::lifecycle::terms::TermIndex;
use oarlock_core::object::kind::Kind;
use oarlock_core::object::names::Key;
use oarlock_core::object::store::Change;
use oarlock_core::rollout::MappingError;
use oarlock_core::schedule::delayed::Delayed;
use oarlock_core::schedule::queue::Lane;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Instrument as _;

use crate::base::clock;
use crate::base::tasks::Task;
use crate::cache::Listener;
use crate::reconcile::live::rollout::SharedRollout;
use crate::reconcile::live::scheduler::SharedScheduler;
use crate::reconcile::mapper::Mapper;

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(30) };
/// After this many more tries, an event that can't be mapped counts against a new version.
const LASTING_AFTER: u32 = 3;
const MAX_DELAY: Duration = Duration::from_hours(24 * 365);

pub struct Router {
    mapper: Mapper,
    scheduler: Arc<SharedScheduler>,
    backlog: Mutex<Backlog>,
    has_events: Notify,
    term_index: Arc<TermIndex>,
    /// Set while its program is being rolled out.
    rollout: Mutex<Option<Arc<SharedRollout>>>,
    has_started: AtomicBool,
    /// Why it has set events aside, if it has.
    error: Mutex<Option<MappingError>>,
}

/// What has not reached the queue yet. A unit's next router takes it over.
#[derive(Default)]
struct Backlog {
    pending: PendingEvents,
    under_way: Vec<Event>,
    /// Events that failed, or that an earlier router left. Later ones may have passed them, so they give no terms.
    set_aside: PendingEvents,
    /// The queue keeps a timer only for a key that it knows, and that is not running.
    delayed: Delayed,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Terms,
    Keys,
    Both,
}

impl Listener for Router {
    fn changed(&self, kind: &Kind, change: &Change) {
        if self.mapper.may_see(kind, &change.id) {
            if self.has_terms(kind) {
                self.term_index.changed(kind, change);
            }
            self.backlog.lock().pending.push(kind, change);
            self.has_events.notify_one();
        }
    }
}

impl Router {
    /// It works until the task is dropped, and collects events until it is dropped itself. None if the program has no
    /// such controller.
    pub fn start(
        mapper: Mapper,
        scheduler: &Arc<SharedScheduler>,
        earlier: Option<&Self>,
        rollout: Option<Arc<SharedRollout>>,
    ) -> Option<(Arc<Self>, Task)> {
        mapper.kinds().next()?;
        let router = Arc::new(Self {
            mapper,
            scheduler: scheduler.clone(),
            backlog: Mutex::default(),
            has_events: Notify::new(),
            term_index: Arc::default(),
            rollout: Mutex::new(rollout),
            has_started: false.into(),
            error: Mutex::default(),
        });
        router
            .mapper
            .kinds()
            .for_each(|declared| declared.view.subscribe(Arc::downgrade(&router) as Weak<dyn Listener>));
        earlier.inspect(|earlier| router.take_over(earlier));
        let task = router.mapper.services.tasks.clone().spawn("router", router.clone().run().in_current_span());
        Some((router, task))
    }

    /// Whether the objects that there were at its start have been mapped.
    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Acquire)
    }

    pub fn error(&self) -> Option<MappingError> {
        self.error.lock().clone()
    }

    pub fn end_rollout(&self) {
        self.rollout.lock().take();
    }

    /// Whether the key runs in this router's shard, and on its program.
    fn has(&self, key: &Key) -> bool {
        let rollout = self.rollout.lock().clone();
        self.scheduler.shard.has(&key.id) && rollout.is_none_or(|rollout| rollout.admits(key))
    }

    /// Takes what has not reached the queue through `earlier`.
    pub fn take_over(&self, earlier: &Self) {
        let Backlog { mut pending, under_way, mut set_aside, mut delayed } =
            std::mem::take(&mut *earlier.backlog.lock());
        let all = |events: &mut PendingEvents| std::iter::from_fn(|| events.pop()).flatten().collect::<Vec<_>>();
        let kinds: Vec<_> = self.mapper.kinds().map(|declared| declared.usage.kind()).collect();
        let mut backlog = self.backlog.lock();
        for Event { kind, change, .. } in [all(&mut set_aside), under_way, all(&mut pending)].concat() {
            if kinds.contains(&kind) && self.mapper.may_see(&kind, &change.id) {
                backlog.set_aside.push(&kind, &change);
            }
        }
        delayed.retain(|key| self.mapper.program.unit_spec.maps_events_for(&key.controller));
        backlog.delayed.append(delayed);
        self.has_events.notify_one();
    }

    async fn run(self: Arc<Self>) {
        for events in self.mapper.initial_batches(true) {
            self.map(&events, Wanted::Terms).await;
        }
        self.mapper.program.add_term_index(&self.term_index);
        let mut keys = Vec::new();
        for events in self.mapper.initial_batches(false) {
            keys.extend(self.map(&events, Wanted::Both).await.iter().map(MappedKey::key));
        }
        keys.retain(|key| self.has(key));
        if self.rollout.lock().is_some() {
            self.scheduler.lock().rerun_only(keys, clock::now());
        } else {
            self.scheduler.lock().rerun(keys, clock::now());
        }
        self.has_started.store(true, Ordering::Release);
        let (mut retry_at, mut retries) = (clock::now(), 0);
        loop {
            let due: Vec<_> = std::iter::from_fn(|| self.backlog.lock().delayed.pop_due(clock::now())).collect();
            for key in due.into_iter().filter(|key| self.has(key)) {
                self.scheduler.lock().push(&key, Lane::Fresh, clock::now());
            }
            if self.backlog.lock().set_aside.is_empty() {
                if self.error.lock().take().is_some() {
                    self.mapper.unit.mapping_error.lock().take();
                }
                retries = 0;
            }
            self.error.lock().iter_mut().for_each(|error| error.is_lasting = retries >= LASTING_AFTER);
            self.scheduler.key_ready.notify_one();
            if !self.backlog.lock().set_aside.is_empty() && retry_at <= clock::now() {
                // What fails again goes to the end, for the next round.
                let mut left = self.backlog.lock().set_aside.len();
                while left > 0 {
                    left = left.saturating_sub(self.route(|backlog| &mut backlog.set_aside, Wanted::Keys).await.max(1));
                }
                retries += 1;
                retry_at = clock::now() + RETRY.delay(retries, fastrand::u8(..));
                continue;
            }
            if self.route(|backlog| &mut backlog.pending, Wanted::Both).await == 0 {
                let next_due = self.backlog.lock().delayed.next_due();
                let next_retry = (!self.backlog.lock().set_aside.is_empty()).then_some(retry_at);
                tokio::select! {
                    () = self.has_events.notified() => {}
                    () = clock::sleep_until(next_due.into_iter().chain(next_retry).min()) => {}
                }
            }
        }
    }

    /// Wakes the keys of one batch. Returns how many objects it had.
    async fn route(&self, source: impl Fn(&mut Backlog) -> &mut PendingEvents, wanted: Wanted) -> usize {
        let events = {
            let mut backlog = self.backlog.lock();
            backlog.under_way = batch(&mut std::iter::from_fn(|| source(&mut backlog).pop()));
            backlog.under_way.clone()
        };
        for mapped in self.map(&events, wanted).await.into_iter().filter(|mapped| self.has(&mapped.key())) {
            let Event { kind, change, .. } = &events[mapped.event];
            self.scheduler.lock().wake(&mapped.key(), kind, change, clock::now());
        }
        self.backlog.lock().under_way.clear();
        events.chunk_by(|a, b| (&a.kind, &a.change.id) == (&b.kind, &b.change.id)).count()
    }

    fn has_terms(&self, kind: &Kind) -> bool {
        self.mapper.program.kind(kind).is_some_and(|declared| declared.usage.has_terms)
    }

    /// Returns the keys to run now. A batch that fails is halved, and an event that fails alone is set aside, so that
    /// it is not lost and holds no other up.
    async fn map(&self, events: &[Event], wanted: Wanted) -> Vec<MappedKey> {
        let (mut keys, mut parts) = (Vec::new(), Vec::from_iter((!events.is_empty()).then_some(0..events.len())));
        while let Some(Range { start, end }) = parts.pop() {
            let part = &events[start..end];
            let response = match self.mapper.map(part, wanted == Wanted::Terms).await {
                Ok(response) => response,
                Err(_) if part.len() > 1 => {
                    parts.extend([start.midpoint(end)..end, start..start.midpoint(end)]);
                    continue;
                }
                Err(why) => {
                    if self.mapper.unit.mapping_error.lock().replace(why.clone()).is_none_or(|last| last != why) {
                        tracing::error!("{why}");
                    }
                    self.error.lock().get_or_insert(MappingError { message: why, is_lasting: false });
                    if wanted != Wanted::Terms {
                        self.backlog.lock().set_aside.push(&part[0].kind, &part[0].change);
                    }
                    EventsResponse::default()
                }
            };
            for (place, event) in part.iter().enumerate() {
                if wanted != Wanted::Keys && self.has_terms(&event.kind) {
                    self.term_index.computed(event, response.terms.get(&place).map(Vec::as_slice));
                }
            }
            for mut mapped in response.keys {
                mapped.event += start;
                match Duration::from_millis(mapped.after_ms) {
                    Duration::ZERO => keys.push(mapped),
                    delay => self.backlog.lock().delayed.push(mapped.key(), clock::now() + delay.min(MAX_DELAY)),
                }
            }
        }
        keys
    }
}
