//! One round: finds out whether replicas hold every write that a node had answered when the round
//! began. After the node is replaced it asks the successor, which in a switchover has them all.
//!
//! Each attempt reads the node's history and publishes a mark. Once that has not been heard in good
//! time, attempts also `WAIT`, and read what the replicas have acknowledged to the master.

use std::time::Duration;

use bytes::Bytes;

use super::context::Context;
use super::history::Continuity;
use super::outcome::{Ruling, TICK};
use super::proof::RoundProof;
use super::replication::{is_read_only, took_no_writes};
use crate::findings::rights;
use crate::proxy::backend::{Backend, BackendId, Nodes};
use crate::proxy::command::Noop;
use crate::proxy::exchanges::{ExchangeId, Exchanges, RECONNECT_PAUSE, Received, run_id_in};
use crate::proxy::receipts::Mark;
use crate::proxy::session::{NodeStatus, Tier, Time};
use crate::resp::{InfoFields, codec, view};

/// A connection that outlasts its round.
#[derive(Default)]
pub(super) struct Contact {
    /// The connection, and the node that it leads to.
    exchange: Option<(ExchangeId, BackendId)>,
    newest_mark: Option<Mark>,
    /// When a node last ended an attempt by saying how things stand.
    answered_at: Time,
}

impl Contact {
    #[inline]
    pub fn has_sent(&self, mark: Mark) -> bool {
        self.newest_mark.is_some_and(|it| it.source == mark.source)
    }

    pub fn answered_at(&self) -> Time {
        self.answered_at
    }

    pub fn close(&mut self, exchanges: &mut Exchanges) {
        self.newest_mark = None;
        if let Some((exchange, _)) = self.exchange.take() {
            exchanges.close(exchange);
        }
    }
}

/// The replies of an attempt, in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    /// A new connection has yet to show which process it leads to.
    Greeting,
    FirstReport,
    Mark,
    Wait,
    LastReport,
    ReadersReport,
}

#[derive(Clone, Copy)]
enum RoundStage {
    /// The next attempt is due then.
    Paused(Time),
    /// An attempt is under way, with the reply that is next and the one that ends it.
    Asking(ExchangeId, Awaited, Awaited),
}

pub(super) enum RoundOutcome {
    /// Advance it again when something arrives, and at the latest at this time.
    Waits(Option<Time>),
    Confirmed,
    Unconfirmed,
}

pub(super) struct Round {
    asked: BackendId,
    proof: RoundProof,
    stage: RoundStage,
    /// A mark that is behind the round's writes in the history of the node that is asked.
    mark: Option<Mark>,
    /// The latest attempt's mark. It counts once the report ahead of it has shown that the node still
    /// has the round's writes.
    sent_mark: Option<Mark>,
    /// The route has changed since the attempt began.
    is_outdated: bool,
}

impl Round {
    pub fn new(backend: BackendId) -> Self {
        Self {
            asked: backend,
            proof: RoundProof::default(),
            stage: RoundStage::Paused(Time::ZERO),
            mark: None,
            sent_mark: None,
            is_outdated: false,
        }
    }

    pub fn handle_route(&mut self) {
        self.is_outdated = true;
    }

    /// Whether replies are due, which would answer the next round's questions.
    pub fn is_asking(&self) -> bool {
        matches!(self.stage, RoundStage::Asking(..))
    }

    pub fn advance(&mut self, contact: &mut Contact, cx: &mut Context) -> RoundOutcome {
        loop {
            let standing = match self.stage {
                RoundStage::Paused(until) => self.attempt(until, contact, cx),
                RoundStage::Asking(id, next, last) => match cx.exchanges.next_arrival(id) {
                    Received::Reply(reply) => self.read(reply, (id, next, last), contact, cx),
                    Received::Nothing if self.is_worth_waiting(next, cx) => {
                        Some(RoundOutcome::Waits(None))
                    }
                    Received::Nothing => self.break_off(Duration::ZERO, contact, cx),
                    Received::End => self.break_off(RECONNECT_PAUSE, contact, cx),
                },
            };
            if let Some(standing) = standing {
                return standing;
            }
        }
    }

    /// A change of route ends a WAIT. The first report is awaited all the same, since only the node
    /// that took the writes can say where they are in its history.
    fn is_worth_waiting(&self, next: Awaited, cx: &Context) -> bool {
        let may_block = matches!(next, Awaited::Mark | Awaited::Wait);
        self.node(cx.nodes).is_some() && !(may_block && self.is_outdated)
    }

    /// A late reply would answer the next question, so the connection goes too.
    fn break_off(
        &mut self,
        pause: Duration,
        contact: &mut Contact,
        cx: &mut Context,
    ) -> Option<RoundOutcome> {
        contact.close(cx.exchanges);
        self.stage = RoundStage::Paused(cx.now + pause);
        None
    }

    /// `None` once the node is gone.
    fn node<'a>(&self, nodes: &'a Nodes) -> Option<&'a Backend> {
        (nodes.get(self.asked)).filter(|node| node.status() != NodeStatus::Gone)
    }

    fn attempt(
        &mut self,
        due: Time,
        contact: &mut Contact,
        cx: &mut Context,
    ) -> Option<RoundOutcome> {
        if let Some(node) = cx.nodes.get(self.asked)
            && let Some(successor) = node.successor()
        {
            if node.role() == Tier::Reader && !self.was_read_only(cx) {
                // What a writable replica took before its promotion is in no replication stream.
                return Some(RoundOutcome::Unconfirmed);
            } else if node.role() == Tier::Reader || self.proof.move_to_successor() {
                (self.asked, self.stage, self.mark) =
                    (successor, RoundStage::Paused(Time::ZERO), None);
                return None;
            }
        }
        let Some(node) = self.node(cx.nodes) else {
            return Some(RoundOutcome::Unconfirmed);
        };
        let is_heard = |mark| cx.listeners.count_holders(mark) >= node.acks_needed().max(1);
        if !node.is_replaced() && self.mark.is_some_and(is_heard) {
            return Some(RoundOutcome::Confirmed);
        } else if !std::mem::take(&mut self.is_outdated) && cx.now < due {
            return Some(RoundOutcome::Waits(Some(due)));
        }
        self.stage = match contact.exchange {
            Some((id, backend))
                if backend == self.asked
                    && matches!(cx.exchanges.next_arrival(id), Received::Nothing) =>
            {
                self.ask(id, node, contact, cx)
            }
            _ => {
                contact.close(cx.exchanges);
                let id = cx.exchanges.open(&node.node().address);
                contact.exchange = Some((id, self.asked));
                RoundStage::Asking(id, Awaited::Greeting, Awaited::Greeting)
            }
        };
        None
    }

    fn was_read_only(&self, cx: &Context) -> bool {
        let record = cx.records.get(&self.asked);
        record.is_some_and(|it| is_read_only(&InfoFields::of_reply(&it.as_replica)))
    }

    fn ask(
        &mut self,
        id: ExchangeId,
        node: &Backend,
        contact: &mut Contact,
        cx: &mut Context,
    ) -> RoundStage {
        let (info, needed) = (codec::command(&["INFO", "replication"]), node.acks_needed());
        cx.exchanges.send(id, [info.clone()]);
        self.sent_mark = None;
        if node.role() == Tier::Reader {
            return RoundStage::Asking(id, Awaited::ReadersReport, Awaited::ReadersReport);
        } else if needed == 0 || node.is_replaced() {
            return RoundStage::Asking(id, Awaited::FirstReport, Awaited::FirstReport);
        }
        // A user who may not listen may not publish there either, but WAIT needs something to wait for.
        let mut publish = Noop::Replicas.command();
        if cx.listeners.is_any_listening() {
            let mark = cx.channel.new_mark(contact.newest_mark);
            (contact.newest_mark, self.sent_mark) = (Some(mark), Some(mark));
            publish = cx.publish_command(mark);
        }
        cx.exchanges.send(id, [publish]);
        if self.mark.is_none() && cx.listeners.count_listening() >= needed {
            return RoundStage::Asking(id, Awaited::FirstReport, Awaited::Mark);
        }
        (cx.exchanges).send(id, [self.proof.wait_command(needed), info]);
        RoundStage::Asking(id, Awaited::FirstReport, Awaited::LastReport)
    }

    fn read(
        &mut self,
        reply: Bytes,
        (id, this, last): (ExchangeId, Awaited, Awaited),
        contact: &mut Contact,
        cx: &mut Context,
    ) -> Option<RoundOutcome> {
        let Some(node) = cx.nodes.get(self.asked) else {
            return self.break_off(Duration::ZERO, contact, cx);
        };
        let (outcome, next) = match this {
            Awaited::Greeting if run_id_in(&reply) == Some(&node.node().run_id) => {
                self.stage = RoundStage::Paused(Time::ZERO);
                return None;
            }
            Awaited::Greeting => return self.break_off(RECONNECT_PAUSE, contact, cx),
            Awaited::FirstReport => {
                let is_held = self.read_first_report(&reply, contact, cx);
                let is_alone = node.acks_needed() == 0;
                (
                    is_held.filter(|is_held| is_alone || !is_held),
                    Awaited::Mark,
                )
            }
            Awaited::Mark | Awaited::Wait => {
                let (rule, next) = match this {
                    Awaited::Mark => (rights::PUBLISH_MARKS, Awaited::Wait),
                    _ => (rights::WAIT, Awaited::LastReport),
                };
                if reply.starts_with(b"-NOPERM") {
                    cx.complaints.note_own_rule(rule);
                }
                (None, next)
            }
            Awaited::LastReport => {
                let (report, replicas) = (InfoFields::of_reply(&reply), node.acknowledgers());
                let is_confirmed = self.proof.decide(&report, node.acks_needed(), replicas);
                (is_confirmed.then_some(true), this)
            }
            Awaited::ReadersReport => (self.read_readers_report(&reply, cx), this),
        };
        if matches!(this, Awaited::LastReport | Awaited::ReadersReport) {
            contact.answered_at = cx.now;
        }
        self.stage = match this {
            _ if this != last => RoundStage::Asking(id, next, last),
            Awaited::Mark if !view::is_error(&reply) => RoundStage::Paused(cx.now + TICK),
            _ => RoundStage::Paused(cx.now + self.proof.next_pause()),
        };
        outcome.map(|is_confirmed| match is_confirmed {
            true => RoundOutcome::Confirmed,
            false => RoundOutcome::Unconfirmed,
        })
    }

    /// Returns whether the node has the writes, if it is a master.
    fn read_first_report(
        &mut self,
        reply: &[u8],
        contact: &Contact,
        cx: &mut Context,
    ) -> Option<bool> {
        let report = InfoFields::of_reply(reply);
        let history = &mut cx.records.entry(self.asked).or_default().history;
        if self.proof.note_first_report(&report, history) == Continuity::Lost {
            cx.events.push_back(Ruling::HistoryLost(self.asked));
            return Some(false);
        }
        let is_held = self.proof.is_held_by(&report);
        if is_held == Some(true) && self.mark.is_none_or(|mark| !contact.has_sent(mark)) {
            self.mark = self.sent_mark;
        }
        is_held
    }

    /// A script may or may not have written. A node that was a read-only replica throughout proves
    /// that it did not. One that was promoted confirms it as the master, once the route agrees.
    fn read_readers_report(&self, report: &Bytes, cx: &mut Context) -> Option<bool> {
        let info = InfoFields::of_reply(report);
        info.text("role").filter(|role| *role == "slave")?;
        let record = cx.records.entry(self.asked).or_default();
        let earlier = std::mem::replace(&mut record.as_replica, report.clone());
        Some(took_no_writes(&InfoFields::of_reply(&earlier), &info))
    }
}
