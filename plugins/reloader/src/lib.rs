//! Rolls workloads when the data of a config map or Secret that they use changes, by the annotations of stakater/Reloader.
//!
//! A workload remembers a digest of each source. A digest that differs rolls it, and one that is new does not. Both
//! writes are one patch, which is never withdrawn: taking a field off a pod template would be a rollout too.

mod digests;
mod sources;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use annotations::Annotations;
use oarlock_sdk::prelude::*;
use oarlock_sdk::{Kind, Patch};
use serde_json::{Value, json};

use crate::digests::Digests;
use crate::sources::{Interest, SORTS};

/// On a workload: JSON that maps `KIND/NAME` to a digest.
const SEEN: &str = "reloader.oarlock.dev/seen";
/// On its pod template.
const ROLLOUT: &str = "reloader.oarlock.dev/rollout";

type Seen = BTreeMap<String, String>;

oarlock_sdk::export!(describe);

fn describe(_: Option<&NoConfig>) -> Module {
    let module = Module::new()
        .uses(Use::kind(Kind::new("v1", "ConfigMap")).read().metadata_only())
        .uses(Use::kind(Kind::new("v1", "Secret")).read().verbs([Verb::Create]).metadata_only());
    ["Deployment", "StatefulSet", "DaemonSet"].into_iter().fold(module, |module, name| {
        let kind = Kind::new("apps/v1", name);
        let controller = Controller::of_kind(&name.to_lowercase(), kind.clone(), reconcile);
        // With SEEN among them, a workload that has stopped asking runs once more, to forget.
        let controller = controller.annotated(sources::switches().chain([SEEN])).ignore_status_changes();
        module.uses(Use::kind(kind).verbs([Verb::Patch])).controller(controller)
    })
}

fn reconcile(workload: &Value, cx: &Context) -> Result<Outcome> {
    let annotations = Annotations::of(&workload["metadata"]);
    let before: Seen = annotations.text(SEEN).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let interests: Vec<Interest> = SORTS.iter().map(|sort| Interest::of(workload, sort)).collect::<Result<_>>()?;
    let (mut now, mut changed, mut digests) = (Seen::new(), Vec::new(), Digests::new(cx));
    let mut outcome = Ok(Outcome::Done);
    for interest in &interests {
        for (name, source) in interest.sources(before.keys(), cx)? {
            let place = format!("{}/{name}", interest.sort.kind);
            // A source that is missing keeps its digest, so that replacing it counts like an edit.
            // One whose key is out of reach does too, and holds up no other.
            let digest = source.and_then(|source| digests.of(&source).map_err(|error| outcome = Err(error)).ok());
            let digest = digest.or_else(|| before.get(&place).cloned());
            let Some(digest) = digest else { continue };
            changed.extend(before.get(&place).is_some_and(|old| digests::differ(old, &digest)).then(|| place.clone()));
            now.insert(place, digest);
        }
    }
    if now == before && annotations.text(SEEN).is_some() != now.is_empty() {
        return outcome;
    }
    let seen = (!now.is_empty()).then(|| json!(now).to_string());
    let mut patch = json!({"metadata": {"annotations": {SEEN: seen}}});
    if !changed.is_empty() {
        // New for each rollout, even one that goes back to earlier data.
        patch["spec"]["template"]["metadata"]["annotations"][ROLLOUT] = workload["metadata"]["resourceVersion"].clone();
    }
    let kind = Kind::new("apps/v1", workload["kind"].as_str().unwrap_or_default());
    cx.objects_of::<Value>(kind).patch(cx.name(), &Patch::Merge(patch))?;
    if !changed.is_empty() {
        cx.event(
            "Reloaded",
            &format!(
                "rolled at generation {} for a change of {}",
                cx.generation().unwrap_or_default(),
                changed.join(", ")
            ),
        );
    }
    outcome
}
