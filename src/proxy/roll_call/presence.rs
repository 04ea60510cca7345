//! A worker's entries on the rolls of each node, with one connection for each node.

use std::collections::BTreeMap;

use super::rolls::{Roll, Rolls};
use crate::config::Address;
use crate::proxy::exchanges::{ExchangeId, Exchanges, Received};
use crate::resp::{codec, view};

/// A replica leaves the route during a failover, and may come back as the master.
const SWEEPS_UNNAMED_MAX: u8 = 10;
/// Asking again after a refusal can add to `ACL LOG`.
const SWEEPS_AFTER_REFUSAL: u8 = 60;

#[derive(Default)]
struct Attendance {
    exchange: Option<ExchangeId>,
    rolls: Rolls,
    has_answered: bool,
    /// For how many more sweeps no connection is opened.
    rest: u8,
    /// For how many sweeps the route has not named the node.
    unnamed_for: u8,
}

#[derive(Default)]
pub(super) struct News {
    /// A node has refused an entry for want of a right.
    pub is_refused: bool,
    pub has_notice: bool,
}

#[derive(Default)]
pub(super) struct Presence(BTreeMap<Address, Attendance>);

impl Presence {
    /// The route names this node.
    pub fn note_node(&mut self, address: &Address) {
        self.0.entry(address.clone()).or_default().unnamed_for = 0;
    }

    /// Takes in what the nodes have sent.
    pub fn read(&mut self, master: Option<&Address>, exchanges: &mut Exchanges) -> News {
        let mut news = News::default();
        for (address, attendance) in &mut self.0 {
            let its = attendance.read(exchanges);
            news.is_refused |= its.is_refused;
            news.has_notice |= its.has_notice && Some(address) == master;
        }
        news
    }

    /// Brings each node's entries in line with what is `wanted` there.
    pub fn enter<'a>(&mut self, wanted: impl Fn(&Address) -> &'a Rolls, exchanges: &mut Exchanges) {
        for (address, attendance) in &mut self.0 {
            attendance.enter(address, wanted(address), exchanges);
        }
    }

    /// Call it about once a second, while a master is served.
    pub fn sweep(&mut self, exchanges: &mut Exchanges) {
        self.0.retain(|_, attendance| {
            attendance.rest = attendance.rest.saturating_sub(1);
            attendance.unnamed_for += 1;
            if attendance.unnamed_for > SWEEPS_UNNAMED_MAX {
                attendance.close(exchanges);
            }
            attendance.unnamed_for <= SWEEPS_UNNAMED_MAX
        });
    }

    pub fn close(&mut self, exchanges: &mut Exchanges) {
        (std::mem::take(&mut self.0).values_mut()).for_each(|it| it.close(exchanges));
    }
}

impl Attendance {
    /// An error closes the connection, since an entry that cannot be struck off would delay everyone.
    fn read(&mut self, exchanges: &mut Exchanges) -> News {
        let mut news = News::default();
        while let Some(id) = self.exchange {
            let (rest, is_refused) = match exchanges.next_arrival(id) {
                Received::Nothing => break,
                Received::Reply(reply) if !view::is_error(&reply) => {
                    self.has_answered = true;
                    news.has_notice |= is_notice(&reply);
                    continue;
                }
                Received::Reply(error) if view::is_temporary_error(&error) => (1, false),
                Received::Reply(error) => (SWEEPS_AFTER_REFUSAL, error.starts_with(b"-NOPERM")),
                // A replica closes its subscribers when it is pointed at a new master.
                Received::End => (u8::from(!self.has_answered), false),
            };
            self.close(exchanges);
            self.rest = rest;
            news.is_refused = is_refused;
        }
        news
    }

    /// New entries come before old ones go, so that the worker is never missing from all rolls.
    fn enter(&mut self, address: &Address, wanted: &Rolls, exchanges: &mut Exchanges) {
        if wanted.is_empty() {
            return self.close(exchanges);
        } else if self.rest > 0 || self.rolls == *wanted {
            return;
        }
        let id = *self.exchange.get_or_insert_with(|| exchanges.open(address));
        let command = |verb| move |roll: &Roll| codec::command(&[verb, roll.channel()]);
        exchanges.send(id, wanted.difference(&self.rolls).map(command("SUBSCRIBE")));
        exchanges.send(
            id,
            self.rolls.difference(wanted).map(command("UNSUBSCRIBE")),
        );
        self.rolls.clone_from(wanted);
    }

    fn close(&mut self, exchanges: &mut Exchanges) {
        if let Some(id) = self.exchange.take() {
            exchanges.close(id);
        }
        (self.rolls, self.has_answered) = (Rolls::new(), false);
    }
}

fn is_notice(reply: &[u8]) -> bool {
    let mut words = view::elements(reply).map(view::text);
    reply[0] == b'*'
        && words.next() == Some(Some(b"message"))
        && words.next() == Some(Some(Roll::Watchers.channel().as_bytes()))
}
