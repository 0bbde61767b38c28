//! Copies that a source sends to other namespaces. They are its children, so the host repairs and prunes them.

use std::time::Duration;

use annotations::{Annotations, malformed};
use oarlock_sdk::prelude::*;
use oarlock_sdk::{Kind, Objects, Patch, Reason};
use serde_json::{Value, json};

use crate::{CONTENT, FROM, KEYS, TO, TO_MATCHING, content_keys, copied_keys, keys, text};

const STRIP_LABELS: &str = "replicator.v1.mittwald.de/strip-labels";
/// kubernetes-replicator leaves these on its copies.
const ITS_VERSION: &str = "replicator.v1.mittwald.de/replicated-from-version";
const ITS_MARKS: [&str; 3] = [ITS_VERSION, KEYS, "replicator.v1.mittwald.de/replicated-at"];
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Targets {
    /// Each with whether the source names it outright.
    namespaces: Vec<(String, bool)>,
    strips_labels: bool,
}

impl Targets {
    pub fn of(source: &Value, cx: &Context) -> Result<Self> {
        let annotations = Annotations::of(&source["metadata"]);
        let (patterns, strips_labels) = (annotations.patterns(TO)?, annotations.is_set(STRIP_LABELS)?);
        let namespaces = || cx.objects_of::<Value>(Kind::new("v1", "Namespace")).cached();
        let mut found = match annotations.text(TO_MATCHING) {
            // As a selector it would match every namespace, and it is more likely a template's missing value.
            Some("") => return Err(malformed(TO_MATCHING, "", "a label selector")),
            Some(selector) => namespaces().matching(selector).list().map_err(|error| match error.reason() {
                Some(Reason::Invalid) => malformed(TO_MATCHING, selector, "a label selector"),
                _ => error,
            })?,
            None => Vec::new(),
        };
        if patterns.has_expressions() {
            found.extend(namespaces().list()?.into_iter().filter(|it| patterns.matches(text(&it["metadata"]["name"]))));
        } else {
            for name in &patterns.names {
                found.extend(namespaces().get(name)?);
            }
        }
        let alive = found.iter().map(|namespace| &namespace["metadata"]).filter(|it| it["deletionTimestamp"].is_null());
        let names = alive.map(|metadata| text(&metadata["name"]).to_owned()).filter(|name| name != cx.namespace());
        let names: std::collections::BTreeSet<String> = names.collect();
        Ok(Self {
            namespaces: names.into_iter().map(|name| (name.clone(), patterns.names.contains(&name))).collect(),
            strips_labels,
        })
    }

    /// One namespace that fails holds up neither the others nor the pruning of old copies.
    pub fn push(&self, source: &Value, kind: &Kind, cx: &Context) -> Result<Outcome> {
        cx.want_no_children()?;
        let mut outcome = Outcome::Done;
        for (namespace, is_named) in &self.namespaces {
            let copy = Replica { source, kind, namespace, strips_labels: self.strips_labels, cx };
            let Err(error) = copy.keep() else { continue };
            match (error.reason(), error.code()) {
                (Some(Reason::Conflict), _) => return Err(error),
                // The host's own namespace, or one that the manifest leaves out.
                (Some(Reason::Forbidden), None) if !is_named => continue,
                (Some(Reason::NotOwned), _) | (Some(Reason::Forbidden), None) => {}
                _ => {
                    copy.there().keep_child(cx.name())?;
                    outcome = Outcome::Resync(RETRY_AFTER);
                }
            }
            let why = if error.reason() == Some(Reason::NotOwned) {
                "an object of this name is there, and is no copy of this one".into()
            } else {
                error.to_string()
            };
            cx.warning("NotReplicated", &format!("not copied to {namespace}: {why}"));
        }
        Ok(outcome)
    }
}

struct Replica<'a> {
    source: &'a Value,
    kind: &'a Kind,
    namespace: &'a str,
    strips_labels: bool,
    cx: &'a Context,
}

impl Replica<'_> {
    fn there(&self) -> Objects<Value> {
        self.cx.objects_of(self.kind.clone()).in_namespace(self.namespace)
    }

    fn keep(&self) -> Result<()> {
        let (name, mut body) = (self.cx.name(), json!({"metadata": {"name": self.cx.name()}}));
        for field in CONTENT.into_iter().chain(["type"]).filter(|field| !self.source[field].is_null()) {
            body[field] = self.source[field].clone();
        }
        if !self.strips_labels && self.source["metadata"]["labels"].is_object() {
            body["metadata"]["labels"] = self.source["metadata"]["labels"].clone();
        }
        let applied = match self.there().apply_child(&body) {
            Err(error) if error.reason() == Some(Reason::NotOwned) && self.was_left_by_the_original()? => {
                self.there().adopt_child(&body)
            }
            applied => applied,
        };
        let stored = match applied {
            // Only a copy of this source gets as far as the server's refusal.
            Err(error) if error.reason() == Some(Reason::Invalid) && self.cant_be_changed()? => {
                self.there().delete(name)?;
                self.there().apply_child(&body)?
            }
            applied => applied?,
        };
        let surplus = self.surplus(&stored);
        if surplus != json!({}) {
            self.there().patch(name, &Patch::Merge(surplus))?;
        }
        Ok(())
    }

    /// A patch that removes what an apply leaves, because others wrote it.
    fn surplus(&self, stored: &Value) -> Value {
        let mut patch = json!({});
        for field in CONTENT {
            for key in keys(&stored[field]).filter(|key| self.source[field].get(key).is_none()) {
                patch[field][key] = Value::Null;
            }
        }
        let metadata = &stored["metadata"];
        for mark in ITS_MARKS.into_iter().filter(|mark| metadata["annotations"].get(mark).is_some()) {
            patch["metadata"]["annotations"][mark] = Value::Null;
        }
        let stripped = keys(&self.source["metadata"]["labels"])
            .filter(|label| self.strips_labels && !label.starts_with("oarlock.dev/"));
        for label in stripped.filter(|label| metadata["labels"].get(label).is_some()) {
            patch["metadata"]["labels"][label] = Value::Null;
        }
        patch
    }

    fn cant_be_changed(&self) -> Result<bool> {
        let stored = self.there().get(self.cx.name())?;
        Ok(stored.is_some_and(|stored| stored["immutable"] == true || stored["type"] != self.source["type"]))
    }

    /// Its copies don't name their source, so one must have this source's data, or else have no other possible source.
    fn was_left_by_the_original(&self) -> Result<bool> {
        let Some(stored) = self.there().get(self.cx.name())? else { return Ok(false) };
        let annotations = Annotations::of(&stored["metadata"]);
        let is_pushed = annotations.text(ITS_VERSION).is_some()
            && [FROM, TO, TO_MATCHING].iter().all(|name| annotations.text(name).is_none());
        // It also wrote into objects that were someone else's, and their keys show it.
        if !is_pushed || !content_keys(&stored).all(|key| copied_keys(&stored).contains(&key)) {
            return Ok(false);
        }
        if CONTENT.iter().all(|field| stored[field] == self.source[field]) {
            return Ok(true);
        }
        let created = |object: &Value| text(&object["metadata"]["creationTimestamp"]).to_owned();
        if created(self.source) > created(&stored) {
            return Ok(false);
        }
        let namesakes = self
            .cx
            .objects_of::<Value>(self.kind.clone())
            .in_all_namespaces()
            .by_index("metadata.name", self.cx.name());
        let is_rival = |other: &Value| {
            let annotations = Annotations::of(&other["metadata"]);
            other["metadata"]["namespace"] != self.cx.namespace()
                && [TO, TO_MATCHING].iter().any(|name| annotations.text(name).is_some())
        };
        Ok(annotations.text(ITS_VERSION) == self.source["metadata"]["resourceVersion"].as_str()
            || !namesakes.cached().list()?.iter().any(is_rival))
    }
}
