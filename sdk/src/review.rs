//! What passes through the `review` export, for admission and for conversion.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::admission::{Attributes, Operation, Verdict};
use crate::error::Result;
use crate::kind::Kind;

/// A webhook of any type.
#[allow(clippy::type_complexity)]
pub struct Reviewer<C> {
    pub declaration: Declaration,
    pub review: Box<dyn Fn(Request<C>, &str) -> Result<Response>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WebhookType {
    Mutating,
    Validating,
    Conversion,
}

#[derive(Serialize)]
pub struct Declaration {
    r#type: WebhookType,
    #[serde(flatten)]
    kind: Kind,
    pub subresource: String,
    pub operations: Vec<Operation>,
    pub selector: String,
    pub versions: Vec<String>,
}

impl Declaration {
    pub fn new(r#type: WebhookType, kind: Kind) -> Self {
        let (subresource, operations, selector, versions) = Default::default();
        Self { r#type, kind, subresource, operations, selector, versions }
    }

    pub fn is_for<C>(&self, request: &Request<C>) -> bool {
        (self.r#type, &self.kind.api_version, &self.kind.kind, &self.subresource)
            == (request.r#type, &request.api_version, &request.kind, &request.subresource)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<C> {
    r#type: WebhookType,
    api_version: String,
    kind: String,
    subresource: String,
    pub config: C,
    pub admission: Option<Attributes>,
    #[serde(default)]
    pub desired_api_version: String,
}

#[derive(Default, Serialize)]
pub struct Response {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub undecodable: Option<String>,
    pub objects: Vec<ChangedObject>,
}

#[derive(Serialize)]
pub struct ChangedObject {
    pub before: Box<RawValue>,
    pub after: Box<RawValue>,
}
