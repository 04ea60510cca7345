//! The replies of one node that wait for replicas. Those whose closing mark does not confirm them
//! share a round. One runs at a time, so its cost is spread over all that have gathered meanwhile.

use std::time::Duration;

use super::context::Context;
use super::exchanges::Exchanges;
use super::outcome::{Event, Events, TICK, Waiter};
use super::round::{Contact, Round, Standing};
use crate::proxy::backend::BackendId;
use crate::proxy::receipts::{Mark, Receipt};
use crate::proxy::session::{Confirmation, Time};

/// How long a write may wait.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub at_most: Duration,
    /// A shorter time, for while its own master is served and says that too few replicas have it.
    pub with_master: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    AwaitsMark,
    /// It waits for the next round, since the running one may have begun before its writes ran.
    Gathered,
    InRound,
    /// Its round has failed, and only the next master's verdict on its receipt is left.
    AwaitsVerdict,
}

pub(super) struct Entry {
    pub waiter: Waiter,
    /// `None` also once it is known to prove nothing.
    pub receipt: Option<Receipt>,
    stage: Stage,
    /// The first time that was told after it joined.
    since: Option<Time>,
    /// It comes from an earlier master, and this one may have no replicas yet.
    is_inherited: bool,
}

#[derive(Default)]
pub(super) struct Barrier {
    entries: Vec<Entry>,
    round: Option<Round>,
    contact: Contact,
}

impl Barrier {
    pub fn is_idle(&self) -> bool {
        self.entries.is_empty() && self.round.is_none()
    }

    /// Unless it `awaits_mark`, the barrier must be advanced for its sake.
    #[inline]
    pub fn join(&mut self, waiter: Waiter, receipt: Option<Receipt>, awaits_mark: bool) {
        self.entries.push(Entry {
            waiter,
            receipt,
            stage: match awaits_mark {
                true => Stage::AwaitsMark,
                false => Stage::Gathered,
            },
            since: None,
            is_inherited: false,
        });
    }

    /// Takes in a waiter of the previous master, whose writes this node has.
    pub fn inherit(&mut self, entry: Entry) {
        self.entries.push(Entry {
            stage: Stage::Gathered,
            is_inherited: true,
            ..entry
        });
    }

    /// Confirms those on the connection of `heard` whose closing mark `is_held` by enough replicas.
    #[inline]
    pub fn note_heard(&mut self, heard: Mark, is_held: impl Fn(Mark) -> bool, events: &mut Events) {
        self.entries.retain(|entry| {
            let mark = entry.receipt.map(|receipt| receipt.closing());
            let is_confirmed = mark.is_some_and(|it| it.source == heard.source && is_held(it));
            if is_confirmed {
                events.push_back(Event::Decided(entry.waiter, Confirmation::Confirmed));
            }
            !is_confirmed
        });
    }

    /// Whether it must be advanced now that this mark has been heard.
    #[inline]
    pub fn awaits(&self, mark: Mark) -> bool {
        self.round.is_some() && self.contact.has_sent(mark)
    }

    /// The replicas that count may be others now, which have heard the marks too early or never will.
    pub fn handle_route(&mut self) {
        self.move_all(Stage::AwaitsMark, Stage::Gathered);
        if let Some(round) = &mut self.round {
            round.handle_route();
        }
    }

    /// Takes out the entries that `is_settled` accepts.
    pub fn take_if(&mut self, is_settled: impl FnMut(&mut Entry) -> bool) -> Vec<Entry> {
        self.entries.extract_if(.., is_settled).collect()
    }

    /// Returns when to advance it again, if that is sooner than the next tick.
    pub fn advance(
        &mut self,
        backend: BackendId,
        patience: Patience,
        cx: &mut Context,
    ) -> Option<Time> {
        for entry in &mut self.entries {
            let is_overdue = cx.now >= *entry.since.get_or_insert(cx.now) + TICK;
            if is_overdue && entry.stage == Stage::AwaitsMark {
                entry.stage = Stage::Gathered;
            }
        }
        let has_expired = self.give_up(backend, patience, cx);
        let due = self.run_rounds(backend, has_expired, cx);
        self.give_up(backend, patience, cx);
        due
    }

    pub fn close(&mut self, exchanges: &mut Exchanges) {
        self.contact.close(exchanges);
    }

    fn run_rounds(
        &mut self,
        backend: BackendId,
        has_expired: bool,
        cx: &mut Context,
    ) -> Option<Time> {
        // A round that has lost its waiters to their marks may finish its attempt.
        let is_asking = self.round.as_ref().is_some_and(Round::is_asking);
        if !self.has(Stage::InRound) && (has_expired || !is_asking) {
            self.end_round(cx.exchanges);
        }
        loop {
            if self.round.is_none() && self.has(Stage::Gathered) {
                self.move_all(Stage::Gathered, Stage::InRound);
                self.round = Some(Round::new(backend));
            }
            match self.round.as_mut()?.advance(&mut self.contact, cx) {
                Standing::Waits(time) => return time,
                Standing::Unconfirmed => self.move_all(Stage::InRound, Stage::AwaitsVerdict),
                Standing::Confirmed => {
                    let confirmed = self.entries.extract_if(.., |it| it.stage == Stage::InRound);
                    let event = |it: Entry| Event::Decided(it.waiter, Confirmation::Confirmed);
                    cx.events.extend(confirmed.map(event));
                }
            }
            self.end_round(cx.exchanges);
        }
    }

    fn end_round(&mut self, exchanges: &mut Exchanges) {
        if self.round.take().is_some_and(|round| round.is_asking()) {
            self.contact.close(exchanges);
        }
    }

    /// Returns whether it has given any up.
    fn give_up(&mut self, backend: BackendId, patience: Patience, cx: &mut Context) -> bool {
        let is_replaced = cx.nodes.master().is_some_and(|master| master != backend);
        let (now, answered_at) = (cx.now, self.contact.answered_at());
        let limit = (patience.with_master).filter(|_| cx.nodes.is_serving(backend));
        let is_hopeless = |entry: &mut Entry| {
            let since = entry.since.unwrap_or(now);
            entry.stage == Stage::AwaitsVerdict && !(is_replaced && entry.receipt.is_some())
                || now >= since + patience.at_most
                || !entry.is_inherited && limit.is_some_and(|limit| answered_at >= since + limit)
        };
        let (count, event) = (self.entries.len(), Confirmation::Unconfirmed);
        let hopeless = self.entries.extract_if(.., is_hopeless);
        (cx.events).extend(hopeless.map(|entry| Event::Decided(entry.waiter, event)));
        self.entries.len() < count
    }

    fn has(&self, stage: Stage) -> bool {
        self.entries.iter().any(|entry| entry.stage == stage)
    }

    fn move_all(&mut self, from: Stage, to: Stage) {
        let entries = self.entries.iter_mut().filter(|entry| entry.stage == from);
        entries.for_each(|entry| entry.stage = to);
    }
}
