//! The versions of one plugin that answer webhooks on this replica.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::object::names::PluginName;
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::webhook::{Webhook, WebhookType};
use oarlock_core::webhook::endpoint::Endpoint;
use oarlock_core::webhook::registration::{Progress, Registration};

use super::call::WebhookContext;
use crate::reconcile::Program;

/// How long an API server may go on using a registration after the host has seen it change.
pub const PROPAGATION: Duration = Duration::from_secs(2);

const MAX_PREVIOUS: usize = 4;

#[derive(Default)]
pub struct Served {
    pub state: LoadState,
    /// What the newest manifest allows, if that could be read.
    pub newest: Option<Arc<Access>>,
    /// What the last refused manifest allows. A version that is about to be replaced keeps its own reads until then, so
    /// that a swap to one which reads less fails no request.
    pub read_bounds: Option<Arc<Access>>,
    /// Whether any version runs, with webhooks or without.
    has_version: bool,
    current: Option<Arc<Program>>,
    /// A version that is loaded, and waits for its caches. Those may need its conversions.
    candidate: Option<Arc<Program>>,
    /// They answer what is still registered for them, and the current version lacks. The newest is first.
    previous: Vec<Arc<Program>>,
    pub context: Option<Arc<WebhookContext>>,
    /// Counts the changes to what should be registered.
    pub revision: u64,
    /// For this revision, and since when. None until the registrar has looked.
    pub progress: Option<(Progress, Moment)>,
}

/// What has become of a plugin's newest manifest.
#[derive(Default, PartialEq)]
pub enum LoadState {
    #[default]
    Loading,
    Loaded,
    Refused(String),
    Removed,
}

impl Served {
    /// The version whose admission webhooks are to be registered.
    pub fn program(&self) -> Option<&Arc<Program>> {
        if self.has_version { self.current.as_ref() } else { self.candidate.as_ref() }
    }

    /// The first version that has such a webhook, and that webhook's place in it.
    pub fn find(&self, is_wanted: impl Fn(&Webhook) -> bool) -> Option<(&Arc<Program>, usize)> {
        let mut versions = [&self.current, &self.candidate].into_iter().flatten().chain(&self.previous);
        versions.find_map(|program| Some((program, program.unit_spec.webhooks.iter().position(&is_wanted)?)))
    }

    /// Whether it is known which admission webhooks the plugin has.
    pub fn is_known(&self) -> bool {
        self.has_version || self.candidate.is_some() || self.state == LoadState::Removed
    }

    /// Whether the plugin has webhooks, or may turn out to.
    pub fn may_have_webhooks(&self) -> bool {
        let may_be_granted = self.newest.as_ref().is_none_or(|newest| !newest.webhook_grants().is_empty());
        self.current.is_some() || self.candidate.is_some() || (!self.is_known() && may_be_granted)
    }

    /// An admission webhook of the running version that the newest manifest does not grant.
    pub fn withdrawn(&self) -> Option<&Webhook> {
        let (webhooks, newest) = (&self.current.as_ref()?.unit_spec.webhooks, self.newest.as_ref()?);
        webhooks.iter().find(|it| it.r#type != WebhookType::Conversion && newest.webhook_grant(it).is_none())
    }

    /// The names of the CRDs that it converts.
    pub fn conversions(&self) -> impl Iterator<Item = String> {
        let webhooks = [&self.current, &self.candidate].into_iter().flatten().flat_map(|it| &it.unit_spec.webhooks);
        webhooks.filter(|webhook| webhook.r#type == WebhookType::Conversion).map(Webhook::resource)
    }

    /// None unless a version with webhooks is loaded.
    pub fn registration(&self, plugin: &PluginName, endpoint: &Endpoint) -> Option<Registration> {
        let access = &self.current.as_ref().or(self.candidate.as_ref())?.access;
        let webhooks = self.program().map_or(&[][..], |program| &program.unit_spec.webhooks);
        let mut registration =
            Registration::new(plugin, webhooks, access, self.newest.as_ref().unwrap_or(access), endpoint);
        registration.conversions = self.conversions().collect();
        Some(registration)
    }

    pub fn start_loading(&mut self) {
        self.candidate.take_if(|_| self.has_version);
        self.state = LoadState::Loading;
    }

    pub fn refuse(&mut self, reason: &str) {
        (self.state, self.read_bounds) = (LoadState::Refused(reason.into()), self.newest.clone());
    }

    pub fn offer(&mut self, candidate: Option<Arc<Program>>) {
        (self.state, self.candidate) = (LoadState::Loaded, candidate);
    }

    pub fn swap(&mut self, current: Option<Arc<Program>>) {
        let webhooks = current.as_ref().map_or(&[][..], |program| &program.unit_spec.webhooks);
        self.context.iter().for_each(|context| context.stats.keep(webhooks));
        self.previous.splice(..0, std::mem::replace(&mut self.current, current));
        self.previous.truncate(MAX_PREVIOUS);
        self.read_bounds.take_if(|_| self.state == LoadState::Loaded);
        (self.has_version, self.candidate) = (true, None);
    }

    pub fn remove(&mut self) {
        self.swap(None);
        (self.state, self.has_version) = (LoadState::Removed, false);
    }

    /// Takes the registrar's finding. Returns whether it is news.
    pub fn note_progress(&mut self, progress: Progress, now: Moment) -> bool {
        // Another plugin's registration, or a new authority, may keep a shared object pending.
        let is_news = self
            .progress
            .as_ref()
            .is_none_or(|(old, _)| *old != progress && (old, &progress) != (&Progress::Registered, &Progress::Pending));
        if is_news {
            self.progress = Some((progress, now));
        }
        if self.has_settled(now) {
            self.previous.clear();
        }
        is_news
    }

    /// Whether the API server no longer uses what was registered before.
    pub fn has_settled(&self, now: Moment) -> bool {
        matches!(self.progress, Some((Progress::Registered, since)) if now >= since + PROPAGATION)
    }
}
