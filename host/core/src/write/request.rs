//! Turns what a module wants to write into a request that can only land where it was meant to.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::base::fingerprint::{Checksum, Fingerprint};
use crate::object::error::{CallError, Reason};
use crate::object::kind::{Kind, Resource, encode};
use crate::object::stamp::may_own;
use crate::object::{Id, Object};
use crate::write::Operation;
use crate::write::body::{Pinned, escape_for_yaml, fold_string_data, map_at, set_from_target, text};
use crate::write::deletion::DeleteOptions;
use crate::write::noop::{self, Applied};
use crate::write::pin::{Observations, Preconditions};

/// No object ever has this version, so an apply that carries it can create but never update.
pub const CREATE_ONLY: &str = "1";

/// An HTTP request to the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: &'static str,
    pub path: String,
    pub content_type: &'static str,
    pub body: String,
}

impl Request {
    pub fn get(path: String) -> Self {
        Self { method: "GET", path, content_type: "application/json", body: String::new() }
    }

    pub fn merge_patch(path: String, patch: &Value) -> Self {
        Self { content_type: "application/merge-patch+json", ..Self::json("PATCH", path, patch) }
    }

    pub fn json_patch(path: String, patch: &Value) -> Self {
        Self { content_type: "application/json-patch+json", ..Self::json("PATCH", path, patch) }
    }

    pub fn strategic_patch(path: String, patch: &Value) -> Self {
        Self { content_type: "application/strategic-merge-patch+json", ..Self::json("PATCH", path, patch) }
    }

    pub fn json(method: &'static str, path: String, body: &Value) -> Self {
        Self { method, path, content_type: "application/json", body: body.to_string() }
    }

    /// The same, except that the server stores nothing.
    pub fn dry_run(mut self) -> Self {
        self.path = format!("{}{}dryRun=All", self.path, if self.path.contains('?') { '&' } else { '?' });
        if self.method == "DELETE" {
            // The server reads a delete's options from its body if it has one, and then ignores the query.
            let mut options: Map<String, Value> = serde_json::from_str(&self.body).unwrap_or_default();
            options.insert("dryRun".into(), json!(["All"]));
            self.body = Value::Object(options).to_string();
        }
        self
    }

    /// Deletes `current` and no other object of its name; if pinned, only at that version.
    pub fn delete(resource: &Resource, current: &Object, pinned: bool, options: &DeleteOptions) -> Self {
        let body = json!({
            "preconditions": {"uid": current.uid, "resourceVersion": pinned.then(|| current.version.as_str())},
            "propagationPolicy": options.propagation,
            "gracePeriodSeconds": options.grace_period_seconds,
        });
        Self::json("DELETE", resource.object_path(&current.id, ""), &body)
    }
}

/// What the API server does with a field that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum FieldValidation {
    Ignore,
    Warn,
    Strict,
}

/// A create, update, apply or patch.
#[derive(Clone, Debug)]
pub struct Write {
    pub operation: Operation,
    pub resource: Arc<Resource>,
    pub id: Id,
    pub subresource: String,
    pub manager: String,
    pub validation: Option<FieldValidation>,
    pub body: Value,
}

impl Write {
    /// The kind of the body and the reply, unless it is a subresource's own, such as an Eviction.
    pub fn body_kind(&self) -> Option<Kind> {
        match self.subresource.as_str() {
            "scale" => Some(Kind::new("autoscaling/v1", "Scale")),
            "" => Some(self.resource.kind.clone()),
            _ => (self.operation != Operation::Create).then(|| self.resource.kind.clone()),
        }
    }

    /// Makes the body name its target and nothing else, and takes out the uid and version that it states.
    pub fn normalize(&mut self) -> Result<Preconditions, CallError> {
        if self.operation == Operation::JsonPatch {
            let invalid = || Reason::Invalid.error("a JSON patch must be a list of operations");
            // The server ignores all before a path's first slash, so such a path would not be what it seems.
            let mut paths = self.body.as_array().ok_or_else(invalid)?.iter().flat_map(|it| [&it["path"], &it["from"]]);
            return match paths.find(|path| path.as_str().is_some_and(|path| !path.is_empty() && !path.starts_with('/')))
            {
                Some(_) => Err(Reason::Invalid.error("each path of a JSON patch must start with a slash")),
                None => Ok(Preconditions::default()),
            };
        }
        let is_patch = matches!(self.operation, Operation::MergePatch | Operation::StrategicPatch);
        if let Some(kind) = self.body_kind().filter(|_| !is_patch) {
            let top = map_at(&mut self.body, &[])?;
            set_from_target(top, "apiVersion", &kind.api_version)?;
            set_from_target(top, "kind", &kind.kind)?;
        }
        if self.resource.kind.is_secret() {
            fold_string_data(&mut self.body)?;
        }
        let metadata = map_at(&mut self.body, &["metadata"])?;
        for (name, value) in [("name", &self.id.name), ("namespace", &self.id.namespace)] {
            if value.is_empty() {
                metadata.remove(name);
            } else {
                set_from_target(metadata, name, value)?;
            }
        }
        if self.operation.is_apply() {
            metadata.remove("managedFields");
        }
        let mut take = |name| metadata.remove(name)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        Ok(Preconditions { unpinned: false, uid: take("uid"), version: take("resourceVersion") })
    }

    /// Whether this makes its object if that is missing, without being a create.
    pub fn may_create(&self) -> bool {
        self.operation.is_apply() && self.subresource.is_empty()
    }

    /// Refuses an owner in another namespace. The API server would accept it, and the garbage collector would then
    /// delete the object.
    pub fn check_owners(&self, seen: &Observations) -> Result<(), CallError> {
        let uids = self.owner_uids();
        let mut owners = seen.objects().take_while(|_| !uids.is_empty()).filter(|object| uids.contains(&&*object.uid));
        match owners.find(|owner| !may_own(&owner.id, &self.id)) {
            Some(owner) => Err(Reason::Invalid.error(format!(
                "{} can't own {}, which is outside its namespace; apply it as a child, without the owner reference",
                owner.id, self.id,
            ))),
            None => Ok(()),
        }
    }

    /// The uids of the owners that the body names.
    fn owner_uids(&self) -> Vec<&str> {
        let lists: Vec<&Value> = match self.body.as_array() {
            Some(operations) => (operations.iter())
                .filter(|operation| {
                    operation["path"].as_str().is_some_and(|path| path.starts_with("/metadata/ownerRef"))
                })
                .map(|operation| &operation["value"])
                .collect(),
            None => vec![&self.body["metadata"]["ownerReferences"]],
        };
        let owners = lists.into_iter().flat_map(|list| list.as_array().into_iter().flatten().chain([list]));
        owners.filter_map(|owner| owner["uid"].as_str()).collect()
    }

    /// `object` after this write, worked out with no server: nothing is defaulted, an apply removes nothing, and a
    /// list is replaced whole.
    pub fn estimate(&self, object: Value) -> Result<Value, CallError> {
        estimate(self.operation, object, &self.body)
    }

    /// Whether sending this would leave `current` as it is.
    pub fn changes_nothing(&self, current: &Object) -> bool {
        let check = match self.operation {
            Operation::Create => return false,
            Operation::Apply { .. } if noop::is_first_apply(current, &self.manager, &self.body) => return false,
            Operation::Apply { .. } => {
                let applied = Applied::new(current, &self.manager, &self.subresource, &self.body);
                return applied.is_some_and(|applied| applied.already_has(&self.body));
            }
            Operation::Update => noop::update_changes_nothing,
            Operation::MergePatch | Operation::StrategicPatch => noop::merge_changes_nothing,
            Operation::JsonPatch => noop::json_patch_changes_nothing,
        };
        current.value().is_some_and(|live| check(&live, &self.body))
    }

    /// Restates the refusal of a write to an object that is known to exist.
    pub fn explain(&self, refusal: CallError) -> CallError {
        // The server quotes all of an object that it can't decode once patched, and gives the cause only after that.
        let quoted = refusal.message.split_once(r#"patch: Invalid value: "{"#);
        if let Some((_, cause)) = quoted.and_then(|(_, rest)| rest.rsplit_once(r#"}": "#)) {
            let message = format!("the patch would make {} {} invalid: {cause}", self.resource.kind.kind, self.id);
            return CallError { message, details: None, ..refusal };
        }
        if refusal.code != 404 || self.subresource.is_empty() {
            return refusal;
        }
        let (kind, name) = (&self.resource.kind, &self.subresource);
        let message =
            format!("{kind} has no subresource {name}; a CRD needs `subresources: {{{name}: {{}}}}` in each version");
        CallError { reason: Reason::Invalid, message, ..refusal }
    }

    /// Tells a write that is repeated from a new one.
    pub fn checksum(&self) -> Checksum {
        let Self { operation, resource, id, subresource, manager, body, .. } = self;
        Checksum::of((operation.method_and_type(), resource, id, subresource, manager, body))
    }

    /// A hash of this write, without the uid and version that it is pinned to.
    fn fingerprint(&self) -> Fingerprint {
        let path = self.resource.object_path(&self.id, &self.subresource);
        Fingerprint::of([self.operation.method_and_type().1, &path, &self.manager, &text(&self.body)])
    }

    /// A hash of this write and of the state of `object` that it concerns. If the object still gives the same receipt
    /// as the write's reply did, the write need not be sent again. `None` for a write that does more when it is
    /// repeated.
    pub fn receipt(&self, object: &Object) -> Option<Fingerprint> {
        let state = match self.operation {
            Operation::Create | Operation::JsonPatch => return None,
            Operation::Apply { .. } => Applied::new(object, &self.manager, &self.subresource, &self.body)
                .map_or_else(|| object.version.as_str().to_owned(), |applied| applied.owned_state(&self.body)),
            _ => object.version.as_str().to_owned(),
        };
        Some(self.fingerprint().with(&object.uid).with(&state).with(&hex::encode(object.spec_fingerprint().bytes())))
    }

    /// The receipt to keep after this write turned `before` into `after`. `None` if a plain comparison will show that
    /// repeating it changes nothing, or if repeating it may change something.
    pub fn earned_receipt(&self, before: Option<&Object>, after: &Object) -> Option<Fingerprint> {
        if self.changes_nothing(after) {
            return None;
        }
        // An apply that empties a list removes it, and a second one puts it back empty.
        let applied =
            Applied::new(after, &self.manager, &self.subresource, &self.body).filter(|_| self.operation.is_apply());
        let may_differ_again = applied.is_some_and(|applied| applied.has_empties(&self.body).contains(&false));
        self.receipt(after)
            .filter(|receipt| !may_differ_again || before.is_none_or(|before| self.receipt(before) == Some(*receipt)))
    }

    /// The request. It can only change `current`, and only at that version if `pinned`; with no `current`, it can
    /// only create.
    pub fn request(&self, current: Option<&Object>, pinned: bool) -> Request {
        let pins: Vec<(&str, &str)> = match current {
            Some(current) if pinned => vec![("uid", &current.uid), ("resourceVersion", current.version.as_str())],
            Some(current) => vec![("uid", &current.uid)],
            None if self.operation.is_apply() => vec![("resourceVersion", CREATE_ONLY)],
            None => Vec::new(),
        };
        self.request_with(&pins)
    }

    /// The request with no pin at all, as a person would send it.
    pub fn unconditional_request(&self) -> Request {
        self.request_with(&[])
    }

    /// The request with only the pins that the module stated.
    pub fn request_as_stated(&self, Preconditions { uid, version, .. }: &Preconditions) -> Request {
        let pins = [("uid", uid), ("resourceVersion", version)];
        self.request_with(
            &pins.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect::<Vec<_>>(),
        )
    }

    fn request_with(&self, pins: &[(&str, &str)]) -> Request {
        let path = match self.operation {
            Operation::Create if self.subresource.is_empty() => self.resource.collection_path(&self.id.namespace),
            _ => self.resource.object_path(&self.id, &self.subresource),
        };
        // An apply with an unknown field fails either way. Validation would only make the server parse it again, to
        // find repeated names, which this body can't have.
        let more = match (self.operation, self.validation) {
            (Operation::Apply { force: true }, _) => "&fieldValidation=Ignore&force=true",
            (Operation::Apply { force: false }, _) | (_, Some(FieldValidation::Ignore)) => "&fieldValidation=Ignore",
            (_, Some(FieldValidation::Strict)) => "&fieldValidation=Strict",
            _ => "",
        };
        let (method, content_type) = self.operation.method_and_type();
        Request {
            method,
            path: format!("{path}?fieldManager={}{more}", encode(&self.manager)),
            content_type,
            body: escape_for_yaml(text(&Pinned { body: &self.body, pins })),
        }
    }
}

/// See [`Write::estimate`].
pub(crate) fn estimate(operation: Operation, mut object: Value, body: &Value) -> Result<Value, CallError> {
    let invalid = |error: &dyn std::error::Error| Reason::Invalid.error(error.to_string());
    match operation {
        Operation::Create | Operation::Update => object = body.clone(),
        Operation::JsonPatch => {
            let patch: json_patch::Patch = serde_json::from_value(body.clone()).map_err(|error| invalid(&error))?;
            if !noop::is_safe_to_run(&patch) {
                return Err(
                    Reason::Invalid.error("only the API server runs a JSON patch that copies, moves or is long")
                );
            }
            json_patch::patch(&mut object, &patch).map_err(|error| invalid(&error))?;
        }
        _ => json_patch::merge(&mut object, body),
    }
    Ok(object)
}
