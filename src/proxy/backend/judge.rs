//! Has Redis answer a handshake command for a client that has no connection of its own.
//!
//! Each question starts from RESET, so that Redis judges credentials every time they are
//! presented, and nothing carries over from the previous client. Questions are not pipelined:
//! newer servers close a connection that falls back to unauthenticated with replies unread.

use std::cell::RefCell;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::exchange::Exchange;
use super::{Backend, Failure, Status};
use crate::proxy::identity::Credentials;
use crate::proxy::limits::IDLE_LINK_TIMEOUT;
use crate::resp::{codec, view};

const CONNECTIONS_MAX: usize = 2;

pub(super) struct Judge {
    seats: Semaphore,
    idle: RefCell<Vec<(Exchange, Instant)>>,
}

impl Default for Judge {
    fn default() -> Self {
        Self {
            seats: Semaphore::new(CONNECTIONS_MAX),
            idle: RefCell::default(),
        }
    }
}

impl Judge {
    pub fn sweep(&self, now: Instant) {
        self.idle
            .borrow_mut()
            .retain(|(_, used)| now < *used + IDLE_LINK_TIMEOUT);
    }

    pub fn hang_up(&self) {
        self.idle.take();
    }
}

impl Backend {
    /// Returns the reply to the last of `commands`, which must be safe to repeat.
    pub async fn judge(
        &self,
        credentials: &Credentials,
        commands: &[Bytes],
    ) -> Result<Bytes, Failure> {
        let auth = credentials.auth_command();
        let question = [&[codec::command(&["RESET"])], auth.as_slice(), commands].concat();
        let _seat = self.judge.seats.acquire().await;
        let mut replies = loop {
            let idle = self.judge.idle.borrow_mut().pop();
            let mut exchange = match idle {
                Some((exchange, _)) => exchange,
                None => Box::pin(self.connect()).await?,
            };
            if let Ok(replies) = exchange.call(&question).await {
                if self.status() != Status::Gone {
                    self.judge
                        .idle
                        .borrow_mut()
                        .push((exchange, Instant::now()));
                }
                break replies;
            }
        };
        if view::is_error(&replies[0]) {
            return Err(Failure::Rejected(replies.swap_remove(0)));
        }
        if auth.is_some() && view::is_error(&replies[1]) {
            return Err(Failure::Credentials);
        }
        replies.pop().ok_or(Failure::Lost)
    }
}
