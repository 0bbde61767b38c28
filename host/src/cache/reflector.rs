//! Keeps one cache in step with the server: list, watch, and recover.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt as _;
use oarlock_core::Moment;
use oarlock_core::base::backoff::Backoff;
use oarlock_core::base::text::printable;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::{Object, Version};
use tokio::time::{sleep, timeout};

use super::watch::Cache;
use super::{Condition, Context};
use crate::base::clock;
use crate::cluster::{Cluster, Event, retry_after};

const RETRY: Backoff = Backoff { first: Duration::from_millis(200), max: Duration::from_secs(10) };
/// A watch that lasts this long has worked, and the backoff starts afresh.
const MIN_HEALTHY_WATCH: Duration = Duration::from_secs(1);
/// How long after its timeout a watch may stay open before it counts as dead.
const WATCH_TIMEOUT_MARGIN: Duration = Duration::from_secs(3);
/// The cache is listed again after this many watches, in case etcd was restored and nothing else showed it.
const MAX_WATCHES_PER_LIST: u32 = 30;
/// The API server sends a bookmark 2 s before a watch ends, so this is the shortest watch that gets one.
const WATCH_FOR_BOOKMARK: Duration = Duration::from_secs(3);

/// The version that the server had reached at a moment.
struct Target {
    version: Version,
    asked_at: Moment,
    /// After etcd is restored, a watch from a version that no longer exists would just stay silent.
    is_behind_cache: bool,
}

struct Reflector {
    cache: Arc<Cache>,
    context: Context,
    cluster: Cluster,
    /// None if the next step must be a list.
    watches_since_list: Option<u32>,
    failures: u32,
}

pub(super) async fn run(cache: Arc<Cache>, context: Context) {
    let cluster = context.cluster.queued(&cache.query.resource);
    let mut reflector = Reflector { cache, context, cluster, watches_since_list: None, failures: 0 };
    loop {
        if let Err(error) = reflector.step().await {
            reflector.failed(&error);
            // The backoff is added to this wait, so that its jitter spreads out watches that were refused together.
            sleep(retry_after(&error).unwrap_or_default()).await;
        }
        if reflector.failures > 0 {
            sleep(RETRY.delay(reflector.failures, fastrand::u8(..))).await;
        }
    }
}

impl Reflector {
    /// Lists if that is needed, and then runs one watch to its end.
    async fn step(&mut self) -> Result<(), CallError> {
        let watches =
            self.watches_since_list.filter(|watches| *watches < MAX_WATCHES_PER_LIST && !self.is_list_wanted());
        match watches {
            Some(_) if !self.probe().await?.is_behind_cache => {}
            _ => self.list().await?,
        }
        self.watches_since_list = self.watches_since_list.map(|watches| watches + 1);

        let length = self.context.watch_timeout.mul_f32(1.0 - fastrand::f32() / 4.0);
        let began = clock::now();
        let result = loop {
            let target = tokio::select! {
                result = self.watch(length, None) => break result,
                target = self.until_catch_up_wanted() => Some(target?),
                () = self.until_list_wanted() => None,
            };
            if let Some(target) = target.as_ref().filter(|target| !target.is_behind_cache) {
                self.watch(WATCH_FOR_BOOKMARK, Some(target)).await?;
                if self.note_position(Some(target)) {
                    continue;
                }
            }
            // A server that keeps no watch cache for the kind sends no bookmarks.
            (self.watches_since_list, self.failures) = (None, 0);
            return Ok(());
        };
        if clock::now() >= began + MIN_HEALTHY_WATCH {
            self.failures = 0;
        } else if result.is_ok() {
            self.failures += 1;
        }
        result
    }

    fn is_list_wanted(&self) -> bool {
        self.cache.progress.lock().is_stale()
    }

    async fn until_list_wanted(&self) {
        while !self.is_list_wanted() {
            self.cache.list_wanted.notified().await;
        }
    }

    /// Returns once someone needs the cache to catch up, and the watch has not shown that it has.
    async fn until_catch_up_wanted(&self) -> Result<Target, CallError> {
        let is_wanted = || {
            let progress = self.cache.progress.lock();
            progress.catch_up_wanted_at > progress.complete_at
        };
        loop {
            while !is_wanted() {
                self.cache.catch_up_wanted.notified().await;
            }
            let target = self.probe().await?;
            if target.is_behind_cache || !self.note_position(Some(&target)) {
                return Ok(target);
            }
        }
    }

    async fn probe(&self) -> Result<Target, CallError> {
        let (position, asked_at) = (self.cache.store.lock().position().clone(), clock::now());
        let version = self.cluster.current_version(&self.cache.query).await?;
        Ok(Target { is_behind_cache: position > version, version, asked_at })
    }

    /// Tells those who wait for the position that the cache has reached. Returns whether it has reached `target`.
    fn note_position(&self, target: Option<&Target>) -> bool {
        if target.is_none() && self.cache.progress.lock().awaited.is_empty() {
            return false;
        }
        let store = self.cache.store.lock();
        let mut progress = self.cache.progress.lock();
        let reached = target.filter(|target| target.version <= *store.position());
        if reached.is_some() || progress.awaited.first().is_some_and(|first| first <= store.position()) {
            progress.complete_at = progress.complete_at.max(reached.map(|target| target.asked_at));
            progress.awaited.retain(|version| version > store.position());
            self.context.progress.send_replace(());
        }
        reached.is_some()
    }

    async fn list(&mut self) -> Result<(), CallError> {
        self.watches_since_list = None;
        let began = clock::now();
        self.cache.store.lock().begin_list();
        // Sharing what has not changed keeps a relist from doubling the cache's memory.
        let reuse =
            |new: Arc<Object>| Ok(self.cache.store.lock().get(&new.id).filter(|old| old.is_same(&new)).or(Some(new)));
        let (version, objects) = self.cluster.list(&self.cache.query, reuse).await?;
        self.cache.update(|store| store.finish_list(version, objects));
        let mut progress = self.cache.progress.lock();
        (progress.listed_at, progress.complete_at) = (Some(began), Some(began));
        progress.awaited.clear();
        self.context.progress.send_replace(());
        self.watches_since_list = Some(0);
        Ok(())
    }

    /// Ends early if it reaches `target`.
    async fn watch(&self, length: Duration, target: Option<&Target>) -> Result<(), CallError> {
        timeout(length + WATCH_TIMEOUT_MARGIN, self.follow(length, target)).await.unwrap_or(Ok(()))
    }

    async fn follow(&self, length: Duration, target: Option<&Target>) -> Result<(), CallError> {
        let position = self.cache.store.lock().position().clone();
        let mut events = pin!(self.cluster.watch(&self.cache.query, &position, length).await?);
        // A list alone does not make the cache synced, because the host may have the right to list but not to watch.
        self.set(&Condition::Synced);
        while let Some(event) = events.try_next().await.or_else(resume_if_cut)? {
            match event {
                Event::Fact(fact) => self.cache.update(|store| store.watched(fact)),
                Event::Bookmark(version) => self.cache.store.lock().bookmark(version),
            }
            if self.note_position(target) {
                break;
            }
        }
        Ok(())
    }

    fn failed(&mut self, error: &CallError) {
        self.failures = self.failures.saturating_add(1);
        // A list would add to an overload. After any other failure it is needed, since etcd may have been restored.
        if ![429, 500, 502, 503].contains(&error.code) {
            self.watches_since_list = None;
        }
        let was_readable = self.cache.progress.lock().condition.is_readable();
        match error.code {
            // An expired version is routine, and the list that follows repairs it.
            410 if self.failures == 1 => {}
            404 => self.set(&Condition::Missing),
            code if was_readable && code != 403 => self.set(&Condition::Lagging(error.message.clone())),
            _ => self.set(&Condition::Failing(error.message.clone())),
        }
    }

    fn set(&self, condition: &Condition) {
        let before = std::mem::replace(&mut self.cache.progress.lock().condition, condition.clone());
        if before == *condition {
            return;
        }
        let (kind, namespace) = (&self.cache.query.resource.kind, &self.cache.query.namespace);
        match (&before, condition) {
            (Condition::Lagging(_) | Condition::Failing(_), Condition::Synced) => {
                tracing::info!(%kind, namespace, "the watch has recovered");
            }
            (_, Condition::Lagging(why) | Condition::Failing(why)) => {
                tracing::warn!(%kind, namespace, "the watch is failing: {}", printable(why));
            }
            _ => {}
        }
        self.context.progress.send_replace(());
    }
}

/// Proxies routinely cut long connections, so a cut stream is treated as one that ended normally.
fn resume_if_cut(error: CallError) -> Result<Option<Event>, CallError> {
    if error.reason == Reason::Unavailable && error.code == 0 { Ok(None) } else { Err(error) }
}
