//! A registry on loopback that behaves as the clouds' do: tokens from a service, no chunks, blobs kept elsewhere,
//! and the referrers API.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine as _;
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Service, answer, digest, text};

pub const PASSWORD: &str = "open-sesame";
pub const IDENTITY_TOKEN: &str = "refresh+me/1=";
/// Anyone may pull from this repository, with a token.
pub const PUBLIC_REPOSITORY: &str = "public/routes";

pub struct HostedRegistry {
    /// `HOST:PORT`
    pub address: String,
    pub front: Service,
    pub storage: Service,
    pub contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
pub struct Contents {
    /// By tag or digest.
    pub manifests: HashMap<String, Bytes>,
    pub blobs: HashMap<String, Bytes>,
    /// Spaces after each answer of the token service.
    pub token_padding: usize,
    /// What the referrers API lists for each subject's digest.
    pub referrers: HashMap<String, Vec<Value>>,
}

impl HostedRegistry {
    pub async fn start(scheme: &'static str) -> Self {
        let contents = Arc::new(Mutex::new(Contents::default()));
        let stored = contents.clone();
        let storage = Service::start(scheme, move |request| {
            // Like S3 with a signed URL, it takes no second kind of login.
            if request.headers().contains_key("authorization") {
                return answer(400, "");
            }
            found(stored.lock().blobs.get(&request.uri().path()[1..]))
        })
        .await;
        let (served, storage_origin) = (contents.clone(), storage.origin.clone());
        let front =
            Service::start(scheme, move |request| served.lock().respond(request, scheme, &storage_origin)).await;
        Self { address: front.origin[scheme.len() + "://".len()..].into(), front, storage, contents }
    }

    pub fn certificates(&self) -> String {
        format!("{}{}", self.front.certificate, self.storage.certificate)
    }
}

impl Contents {
    fn respond(&mut self, request: &Request<Bytes>, scheme: &str, storage: &str) -> Response<Bytes> {
        let (method, path) = (request.method().as_str(), request.uri().path());
        let Some(path) = path.strip_prefix("/v2/") else { return self.token(request) };
        let (name, item) =
            ["/manifests/", "/blobs/", "/referrers/"].iter().find_map(|part| path.split_once(part)).unwrap();
        let scope = format!("repository:{name}:{}", if method == "GET" { "pull" } else { "pull,push" });
        if header(request, "authorization") != format!("Bearer for-{scope}") {
            let realm = format!("{scheme}://{}/token", header(request, "host"));
            return pointing(
                401,
                "www-authenticate",
                &format!(r#"Bearer realm="{realm}",service="mock",scope="{scope}""#),
            );
        }
        let (body, query) = (request.body().clone(), fields(request.uri().query().unwrap_or_default()));
        let hash = text(&digest(&body)).to_owned();
        match (method, path.contains("/manifests/")) {
            ("GET", false) if path.contains("/referrers/") => {
                self.referrers_page(request.uri().path(), item, query.get("page").map_or(0, |it| it.parse().unwrap()))
            }
            ("GET", true) => found(self.manifests.get(item)),
            ("GET", false) => pointing(307, "location", &format!("{storage}/{item}")),
            ("POST", false) if header(request, "content-length") == "0" => {
                pointing(202, "location", &format!("/v2/{name}/blobs/uploads/1?state=kept"))
            }
            ("PUT", true) => {
                self.manifests.extend([(item.into(), body.clone()), (hash.clone(), body.clone())]);
                let manifest: Value = serde_json::from_slice(&body).unwrap();
                let Some(subject) = manifest["subject"]["digest"].as_str() else { return answer(201, "") };
                let listed = json!({
                    "mediaType": manifest["mediaType"], "digest": hash, "size": body.len(),
                    "artifactType": manifest["artifactType"], "annotations": manifest["annotations"],
                });
                self.referrers.entry(subject.into()).or_default().push(listed);
                pointing(201, "oci-subject", subject)
            }
            ("PUT", false) if query["state"] == "kept" && query["digest"] == hash => {
                self.blobs.insert(hash, body);
                answer(201, "")
            }
            _ => answer(405, ""),
        }
    }

    /// Each page lists one referrer.
    fn referrers_page(&self, path: &str, subject: &str, page: usize) -> Response<Bytes> {
        let all = self.referrers.get(subject).map_or(&[][..], Vec::as_slice);
        let mut response = answer(200, json!({"manifests": Vec::from_iter(all.get(page))}).to_string());
        if page + 1 < all.len() {
            let next = format!(r#"<{path}?page={}>; rel="next""#, page + 1);
            response.headers_mut().insert("link", next.parse().unwrap());
        }
        response
    }

    fn token(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let is_oauth = request.method() == "POST";
        let asked =
            fields(if is_oauth { str::from_utf8(request.body()).unwrap() } else { request.uri().query().unwrap() });
        let basic = format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("shipper:{PASSWORD}")));
        let is_allowed = match header(request, "authorization") {
            _ if is_oauth => asked["grant_type"] == "refresh_token" && asked["refresh_token"] == IDENTITY_TOKEN,
            "" => asked["scope"] == format!("repository:{PUBLIC_REPOSITORY}:pull"),
            login => login == basic,
        };
        if !is_allowed || asked["service"] != "mock" {
            return answer(401, "");
        }
        let field = if is_oauth { "access_token" } else { "token" };
        answer(200, json!({field: format!("for-{}", asked["scope"])}).to_string() + &" ".repeat(self.token_padding))
    }
}

fn header<'a>(request: &'a Request<Bytes>, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

fn fields(form: &str) -> HashMap<String, String> {
    reqwest::Url::parse(&format!("form:?{form}")).unwrap().query_pairs().into_owned().collect()
}

fn found(body: Option<&Bytes>) -> Response<Bytes> {
    body.map_or(answer(404, ""), |body| answer(200, body.clone()))
}

fn pointing(status: u16, header: &str, value: &str) -> Response<Bytes> {
    Response::builder().status(status).header(header, value).body(Bytes::new()).unwrap()
}
