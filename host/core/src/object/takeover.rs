//! Which fields a write took from another manager, as `managedFields` show it.

use std::sync::Arc;

use serde_json::Value;

use crate::base::shared::shared;
use crate::base::text::shorten;
use crate::object::Object;
use crate::object::managed_fields::Entry;
use crate::object::stamp::Stamp;

const MAX_FIELDS: usize = 4;
const MAX_LENGTH: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Takeover {
    pub manager: Arc<str>,
    /// The first few, as `data.routes, spec.replicas`.
    pub fields: Arc<str>,
}

impl Takeover {
    /// Finds the first manager, other than `writer`, that owned fields in `before` and no longer owns them in `after`.
    pub fn between(before: &Object, after: &Object, writer: &str) -> Option<Self> {
        let texts = [before, after].map(Object::managed_fields);
        let [before, after] = texts.each_ref().map(|text| serde_json::from_str::<Vec<Entry>>(text).unwrap_or_default());
        before.iter().filter(|entry| entry.manager.0 != writer).find_map(|had| {
            let is_same = |has: &&Entry| {
                (&has.manager.0, &has.operation.0, &has.subresource.0)
                    == (&had.manager.0, &had.operation.0, &had.subresource.0)
            };
            let has =
                Some(after.iter().find(is_same).map_or("{}", Entry::fields)).filter(|has| *has != had.fields())?;
            let mut lost = Vec::new();
            find_lost(&serde_json::from_str(had.fields()).ok()?, &serde_json::from_str(has).ok()?, "", &mut lost);
            // Two plugins that want the same child also overwrite each other's stamp. Other fields tell more, so the
            // stamp goes last.
            lost.sort_by_key(|field| [Stamp::ANNOTATION, Stamp::LABEL].iter().any(|own| field.contains(own)));
            lost.truncate(MAX_FIELDS);
            (!lost.is_empty()).then(|| Self {
                manager: shared(&had.manager.0),
                fields: shared(&shorten(&lost.join(", "), MAX_LENGTH)),
            })
        })
    }
}

fn find_lost(had: &Value, has: &Value, path: &str, lost: &mut Vec<String>) {
    let mut members = had.as_object().into_iter().flatten().filter(|(member, _)| *member != ".").peekable();
    if members.peek().is_none() && has.is_null() {
        lost.push(path.trim_start_matches('.').into());
    }
    for (member, had) in members {
        let step = match member.strip_prefix("f:") {
            Some(name) if name.contains('.') => format!("[{name}]"),
            Some(name) => format!(".{name}"),
            // The key of a list item holds the object's values, which must not be shown.
            None => "[]".into(),
        };
        find_lost(had, &has[member], &format!("{path}{step}"), lost);
    }
}
