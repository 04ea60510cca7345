//! The connections on which the proxy asks in its own name, without their sockets.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use slotmap::SlotMap;

use crate::config::Address;
use crate::resp::{InfoFields, codec};

pub(super) const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

slotmap::new_key_type! {
    pub(crate) struct ExchangeId;
}

/// Connect to `address` and log in as the proxy. Then send the exchange's commands whenever it is
/// woken, and pass on each reply.
pub(crate) struct Dial {
    pub exchange: ExchangeId,
    pub address: Address,
}

#[derive(Default)]
struct Mailbox {
    commands: Vec<Bytes>,
    replies: VecDeque<Bytes>,
    is_lost: bool,
}

pub(super) enum Received {
    Reply(Bytes),
    Nothing,
    End,
}

#[derive(Default)]
pub(super) struct Exchanges {
    table: SlotMap<ExchangeId, Mailbox>,
    dials: VecDeque<Dial>,
    woken: VecDeque<ExchangeId>,
}

impl Exchanges {
    /// Give its first reply to `run_id_in`.
    pub fn open(&mut self, address: &Address) -> ExchangeId {
        let exchange = self.table.insert(Mailbox {
            commands: vec![codec::command(&["INFO", "server"])],
            ..Mailbox::default()
        });
        let address = address.clone();
        self.dials.push_back(Dial { exchange, address });
        exchange
    }

    pub fn send(&mut self, id: ExchangeId, commands: impl IntoIterator<Item = Bytes>) {
        self.table[id].commands.extend(commands);
        self.woken.push_back(id);
    }

    pub fn close(&mut self, id: ExchangeId) {
        self.table.remove(id);
        self.woken.push_back(id);
    }

    pub fn next_arrival(&mut self, id: ExchangeId) -> Received {
        let exchange = &mut self.table[id];
        match exchange.replies.pop_front() {
            Some(reply) => Received::Reply(reply),
            None if exchange.is_lost => Received::End,
            None => Received::Nothing,
        }
    }

    pub fn note_reply(&mut self, id: ExchangeId, reply: Bytes) {
        if let Some(exchange) = self.table.get_mut(id) {
            exchange.replies.push_back(reply);
        }
    }

    pub fn note_loss(&mut self, id: ExchangeId) {
        if let Some(exchange) = self.table.get_mut(id) {
            exchange.is_lost = true;
        }
    }

    pub fn is_open(&self, id: ExchangeId) -> bool {
        self.table.contains_key(id)
    }

    pub fn take_commands(&mut self, id: ExchangeId) -> Vec<Bytes> {
        let exchange = self.table.get_mut(id);
        exchange.map_or_else(Vec::new, |it| std::mem::take(&mut it.commands))
    }

    pub fn has_dial(&self) -> bool {
        !self.dials.is_empty()
    }

    #[inline]
    pub fn poll_dial(&mut self) -> Option<Dial> {
        self.dials.pop_front()
    }

    #[inline]
    pub fn poll_wake(&mut self) -> Option<ExchangeId> {
        self.woken.pop_front()
    }
}

/// The process that has given this first reply.
pub(super) fn run_id_in(greeting: &[u8]) -> Option<&str> {
    InfoFields::of_reply(greeting).text("run_id")
}
