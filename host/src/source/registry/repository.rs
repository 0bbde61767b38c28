//! Requests to one repository of a registry, with the logins and tokens that it asks for.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use docker_credential::DockerCredential as Login;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, LINK, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use oarlock_core::base::size::Size;
use oarlock_core::object::names::Digest;
use parking_lot::Mutex;
use reqwest::{Client, Method, Request, RequestBuilder, Response, Url};
use serde_json::Value;

use super::manifest::descriptor;
use super::transport::{self, RegistryError, is_refusal, read, successful};

pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFESTS: [&str; 4] = [
    OCI_MANIFEST,
    OCI_INDEX,
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];
/// The size that the distribution spec asks every client to accept.
const MAX_MANIFEST: Size = Size::mebibytes(4);
/// A token must fit in a header, and an answer may hold it twice.
const MAX_TOKEN_ANSWER: Size = Size(128 * 1024);
const MAX_REFERRER_PAGES: usize = 8;

pub struct Repository {
    client: Client,
    /// For requests whose body holds an identity token, which no redirect may take to another origin.
    oauth_client: Client,
    /// `SCHEME://REGISTRY/v2/NAME/`
    base: Url,
    name: String,
    logins: Vec<Login>,
    /// The last `Authorization` header that the registry accepted.
    authorization: Mutex<Option<HeaderValue>>,
}

/// The answer to the push of a manifest.
pub struct Pushed {
    /// Whether the referrers API lists it for its subject.
    pub is_listed_as_referrer: bool,
}

enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String>, scope: Option<String> },
}

impl Repository {
    pub fn new(client: Client, oauth_client: Client, base: Url, name: String, logins: Vec<Login>) -> Self {
        Self { client, oauth_client, base, name, logins, authorization: Mutex::new(None) }
    }

    pub async fn manifest(&self, tag_or_digest: &str) -> Result<String, RegistryError> {
        let request = self.request(Method::GET, "manifests", tag_or_digest).header(ACCEPT, MANIFESTS.join(", "));
        let manifest = manifest_text(self.send(request).await?).await?;
        // No tag has a colon.
        let is_other = tag_or_digest.contains(':') && Digest::of(manifest.as_bytes()).as_str() != tag_or_digest;
        if is_other { Err(RegistryError::WrongDigest("manifest")) } else { Ok(manifest) }
    }

    /// The indexes in which the referrers API lists what refers to a manifest. There are none without that API.
    pub async fn referrers(&self, subject: &Digest) -> Result<Vec<String>, RegistryError> {
        let (mut pages, mut next) = (Vec::new(), Some(self.request(Method::GET, "referrers", subject.as_str())));
        while let Some(request) = next.take().filter(|_| pages.len() < MAX_REFERRER_PAGES) {
            match self.send(request.header(ACCEPT, OCI_INDEX)).await {
                // The spec asks for 404, but registries answer a path that they don't know in all these ways.
                Err(
                    RegistryError::Absent | RegistryError::Refused | RegistryError::Status(400 | 405 | 406 | 501, _),
                ) => {}
                response => {
                    let response = response?;
                    next = next_page(&response).map(|url| self.client.get(url));
                    pages.push(manifest_text(response).await?);
                }
            }
        }
        Ok(pages)
    }

    /// `what` names it in an error.
    pub async fn blob(&self, digest: &Digest, what: &'static str, limit: Size) -> Result<Vec<u8>, RegistryError> {
        let response = self.send(self.request(Method::GET, "blobs", digest.as_str())).await?;
        let bytes = read(response, what, limit).await?;
        if Digest::of(&bytes) == *digest { Ok(bytes) } else { Err(RegistryError::WrongDigest(what)) }
    }

    /// In one piece, because Google's registry takes no chunks, and ECR none under 5 MB. Returns its descriptor.
    pub async fn push_blob(&self, media_type: &str, bytes: Bytes) -> Result<Value, RegistryError> {
        let descriptor = descriptor(media_type, &bytes);
        let begun = self.send(self.request(Method::POST, "blobs", "uploads/").header(CONTENT_LENGTH, 0)).await?;
        let location = begun.headers().get(LOCATION).and_then(|value| begun.url().join(value.to_str().ok()?).ok());
        let location = self.as_secure(location.ok_or(RegistryError::Invalid("upload location"))?)?;
        let request = self.client.put(location).query(&[("digest", &descriptor["digest"])]);
        self.send(request.header(CONTENT_TYPE, "application/octet-stream").body(bytes)).await?;
        Ok(descriptor)
    }

    pub async fn push_manifest(
        &self,
        tag_or_digest: &str,
        media_type: &str,
        manifest: &str,
    ) -> Result<Pushed, RegistryError> {
        let request = self.request(Method::PUT, "manifests", tag_or_digest).header(CONTENT_TYPE, media_type);
        let response = self.send(request.body(manifest.to_owned())).await?;
        Ok(Pushed { is_listed_as_referrer: response.headers().contains_key("oci-subject") })
    }

    fn request(&self, method: Method, collection: &str, item: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{collection}/{item}", self.base))
    }

    fn as_secure(&self, url: Url) -> Result<Url, RegistryError> {
        if self.base.scheme() == "https" && url.scheme() != "https" { Err(RegistryError::Downgrade) } else { Ok(url) }
    }

    /// When challenged, it tries each login in turn, as the kubelet does.
    async fn send(&self, request: RequestBuilder) -> Result<Response, RegistryError> {
        let (request, accepted) = (request.build()?, self.authorization.lock().clone());
        let response = self.send_with(&request, accepted).await?;
        // Only the registry's own challenge is answered, not one from a server to which it redirected.
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != self.base.origin() {
            return successful(response).await;
        }
        let challenge = Challenge::of(&response).ok_or(RegistryError::Refused)?;
        // With no login there is one try too, because a public repository may want a token.
        for place in 0..self.logins.len().max(1) {
            let authorization = match self.authorize(&challenge, self.logins.get(place), request.method()).await {
                Err(RegistryError::Refused) => continue,
                other => other?,
            };
            let response = self.send_with(&request, Some(authorization.clone())).await?;
            if !is_refusal(&response) {
                *self.authorization.lock() = Some(authorization);
                return successful(response).await;
            }
        }
        Err(RegistryError::Refused)
    }

    async fn send_with(
        &self,
        request: &Request,
        authorization: Option<HeaderValue>,
    ) -> Result<Response, RegistryError> {
        let mut request = request.try_clone().expect("no body is a stream");
        if let Some(authorization) = authorization.filter(|_| request.url().origin() == self.base.origin()) {
            request.headers_mut().insert(AUTHORIZATION, authorization);
        }
        transport::send(&self.client, request).await
    }

    async fn authorize(
        &self,
        challenge: &Challenge,
        login: Option<&Login>,
        method: &Method,
    ) -> Result<HeaderValue, RegistryError> {
        let text = match (challenge, login) {
            (Challenge::Basic, Some(Login::UsernamePassword(user, password))) => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
            }
            (Challenge::Basic, _) => return Err(RegistryError::Refused),
            (Challenge::Bearer { realm, service, scope }, _) => {
                let actions = if method == Method::GET { "pull" } else { "pull,push" };
                let scope = scope.clone().unwrap_or_else(|| format!("repository:{}:{actions}", self.name));
                format!("Bearer {}", self.token(realm, service.as_deref(), &scope, login).await?)
            }
        };
        let mut value = HeaderValue::try_from(text).map_err(|_| RegistryError::Invalid("token"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// No error repeats the token service's answer, which could quote the login.
    async fn token(
        &self,
        realm: &Url,
        service: Option<&str>,
        scope: &str,
        login: Option<&Login>,
    ) -> Result<String, RegistryError> {
        let realm = self.as_secure(realm.clone())?;
        let mut fields = Vec::from_iter(service.map(|service| ("service", service)));
        let (client, request) = if let Some(Login::IdentityToken(token)) = login {
            fields.extend([("scope", scope), ("client_id", "oarlock")]);
            fields.extend([("grant_type", "refresh_token"), ("refresh_token", token.as_str())]);
            (&self.oauth_client, self.oauth_client.post(realm).form(&fields))
        } else {
            fields.extend(scope.split(' ').map(|scope| ("scope", scope)));
            let request = self.client.get(realm).query(&fields);
            match login {
                Some(Login::UsernamePassword(user, password)) => {
                    (&self.client, request.basic_auth(user, Some(password)))
                }
                _ => (&self.client, request),
            }
        };
        let response = transport::send(client, request.build()?).await?;
        match response.status().as_u16() {
            200..300 => {}
            // OAuth answers 400 to a token that has expired.
            400 | 401 | 403 => return Err(RegistryError::Refused),
            status => return Err(RegistryError::Status(status, " when asked for a token".into())),
        }
        let answer: Value =
            serde_json::from_slice(&read(response, "token", MAX_TOKEN_ANSWER).await?).unwrap_or_default();
        let field = |name: &str| answer[name].as_str().filter(|token| !token.is_empty());
        field("access_token").or(field("token")).map(Into::into).ok_or(RegistryError::Invalid("token"))
    }
}

async fn manifest_text(response: Response) -> Result<String, RegistryError> {
    String::from_utf8(read(response, "manifest", MAX_MANIFEST).await?).map_err(|_| RegistryError::Invalid("manifest"))
}

/// Where a list goes on, if that is at the same origin.
fn next_page(response: &Response) -> Option<Url> {
    let links = response.headers().get_all(LINK).into_iter().filter_map(|value| value.to_str().ok());
    let mut links = links.flat_map(|text| text.split('<')).filter_map(|link| link.split_once('>'));
    let (target, _) = links.find(|(_, parameters)| parameters.contains("next"))?;
    response.url().join(target).ok().filter(|url| url.origin() == response.url().origin())
}

impl Challenge {
    /// A token is preferred, because it serves every kind of login.
    fn of(response: &Response) -> Option<Self> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).into_iter().filter_map(|value| value.to_str().ok());
        let offered: Vec<_> = headers.flat_map(|text| http_auth::parse_challenges(text).unwrap_or_default()).collect();
        let find = |scheme: &str| offered.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));
        let Some(bearer) = find("bearer") else { return find("basic").map(|_| Self::Basic) };
        let field = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped()).filter(|value| !value.is_empty())
        };
        let realm = response.url().join(&field("realm")?).ok()?;
        Some(Self::Bearer { realm, service: field("service"), scope: field("scope") })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::Router;
    use axum::response::Redirect;
    use axum::routing::any;

    use super::transport::Redirects;
    use super::*;

    /// For each request to `/moved`, whether it held a login.
    type Arrivals = Arc<Mutex<Vec<bool>>>;

    /// A registry whose token service answers with a 307 to `{target}/moved`. Returns its origin.
    async fn registry(target: &str, arrivals: Arrivals) -> String {
        let redirect = Redirect::temporary(&format!("{target}/moved"));
        let moved = async move |headers: http::HeaderMap, body: Bytes| {
            arrivals.lock().push(headers.contains_key(AUTHORIZATION) || !body.is_empty());
            StatusCode::UNAUTHORIZED
        };
        let router = Router::new()
            .route("/token", any(async move || redirect))
            .route("/moved", any(moved))
            .fallback(async || (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, r#"Bearer realm="/token""#)]));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        origin
    }

    #[tokio::test]
    async fn a_login_follows_a_token_services_redirect_only_within_its_origin() {
        let arrivals = Arrivals::default();
        let staying = registry("", arrivals.clone()).await;
        let leaving = registry(&staying, Arrivals::default()).await;
        let password = || Login::UsernamePassword("user".into(), "password".into());
        let token = || Login::IdentityToken("token".into());
        for (origin, login, expected) in [
            (&staying, password(), &[true][..]),
            (&staying, token(), &[true]),
            (&leaving, password(), &[false]),
            (&leaving, token(), &[]),
        ] {
            let client = |redirects| transport::client("127.0.0.1", false, &[], redirects).unwrap();
            let (case, base) = (format!("{login:?} at {origin}"), format!("{origin}/v2/a/").parse().unwrap());
            let repository = Repository::new(
                client(Redirects::Any),
                client(Redirects::KeepBodyInOrigin),
                base,
                "a".into(),
                vec![login],
            );
            repository.manifest("latest").await.unwrap_err();
            assert_eq!(std::mem::take(&mut *arrivals.lock()), expected, "{case}");
        }
    }
}
