//! How the Sentinel port reaches the parts of the process that are not the control plane.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::apps::Apps;

/// Past this many, askers wait their turn.
const QUEUED_MAX: usize = 16;

/// Takes the outcome of reading the configuration again.
pub(crate) type ReloadRequest = oneshot::Sender<Result<(), String>>;

pub(crate) struct ProcessHandle {
    pub(super) apps: Arc<Apps>,
    reloads: mpsc::Sender<ReloadRequest>,
}

impl ProcessHandle {
    pub fn new(apps: Arc<Apps>) -> (Self, mpsc::Receiver<ReloadRequest>) {
        let (reloads, requests) = mpsc::channel(QUEUED_MAX);
        (Self { apps, reloads }, requests)
    }

    /// Does what SIGHUP does, and returns why that was refused.
    pub(super) async fn reload(&self) -> Result<(), String> {
        let (request, outcome) = oneshot::channel();
        // If this fails, the request is dropped, which shows below.
        self.reloads.send(request).await.ok();
        let stopping = |_| Err("the process is shutting down".to_owned());
        outcome.await.unwrap_or_else(stopping)
    }
}
