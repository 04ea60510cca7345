//! Asks a new master, again and again, on which of its rolls somebody is left.

use bytes::Bytes;

use super::rolls::{Roll, Rolls};
use crate::config::Address;
use crate::proxy::exchanges::{ExchangeId, Exchanges, Received};
use crate::resp::{codec, view};

pub(super) struct Tally {
    master: Address,
    exchange: Option<ExchangeId>,
    is_asking: bool,
    /// By the latest answer. Until the first, anybody may be left.
    left: Rolls,
}

impl Tally {
    pub fn new(master: Address) -> Self {
        Self {
            master,
            exchange: None,
            is_asking: false,
            left: [Roll::Clients, Roll::Subscribers, Roll::Keyspace].into(),
        }
    }

    pub fn left(&self) -> &Rolls {
        &self.left
    }

    /// Takes in what has arrived. Returns whether the master has refused for want of a right.
    pub fn read(&mut self, exchanges: &mut Exchanges) -> bool {
        let mut is_refused = false;
        while let Some(id) = self.exchange {
            match exchanges.next_arrival(id) {
                Received::Nothing => break,
                Received::End => self.close(exchanges),
                Received::Reply(reply) if reply[0] == b'*' => {
                    (self.left, self.is_asking) = (attended_in(&reply), false);
                }
                Received::Reply(error) if view::is_temporary_error(&error) => self.close(exchanges),
                // A master that will not count keeps nobody waiting.
                Received::Reply(error) if view::is_error(&error) => {
                    is_refused = error.starts_with(b"-NOPERM");
                    self.left.clear();
                }
                Received::Reply(_greeting) => {}
            }
        }
        is_refused
    }

    pub fn ask(&mut self, exchanges: &mut Exchanges) {
        if !std::mem::replace(&mut self.is_asking, true) {
            let id = *(self.exchange).get_or_insert_with(|| exchanges.open(&self.master));
            let words = [&["PUBSUB", "NUMSUB"][..], &Roll::ALL.map(Roll::channel)].concat();
            exchanges.send(id, [codec::command(&words)]);
        }
    }

    pub fn close(&mut self, exchanges: &mut Exchanges) {
        self.is_asking = false;
        if let Some(id) = self.exchange.take() {
            exchanges.close(id);
        }
    }
}

fn attended_in(reply: &Bytes) -> Rolls {
    let counts = view::elements(reply).skip(1).step_by(2);
    let rolls = Roll::ALL.into_iter().zip(counts);
    (rolls.filter_map(|(roll, count)| (count != b":0\r\n").then_some(roll))).collect()
}
