//! What a module's `review` export is called with, and what it returns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::base::fields::Levels;
use crate::call::Outcome;
use crate::plugin::webhook::{AdmissionOperation, Webhook, WebhookType};

/// What `review` is called with. Its second argument is a list of objects: the new and the old one for admission, with
/// null for one that is absent, and those to convert for a conversion.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ReviewRequest<'a> {
    /// This and the next three fields are the webhook's, as `describe` declared it.
    r#type: WebhookType,
    api_version: String,
    kind: String,
    subresource: &'a str,
    /// The plugin's config.
    config: &'a Value,
    /// For admission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission: Option<&'a Attributes>,
    /// For a conversion: the `apiVersion` to convert to. No object is at that version already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_api_version: Option<&'a str>,
}

impl<'a> ReviewRequest<'a> {
    pub(super) fn new(webhook: &'a Webhook, config: &'a Value) -> Self {
        let (kind, subresource) = (webhook.kind(), &webhook.subresource);
        let (api_version, kind) = (kind.api_version, kind.kind);
        Self {
            r#type: webhook.r#type,
            api_version,
            kind,
            subresource,
            config,
            admission: None,
            desired_api_version: None,
        }
    }
}

/// Who asks the API server for what.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Attributes {
    pub operation: AdmissionOperation,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    /// Empty while a `generateName` has not been resolved.
    pub name: String,
    pub user: User,
    /// The API server will store nothing.
    pub dry_run: bool,
}

/// As the API server has authenticated it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// What `review` returns when it has reached a verdict.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ReviewResponse {
    /// For admission: the request is refused if there are any.
    pub errors: Vec<FieldError>,
    /// For admission: shown to the user, whether or not the request is refused.
    pub warnings: Vec<String>,
    /// For admission: why the module's type can't hold the object. The failure policy then decides.
    pub undecodable: Option<String>,
    /// For a mutation, the object if it has changed. For a conversion, each object in order.
    pub objects: Vec<ChangedObject>,
}

/// One reason to refuse a request.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct FieldError {
    /// As `spec.ports[0].name`. Empty if the request as a whole is forbidden.
    #[serde(default)]
    pub field: String,
    pub message: String,
}

/// The host keeps each field of the original that `before` lacks, because the module never saw it.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ChangedObject {
    /// The object as the module's type holds it, before any change. For a module that works on plain JSON, the object
    /// as it was given.
    pub before: Value,
    pub after: Value,
}

impl ReviewResponse {
    /// Reads what the export returned. A failure is given as recordings store it.
    pub fn read(returned: Result<String, String>) -> Result<Self, Outcome> {
        let json = returned.map_err(|message| Outcome::Retry { message })?;
        serde_json::from_str(&json)
            .map_err(|error| Outcome::Retry { message: format!("the module's answer is invalid: {error}") })
    }

    /// Each error as `FIELD: MESSAGE`.
    pub fn error_lines(&self) -> Vec<String> {
        let line = |FieldError { field, message }: &FieldError| match field.as_str() {
            "" => message.clone(),
            _ => format!("{field}: {message}"),
        };
        self.errors.iter().map(line).collect()
    }

    /// How the call ended, as recordings store it. A refusal is `Stalled`, because only an edit of the object cures it.
    pub fn ending(result: &Result<Self, Outcome>) -> Outcome {
        match result {
            Ok(Self { undecodable: Some(message), .. }) => Outcome::Stalled { message: message.clone() },
            Ok(response) if response.errors.is_empty() => Outcome::Done,
            Ok(response) => Outcome::Stalled { message: response.error_lines().join("; ") },
            Err(failure) => failure.clone(),
        }
    }
}

/// The list that `review` takes. As in a reconcile, the objects come without `managedFields`.
pub(super) fn object_list<'a>(objects: impl IntoIterator<Item = Option<&'a RawValue>>) -> String {
    let plain = |json: &str| {
        let Levels { mut top, mut metadata } = serde_json::from_str(json).ok()?;
        metadata.remove("managedFields")?;
        let metadata = metadata.to_json();
        top.set("metadata", &metadata);
        Some(top.to_json())
    };
    let texts = objects.into_iter().map(|object| object.map_or("null", RawValue::get));
    format!("[{}]", texts.map(|json| plain(json).unwrap_or_else(|| json.into())).collect::<Vec<_>>().join(","))
}
