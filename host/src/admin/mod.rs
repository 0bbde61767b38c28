//! The HTTP handlers of the admin port: `/healthz`, `/readyz`, `/metrics`, `/status`, `/status/all`, `/why` and `/activity`.

pub mod activity;
mod installation;
mod metrics;
mod plugin_metrics;
mod why;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::watch;

pub use self::installation::Installation;
use crate::base::tasks::Tasks;
use crate::leader::Elections;
use crate::source::Plugins;
use crate::supervisor::Overview;

/// `folder` is the plugin folder, and what was last found in it.
pub fn service(
    installation: &Installation,
    folder: Option<(PathBuf, watch::Receiver<Plugins>)>,
) -> IntoMakeServiceWithConnectInfo<Router, SocketAddr> {
    let (Installation { overview, services, elections }, shown) = (installation, installation.clone());
    // Asking the other replicas makes them write.
    let all_status = async move |ConnectInfo(peer)| Json(shown.status(why::check_local(peer).is_ok()).await);
    router(overview, &services.tasks)
        .route("/status/all", get(all_status))
        .merge(readiness(overview, elections))
        .merge(activity::router(overview, &services.caches, &elections.lease_view, folder))
        .merge(why::router(installation))
        .into_make_service_with_connect_info()
}

fn router(overview: &Arc<Overview>, tasks: &Tasks) -> Router {
    let (tasks, measured, shown) = (tasks.clone(), overview.clone(), overview.clone());
    let health = async move || match tasks.failed() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(task) => (StatusCode::INTERNAL_SERVER_ERROR, format!("the {task} task has died\n")),
    };
    Router::new()
        .route("/healthz", get(health))
        .route(
            "/metrics",
            get(async move || ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(measured.status()))),
        )
        .route("/status", get(async move || Json(shown.status())))
}

fn readiness(overview: &Arc<Overview>, elections: &Arc<Elections>) -> Router {
    let (overview, elections) = (overview.clone(), elections.clone());
    let answer = async move || match overview.readiness(&elections) {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reasons) => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    };
    Router::new().route("/readyz", get(answer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_background_task_that_panics_fails_healthz() {
        let tasks = Tasks::default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/healthz", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router(&Arc::default(), &tasks)).into_future());

        tasks.spawn("orderly", async {}).await.unwrap();
        assert_eq!(ureq::get(&url).call().unwrap().status(), 200);

        tasks.spawn("doomed", async { panic!("on purpose") }).await.unwrap();
        assert!(matches!(ureq::get(&url).call(), Err(ureq::Error::StatusCode(500))));
    }
}
