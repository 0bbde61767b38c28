//! Discovery, lists and single reads.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::sync::Arc;

use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::{Kind, Resource, encode};
use oarlock_core::object::selector::Selector;
use oarlock_core::object::{Extent, Id, Object, Version};
use oarlock_core::write::Request;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Cluster, JSON};

const PAGE_SIZE: usize = 500;
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// What a list or watch asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub resource: Resource,
    /// Empty: all.
    pub namespace: String,
    /// Empty: any. A right that is limited to a name allows only a list or watch of that name.
    pub name: String,
    pub selector: Selector,
    pub extent: Extent,
}

impl Query {
    /// Every whole object of a resource in `namespace`.
    pub fn all(resource: &Resource, namespace: &str) -> Self {
        Self {
            resource: resource.clone(),
            namespace: namespace.into(),
            name: String::new(),
            selector: Selector::default(),
            extent: Extent::Whole,
        }
    }

    /// One whole object.
    pub fn named(resource: &Resource, id: &Id) -> Self {
        Self { name: id.name.to_string(), ..Self::all(resource, &id.namespace) }
    }

    /// Whether its result has this object, if the labels match.
    pub fn covers(&self, id: &Id) -> bool {
        (self.namespace.is_empty() || *self.namespace == *id.namespace)
            && (self.name.is_empty() || *self.name == *id.name)
    }

    pub fn path(&self, parameters: &str) -> String {
        let mut path = format!("{}?{parameters}", self.resource.collection_path(&self.namespace));
        if !self.selector.is_empty() {
            _ = write!(path, "&labelSelector={}", encode(&self.selector.to_string()));
        }
        if !self.name.is_empty() {
            let escaped = self.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
            _ = write!(path, "&fieldSelector=metadata.name%3D{}", encode(&escaped));
        }
        path
    }

    fn parse(&self, json: &RawValue) -> Result<Arc<Object>, CallError> {
        Object::parse(json.get(), &self.resource.kind, self.extent)
            .map(Arc::new)
            .map_err(|error| CallError::malformed(&error))
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: Version,
    r#continue: String,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<ListedResource>,
}

#[derive(Deserialize)]
struct ListedResource {
    name: String,
    kind: String,
    namespaced: bool,
    #[serde(default)]
    verbs: Vec<String>,
    #[serde(default, rename = "shortNames")]
    short_names: Vec<String>,
}

impl Cluster {
    /// How the cluster serves `kind`, if it does.
    pub async fn discover(&self, kind: &Kind) -> Result<Option<Resource>, CallError> {
        match self.resources(&kind.api_version).await {
            Ok(all) => Ok(all.into_iter().map(|(resource, _)| resource).find(|resource| resource.kind == *kind)),
            Err(error) if error.reason == Reason::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every version of every group, since a kind need not be served at its group's preferred one.
    pub async fn api_versions(&self) -> Result<Vec<String>, CallError> {
        let groups = self.value(Request::get("/apis".into())).await?;
        let versions =
            groups["groups"].as_array().into_iter().flatten().filter_map(|group| group["versions"].as_array());
        let versions = versions.flatten().filter_map(|version| version["groupVersion"].as_str());
        Ok(["v1"].into_iter().chain(versions).map(Into::into).collect())
    }

    /// The resources of one group and version, each with its verbs.
    pub async fn resources(&self, api_version: &str) -> Result<Vec<(Resource, Vec<String>)>, CallError> {
        let list = self.resource_list(api_version).await?;
        let resource = |ListedResource { name, kind, namespaced, verbs, .. }| {
            (Resource { kind: Kind::new(api_version, &kind), plural: name, namespaced }, verbs)
        };
        Ok(list.resources.into_iter().filter(|listed| !listed.name.contains('/')).map(resource).collect())
    }

    /// The verbs that a resource supports, as `(subresource, verb)`. The subresource is `""` for the object itself.
    pub async fn verbs(&self, resource: &Resource) -> Result<HashSet<(String, String)>, CallError> {
        let mut verbs = HashSet::new();
        for listed in self.resource_list(&resource.kind.api_version).await?.resources {
            let (plural, subresource) = listed.name.split_once('/').unwrap_or((&listed.name, ""));
            if plural == resource.plural {
                verbs.extend(listed.verbs.iter().map(|verb| (subresource.to_owned(), verb.clone())));
            }
        }
        Ok(verbs)
    }

    /// A resource's short names, such as `cm`.
    pub async fn short_names(&self, resource: &Resource) -> Result<Vec<String>, CallError> {
        let mut all = self.resource_list(&resource.kind.api_version).await?.resources.into_iter();
        Ok(all.find(|listed| listed.name == resource.plural).map(|listed| listed.short_names).unwrap_or_default())
    }

    async fn resource_list(&self, api_version: &str) -> Result<ResourceList, CallError> {
        let body = self.get(Kind::new(api_version, "").discovery_path()).await?;
        serde_json::from_str(&body).map_err(|error| CallError::malformed(&error))
    }

    /// The current objects, read in pages, and the version of that state. `keep` may replace or drop each
    /// object, or end the list.
    pub async fn list(
        &self,
        query: &Query,
        mut keep: impl FnMut(Arc<Object>) -> Result<Option<Arc<Object>>, CallError>,
    ) -> Result<(Version, Vec<Arc<Object>>), CallError> {
        let (mut objects, mut token) = (Vec::new(), String::new());
        loop {
            let (metadata, page) = self.page(query, &format!("limit={PAGE_SIZE}&continue={}", encode(&token))).await?;
            for object in page {
                objects.extend(keep(object)?);
            }
            if metadata.r#continue.is_empty() {
                return Ok((metadata.resource_version, objects));
            }
            token = metadata.r#continue;
        }
    }

    /// One object's current state, if it exists.
    pub async fn look_up(&self, resource: &Resource, id: &Id) -> Result<Option<Arc<Object>>, CallError> {
        match self.get(resource.object_path(id, "")).await {
            Ok(json) => {
                let object = Object::parse(&json, &resource.kind, Extent::Whole);
                object.map(|object| Some(Arc::new(object))).map_err(|error| CallError::malformed(&error))
            }
            // A kind that is no longer served is a 404 too, but one that names no object.
            Err(error) if error.reason == Reason::NotFound && error.names_an_object() => Ok(None),
            // Roles that `oarlock rbac` made for a plugin without `get` may allow only a list, which is slower.
            Err(error) if error.code == 403 => {
                let (_, objects) = self.page(&Query::named(resource, id), "").await?;
                Ok(objects.into_iter().find(|object| object.id.name == id.name))
            }
            Err(error) => Err(error),
        }
    }

    /// The version that the server's storage has reached. With no selector, the server reads just one object for it.
    pub async fn current_version(&self, query: &Query) -> Result<Version, CallError> {
        let query = Query { extent: Extent::Metadata, selector: Selector::default(), ..query.clone() };
        Ok(self.page(&query, "limit=1").await?.0.resource_version)
    }

    async fn page(&self, query: &Query, parameters: &str) -> Result<(PageMetadata, Vec<Arc<Object>>), CallError> {
        let accept = if query.extent == Extent::Metadata { METADATA_LIST } else { JSON };
        let body = self.exchange(Request::get(query.path(parameters)), accept).await?;
        let page: Page = serde_json::from_str(&body).map_err(|error| CallError::malformed(&error))?;
        let objects = page.items.into_iter().flatten().map(|item| query.parse(item)).collect::<Result<_, _>>()?;
        Ok((page.metadata, objects))
    }
}
