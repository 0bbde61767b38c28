//! Runs a module's webhooks natively, as the API server and the host would.

use std::rc::Rc;

use oarlock_core::call::Outcome;
use oarlock_core::object::Id;
use oarlock_core::plugin::webhook::{FailurePolicy, Webhook, WebhookType};
use oarlock_core::reconcile::ReadOnlyPass;
use oarlock_core::webhook::admission::AdmissionReview;
use oarlock_core::webhook::conversion::ConversionReview;
use oarlock_core::webhook::merge::without_nulls;
use oarlock_core::webhook::review::{Attributes, ReviewResponse};
use serde::Serialize;
use serde_json::{Value, json};

use super::backend::InMemory;
use super::imports::hosted;
use super::{Cluster, at_once, core_kind, object};
use crate::{Kind, Operation, Resource, User};

/// How a request to [`Cluster::admit_with`] differs from a plain `kubectl apply`.
#[derive(Clone, Debug, Default)]
pub struct RequestOptions {
    /// Left out: an update if the cluster has the object, and otherwise a create.
    pub operation: Option<Operation>,
    pub user: User,
    pub dry_run: bool,
    /// Such as `status`.
    pub subresource: &'static str,
}

/// What the module's admission webhooks made of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Admitted {
    /// The object after the mutation.
    pub object: Value,
    /// Why the request is refused, each as `spec.replicas: must be at most 9`. Empty if it is allowed. A webhook that
    /// returns an `Err` refuses it too, whatever the failure policy would be.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Cluster {
    /// Sends an object through the mutating and then the validating webhook for its kind, and stores it if they allow
    /// that. [`Cluster::put`] stores one without them.
    #[track_caller]
    pub fn admit(&self, object: &impl Serialize) -> Admitted {
        self.admit_with(object, &RequestOptions::default())
    }

    /// Like [`Cluster::admit`], for another operation, user or subresource. A subresource's request stores nothing.
    ///
    /// An object of another version is converted for each webhook, and the result is at the last one's version.
    #[track_caller]
    pub fn admit_with(&self, object: &impl Serialize, options: &RequestOptions) -> Admitted {
        let mut admitted = Admitted { object: json!(object), errors: Vec::new(), warnings: Vec::new() };
        let (kind, id) = self.identify(&admitted.object);
        let is_for_kind = |webhook: &&Webhook| webhook.kind().unversioned() == core_kind(&kind).unversioned();
        let webhooks: Vec<&Webhook> = self.unit_spec.webhooks.iter().filter(is_for_kind).collect();
        assert!(!webhooks.is_empty(), "the module has no webhook for {}", kind.kind);
        for r#type in WebhookType::ADMISSION {
            for webhook in webhooks.iter().filter(|it| it.r#type == r#type && it.subresource == options.subresource) {
                if admitted.errors.is_empty()
                    && let Err(failure) = self.call_admission(webhook, &id, options, &mut admitted)
                {
                    admitted.errors.push(failure);
                }
            }
        }
        if admitted.errors.is_empty() && !options.dry_run && options.subresource.is_empty() {
            match options.operation {
                Some(Operation::Delete) => self.shared.borrow_mut().server.delete(&core_kind(&kind), &id),
                _ => self.put(&admitted.object),
            }
        }
        admitted
    }

    fn call_admission(
        &self,
        webhook: &Webhook,
        id: &Id,
        options: &RequestOptions,
        admitted: &mut Admitted,
    ) -> Result<(), String> {
        admitted.object = self.convert_json(&admitted.object, &webhook.kind().api_version)?;
        let old = self.shared.borrow().server.get(&webhook.kind(), id).and_then(|old| old.value());
        let operation = options.operation.unwrap_or(if old.is_some() { Operation::Update } else { Operation::Create });
        let objects = match operation {
            Operation::Create | Operation::Connect => [Some(&admitted.object), None],
            Operation::Update => [Some(&admitted.object), old.as_ref()],
            Operation::Delete => [None, old.as_ref().or(Some(&admitted.object))],
        };
        let attributes = Attributes {
            operation: serde_json::from_value(json!(operation)).expect("both name the API's operations"),
            user: serde_json::from_value(json!(options.user)).expect("both are the API's user"),
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
            dry_run: options.dry_run,
        };
        let matches =
            |object: &&Value| webhook.selector.matches_labels(|name| object["metadata"]["labels"][name].as_str());
        let review = AdmissionReview::simulated(webhook, attributes, objects);
        if !review.is_for(webhook.r#type, webhook) || !objects.iter().flatten().any(matches) {
            return Ok(());
        }
        let mut response = self.call_webhook(webhook, id, &review.call(webhook, &self.unit_spec.config))?;
        admitted.errors = response.error_lines();
        admitted.errors.extend(response.undecodable.take());
        let verdict = review.judge(webhook, FailurePolicy::Fail, response, str::to_owned)?;
        admitted.warnings.extend(verdict.warnings);
        if let Some((object, _)) = verdict.mutation {
            admitted.object = object;
        }
        Ok(())
    }

    /// The object at `T`'s version, or why the module's conversion failed.
    #[track_caller]
    pub fn convert<T: Resource>(&self, from: &impl Serialize) -> Result<T, String> {
        self.convert_json(&json!(from), &Kind::of::<T>().api_version).map(object)
    }

    /// Like [`Cluster::convert`], for plain JSON, which can have fields that your types lack.
    #[track_caller]
    pub fn convert_json(&self, object: &Value, api_version: &str) -> Result<Value, String> {
        let raw = serde_json::value::to_raw_value(object).map_err(|error| error.to_string())?;
        let mut review = ConversionReview::new(String::new(), api_version, vec![raw])?;
        for batch in review.batches() {
            let webhook = self.unit_spec.webhooks.iter().find(|webhook| review.is_for(webhook));
            let webhook = webhook.ok_or_else(|| format!("the module does not convert {}", review.describe()))?;
            let call = review.call(batch.clone(), webhook, &self.unit_spec.config);
            review.accept(batch, &self.call_webhook(webhook, &Id::default(), &call)?)?;
        }
        serde_json::from_str(review.objects()[0].get()).map_err(|error| error.to_string())
    }

    /// Converts an object to each other version of its kind and back, and panics unless it comes back the same.
    #[track_caller]
    pub fn assert_round_trips(&self, object: &impl Serialize) {
        let original = comparable(&json!(object));
        let kind = core_kind(&self.identify(&original).0);
        let converts = |webhook: &&Webhook| {
            webhook.r#type == WebhookType::Conversion && webhook.kind().unversioned() == kind.unversioned()
        };
        let webhook = self.unit_spec.webhooks.iter().find(converts);
        let webhook = webhook.unwrap_or_else(|| panic!("the module has no conversion for {}", kind.kind));
        for version in webhook.versions.iter().map(String::as_str).chain([webhook.version()]) {
            let there = self.convert_json(&original, &format!("{}/{version}", kind.group()));
            let there = there.unwrap_or_else(|failure| panic!("the conversion to {version} fails: {failure}"));
            let back = self.convert_json(&there, &kind.api_version);
            let back =
                comparable(&back.unwrap_or_else(|failure| panic!("the conversion from {version} fails: {failure}")));
            let changes = json!(json_patch::diff(&original, &back));
            assert!(
                back == original,
                "by way of {version}, the object changes by {changes}\nat {version} it is {there}"
            );
        }
    }

    fn call_webhook(
        &self,
        webhook: &Webhook,
        id: &Id,
        (request, objects): &(String, String),
    ) -> Result<ReviewResponse, String> {
        let backend = InMemory::new(self.unit_spec.clone(), self.shared.clone(), id.clone());
        let pass = ReadOnlyPass::new(backend, webhook.r#type, id.clone());
        let returned = hosted(Rc::new(move |call| at_once(pass.answer(call))), || {
            self.on_clock(|| (self.review)(request, objects))
        });
        ReviewResponse::read(returned).map_err(|mut failure: Outcome| failure.message().cloned().unwrap_or_default())
    }
}

/// Without empty metadata, and without nulls, which is how a type writes an absent field.
fn comparable(object: &Value) -> Value {
    let mut stated = without_nulls(object);
    stated["metadata"].as_object_mut().into_iter().for_each(|metadata| metadata.retain(|_, value| *value != json!({})));
    stated
        .as_object_mut()
        .into_iter()
        .for_each(|top| top.retain(|name, value| name != "metadata" || !(value.is_null() || *value == json!({}))));
    stated
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::{Admission, Conversion, Module, NoConfig, Verdict, Webhook};

    crate::kind!(V1Kind, "example.com/v1", "Timer");
    crate::kind!(V2Kind, "example.com/v2", "Timer");

    #[derive(Default, Serialize, Deserialize)]
    struct Timer<K> {
        #[serde(flatten)]
        kind: K,
        length: u32,
    }

    fn describe(_: Option<&NoConfig>) -> Module {
        let guard = |_: &Timer<V1Kind>, request: &Admission<Timer<V1Kind>>| {
            Ok(if request.user().username == "admin" { Verdict::allow() } else { Verdict::forbid("only admin may") })
        };
        let to_seconds = |minutes: Timer<V2Kind>| Ok(Timer { kind: V1Kind, length: minutes.length * 60 });
        let to_minutes = |seconds: Timer<V1Kind>| Ok(Timer { kind: V2Kind, length: seconds.length / 60 });
        Module::new()
            .webhook(Webhook::validating(guard).operations([Operation::Delete]))
            .conversion(Conversion::new().version(to_seconds, to_minutes))
    }

    fn timer(length: u32) -> Value {
        json!({"apiVersion": "example.com/v1", "kind": "Timer", "metadata": {"name": "a"}, "length": length, "unknown": 1})
    }

    #[test]
    fn a_webhook_is_called_for_its_operations_and_sees_the_user() {
        let (cluster, mut options) =
            (Cluster::new(describe), RequestOptions { operation: Some(Operation::Delete), ..Default::default() });
        assert_eq!(cluster.admit(&timer(60)).errors, [""; 0]);
        assert_eq!(cluster.admit_with(&timer(60), &options).errors, ["only admin may"]);
        assert!(cluster.get::<Timer<V1Kind>>("a").is_some());
        options.user.username = "admin".into();
        assert_eq!(cluster.admit_with(&timer(60), &options).errors, [""; 0]);
        assert!(cluster.get::<Timer<V1Kind>>("a").is_none());
    }

    #[test]
    #[should_panic(expected = r#"by way of v2, the object changes by [{"op":"replace","path":"/length","value":60}]"#)]
    fn a_conversion_that_rounds_does_not_round_trip() {
        let cluster = Cluster::new(describe);
        cluster.assert_round_trips(&timer(120));
        cluster.assert_round_trips(&timer(90));
    }
}
