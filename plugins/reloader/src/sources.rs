//! Which config maps and Secrets a workload is rolled for.

use std::collections::BTreeSet;

use annotations::{Annotations, Patterns};
use oarlock_sdk::Kind;
use oarlock_sdk::prelude::*;
use serde_json::Value;

use crate::digests::KEY_SECRET;

const AUTO: &str = "reloader.stakater.com/auto";
const SEARCH: &str = "reloader.stakater.com/search";
const MATCH: &str = "reloader.stakater.com/match";
const IGNORE: &str = "reloader.stakater.com/ignore";

/// Config maps or Secrets.
pub struct Sort {
    pub kind: &'static str,
    auto: &'static str,
    named: &'static str,
    excluded: &'static str,
    /// Where a container, and where a pod, names one. A list on the way is gone through.
    in_container: [&'static str; 2],
    in_pod: [&'static str; 2],
}

pub const SORTS: [Sort; 2] = [
    Sort {
        kind: "ConfigMap",
        auto: "configmap.reloader.stakater.com/auto",
        named: "configmap.reloader.stakater.com/reload",
        excluded: "configmaps.exclude.reloader.stakater.com/reload",
        in_container: ["env.valueFrom.configMapKeyRef.name", "envFrom.configMapRef.name"],
        in_pod: ["volumes.configMap.name", "volumes.projected.sources.configMap.name"],
    },
    Sort {
        kind: "Secret",
        auto: "secret.reloader.stakater.com/auto",
        named: "secret.reloader.stakater.com/reload",
        excluded: "secrets.exclude.reloader.stakater.com/reload",
        in_container: ["env.valueFrom.secretKeyRef.name", "envFrom.secretRef.name"],
        in_pod: ["volumes.secret.secretName", "volumes.projected.sources.secret.name"],
    },
];

/// The annotations by which a workload asks to be rolled.
pub fn switches() -> impl Iterator<Item = &'static str> {
    [AUTO, SEARCH].into_iter().chain(SORTS.iter().flat_map(|sort| [sort.auto, sort.named]))
}

/// What one workload asks for, of one sort.
pub struct Interest {
    pub sort: &'static Sort,
    named: Patterns,
    excluded: Patterns,
    /// Those that its pods use, if it is rolled for any of them.
    used: BTreeSet<String>,
    /// Whether those count only with the annotation `match`.
    needs_match: bool,
}

impl Interest {
    pub fn of(workload: &Value, sort: &'static Sort) -> Result<Self> {
        let (annotations, pod) = (Annotations::of(&workload["metadata"]), &workload["spec"]["template"]["spec"]);
        let (auto, typed, searches) =
            (annotations.flag(AUTO)?, annotations.is_set(sort.auto)?, annotations.is_set(SEARCH)?);
        let (named, excluded) = (annotations.patterns(sort.named)?, annotations.patterns(sort.excluded)?);
        let (is_auto, is_off) = (typed || auto == Some(true), auto == Some(false));
        let mut used = BTreeSet::new();
        if is_auto || (searches && !is_off) {
            let containers = ["containers", "initContainers"].map(|field| (&pod[field], sort.in_container));
            for (root, paths) in containers.into_iter().chain([(pod, sort.in_pod)]) {
                for path in paths {
                    collect(root, path, &mut used);
                }
            }
        }
        Ok(Self {
            sort,
            named: if is_off { Patterns::default() } else { named },
            excluded,
            used,
            needs_match: !is_auto,
        })
    }

    /// Each by its name, and whole unless it is missing or its own annotations are malformed.
    ///
    /// `known` are the `KIND/NAME` of earlier sources, which an expression still names while they are missing.
    pub fn sources<'a>(
        &self,
        known: impl Iterator<Item = &'a String>,
        cx: &Context,
    ) -> Result<Vec<(String, Option<Value>)>> {
        let objects = || cx.objects_of::<Value>(Kind::new("v1", self.sort.kind));
        let mut names: BTreeSet<String> = self.used.iter().chain(&self.named.names).cloned().collect();
        if self.named.has_expressions() {
            let all = objects().cached().list()?;
            let all = all.iter().filter_map(|object| object["metadata"]["name"].as_str());
            let mut all: Vec<&str> = all.collect();
            for place in known {
                all.extend(place.strip_prefix(self.sort.kind).and_then(|rest| rest.strip_prefix('/')));
            }
            names
                .extend(all.into_iter().filter(|name| self.named.matches(name) && *name != KEY_SECRET).map(Into::into));
        }
        let mut sources = Vec::new();
        for name in names.into_iter().filter(|name| !self.excluded.matches(name)) {
            // The cached metadata tells whether the data is worth asking the server for.
            let source = match objects().cached().get(&name)?.map(|metadata| self.counts(&name, &metadata)) {
                Some(Ok(true)) => objects().get(&name)?,
                Some(Ok(false)) => continue,
                Some(Err(malformed)) => {
                    objects().warning(&name, "MalformedAnnotation", &malformed.to_string());
                    None
                }
                None => None,
            };
            sources.push((name, source));
        }
        Ok(sources)
    }

    fn counts(&self, name: &str, source: &Value) -> Result<bool> {
        let annotations = Annotations::of(&source["metadata"]);
        Ok(!annotations.is_set(IGNORE)?
            && (self.named.matches(name) || !self.needs_match || annotations.is_set(MATCH)?))
    }
}

fn collect(value: &Value, path: &str, names: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, path, names)),
        Value::Object(_) => {
            let (field, rest) = path.split_once('.').unwrap_or((path, ""));
            collect(&value[field], rest, names);
        }
        Value::String(name) if path.is_empty() && !name.is_empty() => _ = names.insert(name.clone()),
        _ => {}
    }
}
