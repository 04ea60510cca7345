//! Has Redis answer a handshake command for a client that has no connection of its own.
//!
//! Each question starts from RESET, so that Redis checks credentials every time they are
//! presented, and nothing carries over from the previous client. Questions are not pipelined:
//! with earlier replies unread, newer servers do not answer a failed AUTH, and close a connection
//! that falls back to unauthenticated.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::dialer::Dialer;
use crate::net::Exchange;
use crate::proxy::backend::ClientId;
use crate::proxy::identity::Locality;
use crate::proxy::limits::IDLE_LINK_TIMEOUT;
use crate::proxy::opening::login_failure;
use crate::proxy::session::{Failure, HandshakeRequest, Login};
use crate::resp::view;

const CONNECTIONS_MAX: usize = 2;
/// How long a node's acceptance of a remote client's connection stands for later clients.
const ACCEPTANCE_LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct Handshaker {
    dialer: Rc<Dialer>,
    /// Local and remote clients have a handshaker each.
    locality: Locality,
    permits: Semaphore,
    idle: RefCell<Vec<IdleConnection>>,
}

struct IdleConnection {
    exchange: Exchange,
    used_at: Instant,
    acceptance: Option<Acceptance>,
}

/// Redis applies protected mode only when it accepts a connection. One that is kept would let
/// remote newcomers in after that mode was turned on, or the password removed.
struct Acceptance {
    at: Instant,
    access_changes: u64,
}

impl Handshaker {
    pub fn new(dialer: Rc<Dialer>, locality: Locality) -> Self {
        Self {
            dialer,
            locality,
            permits: Semaphore::new(CONNECTIONS_MAX),
            idle: RefCell::default(),
        }
    }

    pub fn sweep(&self, now: Instant) {
        self.idle
            .borrow_mut()
            .retain(|idle| now < idle.used_at + IDLE_LINK_TIMEOUT);
    }

    pub fn close_idle(&self) {
        self.idle.take();
    }

    pub async fn answer(
        &self,
        client: ClientId,
        request: &HandshakeRequest,
    ) -> Result<Bytes, Failure> {
        let _permit = self.permits.acquire().await;
        if let Some(answer) = self.dialer.handle().with(|it| it.begin_handshake(client)) {
            return Ok(answer);
        }
        let (opening, logs_in) = match &request.login {
            Login::Presented | Login::Proxy => (Vec::new(), false),
            Login::Client(credentials) => match credentials.auth_command() {
                Some(auth) => (vec![auth], true),
                // Whether a password is needed may have changed since the connection was reset.
                None => (self.dialer.reset_commands().into(), false),
            },
        };
        let commands = [&opening[..], &request.commands].concat();
        let mut replies = loop {
            let outcome = match request.login {
                Login::Proxy => Box::pin(self.ask_as_proxy(&commands)).await,
                _ => self.ask(&commands).await,
            };
            if outcome != Err(Failure::Lost) {
                break outcome?;
            }
        };
        if logs_in && view::is_error(&replies[0]) {
            return Err(login_failure(replies.swap_remove(0)));
        }
        replies.pop().ok_or(Failure::Lost)
    }

    async fn ask_as_proxy(&self, question: &[Bytes]) -> Result<Vec<Bytes>, Failure> {
        let mut exchange = self.dialer.connect().await?;
        exchange.call(question).await.map_err(|_| Failure::Lost)
    }

    /// An idle connection is already being reset, so a question mostly takes one round trip.
    async fn ask(&self, question: &[Bytes]) -> Result<Vec<Bytes>, Failure> {
        let lost = |_| Failure::Lost;
        let idle = self.take_idle();
        let is_new = idle.is_none();
        let (mut exchange, acceptance) = match idle {
            Some(idle) => (idle.exchange, idle.acceptance),
            None => Box::pin(self.connect()).await?,
        };
        if is_new {
            exchange
                .send(&self.dialer.reset_commands())
                .await
                .map_err(lost)?;
        }
        exchange.reply().await.map_err(lost)?;
        let reset = exchange.reply().await.map_err(lost)?;
        // Redis 6.2 says NOAUTH to a connection that has no login to drop.
        if view::is_error(&reset) && !reset.starts_with(b"-NOAUTH") {
            return Err(if is_new {
                Failure::Rejected(reset)
            } else {
                Failure::Lost
            });
        }
        let replies = exchange.relay(question).await.map_err(lost)?;
        if exchange.send(&self.dialer.reset_commands()).await.is_ok() {
            self.idle.borrow_mut().push(IdleConnection {
                exchange,
                used_at: Instant::now(),
                acceptance,
            });
        }
        Ok(replies)
    }

    fn take_idle(&self) -> Option<IdleConnection> {
        let stands = |acceptance: &Acceptance| {
            acceptance.access_changes == self.dialer.handle().shared.access_changes()
                && acceptance.at.elapsed() < ACCEPTANCE_LIFETIME
        };
        let mut idle = self.idle.borrow_mut();
        idle.retain(|idle| idle.acceptance.as_ref().is_none_or(stands));
        idle.pop()
    }

    async fn connect(&self) -> Result<(Exchange, Option<Acceptance>), Failure> {
        let acceptance = Acceptance {
            at: Instant::now(),
            access_changes: self.dialer.handle().shared.access_changes(),
        };
        let exchange = self.dialer.connect_for_handshakes(self.locality).await?;
        // To a node on another host, the proxy is no more local than its clients.
        let node = Locality::of(exchange.stream().peer_addr());
        let can_lapse = (self.locality, node) == (Locality::Remote, Locality::Local);
        Ok((exchange, can_lapse.then_some(acceptance)))
    }
}
