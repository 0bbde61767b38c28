//! One object that the replicas keep up to date together: its watch, and the pace of this replica's writes to it.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::backoff::Backoff;
use oarlock_core::base::text::printable;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::Resource;
use oarlock_core::object::{Id, Object};
use oarlock_core::write::deletion::DeleteOptions;
use oarlock_core::write::{Operation, Request, Write};
use serde_json::{Value, json};

use crate::base::clock;
use crate::cache::{Caches, Condition, Subscription};
use crate::cluster::{Cluster, Query};

const MANAGER: &str = "oarlock";
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Between writes that follow each other, so that a fight with another writer stays slow.
const PACE: Backoff = Backoff { first: Duration::from_millis(20), max: Duration::from_secs(10) };
/// The API server learns of a change by a watch, as the host does, but may be a little slower.
pub const SETTLE: Duration = Duration::from_millis(300);

pub struct Target {
    cluster: Cluster,
    resource: Resource,
    id: Id,
    pub subscription: Subscription,
    /// The object as it was last seen, and when it changed to that. None until the watch has listed it.
    seen: Option<(Option<Arc<Object>>, Value, Moment)>,
    writes: u32,
    next_write: Moment,
    /// Why the last write failed, if it did.
    pub error: Option<String>,
}

impl Target {
    pub fn new(cluster: &Cluster, caches: &Caches, resource: Resource, id: Id) -> Self {
        let subscription = Subscription::new(caches, &Query::named(&resource, &id));
        let (seen, writes, next_write, error) = Default::default();
        Self { cluster: cluster.clone(), resource, id, subscription, seen, writes, next_write, error }
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.resource.kind.kind, self.id)
    }

    /// The object, or null if there is none. The error is None while the watch starts, and otherwise says why it fails.
    pub fn look(&mut self) -> Result<&Value, Option<String>> {
        match self.subscription.watch.condition() {
            Condition::Synced | Condition::Lagging(_) => {}
            Condition::Starting => return Err(None),
            Condition::Failing(why) => return Err(Some(format!("can't watch {}: {why}", self.title()))),
            Condition::Missing => return Err(Some(format!("the cluster does not serve {}", self.resource.kind))),
        }
        let object = self.subscription.watch.get(&self.id);
        let version = |object: &Option<Arc<Object>>| object.as_ref().map(|object| object.version.clone());
        let changed_at = if self.seen.is_some() { clock::now() } else { Moment::ZERO };
        self.seen.take_if(|(old, ..)| version(old) != version(&object));
        let value = || object.as_ref().and_then(|object| object.value()).unwrap_or_default();
        Ok(&self.seen.get_or_insert_with(|| (object.clone(), value(), changed_at)).1)
    }

    pub fn object(&self) -> Option<&Arc<Object>> {
        self.seen.as_ref()?.0.as_ref()
    }

    /// Whether the API server has had time to act on the last change.
    pub fn has_settled(&self) -> bool {
        self.seen.as_ref().is_some_and(|(.., changed_at)| clock::now() >= *changed_at + SETTLE)
    }

    /// Whether a write would be sent now.
    pub fn may_write(&self) -> bool {
        clock::now() >= self.next_write
    }

    /// Merges `fields` into the object as it was last seen, or creates it with them.
    pub async fn write(&mut self, fields: Value) {
        let request = self.request(fields, true);
        self.send(request).await;
    }

    /// Like [`Target::write`], but at once and whatever the object's version.
    pub async fn write_unpinned(&self, fields: Value) -> Result<(), CallError> {
        self.exchange(self.request(fields, false)).await
    }

    pub async fn delete(&mut self) {
        if let Some(object) = self.object() {
            let request = Request::delete(&self.resource, object, true, &DeleteOptions::default());
            self.send(request).await;
        }
    }

    /// An apply is the one way to create that RBAC can limit to a name.
    fn request(&self, mut body: Value, is_pinned: bool) -> Request {
        let (kind, current) = (&self.resource.kind, self.object().map(|object| &**object));
        let operation = if current.is_some() { Operation::MergePatch } else { Operation::Apply { force: true } };
        (body["apiVersion"], body["kind"], body["metadata"]["name"]) =
            (json!(kind.api_version), json!(kind.kind), json!(self.id.name));
        let (resource, id) = (self.resource.clone(), self.id.clone());
        Write {
            operation,
            resource: resource.into(),
            id,
            subresource: String::new(),
            manager: MANAGER.into(),
            validation: None,
            body,
        }
        .request(current, is_pinned)
    }

    async fn send(&mut self, request: Request) {
        if !self.may_write() {
            return;
        }
        // After a conflict, the watch brings the newer object.
        let failure = self.exchange(request).await.err().filter(|error| error.reason != Reason::Conflict);
        self.note_attempt(failure.as_ref());
    }

    /// Counts an attempt to write, which may have failed before anything was sent.
    pub fn note_attempt(&mut self, failure: Option<&CallError>) {
        self.writes = if clock::now() > self.next_write + PACE.max { 1 } else { self.writes.saturating_add(1) };
        self.next_write = clock::now() + PACE.delay(self.writes, fastrand::u8(..));
        let error = failure.map(|error| format!("can't write {}: {error}", self.title()));
        if let Some(new) = error.as_ref().filter(|_| error != self.error) {
            tracing::warn!("{}", printable(new));
        }
        self.error = error;
    }

    async fn exchange(&self, request: Request) -> Result<(), CallError> {
        let exchange = async {
            match (self.cluster.send(request.clone()).await, self.id.namespace.parse()) {
                // A host that was not installed by the chart makes its own namespace.
                (Err(error), Ok(namespace)) if error.detail("kind") == "namespaces" => {
                    self.cluster.create_namespace(&namespace).await?;
                    self.cluster.send(request).await.map(drop)
                }
                (reply, _) => reply.map(drop),
            }
        };
        let timely = tokio::time::timeout(WRITE_TIMEOUT, exchange).await;
        timely.unwrap_or_else(|_| Err(Reason::Unavailable.error("the API server does not answer")))
    }
}
