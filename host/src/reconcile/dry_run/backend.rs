//! The backend of a dry run. It sends each write with `dryRun=All`, and later reads see what those writes
//! would have stored.

use std::collections::BTreeSet;
use std::future::Ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use oarlock_core::Moment;
use oarlock_core::call::exchange::{Level, NetworkError, Output, Response};
use oarlock_core::call::stash::Stash;
use oarlock_core::debug::overlay::Overlay;
use oarlock_core::network::origin::Origin;
use oarlock_core::network::tls::Tls;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::{Id, Object};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::grants::Verb;
use oarlock_core::plugin::peers::Peer;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::reconcile::{Backend, Event, OutsideBackend, ReadBackend, Reply};
use oarlock_core::write::deletion::DeleteOptions;
use oarlock_core::write::{Operation, Request, Write};
use parking_lot::{Mutex, MutexGuard};

use crate::base::clock;
use crate::cluster::EventRequest;
use crate::reconcile::job::Job;
use crate::reconcile::reporter::at_level;

/// Per key. It limits the host's memory if a module records Events in a loop.
const MAX_EVENTS: usize = 20_000;

/// An Event as the API server would have got it, so its texts are redacted and printable.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct UnsentEvent {
    pub is_warning: bool,
    pub reason: String,
    pub note: String,
    pub kind: String,
    pub id: Id,
}

/// Clones share what has been written.
#[derive(Clone)]
pub struct DryRunBackend {
    pub job: Job,
    overlay: Arc<Mutex<Overlay>>,
    /// Why the key can't be judged, if it can't.
    pub unjudged: Arc<Mutex<Option<String>>>,
    pub warnings: Arc<Mutex<Vec<String>>>,
    /// A set, because a running host also drops repeated Events.
    pub events: Arc<Mutex<BTreeSet<UnsentEvent>>>,
}

impl DryRunBackend {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            overlay: Arc::default(),
            unjudged: Arc::default(),
            warnings: Arc::default(),
            events: Arc::default(),
        }
    }

    pub fn overlay(&self) -> MutexGuard<'_, Overlay> {
        self.overlay.lock()
    }

    /// Says that the key can't be judged, and returns the error for the call that showed it.
    fn give_up(&self, why: String) -> CallError {
        self.unjudged.lock().get_or_insert(why);
        Reason::Unavailable.error("a dry run can't make this call")
    }

    async fn send(&self, request: Request) -> Result<(String, Vec<String>), CallError> {
        self.job.services.cluster.send_with_warnings(request.dry_run()).await
    }

    fn overlaid(&self, usage: &KindUse, filter: &Filter, live: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
        let mut objects = self.overlay().list(&usage.kind(), live);
        objects.retain(|object| filter.matches(object) && usage.selector.matches(object));
        objects
    }
}

impl ReadBackend for DryRunBackend {
    fn unit_spec(&self) -> &UnitSpec {
        &self.job.program.unit_spec
    }

    fn access(&self) -> &Access {
        &self.job.program.access
    }

    fn resource(&self, usage: &KindUse) -> Result<Arc<Resource>, CallError> {
        self.job.program.resource(usage)
    }

    fn cached(&self, usage: &KindUse, id: &Id) -> Option<Arc<Object>> {
        let live = self.job.program.cached(usage, id);
        self.overlay().get(&usage.kind(), id, live)
    }

    fn cached_list(&self, usage: &KindUse, filter: &Filter) -> Vec<Arc<Object>> {
        self.overlaid(usage, filter, self.job.program.cached_list(usage, filter))
    }

    async fn get(&self, resource: &Resource, id: &Id) -> Result<Option<Arc<Object>>, CallError> {
        let live = self.job.get(resource, id).await?;
        Ok(self.overlay().get(&resource.kind, id, live))
    }

    async fn list(
        &self,
        usage: &KindUse,
        filter: &Filter,
        mut keep: impl FnMut(&Object) -> Result<bool, CallError> + Send,
    ) -> Result<Vec<Arc<Object>>, CallError> {
        let is_written = |object: &Object| self.overlay().has(&usage.kind(), &object.id);
        let live = self.job.list(usage, filter, |object| Ok(!is_written(object) && keep(object)?)).await?;
        let mut objects = Vec::new();
        for object in self.overlaid(usage, filter, live) {
            objects.extend((!is_written(&object) || keep(&object)?).then_some(object));
        }
        Ok(objects)
    }

    /// A subresource must come from the server, which has not stored the dry run's writes.
    async fn get_subresource(&self, resource: &Resource, id: &Id, name: &str) -> Result<String, CallError> {
        if self.overlay().has(&resource.kind, id) {
            return Err(self.give_up(format!("it needs the {name} of {} {id} after writing it", resource.kind.kind)));
        }
        self.job.get_subresource(resource, id, name).await
    }

    fn admits_log(&self, level: Level) -> bool {
        self.job.admits_log(level)
    }

    fn log(&self, level: Level, line: &str) {
        at_level!(level, event, "{line}");
    }
}

impl OutsideBackend for DryRunBackend {
    fn http(
        &self,
        origin: &Origin,
        _: http::Request<Vec<u8>>,
        _: Tls,
        _: Duration,
    ) -> Result<impl Future<Output = Result<Response, NetworkError>> + Send, NetworkError> {
        self.job.route(origin)?;
        Err::<Ready<_>, _>(NetworkError::Failed(self.give_up(format!("it sends HTTP to {origin}")).message))
    }

    fn peers(&self, host: &str, port: Option<u16>) -> Vec<Peer<'_>> {
        self.job.peers(host, port)
    }

    async fn connect(&self, _: u32, address: SocketAddr) -> Result<(), NetworkError> {
        Err(NetworkError::Failed(self.give_up(format!("it connects to {address}")).message))
    }

    async fn exec(&self, pod: &Id, _: String, _: (&[String], Vec<u8>), _: Duration) -> Result<Output, CallError> {
        Err(self.give_up(format!("it runs a command in the pod {pod}")))
    }

    async fn pod_log(&self, pod: &Id, _: String, _: Duration) -> Result<Vec<u8>, CallError> {
        Err(self.give_up(format!("it reads the log of the pod {pod}")))
    }
}

impl Backend for DryRunBackend {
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
        let Write { resource, id, subresource, .. } = write;
        let beyond = || self.give_up(format!("it writes the subresource {subresource} of {} {id}", resource.kind.kind));
        if write.operation == Operation::Create && !subresource.is_empty() {
            // An eviction carries its own options, so it is dry-run as a deletion. That ignores disruption budgets.
            if subresource != "eviction" {
                return Err(beyond());
            }
            let pod = self.get(resource, id).await?.ok_or_else(|| CallError::not_found(&resource.kind, id))?;
            self.delete(resource, &pod, Request::delete(resource, &pod, false, &DeleteOptions::default())).await?;
            let body = r#"{"apiVersion":"v1","kind":"Status","status":"Success"}"#.into();
            return Ok(Reply { body, warnings: Vec::new() });
        }
        let request = self.overlay().request(write, current.map(|current| &**current), pinned)?;
        let reply = match request {
            Some(request) => Some(self.send(request).await.map_err(|refusal| {
                // The server checks an apply against the stored managedFields, which lack this dry run's earlier
                // changes.
                if refusal.reason == Reason::Invalid && self.overlay().has_moved_fields(&resource.kind, id) {
                    return self.give_up(format!("it first takes fields of {} {id} over", resource.kind.kind));
                }
                refusal
            })?),
            None => None,
        };
        let (reply, warnings) = reply.unzip();
        let warnings = warnings.unwrap_or_default();
        if subresource == "scale" {
            let (current, body) = current.zip(reply).ok_or_else(beyond)?;
            let is_shown = self.overlay().scaled(&resource.kind, current, &body)?;
            return if is_shown { Ok(Reply { body, warnings }) } else { Err(beyond()) };
        }
        Ok(Reply { body: self.overlay().wrote(write, current, reply.as_deref())?.json_with_managed_fields(), warnings })
    }

    async fn delete(&self, resource: &Resource, current: &Arc<Object>, request: Request) -> Result<(), CallError> {
        if self.overlay().is_stored(&resource.kind, &current.id) {
            self.send(request).await?;
        }
        self.overlay().deleted(&resource.kind, current, &format!("{:.0}", jiff::Timestamp::now()))
    }

    async fn try_out(&self, request: Request) -> Result<String, CallError> {
        Ok(self.send(request).await?.0)
    }

    async fn lease(&self, name: &str) -> Result<Option<serde_json::Value>, CallError> {
        // A dry run has its user's rights, which need not reach the host's namespace.
        match self.job.lease(name).await {
            Err(error) if error.reason == Reason::Forbidden => Ok(None),
            lease => lease,
        }
    }

    fn with_stash<T>(&self, work: impl FnOnce(&mut Stash) -> T) -> T {
        self.job.unit.with_stash(&self.job.program.access, work)
    }

    fn server_warning(&self, line: &str) {
        self.warnings.lock().push(line.into());
    }

    fn admits_event(&self, _: bool) -> bool {
        true
    }

    fn event(&self, event: &Event) {
        let (reason, note) = EventRequest(event).texts();
        let (kind, id) = (event.kind.kind.clone(), event.regarding.id.clone());
        let mut events = self.events.lock();
        if events.len() < MAX_EVENTS {
            events.insert(UnsentEvent { is_warning: event.is_warning, reason, note, kind, id });
        } else {
            self.give_up(format!("it records more than {MAX_EVENTS} Events"));
        }
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
}
