//! Says whether one master has the batch that a receipt names.
//!
//! For a batch that went to an earlier master, it goes by what this node's listener heard before
//! the promotion. For one that went to this master, it goes by its replicas after a flush. However
//! many clients ask, that takes one question to Redis.

use std::collections::BTreeSet;
use std::time::Duration;

use super::context::Context;
use super::flush::{Fingerprint, Flush, FlushOutcome};
use super::outcome::{Ruling, Waiter};
use crate::proxy::backend::Backend;
use crate::proxy::exchanges::{Exchanges, RECONNECT_PAUSE};
use crate::proxy::receipts::{HeardMarks, Mark, Receipt};
use crate::proxy::session::{NodeStatus, Time};

/// How long the replicas get to hear the mark of a flush.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The master has the whole batch.
    Present,
    /// It has nothing of it, and nothing that followed on its connection.
    Absent,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FlushStage {
    AwaitsFlush,
    Flushing,
    /// With the flush's mark, and until when the replicas may hear it.
    Flushed(Mark, Time),
    Failed,
}

struct Doubt {
    waiter: Waiter,
    receipts: Vec<Receipt>,
    stage: FlushStage,
    since: Option<Time>,
}

pub(super) struct Judge {
    /// Tells the master's process from others.
    process: u64,
    /// What was heard on the master while it was a replica. `None` until it is known to be all.
    testimony: Option<HeardMarks>,
    questions: Vec<Doubt>,
    flush: Option<Flush>,
    next_flush_at: Time,
    /// The master's latest fingerprint, and the first mark that was sent after it was first seen.
    fingerprint: Option<(Fingerprint, u64)>,
    needs_fingerprint: bool,
}

impl Judge {
    pub fn new(master: &Backend) -> Self {
        Self {
            process: master.process(),
            testimony: None,
            questions: Vec::new(),
            flush: None,
            next_flush_at: Time::ZERO,
            fingerprint: None,
            needs_fingerprint: true,
        }
    }

    pub fn has_questions(&self) -> bool {
        !self.questions.is_empty()
    }

    pub fn awaits_testimony(&self) -> bool {
        self.testimony.is_none()
    }

    pub fn set_testimony(&mut self, heard: HeardMarks) {
        self.testimony = Some(heard);
    }

    /// The master has refused a mark, so the next flush would find that something has changed.
    pub fn renew_fingerprint(&mut self) {
        self.needs_fingerprint = true;
    }

    /// Ends in `Ruling::Judged`.
    pub fn ask(&mut self, waiter: Waiter, receipts: Vec<Receipt>) {
        self.questions.push(Doubt {
            waiter,
            receipts,
            stage: FlushStage::AwaitsFlush,
            since: None,
        });
    }

    /// For a batch that went to an earlier master. `None` while the testimony is awaited. A node
    /// that was written to hears its own marks whatever it did with the writes, so it never counts.
    pub fn verdict(&self, receipt: &Receipt, unopened: &HeardMarks) -> Option<Verdict> {
        let heard = self.testimony.as_ref()?;
        Some(match receipt.opening() {
            _ if receipt.process == self.process => Verdict::Unknown,
            _ if heard.has(receipt.closing()) => Verdict::Present,
            mark if heard.lacks(mark) && unopened.lacks(mark) => Verdict::Absent,
            _ => Verdict::Unknown,
        })
    }

    /// `unopened` has the batches that may have run without their opening mark.
    pub fn advance(
        &mut self,
        master: &Backend,
        unopened: &HeardMarks,
        patience: Duration,
        cx: &mut Context,
    ) {
        if self.awaits_testimony() && !cx.listeners.ask_for_report(cx.exchanges) {
            cx.listeners.leave_master(cx.exchanges);
            self.set_testimony(HeardMarks::incomplete());
        }
        self.advance_flush(master, cx);
        let mut questions = std::mem::take(&mut self.questions);
        questions.retain_mut(|question| {
            let is_overdue = cx.now >= *question.since.get_or_insert(cx.now) + patience;
            let answer = (self.answer(question, unopened, cx)).or(is_overdue.then_some(false));
            let event = answer.map(|is_absent| Ruling::Judged(question.waiter, is_absent));
            cx.events.extend(event);
            answer.is_none()
        });
        self.questions = questions;
        self.start_flush(master, cx);
    }

    pub fn close(&mut self, exchanges: &mut Exchanges) {
        if let Some(flush) = self.flush.take() {
            flush.close(exchanges);
        }
    }

    /// Whether the master lacks every attempt, once that can be said.
    fn answer(&self, question: &Doubt, unopened: &HeardMarks, cx: &Context) -> Option<bool> {
        let mut answer = Some(true);
        for receipt in &question.receipts {
            let is_absent = match receipt.process == self.process {
                true => self.answer_after_flush(receipt, question.stage, unopened, cx),
                false => (self.verdict(receipt, unopened)).map(|it| it == Verdict::Absent),
            };
            match is_absent {
                Some(true) => {}
                Some(false) => return Some(false),
                None => answer = None,
            }
        }
        answer
    }

    fn answer_after_flush(
        &self,
        receipt: &Receipt,
        stage: FlushStage,
        unopened: &HeardMarks,
        cx: &Context,
    ) -> Option<bool> {
        let opening = receipt.opening();
        let lacking = || cx.listeners.heard().filter(|heard| heard.lacks(opening));
        let is_steady = |(_, first): &(Fingerprint, u64)| opening.number >= *first;
        match stage {
            _ if lacking().next().is_none() || !unopened.lacks(opening) => Some(false),
            FlushStage::AwaitsFlush | FlushStage::Flushing => None,
            FlushStage::Flushed(mark, deadline)
                if receipt.connection.is_some()
                    && self.fingerprint.as_ref().is_some_and(is_steady) =>
            {
                let is_absent = lacking().any(|heard| heard.has(mark));
                (is_absent || cx.now >= deadline).then_some(is_absent)
            }
            FlushStage::Flushed(..) | FlushStage::Failed => Some(false),
        }
    }

    fn advance_flush(&mut self, master: &Backend, cx: &mut Context) {
        let Some(flush) = &mut self.flush else {
            return;
        };
        let next = match flush.advance(master.node(), cx) {
            FlushOutcome::Waits => return,
            FlushOutcome::Interrupted => {
                self.next_flush_at = cx.now + RECONNECT_PAUSE;
                FlushStage::AwaitsFlush
            }
            FlushOutcome::Refused => FlushStage::Failed,
            FlushOutcome::Done(found, mark) => {
                if (self.fingerprint.as_ref()).is_none_or(|(known, _)| *known != found) {
                    self.fingerprint = Some((found, cx.channel.next_number()));
                }
                mark.map_or(FlushStage::Failed, |it| {
                    FlushStage::Flushed(it, cx.now + FLUSH_PATIENCE)
                })
            }
        };
        self.needs_fingerprint &= next == FlushStage::AwaitsFlush;
        self.close(cx.exchanges);
        for question in &mut self.questions {
            if question.stage == FlushStage::Flushing {
                question.stage = next;
            }
        }
    }

    fn start_flush(&mut self, master: &Backend, cx: &mut Context) {
        if self.flush.is_some()
            || master.status() != NodeStatus::Serving
            || cx.now < self.next_flush_at
        {
            return;
        }
        let mut is_due = self.needs_fingerprint && cx.listeners.are_for_receipts();
        let mut connections = BTreeSet::new();
        for question in &mut self.questions {
            let own = || (question.receipts.iter()).filter(|it| it.process == self.process);
            if question.stage == FlushStage::AwaitsFlush && own().next().is_some() {
                connections.extend(own().filter_map(|receipt| receipt.connection));
                (question.stage, is_due) = (FlushStage::Flushing, true);
            }
        }
        let start = || Flush::start(master.node(), Vec::from_iter(connections), cx.exchanges);
        self.flush = is_due.then(start);
    }
}
