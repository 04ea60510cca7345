//! The replies of one node that wait for replicas. Those whose closing mark does not confirm them
//! share a round. One runs at a time, so its cost is spread over all that have gathered meanwhile.

use std::time::Duration;

use super::context::Context;
use super::outcome::{Ruling, Rulings, TICK, Waiter};
use super::round::{Contact, Round, RoundOutcome};
use crate::proxy::backend::BackendId;
use crate::proxy::exchanges::Exchanges;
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
enum WaitStage {
    AwaitsMark,
    /// It waits for the next round, since the running one may have begun before its writes ran.
    Gathered,
    InRound,
    /// Its round has failed, and only the next master's verdict on its receipt is left.
    AwaitsVerdict,
}

pub(super) struct WaitingReply {
    pub waiter: Waiter,
    /// Dropped once the next master has said that it proves nothing.
    pub receipt: Option<Receipt>,
    stage: WaitStage,
    /// When it began to wait, as of the next timeout, so that joining reads no clock.
    since: Option<Time>,
    /// It comes from an earlier master, and this one may have no replicas yet.
    is_inherited: bool,
}

#[derive(Default)]
pub(super) struct Barrier {
    entries: Vec<WaitingReply>,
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
        self.entries.push(WaitingReply {
            waiter,
            receipt,
            stage: match awaits_mark {
                true => WaitStage::AwaitsMark,
                false => WaitStage::Gathered,
            },
            since: None,
            is_inherited: false,
        });
    }

    /// Takes in a waiter of the previous master, whose writes this node has.
    pub fn inherit(&mut self, entry: WaitingReply) {
        self.entries.push(WaitingReply {
            stage: WaitStage::Gathered,
            is_inherited: true,
            ..entry
        });
    }

    /// Confirms the replies on the connection of `heard` whose closing mark `is_held` by enough replicas.
    #[inline]
    pub fn note_heard(
        &mut self,
        heard: Mark,
        is_held: impl Fn(Mark) -> bool,
        events: &mut Rulings,
    ) {
        self.entries.retain(|entry| {
            let mark = entry.receipt.map(|receipt| receipt.closing());
            let is_confirmed = mark.is_some_and(|it| it.source == heard.source && is_held(it));
            if is_confirmed {
                events.push_back(Ruling::Decided(entry.waiter, Confirmation::Confirmed));
            }
            !is_confirmed
        });
    }

    /// Whether it must be advanced now that this mark has been heard.
    #[inline]
    pub fn awaits(&self, mark: Mark) -> bool {
        self.round.is_some() && self.contact.has_sent(mark)
    }

    /// After a change of route other replicas may count, and they may never hear the awaited marks.
    /// So a round confirms those replies instead.
    pub fn handle_route(&mut self) {
        self.move_all(WaitStage::AwaitsMark, WaitStage::Gathered);
        if let Some(round) = &mut self.round {
            round.handle_route();
        }
    }

    /// Takes out the entries that `is_settled` accepts.
    pub fn take_if(
        &mut self,
        is_settled: impl FnMut(&mut WaitingReply) -> bool,
    ) -> Vec<WaitingReply> {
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
            if is_overdue && entry.stage == WaitStage::AwaitsMark {
                entry.stage = WaitStage::Gathered;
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
        if !self.has(WaitStage::InRound) && (has_expired || !is_asking) {
            self.end_round(cx.exchanges);
        }
        loop {
            if self.round.is_none() && self.has(WaitStage::Gathered) {
                self.move_all(WaitStage::Gathered, WaitStage::InRound);
                self.round = Some(Round::new(backend));
            }
            match self.round.as_mut()?.advance(&mut self.contact, cx) {
                RoundOutcome::Waits(time) => return time,
                RoundOutcome::Unconfirmed => {
                    self.move_all(WaitStage::InRound, WaitStage::AwaitsVerdict)
                }
                RoundOutcome::Confirmed => {
                    let confirmed = self
                        .entries
                        .extract_if(.., |it| it.stage == WaitStage::InRound);
                    let event =
                        |it: WaitingReply| Ruling::Decided(it.waiter, Confirmation::Confirmed);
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

    /// Decides against the replies that can no longer be confirmed. Returns whether there were any.
    fn give_up(&mut self, backend: BackendId, patience: Patience, cx: &mut Context) -> bool {
        let is_replaced = cx.nodes.master().is_some_and(|master| master != backend);
        let (now, answered_at) = (cx.now, self.contact.answered_at());
        let limit = (patience.with_master).filter(|_| cx.nodes.is_serving(backend));
        let is_hopeless = |entry: &mut WaitingReply| {
            let since = entry.since.unwrap_or(now);
            entry.stage == WaitStage::AwaitsVerdict && !(is_replaced && entry.receipt.is_some())
                || now >= since + patience.at_most
                || !entry.is_inherited && limit.is_some_and(|limit| answered_at >= since + limit)
        };
        let (count, event) = (self.entries.len(), Confirmation::Unconfirmed);
        let hopeless = self.entries.extract_if(.., is_hopeless);
        (cx.events).extend(hopeless.map(|entry| Ruling::Decided(entry.waiter, event)));
        self.entries.len() < count
    }

    fn has(&self, stage: WaitStage) -> bool {
        self.entries.iter().any(|entry| entry.stage == stage)
    }

    fn move_all(&mut self, from: WaitStage, to: WaitStage) {
        let entries = self.entries.iter_mut().filter(|entry| entry.stage == from);
        entries.for_each(|entry| entry.stage = to);
    }
}
