//! An in-memory API server for unit tests on paused time. It sits behind a real [`Cluster`], in place of the sockets.
//!
//! It keeps versioned objects, all in [`NAMESPACE`], and ignores selectors, except that it shows no replicas. It answers in no time, unless a test
//! injects a [`Fault`]. All times are in milliseconds since the server was made.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream, StreamExt as _};
use http_body::Frame;
use http_body_util::{BodyExt as _, StreamBody};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until};
use tower::BoxError;
use tower::util::BoxCloneSyncService;

use super::{Cluster, Login, Settings};

pub const NAMESPACE: &str = "test";
const KINDS: [(&str, &str); 3] = [("configmaps", "ConfigMap"), ("pods", "Pod"), ("services", "Service")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Get,
    List,
    /// A list of one object, which only asks for the server's current version.
    Probe,
    Watch,
    Create,
    Patch,
}

#[derive(Clone, Copy)]
pub enum Fault {
    Status(u16),
    /// A 429 that asks for a wait of this many seconds.
    RetryAfter(u64),
    /// The request has no effect and gets no reply.
    Hang,
    /// The request takes effect at once, and its reply comes this much later.
    SlowReply(u64),
    /// The reply starts, but its body never comes.
    Silence,
    /// The reply is a success with no body. For a watch, that is a stream that ends at once.
    Empty,
}

#[derive(Clone)]
pub struct FakeServer {
    started: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    version: u64,
    objects: BTreeMap<(String, String), Value>,
    /// Every change so far, with its version and plural.
    events: Vec<(u64, String, Value)>,
    watches: Vec<(String, mpsc::UnboundedSender<Value>)>,
    /// Each with the number of requests that it still affects.
    faults: HashMap<(Verb, String), (Fault, usize)>,
    requests: Vec<(Verb, String, u64)>,
    watched_from: Vec<u64>,
    denies_access: bool,
}

type Reply = (u16, BoxStream<'static, Value>);

impl FakeServer {
    pub fn start() -> Self {
        Self { started: Instant::now(), state: Arc::default() }
    }

    pub fn connect(&self) -> Cluster {
        let server = self.clone();
        let service = tower::service_fn(move |request| {
            let server = server.clone();
            async move {
                let (status, lines) = server.serve(request).await;
                let frames = lines.map(|line| Ok::<_, BoxError>(Frame::data(Bytes::from(format!("{line}\n")))));
                Ok(http::Response::builder().status(status).body(StreamBody::new(frames).boxed_unsync())?)
            }
        });
        let settings = Settings { config: kube::Config::new(http::Uri::default()), proxy: None, pod_namespace: None };
        let login = Arc::new(Login::with_service(settings, BoxCloneSyncService::new(service)));
        Cluster { login, queues: Arc::default(), queue: None, runtime: Handle::current(), parse_cache: Arc::default() }
    }

    /// Lets everything run until this time. What is due at exactly that time may not have run yet.
    pub async fn run_until(&self, time: u64) {
        sleep_until(self.started + Duration::from_millis(time)).await;
    }

    /// When each such request arrived.
    pub fn times(&self, verb: Verb, plural: &str) -> Vec<u64> {
        self.state.lock().requests.iter().filter(|it| it.0 == verb && it.1 == plural).map(|it| it.2).collect()
    }

    /// The version from which each watch that was served started.
    pub fn watched_from(&self) -> Vec<u64> {
        self.state.lock().watched_from.clone()
    }

    /// Lasts until [`FakeServer::recover`].
    pub fn fail(&self, verb: Verb, plural: &str, fault: Fault) {
        self.state.lock().faults.insert((verb, plural.into()), (fault, usize::MAX));
    }

    pub fn fail_once(&self, verb: Verb, plural: &str, fault: Fault) {
        self.state.lock().faults.insert((verb, plural.into()), (fault, 1));
    }

    /// Makes every access review say no, until [`FakeServer::recover`].
    pub fn deny_access(&self) {
        self.state.lock().denies_access = true;
    }

    pub fn recover(&self) {
        let mut state = self.state.lock();
        state.faults.clear();
        state.denies_access = false;
    }

    /// Null if there is no such object.
    pub fn get(&self, plural: &str, name: &str) -> Value {
        self.state.lock().objects.get(&(plural.into(), name.into())).cloned().unwrap_or_default()
    }

    pub fn names(&self, plural: &str) -> Vec<String> {
        self.state.lock().objects.keys().filter(|key| key.0 == plural).map(|key| key.1.clone()).collect()
    }

    /// Merges `patch` into an object as another client would, and creates the object if need be.
    pub fn put(&self, plural: &str, name: &str, patch: &Value) {
        self.state.lock().write(plural, name, patch);
    }

    /// Goes back to an empty store at version 0 and tells no watch, as a restore of etcd does.
    pub fn restore_empty_backup(&self) {
        let mut state = self.state.lock();
        (state.version, state.objects, state.events) = Default::default();
    }

    pub fn send_bookmark(&self, plural: &str) {
        let mut state = self.state.lock();
        let object = json!({"metadata": {"resourceVersion": state.version.to_string()}});
        state.broadcast(plural, &json!({"type": "BOOKMARK", "object": object}));
    }

    /// Sends an error event on the open watches.
    pub fn break_watches(&self, plural: &str, code: u16) {
        self.state.lock().broadcast(plural, &json!({"type": "ERROR", "object": {"code": code}}));
    }

    pub fn end_watches(&self) {
        self.state.lock().watches.clear();
    }

    async fn serve(&self, request: http::Request<Body>) -> Reply {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let query: HashMap<_, _> =
            head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('=')).collect();
        let path: Vec<_> = head.uri.path().split('/').skip_while(|part| *part != "v1").skip(1).collect();
        let (plural, name) = match path[..] {
            [] => return discovery(),
            ["namespaces", _, plural, name] => (plural, name),
            ["namespaces", _, plural] | [plural] => (plural, ""),
            _ => return failure(404),
        };
        let plural =
            if query.get("labelSelector").is_some_and(|it| it.ends_with("replica")) { "replicas" } else { plural };
        let verb = match head.method.as_str() {
            "POST" => Verb::Create,
            "PATCH" => Verb::Patch,
            "GET" if !name.is_empty() => Verb::Get,
            "GET" if query.contains_key("watch") => Verb::Watch,
            "GET" if query.get("limit") == Some(&"1") => Verb::Probe,
            "GET" => Verb::List,
            _ => return failure(405),
        };
        let fault = self.state.lock().record(verb, plural, self.started.elapsed().as_millis().try_into().unwrap());
        let answer = || self.state.lock().answer(verb, plural, name, &query, &body);
        match fault {
            None => answer(),
            Some(Fault::Status(code)) => failure(code),
            Some(Fault::RetryAfter(seconds)) => reply(429, json!({"details": {"retryAfterSeconds": seconds}})),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Silence) => (200, stream::pending().boxed()),
            Some(Fault::Empty) => (200, stream::empty().boxed()),
            Some(Fault::SlowReply(delay)) => {
                let reply = answer();
                sleep(Duration::from_millis(delay)).await;
                reply
            }
        }
    }
}

impl State {
    /// Logs a request, and returns the fault that it meets.
    fn record(&mut self, verb: Verb, plural: &str, time: u64) -> Option<Fault> {
        self.requests.push((verb, plural.into(), time));
        let (fault, left) = self.faults.get_mut(&(verb, plural.into()))?;
        *left = left.checked_sub(1)?;
        Some(*fault)
    }

    fn answer(&mut self, verb: Verb, plural: &str, name: &str, query: &HashMap<&str, &str>, body: &Value) -> Reply {
        if plural == "selfsubjectaccessreviews" {
            return reply(201, json!({"status": {"allowed": !self.denies_access}}));
        }
        let name = body["metadata"]["name"].as_str().unwrap_or(name);
        let is_stale = |stored: &Value| {
            let precondition = body["metadata"].get("resourceVersion");
            precondition.is_some_and(|version| *version != stored["metadata"]["resourceVersion"])
        };
        match (verb, self.objects.get(&(plural.into(), name.into()))) {
            (Verb::List | Verb::Probe, _) => {
                let items: Vec<_> = self.objects.iter().filter(|(key, _)| key.0 == plural).map(|it| it.1).collect();
                reply(200, json!({"metadata": {"resourceVersion": self.version.to_string()}, "items": items}))
            }
            (Verb::Watch, _) => {
                self.watch(plural, query["resourceVersion"].parse().unwrap(), query["timeoutSeconds"].parse().unwrap())
            }
            (Verb::Get | Verb::Patch, None) => reply(404, json!({"details": {"name": name}})),
            (Verb::Get, Some(stored)) => reply(200, stored.clone()),
            (Verb::Create, Some(_)) => reply(409, json!({"reason": "AlreadyExists"})),
            (Verb::Patch, Some(stored)) if is_stale(stored) => failure(409),
            (Verb::Create | Verb::Patch, _) => reply(200, self.write(plural, name, body)),
        }
    }

    /// A watch of three seconds gets a bookmark after one.
    fn watch(&mut self, plural: &str, from: u64, seconds: u64) -> Reply {
        let missed = self.events.iter().filter(|it| it.0 > from && it.1 == plural).map(|it| it.2.clone());
        let (missed, (sender, later)) = (missed.collect::<Vec<_>>(), mpsc::unbounded());
        self.watches.push((plural.into(), sender));
        self.watched_from.push(from);
        let object = json!({"metadata": {"resourceVersion": self.version.to_string()}});
        let bookmark = stream::iter((seconds == 3).then_some(object)).then(async |object| {
            sleep(Duration::from_secs(1)).await;
            json!({"type": "BOOKMARK", "object": object})
        });
        (200, stream::iter(missed).chain(bookmark).chain(later).take_until(sleep(Duration::from_secs(seconds))).boxed())
    }

    fn write(&mut self, plural: &str, name: &str, patch: &Value) -> Value {
        self.version += 1;
        let object = self.objects.entry((plural.into(), name.into())).or_default();
        let change = if object.is_null() { "ADDED" } else { "MODIFIED" };
        let (uid, version) = (format!("{plural}-{name}"), self.version.to_string());
        let metadata = json!({"name": name, "namespace": NAMESPACE, "uid": uid, "resourceVersion": version});
        json_patch::merge(object, patch);
        json_patch::merge(object, &json!({"metadata": metadata}));
        let (object, event) = (object.clone(), json!({"type": change, "object": object}));
        self.broadcast(plural, &event);
        self.events.push((self.version, plural.into(), event));
        object
    }

    fn broadcast(&mut self, plural: &str, event: &Value) {
        self.watches.retain(|(watched, sender)| watched != plural || sender.unbounded_send(event.clone()).is_ok());
    }
}

fn discovery() -> Reply {
    let verbs = ["get", "list", "watch", "create", "patch"];
    let resources = KINDS.map(|(name, kind)| json!({"name": name, "kind": kind, "namespaced": true, "verbs": verbs}));
    reply(200, json!({"resources": resources}))
}

fn reply(status: u16, body: Value) -> Reply {
    (status, stream::iter([body]).boxed())
}

fn failure(status: u16) -> Reply {
    reply(status, json!({}))
}

/// Asserts that the gaps between `times` start with these delays, each shortened by at most a quarter of jitter.
#[track_caller]
pub fn assert_backoff(times: &[u64], delays: &[u64]) {
    let gaps: Vec<u64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let fits = |(gap, delay): (&u64, &u64)| (delay * 3 / 4..=*delay).contains(gap);
    assert!(gaps.len() >= delays.len() && gaps.iter().zip(delays).all(fits), "waited {gaps:?}, not {delays:?}");
}
