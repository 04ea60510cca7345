//! HTTP with bounds: one small request for each connection, few connections, and little time.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus::IntCounter;
use tokio::sync::Semaphore;

use crate::net::{Acceptor, Incoming, OpenFiles};

const REQUEST_BYTES_MAX: usize = 32 * 1024;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn serve(acceptor: Acceptor, router: Router, refused: IntCounter) {
    let permits = Arc::new(Semaphore::new(OpenFiles::allowed().admin_connections()));
    loop {
        let Ok(incoming) = acceptor.accept().await else {
            continue;
        };
        let Ok(permit) = Arc::clone(&permits).try_acquire_owned() else {
            refused.inc();
            continue;
        };
        let exchange = tokio::time::timeout(CONNECTION_TIMEOUT, exchange(incoming, router.clone()));
        tokio::spawn(async move {
            if let Ok(Err(error)) = exchange.await {
                tracing::debug!("an admin request failed: {error}");
            }
            drop(permit);
        });
    }
}

async fn exchange(incoming: Incoming, router: Router) -> std::io::Result<()> {
    let stream = TokioIo::new(incoming.establish().await?);
    let mut http = http1::Builder::new();
    // `nc` and the like close their sending side before the answer comes.
    http.keep_alive(false)
        .half_close(true)
        .max_buf_size(REQUEST_BYTES_MAX);
    let served = http.serve_connection(stream, TowerToHyperService::new(router));
    served.await.map_err(std::io::Error::other)
}
