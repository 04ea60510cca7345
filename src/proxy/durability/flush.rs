//! Brings the replicas level with a master whose connections have broken, so that what they have
//! not heard by then is not on the master either.
//!
//! The broken connections are closed on the master first, since it could still read a batch there.

use bytes::Bytes;

use super::context::Context;
use super::replication::is_master;
use crate::proxy::exchanges::{ExchangeId, Exchanges, Received, run_id_in};
use crate::proxy::receipts::Mark;
use crate::resp::{InfoFields, codec, view};
use crate::route::Node;

/// While this stays the same, the node has stayed a master and has refused no mark.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint {
    replication_id: String,
    publishes_refused: String,
}

pub(super) enum FlushOutcome {
    Waits,
    /// The node cannot be asked just now.
    Interrupted,
    Refused,
    /// With a mark that follows all that ran on the connections, if there were any.
    Done(Fingerprint, Option<Mark>),
}

pub(super) struct Flush {
    exchange: ExchangeId,
    /// The ids by which the master knows the broken connections.
    connections: Vec<u64>,
    mark: Option<Mark>,
    /// `None` until the greeting has shown that those ids mean what they did.
    replies: Option<Vec<Bytes>>,
}

impl Flush {
    pub fn start(master: &Node, connections: Vec<u64>, exchanges: &mut Exchanges) -> Self {
        Self {
            exchange: exchanges.open(&master.address),
            connections,
            mark: None,
            replies: None,
        }
    }

    pub fn close(self, exchanges: &mut Exchanges) {
        exchanges.close(self.exchange);
    }

    /// Close the flush after any outcome but `Waits`.
    pub fn advance(&mut self, master: &Node, cx: &mut Context) -> FlushOutcome {
        loop {
            let reply = match cx.exchanges.next_arrival(self.exchange) {
                Received::Reply(reply) => reply,
                Received::Nothing => return FlushOutcome::Waits,
                Received::End => return FlushOutcome::Interrupted,
            };
            if view::is_error(&reply) && !view::is_temporary_error(&reply) {
                return FlushOutcome::Refused;
            }
            let count = self.connections.len() + 2 + usize::from(self.mark.is_some());
            match &mut self.replies {
                _ if view::is_error(&reply) => return FlushOutcome::Interrupted,
                None if run_id_in(&reply) == Some(&master.run_id) => self.ask(cx),
                None => return FlushOutcome::Interrupted,
                Some(replies) => {
                    replies.push(reply);
                    if replies.len() == count {
                        let reports = &replies[self.connections.len()..];
                        let done = |it| FlushOutcome::Done(it, self.mark);
                        return fingerprint(reports).map_or(FlushOutcome::Interrupted, done);
                    }
                }
            }
        }
    }

    fn ask(&mut self, cx: &mut Context) {
        self.replies = Some(Vec::new());
        self.mark = (!self.connections.is_empty()).then(|| cx.channel.new_mark(None));
        let kill = |id: &u64| codec::command(&["CLIENT", "KILL", "ID", &id.to_string()]);
        let reports = ["replication", "commandstats"].map(|it| codec::command(&["INFO", it]));
        let publish = self.mark.map(|mark| cx.publish_command(mark));
        let commands = self.connections.iter().map(kill).chain(reports);
        cx.exchanges.send(self.exchange, commands.chain(publish));
    }
}

/// `None` unless the node is a master.
fn fingerprint(reports: &[Bytes]) -> Option<Fingerprint> {
    let replication = Some(InfoFields::of_reply(&reports[0])).filter(is_master)?;
    let publishes = InfoFields::of_reply(&reports[1]).text("cmdstat_publish");
    let mut counts = publishes.unwrap_or_default().split(',');
    let refused = counts.find_map(|count| count.strip_prefix("rejected_calls="));
    Some(Fingerprint {
        replication_id: replication.text("master_replid")?.to_owned(),
        publishes_refused: refused.unwrap_or("0").to_owned(),
    })
}
