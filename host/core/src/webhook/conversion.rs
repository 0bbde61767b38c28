//! A `ConversionReview` from the API server, and the answer to it.

use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::merge::converted;
use super::review::{ReviewRequest, ReviewResponse, object_list};
use crate::base::text::line;
use crate::object::kind::Kind;
use crate::plugin::webhook::Webhook;

const API_VERSION: &str = "apiextensions.k8s.io/v1";
/// One instance converts this many bytes of objects, or a single larger object.
const MAX_BATCH: usize = 256 << 10;
const MAX_MESSAGE: usize = 2000;

#[derive(Deserialize)]
struct Envelope {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Vec<Box<RawValue>>,
}

/// The objects to convert, and those that have been.
pub struct ConversionReview {
    uid: String,
    pub desired: Kind,
    /// The versions that the objects come from, without a group.
    versions: Vec<String>,
    objects: Vec<Box<RawValue>>,
    /// The places of the objects that are not at the desired version.
    foreign: Vec<usize>,
}

impl ConversionReview {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let invalid =
            |why: &dyn std::fmt::Display| format!("the body is not a ConversionReview of {API_VERSION}: {why}");
        let Envelope { request } = serde_json::from_slice(body).map_err(|error| invalid(&error))?;
        Self::new(request.uid, &request.desired, request.objects).map_err(|why| invalid(&why))
    }

    pub fn new(uid: String, desired: &str, objects: Vec<Box<RawValue>>) -> Result<Self, String> {
        let kinds: Result<Vec<Kind>, _> = objects.iter().map(|object| serde_json::from_str(object.get())).collect();
        let kinds = kinds.map_err(|error| error.to_string())?;
        let desired = Kind::new(desired, &kinds.first().ok_or("it has no objects")?.kind);
        if kinds.iter().any(|kind| (kind.group(), &kind.kind) != (desired.group(), &desired.kind)) {
            return Err("its objects are not all of one kind and of the desired group".into());
        }
        let version = |kind: &Kind| kind.api_version.rsplit('/').next().unwrap_or_default().to_owned();
        let versions: std::collections::BTreeSet<String> = kinds.iter().chain([&desired]).map(version).collect();
        let foreign = (0..kinds.len()).filter(|place| kinds[*place] != desired).collect();
        Ok(Self { uid, desired, versions: versions.into_iter().collect(), objects, foreign })
    }

    pub fn is_for(&self, webhook: &Webhook) -> bool {
        webhook.kind().unversioned() == self.desired.unversioned()
            && self.versions.iter().all(|version| webhook.converts(version))
    }

    /// What it asks for, as `Widget.example.com between v1 and v2`.
    pub fn describe(&self) -> String {
        line(&format!("{} between {}", self.desired.unversioned(), self.versions.join(" and ")), MAX_MESSAGE)
    }

    /// The work in parts that each fit one call of the module.
    pub fn batches(&self) -> Vec<Range<usize>> {
        let (mut batches, mut bytes) = (Vec::<Range<usize>>::new(), 0);
        for (index, place) in self.foreign.iter().enumerate() {
            let size = self.objects[*place].get().len();
            bytes += size;
            if let Some(batch) = batches.last_mut().filter(|_| bytes <= MAX_BATCH) {
                batch.end += 1;
            } else {
                batches.push(index..index + 1);
                bytes = size;
            }
        }
        batches
    }

    /// The two arguments of the module's `review`.
    pub fn call(&self, batch: Range<usize>, webhook: &Webhook, config: &Value) -> (String, String) {
        let mut request = ReviewRequest::new(webhook, config);
        request.desired_api_version = Some(&self.desired.api_version);
        (json!(request).to_string(), object_list(self.foreign[batch].iter().map(|place| Some(&*self.objects[*place]))))
    }

    /// Takes the module's answer for a batch.
    pub fn accept(&mut self, batch: Range<usize>, response: &ReviewResponse) -> Result<(), String> {
        if response.objects.len() != batch.len() {
            return Err(format!("the module returned {} objects for {}", response.objects.len(), batch.len()));
        }
        for (place, changed) in self.foreign[batch].iter().zip(&response.objects) {
            let original = serde_json::from_str(self.objects[*place].get()).map_err(|error| error.to_string())?;
            let object = converted(&original, &changed.before, &changed.after, &self.desired)?;
            self.objects[*place] = serde_json::value::to_raw_value(&object).map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    pub fn objects(&self) -> &[Box<RawValue>] {
        &self.objects
    }

    /// The body of the reply to the API server: the converted objects, or else `failure`.
    pub fn reply(&self, failure: Option<&str>) -> String {
        let (result, objects) = match failure {
            Some(message) => (json!({"status": "Failure", "message": line(message, MAX_MESSAGE)}), &[][..]),
            None => (json!({"status": "Success"}), &self.objects[..]),
        };
        let (uid, objects) = (json!(self.uid), serde_json::to_string(objects).unwrap_or_default());
        let response = format!(r#"{{"uid":{uid},"result":{result},"convertedObjects":{objects}}}"#);
        format!(r#"{{"apiVersion":"{API_VERSION}","kind":"ConversionReview","response":{response}}}"#)
    }
}
