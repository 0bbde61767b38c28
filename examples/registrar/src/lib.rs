//! Registers each labelled Service with a directory outside the cluster, and removes it again in a finalizer.
//!
//! The directory takes `POST /login` with `{"password"}` for `{"token", "seconds"}`, and with that token, `PUT` and
//! `DELETE` on `/services/NAMESPACE/NAME`.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Secret, Service};
use oarlock_sdk::http::{Request, Response, escape};
use oarlock_sdk::prelude::*;
use serde::Deserialize;
use serde_json::json;

/// The directory can't be watched, so this is how long an entry that it loses stays lost.
const REFRESH: Duration = Duration::from_mins(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    /// Its origin must also be in the manifest's `spec.network`.
    url: String,
    /// A Secret with the key `password`.
    secret_namespace: String,
    secret_name: String,
}

#[derive(Deserialize)]
struct Login {
    token: String,
    seconds: u64,
}

oarlock_sdk::export!(describe);

fn describe(_: Option<&Config>) -> Module<Config> {
    let controller = Controller::new("register", register).selector("examples.oarlock.dev/register").finalize(remove);
    Module::new().controller(controller).uses(Use::of::<Secret>().verbs([Verb::Get]).metadata_only())
}

fn register(service: &Service, cx: &Context<Config>) -> Result<Outcome> {
    let address = service.spec.as_ref().and_then(|spec| spec.cluster_ip.as_ref());
    send(&entry("PUT", cx).json(&json!({"address": address}))?, cx)?.success()?;
    Ok(Outcome::Resync(REFRESH))
}

/// Also runs when the label is taken off.
fn remove(_: &Service, cx: &Context<Config>) -> Result<Outcome> {
    let response = send(&entry("DELETE", cx), cx)?;
    if response.status != 404 {
        response.success()?;
    }
    Ok(Outcome::Done)
}

fn entry(method: &str, cx: &Context<Config>) -> Request {
    Request::new(method, &format!("{}/services/{}/{}", cx.config().url, escape(cx.namespace()), escape(cx.name())))
}

/// Sends with the stashed token, and logs in afresh if the directory no longer takes it.
fn send(request: &Request, cx: &Context<Config>) -> Result<Response> {
    // By URL, so that a change of config never sends one directory's token to another.
    let url = &cx.config().url;
    let attempt = || request.clone().bearer(&cx.stash().get_or_make(url, || log_in(cx))?).send();
    let response = attempt()?;
    if response.status != 401 {
        return Ok(response);
    }
    cx.stash().delete(url);
    attempt()
}

fn log_in(cx: &Context<Config>) -> Result<(String, Duration)> {
    let Config { url, secret_namespace, secret_name } = cx.config();
    let secret = cx.objects::<Secret>().in_namespace(secret_namespace).get(secret_name)?;
    let password = secret.and_then(|secret| secret.data?.remove("password"));
    let password = password
        .ok_or_else(|| Error::stalled(format!("the Secret {secret_namespace}/{secret_name} has no password")))?;
    let request =
        Request::new("POST", &format!("{url}/login")).json(&json!({"password": String::from_utf8(password.0)?}))?;
    let Login { token, seconds } = request.send()?.success()?.json()?;
    Ok((token, Duration::from_secs(seconds)))
}
