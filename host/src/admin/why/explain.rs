//! Gathers what every unit knows of one object.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use oarlock_core::debug::explanation::{
    Explanation, Fight, MAX_DEPENDENTS, Reconcile, RelatedKey, Relation, repeated_takeovers,
};
use oarlock_core::election::shards::Shard;
use oarlock_core::lifecycle::child::parent_of;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::{Kind, Resource};
use oarlock_core::object::names::{Key, UnitId};
use oarlock_core::object::primary_filter::SkipReason;
use oarlock_core::object::{Id, Object};
use oarlock_core::plugin::bound_controller::BoundController;
use serde::{Deserialize, Serialize};

use crate::base::clock;
use crate::leader::LeaseView;
use crate::reconcile::{Program, Services};
use crate::supervisor::Status;
use crate::unit::UnitState;

const MAX_WRITERS: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct ObjectRef {
    /// A kind, plural or short name, as kubectl accepts it.
    kind: String,
    name: String,
    namespace: String,
}

struct Explainer<'a> {
    services: &'a Services,
    lease_view: &'a LeaseView,
    /// Each with its shards, in order.
    units: BTreeMap<UnitId, (Vec<Arc<UnitState>>, Arc<Program>)>,
}

impl ObjectRef {
    /// Fails if no plugin uses the kind.
    pub async fn explain(
        &self,
        status: Status,
        services: &Services,
        lease_view: &LeaseView,
    ) -> Result<Explanation, String> {
        let mut units = BTreeMap::new();
        for state in status.plugins.iter().flat_map(|plugin| &plugin.units).map(|unit| &unit.handle) {
            units.entry(state.id().clone()).or_insert_with(|| (Vec::new(), state.program())).0.push(state.clone());
        }
        let explainer = Explainer { services, lease_view, units };
        let errors = status
            .plugins
            .iter()
            .filter_map(|it| Some(format!("the plugin {} has an error: {}", it.name, it.error.as_ref()?)));
        let errors: Vec<String> = errors.collect();
        let resource = explainer
            .resolve(&self.kind)
            .await
            .map_err(|problem| [vec![problem], errors.clone()].concat().join("; "))?;
        let mut explanation = explainer
            .explain(&resource.kind, &Id::new(if resource.namespaced { &self.namespace } else { "" }, &self.name));
        if explanation.keys.iter().all(|key| key.passed_over.is_some()) {
            explanation.notes.extend(errors);
        }
        Ok(explanation)
    }
}

impl Explainer<'_> {
    /// Takes a kind, plural or short name, with or without its group.
    async fn resolve(&self, word: &str) -> Result<Resource, String> {
        let declared = self.units.values().flat_map(|(_, program)| program.kinds());
        let used: BTreeMap<String, Resource> = declared
            .map(|it| {
                let guess = || Resource { kind: it.usage.kind(), plural: it.usage.plural.clone(), namespaced: true };
                (it.usage.kind().unversioned(), it.view.resource().map_or_else(|_| guess(), |found| (*found).clone()))
            })
            .collect();
        let lower = word.to_lowercase();
        let (name, group) = lower.split_once('.').unwrap_or((&lower, ""));
        // Whatever version is named, the objects are the same.
        let is_version =
            |word: &str| word.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let (first, rest) = group.split_once('.').unwrap_or((group, ""));
        let group = if is_version(first) { rest } else { group };
        let in_group = used.values().filter(|it| it.kind.group().starts_with(group));
        let mut found: Vec<_> =
            in_group.clone().filter(|it| it.kind.kind.eq_ignore_ascii_case(name) || it.plural == name).collect();
        if found.is_empty() {
            for resource in in_group {
                let short_names = self.services.cluster.short_names(resource).await.unwrap_or_default();
                found.extend(short_names.iter().any(|short| short == name).then_some(resource));
            }
        }
        // As for kubectl, the core group comes first.
        match found.iter().find(|it| it.kind.group().is_empty()).map_or(&found[..], std::slice::from_ref) {
            [one] => Ok((*one).clone()),
            [] if used.is_empty() => Err("this host has not loaded any plugin; see `oarlock status`".into()),
            [] => Err(format!(
                "no plugin on this host uses the kind {word:?}; they use {}",
                used.into_keys().collect::<Vec<_>>().join(", ")
            )),
            many => Err(format!(
                "{word:?} could be {}; name one",
                many.iter().map(|it| it.kind.unversioned()).collect::<Vec<_>>().join(" or ")
            )),
        }
    }

    fn explain(&self, kind: &Kind, id: &Id) -> Explanation {
        let name = kind.unversioned();
        let declared = self.units.values().flat_map(|(_, program)| program.kinds());
        let views: Vec<_> =
            declared.filter(|it| it.usage.kind().unversioned() == name && it.view.resource().is_ok()).collect();
        // Prefer the largest copy. Some caches hold only metadata, and the class may be in the spec.
        let object = views.iter().filter_map(|it| it.view.get(id)).max_by_key(|object| object.json().len());
        let would_show =
            views.iter().any(|it| it.usage.selector.is_empty() && !it.view.queries(Some(&id.namespace)).is_empty());
        let mut explanation = Explanation {
            kind: kind.kind.clone(),
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
            exists: (object.is_some() || would_show).then_some(object.is_some()),
            ..Explanation::default()
        };
        if object.is_none() {
            let all = views.iter().flat_map(|it| it.view.list(&Filter::default()));
            let others: BTreeSet<_> =
                all.filter(|it| it.id.name == id.name).map(|it| it.id.namespace.clone()).collect();
            explanation.notes.extend(
                others.first().map(|other| format!("there is one of that name in the namespace {other}; see -n")),
            );
        }
        let mut fights = BTreeSet::new();
        for ((unit, key), relation) in self.related(&name, id, object.as_deref()) {
            let Some((shards, program)) = self.units.get(&unit) else { continue };
            let Some(state) = shards.get(usize::from(Shard::of(&key.id, program.shards).index)) else { continue };
            let Some(bound) =
                program.unit_spec.controllers.iter().find(|bound| bound.controller.name == key.controller)
            else {
                continue;
            };
            explanation.keys.push(self.related_key(state, bound, &key, relation, object.as_deref()));
            let is_handled = explanation.keys.last().is_some_and(|key| key.passed_over.is_none());
            if let Some(has_moved) = state.has_moved(&key).filter(|_| is_handled) {
                let side = if has_moved { "has moved to the new version" } else { "is still on the old version" };
                explanation.notes.push(format!("{} is being rolled out, and {key} {side}", unit.plugin));
            }
            let history = self.services.history.lock();
            for taken in repeated_takeovers(history.of(&unit, &key), &name, id, clock::now()) {
                let mut between = [controller_name(&unit, bound), self.manager_name(&taken.manager)];
                between.sort();
                fights.insert(Fight { between, fields: taken.fields.to_string() });
            }
        }
        explanation.fights = fights.into_iter().collect();
        explanation.keys.sort_by_key(|key| (key.passed_over.is_some(), key.relation));
        let readers =
            self.units.values().flat_map(|(shards, _)| shards).flat_map(|state| {
                state.readers(&name, id, object.as_ref()).into_iter().map(|key| state.key_name(&key))
            });
        let readers: BTreeSet<_> = readers.collect();
        explanation.dependent_count = readers.len();
        explanation.dependents = readers.into_iter().take(MAX_DEPENDENTS).collect();
        explanation
    }

    fn related(&self, kind: &str, id: &Id, object: Option<&Object>) -> BTreeMap<(UnitId, Key), Relation> {
        let history = self.services.history.lock();
        let mut related: BTreeMap<_, _> =
            history.writers(kind, id).take(MAX_WRITERS).map(|key| (key.clone(), Relation::Written)).collect();
        drop(history);
        for (unit, (_, program)) in &self.units {
            for bound in &program.unit_spec.controllers {
                if let Some(parent) = object.and_then(|object| parent_of(bound, object)) {
                    related.insert((unit.clone(), bound.key(parent)), Relation::Child);
                }
                if bound.controller.primary_kind().is_some_and(|own| own.unversioned() == kind) {
                    related.insert((unit.clone(), bound.key(id.clone())), Relation::Primary);
                }
            }
        }
        related
    }

    fn related_key(
        &self,
        state: &UnitState,
        bound: &BoundController,
        key: &Key,
        relation: Relation,
        object: Option<&Object>,
    ) -> RelatedKey {
        let (report, runs) = (state.report(), self.services.history.lock().of(state.id(), key).to_vec());
        let leader =
            report.leader.then(|| self.services.identity.clone()).or_else(|| self.lease_view.leader(&state.shard_id));
        let blocked_by =
            report.blocker.as_ref().map(|blocker| blocker.reason().unwrap_or("its caches are filling".into()));
        let leaderless = (leader.is_none() || (report.leader && blocked_by.is_some())).then(|| {
            let why = blocked_by.as_deref().or(report.problem.as_deref()).unwrap_or("no host has taken it yet");
            SkipReason::Lease.because(format!("no host works under the Lease {}: {why}", state.shard_id))
        });
        let passed_over = if relation == Relation::Primary { state.passes_over(bound, &key.id, object) } else { None };
        RelatedKey {
            name: state.key_name(key),
            shard: state.shard().number(),
            relation,
            // A cache that is still filling shows everything as absent.
            passed_over: passed_over
                .filter(|why| why.reason != SkipReason::Absent || blocked_by.is_none())
                .or(leaderless),
            leader,
            leads_here: report.leader,
            waits_for: state.waits(key, runs.first()),
            reconciles: runs.iter().map(|run| Reconcile::of(run, clock::now())).collect(),
        }
    }

    fn manager_name(&self, manager: &str) -> String {
        let mut controllers = self
            .units
            .iter()
            .flat_map(|(unit, (_, program))| program.unit_spec.controllers.iter().map(move |bound| (unit, bound)));
        let own = controllers.find(|(_, bound)| bound.names.has_manager(manager));
        own.map_or_else(|| format!("field manager {manager}"), |(unit, bound)| controller_name(unit, bound))
    }
}

fn controller_name(unit: &UnitId, bound: &BoundController) -> String {
    let class = unit.class.as_ref().map(|class| format!("class {class}, ")).unwrap_or_default();
    format!("plugin {} ({class}controller {})", unit.plugin, bound.controller.name)
}
