//! All that a reconcile needs from the world around it.

use std::collections::HashSet;
use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::Moment;
use crate::call::exchange::{Level, NetworkError, Output, Response};
use crate::call::stash::Stash;
use crate::election::claims::Claim;
use crate::lifecycle::hold::{ChildId, Pruning};
use crate::lifecycle::terms::TermIndex;
use crate::metrics::series::SeriesStore;
use crate::network::origin::Origin;
use crate::network::tls::Tls;
use crate::object::error::{CallError, Reason};
use crate::object::filter::Filter;
use crate::object::kind::{Kind, Resource};
use crate::object::names::Key;
use crate::object::{Extent, Id, Object, Version};
use crate::plugin::access::Access;
use crate::plugin::descriptor::KindUse;
use crate::plugin::grants::Verb;
use crate::plugin::peers::Peer;
use crate::plugin::unit_spec::UnitSpec;
use crate::schedule::reads::Read;
use crate::write::{Request, Write};

/// A Kubernetes Event, with no Secret's value left in its texts.
pub struct Event<'a> {
    pub is_warning: bool,
    pub reason: &'a str,
    pub note: &'a str,
    pub kind: &'a Kind,
    pub regarding: &'a Object,
}

/// Why a successful reconcile did not prune the children that it had not asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PruneSkipReason {
    Unfinished,
    NoChildWanted,
}

/// The API server's answer to a write that it took.
pub struct Reply {
    pub body: String,
    pub warnings: Vec<String>,
}

type Found = Result<Option<Arc<Object>>, CallError>;

/// What reads and logs need, in a reconcile or in a webhook. Only a reconcile reads from the API server.
pub trait ReadBackend {
    fn unit_spec(&self) -> &UnitSpec;

    /// What the running version's manifest allows.
    fn access(&self) -> &Access;

    /// What a newer manifest allows, if there is one. It binds the reconcile too.
    fn newer_access(&self) -> Option<Arc<Access>> {
        None
    }

    /// How the cluster serves a declared kind. Fails with `NotServed` if it doesn't.
    fn resource(&self, usage: &KindUse) -> Result<Arc<Resource>, CallError>;

    /// Called before each read or write, even one that needs no request.
    fn admit(&self, _: &Kind, _: Verb) -> Result<(), CallError> {
        Ok(())
    }

    fn cached(&self, usage: &KindUse, id: &Id) -> Option<Arc<Object>>;

    /// By namespace and then name.
    fn cached_list(&self, usage: &KindUse, filter: &Filter) -> Vec<Arc<Object>>;

    /// None unless this host keeps one, and has filled it.
    fn term_index(&self) -> Option<Arc<TermIndex>> {
        None
    }

    /// The whole object, as the API server has it now.
    fn get(&self, _: &Resource, _: &Id) -> impl Future<Output = Found> + Send {
        ready(Err(only_cached()))
    }

    /// Whole objects from the API server, by namespace and then name. `keep` may drop each, or end the list early.
    fn list(
        &self,
        _: &KindUse,
        _: &Filter,
        _keep: impl FnMut(&Object) -> Result<bool, CallError> + Send,
    ) -> impl Future<Output = Result<Vec<Arc<Object>>, CallError>> + Send {
        ready(Err(only_cached()))
    }

    fn get_subresource(
        &self,
        _: &Resource,
        _: &Id,
        _name: &str,
    ) -> impl Future<Output = Result<String, CallError>> + Send {
        ready(Err(only_cached()))
    }

    /// Whether a log line of the module's would be shown. It is asked first, because redacting is slow.
    fn admits_log(&self, level: Level) -> bool;

    fn log(&self, level: Level, line: &str);

    /// Adds to the key's read set. It is called before the read.
    fn watch(&self, _: &Kind, _: Read) {}
}

fn only_cached() -> CallError {
    Reason::Forbidden.error("a webhook or an event handler reads only from the caches: not live, no subresource, and of a metadata-only kind only with `cached`")
}

/// What lies beyond the API server's objects. By default there are no pods or Services to connect to.
pub trait OutsideBackend {
    /// Fails at once if the request may not be sent.
    fn http(
        &self,
        origin: &Origin,
        request: http::Request<Vec<u8>>,
        tls: Tls,
        time_left: Duration,
    ) -> Result<impl Future<Output = Result<Response, NetworkError>> + Send, NetworkError>;

    /// See [`Peers::find`](crate::plugin::peers::Peers::find).
    fn peers(&self, _host: &str, _port: Option<u16>) -> Vec<Peer<'_>> {
        Vec::new()
    }

    /// Opens a connection to the address of a peer. It closes with the backend at the latest.
    fn connect(&self, _connection: u32, _: SocketAddr) -> impl Future<Output = Result<(), NetworkError>> + Send {
        ready(Err(NetworkError::closed()))
    }

    fn send_bytes(&self, _connection: u32, _: Vec<u8>) -> impl Future<Output = Result<(), NetworkError>> + Send {
        ready(Err(NetworkError::closed()))
    }

    /// Waits for the next bytes. There are none only at the end.
    fn receive_bytes(&self, _connection: u32) -> impl Future<Output = Result<Vec<u8>, NetworkError>> + Send {
        ready(Err(NetworkError::closed()))
    }

    /// What is being sent still goes out.
    fn close(&self, _connection: u32, _only_sending: bool) {}

    /// Runs a command with its input. `path` is the API server's for that. It may stop once the output is over
    /// [`MAX_RESPONSE`](super::MAX_RESPONSE), and return what it has.
    fn exec(
        &self,
        pod: &Id,
        path: String,
        command_and_input: (&[String], Vec<u8>),
        time_left: Duration,
    ) -> impl Future<Output = Result<Output, CallError>> + Send;

    /// It too may stop once it has more than [`MAX_RESPONSE`](super::MAX_RESPONSE).
    fn pod_log(
        &self,
        pod: &Id,
        path: String,
        time_left: Duration,
    ) -> impl Future<Output = Result<Vec<u8>, CallError>> + Send;
}

/// The cluster and the unit, as one key's reconcile sees them. The methods that have a default concern a queue, Leases
/// and metrics, which only a host that leads has.
pub trait Backend: ReadBackend + OutsideBackend {
    /// A hash of the module and the manifest.
    #[allow(clippy::unnecessary_literal_bound)]
    fn version(&self) -> &str {
        ""
    }

    /// A monotonic clock.
    fn now(&self) -> Moment;

    fn time_of_day(&self) -> SystemTime;

    /// Whether the cluster is known to take this verb on a kind, or on its subresource unless that is empty.
    fn serves(&self, usage: &KindUse, verb: Verb, subresource: &str) -> bool;

    /// Sends a write that can only change `current`, and returns the reply.
    fn write(
        &self,
        write: &Write,
        current: Option<&Arc<Object>>,
        pinned: bool,
    ) -> impl Future<Output = Result<Reply, CallError>> + Send;

    /// Sends the request that deletes `current`.
    fn delete(
        &self,
        resource: &Resource,
        current: &Arc<Object>,
        request: Request,
    ) -> impl Future<Output = Result<(), CallError>> + Send;

    fn parse(&self, reply: &str, kind: &Kind) -> Result<Arc<Object>, CallError> {
        Object::parse(reply, kind, Extent::Whole).map(Arc::new).map_err(|error| CallError::malformed(&error))
    }

    /// Tells the caches what a write stored.
    fn publish(&self, _: &Resource, _: &Arc<Object>) -> impl Future<Output = ()> + Send {
        ready(())
    }

    /// Finds what became of an object whose write's reply does not say, and tells the caches.
    fn get_after_write(&self, resource: &Resource, id: &Id) -> impl Future<Output = Found> + Send {
        self.get(resource, id)
    }

    /// Sends a write as a dry run, and returns the reply.
    fn try_out(&self, request: Request) -> impl Future<Output = Result<String, CallError>> + Send {
        ready(Ok(request.body))
    }

    /// Does nothing where no metrics are kept.
    fn with_series(&self, _work: impl FnOnce(&mut SeriesStore)) {}

    fn with_stash<T>(&self, work: impl FnOnce(&mut Stash) -> T) -> T;

    /// Whether an Event would be sent. It is asked first, because redacting is slow.
    fn admits_event(&self, is_warning: bool) -> bool;

    fn event(&self, event: &Event);

    /// A warning of the API server's about a write, with no Secret's value left in it.
    fn server_warning(&self, line: &str) {
        self.log(Level::Warn, line);
    }

    /// An Event of the host's about a child that holds data. It may come late, but is not dropped.
    fn left_over(&self, event: &Event) {
        self.event(event);
    }

    /// Reports that pruning was skipped. `line` says what stays and why, and `is_repeat` that the last reconcile also
    /// skipped it.
    fn skipped_pruning(&self, _: PruneSkipReason, _line: &str, _is_repeat: bool) {}

    fn pruned(&self, _: &Kind, _: &Id, _why: &str) {}

    fn skipped_write(&self) {}

    /// Says that the key's own write made this version, which therefore must not wake it.
    fn echo(&self, _: &Kind, _: &Id, _: &Version) {}

    /// Runs the key again as soon as this reconcile has ended.
    fn requeue(&self) {}

    /// Whether another key of the unit is running, or waits only for a worker. For one of another shard, whether it may.
    fn is_due(&self, _: &Key) -> bool {
        false
    }

    /// The uid of the key's primary, if that was seen in an orphaning delete.
    fn orphaned(&self) -> Option<Arc<str>> {
        None
    }

    /// A Lease in the host's namespace, as the API server has it now.
    fn lease(&self, _name: &str) -> impl Future<Output = Result<Option<serde_json::Value>, CallError>> + Send {
        ready(Ok(None))
    }

    /// Sends the request that `make` builds from the path of the Leases in the host's namespace.
    fn write_lease(
        &self,
        _make: impl FnOnce(String) -> Request + Send,
    ) -> impl Future<Output = Result<(), CallError>> + Send {
        ready(Ok(()))
    }

    /// Whether another plugin runs for this class.
    fn is_claimed_elsewhere(&self, _: &Claim) -> bool {
        false
    }

    /// See [`PruneReview::defer`](crate::lifecycle::hold::PruneReview::defer).
    fn defer(&self, _: Pruning) -> HashSet<ChildId> {
        HashSet::new()
    }

    /// For the name of a child that uses `generateName`. It need not be secret.
    fn random(&self) -> u64;
}
