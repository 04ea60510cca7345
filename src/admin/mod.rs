//! The admin port: read-only HTTP for metrics, health checks and the status page.

mod page;
mod readiness;
mod server;
mod traffic;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};
use prometheus::Registry;
use tokio::task::AbortHandle;

pub(crate) use readiness::Readiness;
use traffic::Traffic;

use crate::metrics::process::{self, ProcessMetrics};
use crate::net::Listener;
use crate::status::StatusBoard;

/// The page may load nothing from elsewhere, and run nothing that is written into it.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                           connect-src 'self'; img-src data:";

struct Admin {
    board: Arc<StatusBoard>,
    readiness: Arc<Readiness>,
    registry: Registry,
    traffic: Traffic,
}

/// Serves for as long as the caller's runtime lives, or until it is aborted.
pub(crate) fn spawn(
    listener: Arc<Listener>,
    board: Arc<StatusBoard>,
    readiness: Arc<Readiness>,
    registry: Registry,
    metrics: &ProcessMetrics,
) -> io::Result<AbortHandle> {
    let admin = Arc::new(Admin {
        board,
        readiness,
        registry,
        traffic: Traffic::default(),
    });
    let router = Router::new()
        .route("/", get(page))
        .route("/page.css", get(|| asset("text/css", page::STYLE)))
        .route("/page.js", get(|| asset("text/javascript", page::SCRIPT)))
        .route("/metrics", get(scrape))
        .route("/status", get(status))
        .route("/proxies", get(proxies))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(Arc::clone(&admin));
    let serving = server::serve(listener.acceptor()?, router, metrics.admin_refused.clone());
    let task = tokio::spawn(async move {
        tokio::join!(
            serving,
            admin.traffic.follow(&admin.registry),
            admin.readiness.follow()
        );
        // Dropping it sooner would remove a Unix socket's file.
        drop(listener);
    });
    Ok(task.abort_handle())
}

async fn page(State(admin): State<Arc<Admin>>, headers: HeaderMap) -> impl IntoResponse {
    // Sidecars listen alike, so only the address by which the operator came tells them apart.
    let host = headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    let status = admin.board.status();
    let page = page::render(
        host.unwrap_or("this proxy"),
        &status,
        &admin.board.recent_events(),
        &admin.traffic.current(&admin.registry),
    );
    let headers = [
        (header::CONTENT_SECURITY_POLICY, PAGE_POLICY),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, Html(page.into_string()))
}

async fn asset(kind: &'static str, body: &'static str) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, kind)], body)
}

async fn scrape(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let kind = "text/plain; version=0.0.4; charset=utf-8";
    process::scrape(&admin.registry)
        .map(|text| ([(header::CONTENT_TYPE, kind)], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

async fn status(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    Json(admin.board.status())
}

async fn proxies(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let status = admin.board.status();
    let names = status.masters.iter().map(|master| master.name.clone());
    Json(BTreeMap::from_iter(
        names.map(|name| (name.clone(), admin.board.proxies(&name))),
    ))
}

/// Judges the masters that the query names as `master=NAME`, or all if it names none.
async fn ready(State(admin): State<Arc<Admin>>, uri: Uri) -> impl IntoResponse {
    let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let named = pairs.filter_map(|(key, name)| (key == "master").then_some(name));
    let named: Vec<_> = named.collect();
    if let Some(name) = named.iter().find(|name| !admin.readiness.has_master(name)) {
        let cause = format!("there is no master named {name:?}\n");
        return (StatusCode::NOT_FOUND, cause);
    }
    let counts = |master: &str| named.is_empty() || named.iter().any(|name| name == master);
    match admin.readiness.obstacle(counts) {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, obstacle + "\n"),
    }
}
