//! One round: asks a node whether replicas hold every write that it had answered when the round
//! began. After the node is replaced it asks the successor, which in a switchover has them all.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::confirmation::{Confirmation, QUESTIONS};
use super::exchanges::{Arrival, ExchangeId, Exchanges, run_id_in};
use super::history::{Continuity, History};
use super::outcome::{Event, Events};
use super::replication::{is_read_only, took_no_writes};
use crate::proxy::backend::{Backend, BackendId, Nodes};
use crate::proxy::session::{Role, Status, Time};
use crate::resp::{InfoFields, codec};

const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

/// What a node has said of its replication, from before any client's request on.
#[derive(Default)]
pub(super) struct Record {
    history: History,
    /// For a reader, its latest report as a replica.
    as_replica: Bytes,
}

impl Record {
    pub fn new(first_report: &[u8]) -> Self {
        Self {
            history: History::of(first_report),
            as_replica: Bytes::copy_from_slice(first_report),
        }
    }

    pub fn follow(&mut self, report: &[u8]) -> Continuity {
        self.history.follow(&InfoFields::of_reply(report))
    }
}

pub(super) struct Context<'a> {
    pub now: Time,
    pub nodes: &'a Nodes,
    pub records: &'a mut BTreeMap<BackendId, Record>,
    pub exchanges: &'a mut Exchanges,
    pub events: &'a mut Events,
}

/// A connection that outlasts its round, and the node that it is for.
#[derive(Default)]
pub(super) struct Contact(Option<(ExchangeId, BackendId)>);

impl Contact {
    pub fn close(&mut self, exchanges: &mut Exchanges) {
        if let Some((exchange, _)) = self.0.take() {
            exchanges.close(exchange);
        }
    }
}

#[derive(Clone, Copy)]
enum Stage {
    /// The next attempt is due then.
    Paused(Time),
    /// A new connection has yet to show which process it leads to.
    Greeting(ExchangeId),
    /// With how many replies have come.
    AskingMaster(ExchangeId, usize),
    AskingReader(ExchangeId),
}

pub(super) enum Standing {
    /// Advance it again then, or when something arrives.
    WaitsUntil(Time),
    Confirmed,
    Unconfirmed,
}

pub(super) struct Round {
    asked: BackendId,
    deadline: Time,
    confirmation: Confirmation,
    stage: Stage,
    /// The route has changed since the attempt began.
    is_outdated: bool,
}

impl Round {
    pub fn new(backend: BackendId, deadline: Time) -> Self {
        Self {
            asked: backend,
            deadline,
            confirmation: Confirmation::default(),
            stage: Stage::Paused(Time::ZERO),
            is_outdated: false,
        }
    }

    pub fn handle_route(&mut self) {
        self.is_outdated = true;
    }

    pub fn advance(&mut self, contact: &mut Contact, cx: &mut Context) -> Standing {
        loop {
            let standing = match self.stage {
                Stage::Paused(until) => self.attempt(until, contact, cx),
                Stage::Greeting(id) | Stage::AskingMaster(id, _) | Stage::AskingReader(id) => {
                    match cx.exchanges.next_arrival(id) {
                        Arrival::Reply(reply) => self.read(reply, contact, cx),
                        Arrival::Nothing if self.is_worth_waiting(cx) => {
                            Some(Standing::WaitsUntil(self.deadline))
                        }
                        Arrival::Nothing => self.break_off(Duration::ZERO, contact, cx),
                        Arrival::End => self.break_off(RECONNECT_PAUSE, contact, cx),
                    }
                }
            };
            if let Some(standing) = standing {
                return standing;
            }
        }
    }

    /// A change of route ends a WAIT. The first report is awaited all the same, since only the node
    /// that took the writes can say where they are in its history.
    fn is_worth_waiting(&self, cx: &Context) -> bool {
        let is_in_wait = matches!(self.stage, Stage::AskingMaster(_, 1..));
        self.node(cx.nodes).is_some() && cx.now < self.deadline && !(is_in_wait && self.is_outdated)
    }

    /// A late reply would answer the next question, so the connection goes too.
    fn break_off(
        &mut self,
        pause: Duration,
        contact: &mut Contact,
        cx: &mut Context,
    ) -> Option<Standing> {
        contact.close(cx.exchanges);
        self.stage = Stage::Paused(cx.now + pause);
        None
    }

    /// `None` once the node is gone.
    fn node<'a>(&self, nodes: &'a Nodes) -> Option<&'a Backend> {
        (nodes.get(self.asked)).filter(|node| node.status() != Status::Gone)
    }

    fn attempt(&mut self, due: Time, contact: &mut Contact, cx: &mut Context) -> Option<Standing> {
        if let Some(node) = cx.nodes.get(self.asked)
            && let Some(successor) = node.successor()
        {
            if node.role() == Role::Reader && !self.was_read_only(cx) {
                // What a writable replica took before its promotion is in no replication stream.
                return Some(Standing::Unconfirmed);
            } else if node.role() == Role::Reader || self.confirmation.move_to_successor() {
                (self.asked, self.stage) = (successor, Stage::Paused(Time::ZERO));
                return None;
            }
        }
        let Some(node) = self.node(cx.nodes).filter(|_| cx.now < self.deadline) else {
            return Some(Standing::Unconfirmed);
        };
        if !std::mem::take(&mut self.is_outdated) && cx.now < due {
            return Some(Standing::WaitsUntil(due.min(self.deadline)));
        }
        self.stage = match contact.0 {
            Some((id, backend))
                if backend == self.asked
                    && matches!(cx.exchanges.next_arrival(id), Arrival::Nothing) =>
            {
                self.ask(id, node.role(), cx)
            }
            _ => {
                contact.close(cx.exchanges);
                let id = cx.exchanges.open(&node.node().address);
                contact.0 = Some((id, self.asked));
                Stage::Greeting(id)
            }
        };
        None
    }

    fn was_read_only(&self, cx: &Context) -> bool {
        let record = cx.records.get(&self.asked);
        record.is_some_and(|it| is_read_only(&InfoFields::of_reply(&it.as_replica)))
    }

    fn ask(&self, id: ExchangeId, role: Role, cx: &mut Context) -> Stage {
        if role == Role::Reader {
            (cx.exchanges).send(id, [codec::command(&["INFO", "replication"])]);
            return Stage::AskingReader(id);
        }
        let time_left = self.deadline - cx.now;
        let needed = cx.nodes.get(self.asked).map_or(1, Backend::acks_needed);
        (cx.exchanges).send(id, self.confirmation.questions(needed, time_left));
        Stage::AskingMaster(id, 0)
    }

    fn read(&mut self, reply: Bytes, contact: &mut Contact, cx: &mut Context) -> Option<Standing> {
        let node = cx.nodes.get(self.asked);
        let outcome = match self.stage {
            Stage::Paused(_) => unreachable!("nothing was asked"),
            Stage::Greeting(_) => {
                if node.is_none_or(|it| run_id_in(&reply) != Some(&it.node().run_id)) {
                    return self.break_off(RECONNECT_PAUSE, contact, cx);
                }
                self.stage = Stage::Paused(Time::ZERO);
                return None;
            }
            Stage::AskingMaster(id, before) if before + 1 < QUESTIONS => {
                self.read_early_reply(reply, before == 0, cx);
                self.stage = Stage::AskingMaster(id, before + 1);
                return None;
            }
            Stage::AskingMaster(..) => {
                let acknowledgers = node.map_or(&[][..], Backend::acknowledgers);
                let needed = node.map_or(1, Backend::acks_needed);
                self.confirmation.decide(&reply, needed, acknowledgers)
            }
            Stage::AskingReader(_) => self.read_readers_report(reply, cx),
        };
        self.stage = Stage::Paused(cx.now + self.confirmation.next_pause());
        outcome.map(|is_confirmed| match is_confirmed {
            true => Standing::Confirmed,
            false => Standing::Unconfirmed,
        })
    }

    fn read_early_reply(&mut self, reply: Bytes, is_first: bool, cx: &mut Context) {
        if is_first {
            let history = &mut cx.records.entry(self.asked).or_default().history;
            if self.confirmation.note_first_report(&reply, history) == Continuity::Lost {
                cx.events.push_back(Event::HistoryLost(self.asked));
            }
        } else if reply.starts_with(b"-NOPERM") {
            cx.events.push_back(Event::RoundRefused(reply));
        }
    }

    /// A script may or may not have written. A node that was a read-only replica throughout proves
    /// that it did not. One that was promoted confirms it as the master, once the route agrees.
    fn read_readers_report(&self, report: Bytes, cx: &mut Context) -> Option<bool> {
        let info = InfoFields::of_reply(&report);
        info.text("role").filter(|role| *role == "slave")?;
        let record = cx.records.entry(self.asked).or_default();
        let earlier = std::mem::replace(&mut record.as_replica, report.clone());
        Some(took_no_writes(&InfoFields::of_reply(&earlier), &info))
    }
}
