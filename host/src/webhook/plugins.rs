//! All plugins' webhooks on this replica: what the supervisor has loaded, and what has come of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::base::text::printable;
use oarlock_core::object::Object;
use oarlock_core::object::names::PluginName;
use oarlock_core::plugin::access::Access;
use oarlock_core::webhook::endpoint::Endpoint;
use oarlock_core::webhook::registration::{Progress, Registration};
use oarlock_core::webhook::replicas::{Replica, ReplicaState};
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use tokio::sync::watch;

use super::call::WebhookContext;
use super::served::{LoadState, Served};
use crate::base::clock;
use crate::reconcile::{Program, Services};

/// Another replica may need this long to fetch and compile a module.
const MAX_WAIT_FOR_REPLICA: Duration = Duration::from_mins(3);

/// The default is that of a host which serves no webhooks.
#[derive(Default)]
pub struct Webhooks {
    endpoint: Option<Endpoint>,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    /// Requests that no version of any plugin could answer.
    pub unanswered: Counter,
}

#[derive(Default)]
pub(super) struct State {
    pub plugins: BTreeMap<PluginName, Served>,
    /// Whether `plugins` has all that the host found at its start.
    pub is_complete: bool,
    /// This replica, apart from its plugins.
    pub own: Replica,
    pub others: Others,
    /// When the certificate that it serves expires, in seconds since 1970.
    pub certificate_expiry: Option<u64>,
    /// The converted CRDs, as they were last seen.
    pub crds: BTreeMap<String, Arc<Object>>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) enum Others {
    #[default]
    NotYetSeen,
    /// The host has no rights on their Lease, so each replica acts alone.
    Unknown,
    Seen(Vec<Replica>),
}

impl Others {
    pub fn known(&self) -> Option<&[Replica]> {
        if let Self::Seen(others) = self { Some(others) } else { None }
    }
}

/// A plugin's webhooks, as `/status` shows them.
#[derive(Clone, Serialize)]
pub struct WebhookStatus {
    /// Whether the API server calls them as the running version declares them.
    pub registered: bool,
    pub problem: Option<String>,
    /// The problem is more than a wait for another replica to load the same version.
    #[serde(skip)]
    pub is_blocked: bool,
    #[serde(skip)]
    pub context: Arc<WebhookContext>,
}

impl State {
    pub fn registrations(&self, endpoint: &Endpoint) -> BTreeMap<PluginName, Registration> {
        let registration =
            |(name, served): (&PluginName, &Served)| Some((name.clone(), served.registration(name, endpoint)?));
        self.plugins.iter().filter_map(registration).collect()
    }

    /// This replica, with the plugins that `registrations` are of.
    pub fn replica(&self, registrations: &BTreeMap<PluginName, Registration>) -> Replica {
        let wanted = self.plugins.iter().filter(|(_, served)| served.may_have_webhooks());
        let offer = |name| registrations.get(name).filter(|_| !self.own.authority.is_empty()).map(Registration::offer);
        Replica { plugins: wanted.map(|(name, _)| (name.clone(), offer(name))).collect(), ..self.own.clone() }
    }

    /// The other replicas to which the Service sends requests.
    pub fn ready_peers(&self) -> impl Iterator<Item = &Replica> {
        let others = self.others.known().into_iter().flatten();
        others.filter(|other| other.state == ReplicaState::Ready && other.endpoint == self.own.endpoint)
    }
}

impl Webhooks {
    pub fn new(endpoint: Endpoint, identity: &str) -> Self {
        let own = Replica { identity: identity.into(), endpoint: endpoint.to_string(), ..Replica::default() };
        Self { endpoint: Some(endpoint), state: Mutex::new(State { own, ..State::default() }), ..Self::default() }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// `edit` returns whether it has changed anything.
    pub(super) fn edit(&self, edit: impl FnOnce(&mut State) -> bool) {
        if edit(&mut self.state()) {
            self.changes.send_replace(());
        }
    }

    fn revise(&self, plugin: &PluginName, revise: impl FnOnce(&mut Served)) {
        self.edit(|state| {
            let served = self.endpoint.as_ref().map(|_| state.plugins.entry(plugin.clone()).or_default());
            let Some(served) = served else { return false };
            revise(served);
            (served.revision, served.progress) = (served.revision + 1, None);
            true
        });
    }

    /// Says which plugins the host has found at its start. Until then, no registration counts as left over.
    pub fn found_at_start(&self, plugins: impl Iterator<Item = PluginName>) {
        if !self.state().is_complete {
            plugins.for_each(|plugin| self.revise(&plugin, |_| {}));
            self.edit(|state| !std::mem::replace(&mut state.is_complete, true));
        }
    }

    /// Call for each new state of a manifest.
    pub fn loading(&self, plugin: &PluginName) {
        self.revise(plugin, Served::start_loading);
    }

    /// `newest` is what the newest manifest allows.
    pub fn narrow_to(&self, plugin: &PluginName, newest: Arc<Access>) {
        if self.state().plugins.get(plugin).is_none_or(|served| served.newest.as_ref() != Some(&newest)) {
            self.revise(plugin, |served| served.newest = Some(newest));
        }
    }

    pub fn refused(&self, plugin: &PluginName, reason: &str) {
        self.edit(|state| state.plugins.get_mut(plugin).map(|served| served.refuse(reason)).is_some());
    }

    /// Call when a version is loaded. From now on it answers what the running version can't.
    pub fn offer(&self, services: &Services, plugin: &PluginName, programs: &[Arc<Program>]) {
        self.revise(plugin, |served| {
            served.offer(with_webhooks(programs));
            if with_webhooks(programs).is_some() {
                served.context.get_or_insert_with(|| WebhookContext::new(services));
            }
        });
    }

    /// Call when a version starts to run.
    pub fn swap(&self, services: &Services, plugin: &PluginName, programs: &[Arc<Program>]) {
        self.revise(plugin, |served| {
            if with_webhooks(programs).is_some() {
                served.context.get_or_insert_with(|| WebhookContext::new(services));
            }
            served.swap(with_webhooks(programs));
        });
    }

    pub fn remove(&self, plugin: &PluginName) {
        self.revise(plugin, Served::remove);
    }

    pub(super) fn start_draining(&self) {
        self.edit(|state| std::mem::replace(&mut state.own.state, ReplicaState::Draining) != ReplicaState::Draining);
    }

    /// The names of the CRDs that a plugin converts now.
    pub fn conversions(&self, plugin: &PluginName) -> Vec<String> {
        self.state().plugins.get(plugin).map(|served| served.conversions().collect()).unwrap_or_default()
    }

    /// The names of the CRDs that a plugin converts on other replicas.
    pub fn conversions_elsewhere(&self, plugin: &PluginName) -> Vec<String> {
        let state = self.state();
        let others = state.others.known().into_iter().flatten();
        others.filter_map(|other| other.offer(plugin)).flat_map(|it| it.conversions.clone()).collect()
    }

    /// Another plugin that converts this CRD.
    pub fn other_converter(&self, plugin: &PluginName, crd: &str) -> Option<PluginName> {
        let converts =
            |(name, served): &(&PluginName, &Served)| *name != plugin && served.conversions().any(|it| it == crd);
        self.state().plugins.iter().find(converts).map(|(name, _)| name.clone())
    }

    pub fn last_seen_crd(&self, name: &str) -> Option<Arc<Object>> {
        self.state().crds.get(name).cloned()
    }

    /// Waits for the first look at the other replicas.
    pub async fn until_others_are_seen(&self) {
        _ = self.changes().wait_for(|()| self.endpoint.is_none() || self.state().others != Others::NotYetSeen).await;
    }

    pub fn certificate_expiry(&self) -> Option<u64> {
        self.state().certificate_expiry
    }

    /// None for a plugin that has no webhooks loaded.
    pub fn status(&self, plugin: &PluginName) -> Option<WebhookStatus> {
        let state = self.state();
        let served = state.plugins.get(plugin).filter(|served| served.may_have_webhooks())?;
        let (problem, is_blocked) = match &served.progress {
            Some((Progress::Failed(why), _)) => (Some(format!("the webhooks can't be registered: {why}")), true),
            Some((Progress::WaitingFor(replica), since)) => (
                Some(format!("the webhooks are not registered yet, because the replica {replica} has other ones")),
                clock::now() > *since + MAX_WAIT_FOR_REPLICA,
            ),
            _ => (
                served.withdrawn().map(|it| {
                    format!(
                        "the {} webhook for {} is off, because the manifest no longer grants it",
                        it.r#type,
                        it.resource()
                    )
                }),
                false,
            ),
        };
        let registered = matches!(served.progress, Some((Progress::Registered, _)));
        Some(WebhookStatus {
            registered,
            problem: problem.as_deref().map(printable),
            is_blocked,
            context: served.context.clone()?,
        })
    }

    /// Why the Service should not send requests to this replica. `is_starting` says that it has never been ready.
    pub fn obstacles(&self, is_starting: bool) -> Vec<String> {
        let state = self.state();
        if state.own.state == ReplicaState::Draining {
            return vec!["the host is stopping".into()];
        }
        if self.endpoint.is_some() && is_starting && state.others == Others::NotYetSeen {
            return vec!["looking for other replicas".into()];
        }
        let obstacle = |(name, served): (&PluginName, &Served)| {
            let peer =
                state.ready_peers().find(|other| other.offer(name).is_some()).map(|other| printable(&other.identity));
            let progress = served.progress.as_ref().map_or(&Progress::Pending, |(progress, _)| progress);
            match (served.program(), progress) {
                _ if !served.may_have_webhooks() => None,
                (None, _) if !served.is_known() && (is_starting || served.state != LoadState::Loading) => {
                    Some(format!("plugin \"{name}\" has webhooks on {}, but can't answer them here", peer?))
                }
                (Some(_), Progress::Pending) if is_starting => {
                    Some(format!("plugin \"{name}\" is registering its webhooks"))
                }
                (Some(_), Progress::Failed(why)) if is_starting => {
                    Some(format!("plugin \"{name}\" has webhooks on {}, but not here: {}", peer?, printable(why)))
                }
                _ => None,
            }
        };
        state.plugins.iter().filter_map(obstacle).collect()
    }

    /// Whether this replica has loaded all webhooks, and has a conversion that no ready replica  has.
    pub fn is_only_converter(&self) -> bool {
        let state = self.state();
        let is_loading =
            |served: &Served| served.may_have_webhooks() && !served.is_known() && served.state == LoadState::Loading;
        let mut conversions = state.plugins.values().flat_map(Served::conversions);
        !state.plugins.values().any(is_loading)
            && conversions.any(|crd| !state.ready_peers().any(|other| other.converts(&crd)))
    }
}

fn with_webhooks(programs: &[Arc<Program>]) -> Option<Arc<Program>> {
    programs.iter().find(|program| !program.unit_spec.webhooks.is_empty()).cloned()
}
