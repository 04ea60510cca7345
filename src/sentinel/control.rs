//! The handle through which the Sentinel port asks the engine.

use tokio::sync::{mpsc, oneshot};

use crate::engine::{Answer, Refusal, Request};

/// Past this many waiting requests, askers wait their turn.
const QUEUED_MAX: usize = 256;

pub(super) type Responder = oneshot::Sender<Result<Answer, Refusal>>;
pub(super) type Requests = mpsc::Receiver<(Request, Responder)>;

#[derive(Clone)]
pub(super) struct Control {
    requests: mpsc::Sender<(Request, Responder)>,
}

impl Control {
    pub fn new() -> (Self, Requests) {
        let (requests, inbox) = mpsc::channel(QUEUED_MAX);
        (Self { requests }, inbox)
    }

    /// Returns once the request's effects are on disk and on the status board.
    pub async fn ask(&self, request: Request) -> Result<Answer, Refusal> {
        let (responder, answer) = oneshot::channel();
        let sent = self.requests.send((request, responder)).await;
        sent.map_err(|_| Refusal::ShuttingDown)?;
        answer.await.map_err(|_| Refusal::ShuttingDown)?
    }
}
