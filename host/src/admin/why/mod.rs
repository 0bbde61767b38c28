//! `/why/KIND/NAMESPACE/NAME`. It names any object that the host caches, so only the host's own machine may ask.

mod explain;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::extract::{ConnectInfo, Path};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};

pub(super) use self::explain::ObjectRef;
use super::Installation;

/// Not all of 127.0.0.0/8: a service mesh's proxy passes the whole pod network on from such an address.
const LOCAL: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const ONLY_LOCAL: &str = "the host answers this on loopback only; use `kubectl exec` or `kubectl port-forward`";

pub(super) fn check_local(peer: SocketAddr) -> Result<(), (StatusCode, String)> {
    if LOCAL.contains(&peer.ip().to_canonical()) { Ok(()) } else { Err((StatusCode::FORBIDDEN, ONLY_LOCAL.to_owned())) }
}

pub(super) fn router(installation: &Installation) -> Router {
    let installation = installation.clone();
    let why = async move |ConnectInfo(peer): ConnectInfo<SocketAddr>, Path(object): Path<ObjectRef>| {
        check_local(peer)?;
        let answer = installation.explain(object).await;
        answer.map(Json).map_err(|problem| (StatusCode::UNPROCESSABLE_ENTITY, problem))
    };
    Router::new().route("/why/{kind}/{namespace}/{name}", get(why))
}
