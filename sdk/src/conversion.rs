//! The functions that convert a custom resource between its API versions.

use serde_json::value::{RawValue, to_raw_value};

use crate::error::{Error, Result};
use crate::kind::{Kind, Resource, decode_object};
use crate::review::{ChangedObject, Declaration, Request, Response, Reviewer, WebhookType};

/// Converts a kind between its versions, by way of one of them, the hub `H`.
///
/// ```
/// # use oarlock_sdk::prelude::*;
/// # use serde::{Deserialize, Serialize};
/// oarlock_sdk::kind!(V1Kind, "example.com/v1", "Timer");
/// oarlock_sdk::kind!(V2Kind, "example.com/v2", "Timer");
///
/// #[derive(Default, Serialize, Deserialize)]
/// struct V1 {
///     #[serde(flatten)]
///     kind: V1Kind,
///     seconds: u32,
/// }
///
/// #[derive(Default, Serialize, Deserialize)]
/// struct V2 {
///     #[serde(flatten)]
///     kind: V2Kind,
///     duration: u32,
/// }
///
/// let to_hub = |new: V2| Ok(V1 { kind: V1Kind, seconds: new.duration });
/// let from_hub = |old: V1| Ok(V2 { kind: V2Kind, duration: old.seconds });
/// let module: Module = Module::new().conversion(Conversion::new().version(to_hub, from_hub));
/// ```
///
/// The API server converts on reads as well as writes, so one stored object that fails makes every list of the kind
/// fail. Convert whatever is stored, valid or not, and lose nothing on the way there and back; an annotation can carry
/// what a version has no field for. [`Cluster::assert_round_trips`](crate::testing::Cluster::assert_round_trips) checks that.
///
/// Fields that your types lack are carried over under the same path. Of the metadata, only labels and annotations can
/// change. A conversion can make no calls to the host.
pub struct Conversion<H> {
    /// The hub is the first.
    versions: Vec<Version<H>>,
}

#[allow(clippy::type_complexity)]
struct Version<H> {
    kind: Kind,
    /// Also returns the object as its type holds it.
    read: Box<dyn Fn(&str) -> Result<(Box<RawValue>, H)>>,
    write: Box<dyn Fn(H) -> Result<Box<RawValue>>>,
}

impl<H: Resource> Default for Conversion<H> {
    fn default() -> Self {
        let read = |json: &str| decode_object(json).and_then(|hub| Ok((to_raw_value(&hub)?, hub)));
        let write = |hub: H| Ok(to_raw_value(&hub)?);
        Self { versions: vec![Version { kind: Kind::of::<H>(), read: Box::new(read), write: Box::new(write) }] }
    }
}

impl<H: Resource> Conversion<H> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the version `V`.
    pub fn version<V: Resource>(
        mut self,
        to_hub: impl Fn(V) -> Result<H> + 'static,
        from_hub: impl Fn(H) -> Result<V> + 'static,
    ) -> Self {
        let read =
            move |json: &str| decode_object(json).and_then(|object: V| Ok((to_raw_value(&object)?, to_hub(object)?)));
        let write = move |hub: H| Ok(to_raw_value(&from_hub(hub)?)?);
        self.versions.push(Version { kind: Kind::of::<V>(), read: Box::new(read), write: Box::new(write) });
        self
    }

    fn find(&self, api_version: &str) -> Result<&Version<H>> {
        let found = self.versions.iter().find(|version| version.kind.api_version == api_version);
        found.ok_or_else(|| Error::stalled(format!("the module does not convert {api_version}")))
    }

    fn convert(&self, json: &str, desired: &str) -> Result<ChangedObject> {
        let (before, hub) = (self.find(&serde_json::from_str::<Kind>(json)?.api_version)?.read)(json)?;
        Ok(ChangedObject { before, after: (self.find(desired)?.write)(hub)? })
    }

    pub(crate) fn into_reviewer<C>(self) -> Reviewer<C> {
        let name = |version: &Version<H>| version.kind.api_version.rsplit('/').next().unwrap_or_default().to_owned();
        let mut declaration = Declaration::new(WebhookType::Conversion, self.versions[0].kind.clone());
        declaration.versions = self.versions.iter().skip(1).map(name).collect();
        let review = move |request: Request<C>, objects: &str| {
            let objects: Vec<&RawValue> = serde_json::from_str(objects)?;
            let converted = objects.iter().map(|object| self.convert(object.get(), &request.desired_api_version));
            Ok(Response { objects: converted.collect::<Result<_>>()?, ..Response::default() })
        };
        Reviewer { declaration, review: Box::new(review) }
    }
}
