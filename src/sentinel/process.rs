//! How the Sentinel port reaches the parts of the process that are not the control plane.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use crate::apps::Apps;

/// Past this many, askers wait their turn.
const QUEUED_MAX: usize = 16;

type Responder<Outcome> = oneshot::Sender<Result<Outcome, String>>;

pub(crate) enum ProcessRequest {
    /// Do what SIGHUP does.
    Reload(Responder<()>),
    Upgrade(Responder<Upgraded>),
}

/// The answer to `STANDFAST UPGRADE`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Upgraded {
    /// Of the process that serves now.
    pub version: String,
    pub clients_kept: usize,
    pub tls_clients_closed: usize,
}

pub(crate) struct ProcessHandle {
    pub(super) apps: Arc<Apps>,
    /// Whether the engine has stopped for an upgrade.
    pub(super) is_suspended: watch::Sender<bool>,
    requests: mpsc::Sender<ProcessRequest>,
}

impl ProcessHandle {
    pub fn new(apps: Arc<Apps>) -> (Self, mpsc::Receiver<ProcessRequest>) {
        let (requests, inbox) = mpsc::channel(QUEUED_MAX);
        let is_suspended = watch::Sender::new(false);
        (
            Self {
                apps,
                is_suspended,
                requests,
            },
            inbox,
        )
    }

    /// Returns the outcome, or why the request was refused.
    pub(super) async fn ask<Outcome>(
        &self,
        request: fn(Responder<Outcome>) -> ProcessRequest,
    ) -> Result<Outcome, String> {
        let (responder, outcome) = oneshot::channel();
        // If this fails, the request is dropped, which shows below.
        self.requests.send(request(responder)).await.ok();
        let stopping =
            |_| Err("the process is shutting down, or has just been replaced".to_owned());
        outcome.await.unwrap_or_else(stopping)
    }
}
