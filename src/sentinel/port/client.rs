//! One client's state.

use std::sync::Arc;

use super::authorization;
use super::clients::Slot;
use super::pubsub::{EventFilter, NameKind};
use super::reply::{Error, Protocol, Reply, Response};
use super::shared::Port;
use crate::metrics::port::PortLimit;

pub(super) struct PortClient {
    pub port: Arc<Port>,
    pub slot: Slot,
    pub subscriptions: EventFilter,
    /// No further request is read.
    pub closing: bool,
}

impl PortClient {
    /// `None` if the port is full.
    pub fn open(port: Arc<Port>) -> Option<Self> {
        let user = port.config().sentinel.users.anonymous().cloned();
        Some(Self {
            slot: port.clients.admit(user)?,
            subscriptions: EventFilter::default(),
            closing: false,
            port,
        })
    }

    pub fn permit(&self, command: &str, arguments: &[&str]) -> Result<(), Error> {
        let (config, user) = (self.port.config(), self.slot.profile.user.as_deref());
        authorization::check(&config.sentinel.users, user, command, arguments)?;
        let suits_subscribers =
            command.ends_with("subscribe") || matches!(command, "ping" | "quit");
        if self.only_listens() && !suits_subscribers {
            return Err(Error::new(format!(
                "Can't execute '{command}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT \
                 / RESET are allowed in this context"
            )));
        }
        Ok(())
    }

    /// In RESP2 a subscriber could not tell a reply from a message.
    fn only_listens(&self) -> bool {
        self.slot.profile.protocol == Protocol::Resp2 && self.slot.profile.is_subscriber()
    }

    pub fn ping(&self, arguments: Vec<&[u8]>) -> Response {
        let echo = Reply::Bulk(arguments.concat());
        match arguments.len() {
            2.. => Err(Error::arity("ping")),
            _ if self.only_listens() => Ok(Reply::Array(vec![Reply::bulk("pong"), echo])),
            0 => Ok(Reply::Status("PONG".to_owned())),
            1 => Ok(echo),
        }
    }

    pub fn quit(&mut self) -> Reply {
        self.closing = true;
        Reply::ok()
    }

    pub fn subscribe(&mut self, kind: NameKind, names: &[&str]) -> Response {
        let added = self.subscriptions.add(kind, names, &self.port.board);
        added.inspect_err(|_| self.port.metrics.count_refusal(PortLimit::Subscriptions))
    }
}
