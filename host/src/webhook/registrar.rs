//! Keeps the authority's Secret, the two webhook configurations and the converted CRDs as they should be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::object::Id;

use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::{Namespace, PluginName};
use oarlock_core::plugin::webhook::{WebhookType, configuration_name};
use oarlock_core::webhook::endpoint::{Endpoint, SHARED_NAME};
use oarlock_core::webhook::registration::{Plan, Planner, Progress, Registration};
use oarlock_core::webhook::storage::needs_conversion;
use serde_json::json;

use super::authority::Authority;
use super::certificate::{Rotation, ServingCertificate};
use super::owner::Owner;
use super::plugins::{Others, Webhooks};
use super::served::LoadState;
use super::target::Target;
use crate::base::clock;
use crate::cache::Caches;
use crate::cluster::Cluster;

/// Some steps only wait for time to pass.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Registrar {
    cluster: Cluster,
    caches: Arc<Caches>,
    webhooks: Arc<Webhooks>,
    endpoint: Endpoint,
    lifetime: Duration,
    secret: Target,
    /// The newest that the Secret has held.
    authority: Option<Authority>,
    rotation: Rotation,
    configurations: [Target; 2],
    crds: BTreeMap<String, Target>,
    owner: Owner,
}

/// What one pass over the configurations and CRDs has found.
struct Findings {
    progress: BTreeMap<PluginName, Progress>,
    /// The hash of the newest authority, while everything that leads here has been found to trust it.
    published: Option<String>,
}

impl Findings {
    fn add(&mut self, plugin: &PluginName, progress: Progress) {
        let known = self.progress.entry(plugin.clone()).or_insert(Progress::Registered);
        *known = progress.max(known.clone());
    }

    fn add_plan(&mut self, target: &Target, plan: Plan) {
        for (plugin, progress) in plan.progress {
            self.add(
                &plugin,
                match (progress, &target.error) {
                    (Progress::Pending, Some(error)) if plan.change.is_some() => Progress::Failed(error.clone()),
                    (Progress::Registered, _) if !target.has_settled() => Progress::Pending,
                    (progress, _) => progress,
                },
            );
        }
        self.published.take_if(|newest| plan.trusted.is_some_and(|trusted| !trusted.contains(newest)));
    }

    /// For an object that can't be read. `why` is None while its watch starts.
    fn add_unreadable<'a>(&mut self, plugins: impl Iterator<Item = &'a PluginName>, why: Option<&String>) {
        for plugin in plugins {
            self.add(plugin, why.cloned().map_or(Progress::Pending, Progress::Failed));
            self.published = None;
        }
    }
}

impl Registrar {
    pub fn new(
        cluster: &Cluster,
        caches: &Arc<Caches>,
        namespace: &Namespace,
        webhooks: &Arc<Webhooks>,
        endpoint: &Endpoint,
        certificate: Arc<ServingCertificate>,
        lifetime: Duration,
    ) -> Self {
        let target = |resource, id| Target::new(cluster, caches, resource, id);
        let configuration =
            |r#type: WebhookType| target(r#type.configuration(), Id::new("", &configuration_name(namespace)));
        Self {
            secret: target(Resource::regular("v1", "Secret", true), Id::new(namespace.as_str(), SHARED_NAME)),
            configurations: WebhookType::ADMISSION.map(configuration),
            rotation: Rotation::new(certificate, endpoint),
            owner: Owner::new(namespace),
            cluster: cluster.clone(),
            caches: caches.clone(),
            webhooks: webhooks.clone(),
            endpoint: endpoint.clone(),
            authority: None,
            crds: BTreeMap::new(),
            lifetime,
        }
    }

    pub async fn run(mut self) {
        let mut changes = self.webhooks.changes();
        loop {
            let is_busy = self.step().await;
            let targets = [&mut self.secret].into_iter().chain(&mut self.configurations).chain(self.crds.values_mut());
            tokio::select! {
                _ = futures::future::select_all(targets.map(|target| Box::pin(target.subscription.next()))) => {}
                _ = changes.changed() => {}
                () = tokio::time::sleep(if is_busy { BUSY_POLL_INTERVAL } else { POLL_INTERVAL }) => {}
            }
        }
    }

    /// Returns whether a registration is under way.
    async fn step(&mut self) -> bool {
        let problem = self.keep_authority().await.err();
        let (revisions, registrations, own, others) = {
            let state = self.webhooks.state();
            let revisions: Vec<_> =
                state.plugins.iter().map(|(name, served)| (name.clone(), served.revision)).collect();
            let registrations = state.registrations(&self.endpoint);
            let own = state.replica(&registrations);
            (
                revisions,
                registrations,
                own,
                Some(state.others.clone()).filter(|it| state.is_complete && *it != Others::NotYetSeen),
            )
        };
        let (newest, current) = (self.authority.clone(), self.rotation.current.clone());
        let mut findings = Findings { progress: BTreeMap::new(), published: newest.as_ref().map(Authority::hash) };
        let (Some(newest), Some(current), Some(others)) = (newest, current, others) else {
            findings.add_unreadable(registrations.keys(), problem.as_ref());
            findings.progress.extend(
                revisions
                    .iter()
                    .filter(|it| !registrations.contains_key(&it.0))
                    .map(|it| (it.0.clone(), Progress::Pending)),
            );
            self.report(revisions, findings.progress);
            return false;
        };
        let authorities = [newest.certificate.as_str(), &current.certificate];
        let endpoint = self.endpoint.clone();
        let planner = Planner {
            endpoint: &endpoint,
            own: &own,
            registrations: &registrations,
            others: others.known(),
            authorities,
        };
        self.keep_configurations(&planner, &mut findings).await;
        self.keep_conversions(&planner, &mut findings).await;
        _ = self.serve(&newest, findings.published.is_some()).inspect_err(|error| tracing::error!("{error}"));
        let is_busy = registrations.keys().any(|plugin| findings.progress.get(plugin) == Some(&Progress::Pending));
        self.report(revisions, findings.progress);
        is_busy
    }

    /// Makes an authority if there is none or its time has come. So deleting the Secret rotates it.
    async fn keep_authority(&mut self) -> Result<(), String> {
        let stored = match self.secret.look() {
            Ok(secret) => Authority::read(secret),
            Err(why) => return why.map_or(Ok(()), Err),
        };
        if stored.as_ref().is_none_or(Authority::is_due) && self.secret.may_write() {
            let next =
                Authority::generate(self.lifetime).map_err(|error| format!("can't make an authority: {error}"))?;
            self.secret.write(next.secret()).await;
        }
        if let Some(stored) = stored.filter(|stored| !stored.has_expired()) {
            if self.rotation.current.is_none() {
                self.serve(&stored, false)?;
            }
            self.authority = Some(stored);
        }
        self.secret.error.clone().map_or(Ok(()), Err)
    }

    fn serve(&mut self, newest: &Authority, is_published: bool) -> Result<(), String> {
        self.rotation.advance(newest, is_published).map_err(|error| format!("can't issue a certificate: {error:#}"))?;
        let Some(current) = &self.rotation.current else { return Ok(()) };
        self.webhooks.edit(|state| {
            state.certificate_expiry = Some(current.expires);
            std::mem::replace(&mut state.own.authority, current.hash()) != state.own.authority
        });
        Ok(())
    }

    async fn keep_configurations(&mut self, planner: &Planner<'_>, findings: &mut Findings) {
        if !self.owner.was_looked_up {
            _ = self.owner.look_up(&self.cluster).await;
        }
        for (r#type, target) in WebhookType::ADMISSION.into_iter().zip(&mut self.configurations) {
            let stored = match target.look() {
                Ok(stored) => stored,
                Err(why) => {
                    let users = planner.registrations.iter().filter(|(_, registration)| registration.has(r#type));
                    findings.add_unreadable(users.map(|(plugin, _)| plugin), why.as_ref());
                    continue;
                }
            };
            let entries = stored["webhooks"].as_array().map_or(&[][..], Vec::as_slice);
            let plan = planner.configuration(r#type, entries);
            let is_unowned = self.owner.is_missing_from(stored);
            let (is_stale, wanted) =
                (plan.change.is_some() || is_unowned, plan.change.clone().unwrap_or_else(|| json!(entries)));
            if wanted == json!([]) {
                target.delete().await;
            } else if is_stale && target.may_write() {
                match self.owner.look_up(&self.cluster).await {
                    Ok(owners) => {
                        target.write(json!({"metadata": {"ownerReferences": owners}, "webhooks": wanted})).await;
                    }
                    Err(error) => target.note_attempt(Some(&error)),
                }
            }
            findings.add_plan(target, plan);
        }
    }

    async fn keep_conversions(&mut self, planner: &Planner<'_>, findings: &mut Findings) {
        let converted: BTreeSet<&String> = planner.registrations.values().flat_map(|it| &it.conversions).collect();
        self.crds.retain(|name, _| converted.contains(name));
        for name in converted {
            let target = self
                .crds
                .entry(name.clone())
                .or_insert_with(|| Target::new(&self.cluster, &self.caches, Resource::crds(), Id::new("", name)));
            let converts = |(_, registration): &(&PluginName, &Registration)| registration.conversions.contains(name);
            let plan = match target.look() {
                // The unit reports a kind that is missing.
                Ok(crd) if crd.is_null() || !needs_conversion(crd) => continue,
                Ok(crd) => planner.conversion(name, &crd["spec"]["conversion"]),
                Err(why) => {
                    findings.add_unreadable(
                        planner.registrations.iter().filter(converts).map(|(plugin, _)| plugin),
                        why.as_ref(),
                    );
                    continue;
                }
            };
            if let Some(mut conversion) = plan.change.clone() {
                // A merge patch removes only what it names.
                for field in ["url", "service"] {
                    conversion["webhook"]["clientConfig"][field] = conversion["webhook"]["clientConfig"][field].take();
                }
                target.write(json!({"spec": {"conversion": conversion}})).await;
            }
            findings.add_plan(target, plan);
        }
    }

    /// `revisions` are those that the findings are about. A plugin with no finding has nothing registered, and needs nothing.
    fn report(&self, revisions: Vec<(PluginName, u64)>, mut progress: BTreeMap<PluginName, Progress>) {
        self.webhooks.edit(|state| {
            let (now, mut is_news) = (clock::now(), false);
            for (plugin, revision) in revisions {
                if let Some(served) = state.plugins.get_mut(&plugin).filter(|served| served.revision == revision) {
                    is_news |= served.note_progress(progress.remove(&plugin).unwrap_or(Progress::Registered), now);
                }
            }
            state.plugins.retain(|_, served| served.state != LoadState::Removed || !served.has_settled(now));
            state.crds =
                self.crds.iter().filter_map(|(name, target)| Some((name.clone(), target.object()?.clone()))).collect();
            is_news
        });
    }
}
