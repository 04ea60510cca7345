//! The connections on which the proxy asks in its own name, without their sockets.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use slotmap::{DefaultKey, SlotMap};

use crate::config::Address;
use crate::resp::{InfoFields, codec};

pub(crate) const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

/// The part that has opened an exchange, and gets its replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ExchangeOwner {
    Confirmer,
    RollCall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ExchangeId {
    pub owner: ExchangeOwner,
    key: DefaultKey,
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

pub(crate) enum Received {
    Reply(Bytes),
    Nothing,
    End,
}

pub(crate) struct Exchanges {
    owner: ExchangeOwner,
    table: SlotMap<DefaultKey, Mailbox>,
    dials: VecDeque<Dial>,
    woken: VecDeque<ExchangeId>,
}

impl Exchanges {
    pub fn new(owner: ExchangeOwner) -> Self {
        Self {
            owner,
            table: SlotMap::new(),
            dials: VecDeque::new(),
            woken: VecDeque::new(),
        }
    }

    /// Give its first reply to `run_id_in`.
    pub fn open(&mut self, address: &Address) -> ExchangeId {
        let key = self.table.insert(Mailbox {
            commands: vec![codec::command(&["INFO", "server"])],
            ..Mailbox::default()
        });
        let (owner, address) = (self.owner, address.clone());
        let exchange = ExchangeId { owner, key };
        self.dials.push_back(Dial { exchange, address });
        exchange
    }

    pub fn send(&mut self, id: ExchangeId, commands: impl IntoIterator<Item = Bytes>) {
        self.table[id.key].commands.extend(commands);
        self.woken.push_back(id);
    }

    pub fn close(&mut self, id: ExchangeId) {
        self.table.remove(id.key);
        self.woken.push_back(id);
    }

    pub fn next_arrival(&mut self, id: ExchangeId) -> Received {
        let exchange = &mut self.table[id.key];
        match exchange.replies.pop_front() {
            Some(reply) => Received::Reply(reply),
            None if exchange.is_lost => Received::End,
            None => Received::Nothing,
        }
    }

    pub fn note_reply(&mut self, id: ExchangeId, reply: Bytes) {
        if let Some(exchange) = self.table.get_mut(id.key) {
            exchange.replies.push_back(reply);
        }
    }

    pub fn note_loss(&mut self, id: ExchangeId) {
        if let Some(exchange) = self.table.get_mut(id.key) {
            exchange.is_lost = true;
        }
    }

    pub fn is_open(&self, id: ExchangeId) -> bool {
        self.table.contains_key(id.key)
    }

    pub fn take_commands(&mut self, id: ExchangeId) -> Vec<Bytes> {
        let exchange = self.table.get_mut(id.key);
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
pub(crate) fn run_id_in(greeting: &[u8]) -> Option<&str> {
    InfoFields::of_reply(greeting).text("run_id")
}
