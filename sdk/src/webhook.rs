//! One admission function, and which requests the host calls it for.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::admission::{Admission, Operation, Verdict};
use crate::error::{Error, Result};
use crate::kind::{Kind, Resource, decode};
use crate::module::NoConfig;
use crate::review::{ChangedObject, Declaration, Request, Response, Reviewer, WebhookType};

/// An admission webhook, in a module whose config is `C`. It is called for creates and updates unless you say otherwise.
///
/// ```
/// use k8s_openapi::api::apps::v1::Deployment;
/// use oarlock_sdk::prelude::*;
///
/// fn describe(_: Option<&NoConfig>) -> Module {
///     Module::new().webhook(Webhook::mutating(default)).webhook(Webhook::validating(validate))
/// }
///
/// fn default(deployment: &mut Deployment, _: &Admission<Deployment>) -> Result<Verdict> {
///     deployment.metadata.labels.get_or_insert_default().entry("team".into()).or_insert("unknown".into());
///     Ok(Verdict::allow())
/// }
///
/// fn validate(deployment: &Deployment, _: &Admission<Deployment>) -> Result<Verdict> {
///     let mut verdict = Verdict::allow();
///     if deployment.spec.as_ref().and_then(|spec| spec.replicas) > Some(9) {
///         verdict.error("spec.replicas", "must be at most 9");
///     }
///     Ok(verdict)
/// }
/// ```
///
/// An `Err` is not a refusal: it says that the webhook could not decide. Like a panic, it blocks the request if the
/// module carries the kind's CRD, and otherwise lets it pass with a warning. The manifest can choose either.
pub struct Webhook<C = NoConfig>(pub(crate) Reviewer<C>);

impl<C: 'static> Webhook<C> {
    /// Lets `validate` refuse an object, after all mutations. For a delete, it gets the stored object.
    pub fn validating<T: Resource>(validate: impl Fn(&T, &Admission<T, C>) -> Result<Verdict> + 'static) -> Self {
        Self::validating_kind(Kind::of::<T>(), validate)
    }

    /// Lets `mutate` change an object. Only what it changes is sent back, so fields that `T` lacks survive.
    pub fn mutating<T: Resource>(mutate: impl Fn(&mut T, &Admission<T, C>) -> Result<Verdict> + 'static) -> Self {
        Self::mutating_kind(Kind::of::<T>(), mutate)
    }

    /// Like [`Webhook::validating`], for a type that does not name the kind, such as `serde_json::Value` or the
    /// `Scale` of a subresource.
    pub fn validating_kind<T: DeserializeOwned + 'static>(
        kind: Kind,
        validate: impl Fn(&T, &Admission<T, C>) -> Result<Verdict> + 'static,
    ) -> Self {
        Self::new(WebhookType::Validating, kind, move |object: T, admission| {
            Ok(Response { verdict: validate(&object, admission)?, ..Response::default() })
        })
    }

    /// Like [`Webhook::mutating`], for a type that does not name the kind.
    pub fn mutating_kind<T: Serialize + DeserializeOwned + 'static>(
        kind: Kind,
        mutate: impl Fn(&mut T, &Admission<T, C>) -> Result<Verdict> + 'static,
    ) -> Self {
        Self::new(WebhookType::Mutating, kind, move |mut object: T, admission| {
            let before = to_raw_value(&object)?;
            let verdict = mutate(&mut object, admission)?;
            let after = to_raw_value(&object)?;
            let is_changed = admission.object.is_some() && before.get() != after.get();
            let objects = Vec::from_iter(is_changed.then_some(ChangedObject { before, after }));
            Ok(Response { verdict, objects, undecodable: None })
        })
    }

    fn new<T: DeserializeOwned + 'static>(
        r#type: WebhookType,
        kind: Kind,
        admit: impl Fn(T, &Admission<T, C>) -> Result<Response> + 'static,
    ) -> Self {
        let review = move |request: Request<C>, objects: &str| {
            let (object, old): (Option<&RawValue>, Option<&RawValue>) = serde_json::from_str(objects)?;
            let attributes = request.admission.ok_or_else(|| Error::stalled("the request is not for admission"))?;
            let subject = match decode(object.or(old).map_or("null", RawValue::get)) {
                Ok(subject) => subject,
                Err(problem) => return Ok(Response { undecodable: Some(problem), ..Response::default() }),
            };
            let [object, old] = [object, old].map(|json| json.map(|json| json.get().to_owned()));
            admit(subject, &Admission { attributes, config: request.config, object, old, decodes: PhantomData })
        };
        Self(Reviewer { declaration: Declaration::new(r#type, kind), review: Box::new(review) })
    }

    /// Call it for just these operations.
    pub fn operations(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.0.declaration.operations = operations.into_iter().collect();
        self
    }

    /// Call it for a subresource, such as `status` or `scale`, in place of the object itself.
    pub fn subresource(mut self, name: &str) -> Self {
        self.0.declaration.subresource = name.into();
        self
    }

    /// Call it only for objects that match a label selector, before or after the change. Whoever writes an object
    /// chooses its labels, so this suits a webhook that users opt in to, and not a rule.
    pub fn selector(mut self, selector: &str) -> Self {
        self.0.declaration.selector = selector.into();
        self
    }
}
