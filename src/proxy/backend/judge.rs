//! Has Redis answer a handshake command for a client that has no connection of its own.
//!
//! Each question starts from RESET, so that Redis judges credentials every time they are
//! presented, and nothing carries over from the previous client. Questions are not pipelined:
//! with earlier replies unread, newer servers do not answer a failed AUTH, and close a connection
//! that falls back to unauthenticated.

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
    /// Returns the reply to the last of `commands`, which must be safe to repeat. Only the first
    /// may present credentials, and then `credentials` must have none.
    pub async fn judge(
        &self,
        credentials: &Credentials,
        commands: &[Bytes],
    ) -> Result<Bytes, Failure> {
        let auth = credentials.auth_command();
        let question = [auth.as_slice(), commands].concat();
        let _seat = self.judge.seats.acquire().await;
        let mut replies = loop {
            match self.ask(&question).await {
                Err(Failure::Lost) => {}
                outcome => break outcome?,
            }
        };
        if auth.is_some() && view::is_error(&replies[0]) {
            return Err(Failure::Credentials);
        }
        replies.pop().ok_or(Failure::Lost)
    }

    /// An idle connection has a RESET under way, whose reply has mostly arrived when it is needed.
    async fn ask(&self, question: &[Bytes]) -> Result<Vec<Bytes>, Failure> {
        let reset = [codec::command(&["RESET"])];
        let idle = self.judge.idle.borrow_mut().pop();
        let mut exchange = match idle {
            Some((exchange, _)) => exchange,
            None => {
                let mut exchange = Box::pin(self.connect()).await?;
                exchange.send(&reset).await?;
                exchange
            }
        };
        let cleared = exchange.reply().await?;
        if view::is_error(&cleared) {
            return Err(Failure::Rejected(cleared));
        }
        let replies = exchange.call(question).await?;
        if exchange.send(&reset).await.is_ok() && self.status() != Status::Gone {
            self.judge
                .idle
                .borrow_mut()
                .push((exchange, Instant::now()));
        }
        Ok(replies)
    }
}
