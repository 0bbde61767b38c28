//! Where the API server finds the host's webhooks, and the paths under that.

use std::fmt;

use serde_json::{Value, json};

use crate::network::origin::Origin;
use crate::object::names::{Namespace, PluginName};
use crate::plugin::webhook::WebhookType;

/// The name of the chart's Service, and of the Secret and the Lease that the replicas share.
pub const SHARED_NAME: &str = "oarlock-webhooks";
const SERVICE_PORT: u16 = 9443;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// The chart's Service in this namespace.
    Service(Namespace),
    Url(Origin),
}

/// What a request's path asks for. Paths don't depend on a module, so any version of a plugin can answer any of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Admission(WebhookType, PluginName),
    /// The objects' kind says which plugin converts them.
    Conversion,
}

impl Route {
    pub fn parse(path: &str) -> Option<Self> {
        let path = path.strip_prefix('/')?;
        let Some((name, plugin)) = path.split_once('/') else {
            return (path == "conversion").then_some(Self::Conversion);
        };
        Some(Self::Admission(WebhookType::ADMISSION.into_iter().find(|it| it.as_str() == name)?, plugin.parse().ok()?))
    }

    /// The route that a stored `clientConfig` leads to.
    pub fn of(client_config: &Value) -> Option<Self> {
        let url = client_config["url"].as_str().and_then(|url| url.parse::<http::Uri>().ok());
        Self::parse(client_config["service"]["path"].as_str().or(url.as_ref().map(http::Uri::path))?)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admission(r#type, plugin) => write!(f, "/{type}/{plugin}"),
            Self::Conversion => f.write_str("/conversion"),
        }
    }
}

impl Endpoint {
    pub fn new(host_namespace: &Namespace, url: Option<Origin>) -> Self {
        url.map_or_else(|| Self::Service(host_namespace.clone()), Self::Url)
    }

    /// The name or address that the API server expects in the certificate.
    pub fn server_name(&self) -> String {
        match self {
            Self::Service(namespace) => format!("{SHARED_NAME}.{namespace}.svc"),
            Self::Url(origin) => origin.host().into(),
        }
    }

    /// A `clientConfig`, without its `caBundle`.
    pub fn client_config(&self, route: &Route) -> Value {
        match self {
            Self::Service(namespace) => {
                json!({"service": {"namespace": namespace, "name": SHARED_NAME, "port": SERVICE_PORT, "path": route.to_string()}})
            }
            Self::Url(origin) => json!({"url": format!("{origin}{route}")}),
        }
    }

    /// A CRD's `spec.conversion`, without its `caBundle`.
    pub fn conversion(&self) -> Value {
        let webhook =
            json!({"conversionReviewVersions": ["v1"], "clientConfig": self.client_config(&Route::Conversion)});
        json!({"strategy": "Webhook", "webhook": webhook})
    }

    /// The endpoint that a stored `clientConfig` names, in the form that `Display` gives.
    pub fn text_of(client_config: &Value) -> String {
        let (service, url) =
            (&client_config["service"], client_config["url"].as_str().and_then(|url| url.parse().ok()));
        let part = |name: &str| service[name].as_str().unwrap_or_default();
        let of_service = || format!("https://{}.{}.svc:{}", part("name"), part("namespace"), service["port"]);
        url.as_ref().and_then(Origin::of).map_or_else(of_service, |origin| origin.to_string())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Self::text_of(&self.client_config(&Route::Conversion)))
    }
}
