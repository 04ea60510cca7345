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

/// On whose authority a question is asked.
pub(crate) enum Asker {
    /// The question itself presents credentials, in its only command.
    Presenting,
    Known(Credentials),
}

impl Backend {
    /// Returns the reply to the last of `commands`, which must be safe to repeat.
    pub async fn judge(&self, asker: &Asker, commands: &[Bytes]) -> Result<Bytes, Failure> {
        let (opening, authenticates) = match asker {
            Asker::Presenting => (Vec::new(), false),
            Asker::Known(credentials) => match credentials.auth_command() {
                Some(auth) => (vec![auth], true),
                // Whether a password is needed may have changed since the connection was cleared.
                None => (self.clearing().into(), false),
            },
        };
        let question = [&opening, commands].concat();
        let _seat = self.judge.seats.acquire().await;
        let mut replies = loop {
            match self.ask(&question).await {
                Err(Failure::Lost) => {}
                outcome => break outcome?,
            }
        };
        if authenticates && view::is_error(&replies[0]) {
            return Err(Failure::Credentials);
        }
        replies.pop().ok_or(Failure::Lost)
    }

    /// Makes a connection as good as new. Redis 6.2 lets only an authorised user RESET.
    fn clearing(&self) -> [Bytes; 2] {
        let auth = self.own_credentials().auth_command();
        [
            auth.unwrap_or_else(|| codec::command(&["AUTH", "default", ""])),
            codec::command(&["RESET"]),
        ]
    }

    /// An idle connection is already being cleared, so a question mostly takes one round trip.
    async fn ask(&self, question: &[Bytes]) -> Result<Vec<Bytes>, Failure> {
        let idle = self.judge.idle.borrow_mut().pop();
        let (mut exchange, is_new) = match idle {
            Some((exchange, _)) => (exchange, false),
            None => (Box::pin(self.connect()).await?, true),
        };
        if is_new {
            exchange.send(&self.clearing()).await?;
        }
        let (_, cleared) = (exchange.reply().await?, exchange.reply().await?);
        if view::is_error(&cleared) {
            return Err(if is_new {
                Failure::Rejected(cleared)
            } else {
                Failure::Lost
            });
        }
        let replies = exchange.call(question).await?;
        if exchange.send(&self.clearing()).await.is_ok() && self.status() != Status::Gone {
            self.judge
                .idle
                .borrow_mut()
                .push((exchange, Instant::now()));
        }
        Ok(replies)
    }
}
