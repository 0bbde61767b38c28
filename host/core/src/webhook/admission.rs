//! An `AdmissionReview` from the API server, and the answer to it.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::merge::mutated;
use super::review::{Attributes, ReviewRequest, ReviewResponse, User, object_list};
use crate::base::text::line;
use crate::object::Id;
use crate::object::kind::qualified;
use crate::plugin::webhook::{AdmissionOperation, FailurePolicy, Webhook, WebhookType};

const API_VERSION: &str = "admission.k8s.io/v1";
const MAX_ERRORS: usize = 100;
const MAX_WARNINGS: usize = 32;
const MAX_MESSAGE: usize = 2000;

#[derive(Deserialize)]
struct Envelope {
    request: AdmissionReview,
}

/// The request within an `AdmissionReview`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionReview {
    uid: String,
    resource: VersionedResource,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    name: String,
    operation: AdmissionOperation,
    #[serde(default)]
    user_info: User,
    #[serde(default)]
    dry_run: bool,
    object: Option<Box<RawValue>>,
    old_object: Option<Box<RawValue>>,
}

#[derive(Debug, Deserialize)]
struct VersionedResource {
    #[serde(default)]
    group: String,
    version: String,
    resource: String,
}

/// What becomes of a request. Its texts are redacted and printable.
#[derive(Debug, Default)]
pub struct Verdict {
    /// The `Status` with which the request is refused.
    pub refusal: Option<Value>,
    pub warnings: Vec<String>,
    /// Why the request is let through without a verdict.
    pub skipped: Option<String>,
    /// The object after a mutation, and the JSON patch that leads there.
    pub mutation: Option<(Value, json_patch::Patch)>,
}

impl AdmissionReview {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let parsed = serde_json::from_slice(body).map(|Envelope { request }| request);
        parsed.map_err(|error| format!("the body is not an AdmissionReview of {API_VERSION}: {error}"))
    }

    /// The review that the API server would send to `webhook`, for a tool or a test that has no server.
    pub fn simulated(webhook: &Webhook, attributes: Attributes, [object, old_object]: [Option<&Value>; 2]) -> Self {
        let Attributes { operation, namespace, name, user, dry_run } = attributes;
        let raw = |object: Option<&Value>| serde_json::value::to_raw_value(object?).ok();
        let (group, version) = (webhook.group().into(), webhook.version().into());
        Self {
            uid: String::new(),
            resource: VersionedResource { group, version, resource: webhook.plural.clone() },
            sub_resource: webhook.subresource.clone(),
            namespace,
            name,
            operation,
            user_info: user,
            dry_run,
            object: raw(object),
            old_object: raw(old_object),
        }
    }

    pub fn is_for(&self, r#type: WebhookType, webhook: &Webhook) -> bool {
        self.resource.version == webhook.version() && self.is_for_any_version(r#type, webhook)
    }

    pub fn is_for_any_version(&self, r#type: WebhookType, webhook: &Webhook) -> bool {
        let VersionedResource { group, resource, .. } = &self.resource;
        (r#type, resource, &self.sub_resource) == (webhook.r#type, &webhook.plural, &webhook.subresource)
            && group == webhook.group()
            && webhook.operations.contains(&self.operation)
    }

    pub fn operation(&self) -> AdmissionOperation {
        self.operation
    }

    fn is_of_namespace(&self) -> bool {
        self.resource.group.is_empty() && self.resource.resource == "namespaces"
    }

    pub fn id(&self) -> Id {
        Id::new(if self.is_of_namespace() { "" } else { &self.namespace }, &self.name)
    }

    /// The namespace that the request is about, which for a Namespace is that object itself.
    pub fn namespace(&self) -> &str {
        if self.is_of_namespace() { &self.name } else { &self.namespace }
    }

    pub fn objects(&self) -> impl Iterator<Item = &RawValue> {
        [&self.object, &self.old_object].into_iter().flatten().map(|object| &**object)
    }

    /// The two arguments of the module's `review`.
    pub fn call(&self, webhook: &Webhook, config: &Value) -> (String, String) {
        let attributes = Attributes {
            operation: self.operation,
            namespace: self.id().namespace.to_string(),
            name: self.name.clone(),
            user: self.user_info.clone(),
            dry_run: self.dry_run,
        };
        let mut request = ReviewRequest::new(webhook, config);
        request.admission = Some(&attributes);
        (json!(request).to_string(), object_list([self.object.as_deref(), self.old_object.as_deref()]))
    }

    /// Turns the module's answer into a verdict. `redact` takes the values of Secrets out of a text.
    pub fn judge(
        &self,
        webhook: &Webhook,
        policy: FailurePolicy,
        mut response: ReviewResponse,
        redact: impl Fn(&str) -> String,
    ) -> Result<Verdict, String> {
        let shown = |text: &str| line(&redact(text), MAX_MESSAGE);
        if let Some(problem) = &response.undecodable {
            return Ok(Verdict::without_answer(policy, 400, &shown(problem)));
        }
        let warnings = response.warnings.iter().take(MAX_WARNINGS).map(|warning| shown(warning)).collect();
        if !response.errors.is_empty() {
            response.errors.truncate(MAX_ERRORS);
            for error in &mut response.errors {
                (error.field, error.message) = (shown(&error.field), shown(&error.message));
            }
            return Ok(Verdict { refusal: Some(self.refusal(webhook, &response)), warnings, ..Verdict::default() });
        }
        let Some(changed) = response.objects.pop() else { return Ok(Verdict { warnings, ..Verdict::default() }) };
        let original = self.object.as_ref().filter(|_| webhook.r#type == WebhookType::Mutating);
        let original = original.ok_or("the module changed an object that it may only check")?;
        let original: Value = serde_json::from_str(original.get()).map_err(|error| error.to_string())?;
        let object = mutated(&original, &changed.before, &changed.after)?;
        let patch = json_patch::diff(&original, &object);
        Ok(Verdict { warnings, mutation: (!patch.is_empty()).then_some((object, patch)), ..Verdict::default() })
    }

    /// Errors in fields are reported as the API server reports its own, which clients know how to show.
    fn refusal(&self, webhook: &Webhook, response: &ReviewResponse) -> Value {
        let (lines, kind) = (response.error_lines().join(", "), webhook.kind().kind);
        if response.errors.iter().all(|error| error.field.is_empty()) {
            return json!({"status": "Failure", "code": 403, "reason": "Forbidden", "message": lines});
        }
        let causes = response.errors.iter().map(|error| {
            let field = if error.field.is_empty() { &kind } else { &error.field };
            json!({"reason": "FieldValueInvalid", "field": field, "message": error.message})
        });
        json!({
            "status": "Failure", "code": 422, "reason": "Invalid",
            "message": format!("{} {:?} is invalid: {lines}", qualified(&kind, webhook.group()), self.name),
            "details": {"group": webhook.group(), "kind": kind, "name": self.name, "causes": causes.collect::<Vec<_>>()},
        })
    }

    /// The body of the reply to the API server.
    pub fn reply(&self, Verdict { refusal, warnings, skipped, mutation }: &Verdict) -> String {
        let warnings = skipped.as_ref().map_or(warnings.clone(), |why| vec![format!("a webhook was skipped: {why}")]);
        let mut response =
            json!({"uid": self.uid, "allowed": refusal.is_none(), "status": refusal, "warnings": warnings});
        if let Some((_, patch)) = mutation {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
        }
        json!({"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": response}).to_string()
    }
}

impl Verdict {
    /// For a module that failed. `reason` is redacted.
    pub fn failed(policy: FailurePolicy, plugin: &str, reason: &str) -> Self {
        Self::without_answer(policy, 500, &line(&format!("the plugin {plugin} failed: {reason}"), MAX_MESSAGE))
    }

    fn without_answer(policy: FailurePolicy, code: u16, message: &str) -> Self {
        if policy == FailurePolicy::Ignore {
            return Self { skipped: Some(message.into()), ..Self::default() };
        }
        let reason = if code == 400 { "BadRequest" } else { "InternalError" };
        let refusal = json!({"status": "Failure", "code": code, "reason": reason, "message": message});
        Self { refusal: Some(refusal), ..Self::default() }
    }

    /// Why the request is refused, if it is.
    pub fn message(&self) -> Option<&str> {
        self.refusal.as_ref()?["message"].as_str()
    }
}
