//! Turns the caches' changes into queued keys, for the controllers whose module maps them itself.

use std::sync::{Arc, Weak};
use std::time::Duration;

use oarlock_core::base::backoff::Backoff;
use oarlock_core::lifecycle::events::{Delayed, Event, EventsResponse, MappedKey, PendingEvents, batch};
use oarlock_core::lifecycle::terms::TermIndex;
use oarlock_core::object::kind::Kind;
use oarlock_core::object::store::Change;
use oarlock_core::schedule::queue::Lane;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Instrument as _;

use crate::base::clock;
use crate::base::tasks::Task;
use crate::cache::Listener;
use crate::reconcile::live::scheduler::SharedScheduler;
use crate::reconcile::mapper::Mapper;

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(30) };
const MAX_DELAY: Duration = Duration::from_hours(24 * 365);

pub struct Router {
    mapper: Mapper,
    scheduler: Arc<SharedScheduler>,
    pending: Mutex<PendingEvents>,
    has_events: Notify,
    term_index: Arc<TermIndex>,
}

impl Listener for Router {
    fn changed(&self, kind: &Kind, change: &Change) {
        if self.mapper.may_see(kind, &change.id) {
            if self.has_terms(kind) {
                self.term_index.changed(kind, change);
            }
            self.pending.lock().push(kind, change);
            self.has_events.notify_one();
        }
    }
}

impl Router {
    /// It works until the task is dropped. None if the program has no such controller.
    pub fn start(mapper: Mapper, scheduler: &Arc<SharedScheduler>) -> Option<Task> {
        mapper.kinds().next()?;
        let router = Arc::new(Self {
            mapper,
            scheduler: scheduler.clone(),
            pending: Mutex::default(),
            has_events: Notify::new(),
            term_index: Arc::default(),
        });
        router
            .mapper
            .kinds()
            .for_each(|declared| declared.view.subscribe(Arc::downgrade(&router) as Weak<dyn Listener>));
        Some(router.mapper.services.tasks.clone().spawn("router", router.run().in_current_span()))
    }

    async fn run(self: Arc<Self>) {
        for events in self.mapper.initial_batches(true) {
            self.map(&events, true).await;
        }
        *self.mapper.program.term_index.lock() = Arc::downgrade(&self.term_index);
        let mut keys = Vec::new();
        for events in self.mapper.initial_batches(false) {
            keys.extend(self.map(&events, false).await.iter().map(MappedKey::key));
        }
        self.scheduler.lock().rerun(keys, clock::now());
        // The queue keeps a timer only for a key that it knows, and that is not running.
        let mut delayed = Delayed::default();
        loop {
            while let Some(key) = delayed.pop_due(clock::now()) {
                self.scheduler.lock().push(&key, Lane::Fresh, clock::now());
            }
            self.scheduler.key_ready.notify_one();
            let events = batch(&mut std::iter::from_fn(|| self.pending.lock().pop()));
            if events.is_empty() {
                tokio::select! {
                    () = self.has_events.notified() => {}
                    () = clock::sleep_until(delayed.next_due()) => {}
                }
                continue;
            }
            for mapped in self.map(&events, false).await {
                let Event { kind, change, .. } = &events[mapped.event];
                match Duration::from_millis(mapped.after_ms) {
                    Duration::ZERO => self.scheduler.lock().wake(&mapped.key(), kind, change, clock::now()),
                    delay => delayed.push(mapped.key(), clock::now() + delay.min(MAX_DELAY)),
                }
            }
        }
    }

    fn has_terms(&self, kind: &Kind) -> bool {
        self.mapper.program.kind(kind).is_some_and(|declared| declared.usage.has_terms)
    }

    /// Tries until it works, because an event that is lost would leave its keys unreconciled.
    async fn map(&self, events: &[Event], only_terms: bool) -> Vec<MappedKey> {
        let mut failures = 0;
        loop {
            let mapped = self.mapper.map(events, only_terms).await;
            self.mapper.unit.mapping_error.lock().clone_from(&mapped.as_ref().err().cloned());
            match mapped {
                Ok(EventsResponse { keys, terms }) => {
                    for (place, event) in events.iter().enumerate().filter(|(_, event)| self.has_terms(&event.kind)) {
                        self.term_index.computed(&event.kind, &event.change, terms.get(&place).map(Vec::as_slice));
                    }
                    return keys;
                }
                Err(why) => tracing::error!("{why}"),
            }
            failures += 1;
            tokio::time::sleep(RETRY.delay(failures, fastrand::u8(..))).await;
        }
    }
}
