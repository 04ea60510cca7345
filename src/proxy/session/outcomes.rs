//! What a session knows of its writes between sending them and settling their fate.

use super::action::Ticket;
use super::request::Request;
use crate::proxy::receipts::{Batch, BatchNumber, Receipt};

/// What the client's present node has said of the doubted requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Verdict {
    #[default]
    Unasked,
    Asked,
    Absent,
    Unknown,
}

/// What to do about a doubted request.
pub(super) enum Plan {
    /// Ask the node about these attempts.
    Ask(Ticket, Vec<Receipt>),
    Wait,
    GiveUp,
}

#[derive(Default)]
pub(super) struct Outcomes {
    /// The newest batch that a request has joined. Others in flight are on the same link.
    newest: Option<Receipt>,
    /// One for each attempt of the doubted requests. All count until those are answered, because
    /// the node that took an earlier attempt may become the master again.
    attempts: Vec<Receipt>,
    verdict: Verdict,
    question: Ticket,
    /// Replies of an earlier master are still withheld. Their requests may have to run again, so
    /// nothing may overtake them.
    is_stranded: bool,
    /// Those of them whose writes the new master lacks.
    undone: Vec<(Ticket, Receipt)>,
}

/// Requests in flight.
impl Outcomes {
    /// A request is sent as a part of `batch`. Returns what it keeps of that.
    #[inline]
    pub fn note_sent(&mut self, batch: &Batch) -> Option<BatchNumber> {
        let receipt = batch.receipt()?;
        self.newest = Some(receipt);
        Some(receipt.batch)
    }

    #[inline]
    pub fn receipt_of(&self, request: &Request) -> Option<Receipt> {
        let batch = request.batch?;
        self.newest.map(|newest| Receipt { batch, ..newest })
    }

    /// The name of the link in the marks that are in flight.
    pub fn source(&self) -> Option<u64> {
        self.newest.map(|newest| newest.source)
    }
}

/// Requests that may have run, and might be sent again.
impl Outcomes {
    /// `has_earlier` says that some request from an earlier loss is still unsettled.
    /// After an attempt without a receipt, those of the others prove nothing.
    pub fn note_lost(&mut self, receipt: Option<Receipt>, has_earlier: bool) {
        let is_provable = !has_earlier || !self.attempts.is_empty();
        if !has_earlier || receipt.is_none() {
            self.attempts.clear();
        }
        self.attempts.extend(receipt.filter(|_| is_provable));
        self.forget_verdict();
    }

    /// The node is another, or its history is.
    pub fn forget_verdict(&mut self) {
        self.verdict = Verdict::Unasked;
    }

    #[inline]
    pub fn may_resend(&self) -> bool {
        self.verdict == Verdict::Absent
    }

    /// For a request that may not be sent again so far.
    pub fn plan(&mut self, can_ask: bool) -> Plan {
        match self.verdict {
            _ if self.attempts.is_empty() => Plan::GiveUp,
            Verdict::Unasked if can_ask => {
                (self.verdict, self.question) = (Verdict::Asked, Ticket(self.question.0 + 1));
                Plan::Ask(self.question, self.attempts.clone())
            }
            Verdict::Unasked | Verdict::Asked => Plan::Wait,
            Verdict::Absent | Verdict::Unknown => Plan::GiveUp,
        }
    }

    /// Returns whether that question still stood.
    pub fn note_verdict(&mut self, question: Ticket, is_absent: bool) -> bool {
        let stands = self.verdict == Verdict::Asked && self.question == question;
        if stands {
            self.verdict = match is_absent {
                true => Verdict::Absent,
                false => Verdict::Unknown,
            };
        }
        stands
    }
}

/// Replies that an earlier master has left withheld.
impl Outcomes {
    #[inline]
    pub fn is_stranded(&self) -> bool {
        self.is_stranded
    }

    pub fn strand(&mut self) {
        self.is_stranded = true;
    }

    pub fn note_undone(&mut self, ticket: Ticket, receipt: Receipt) {
        self.undone.push((ticket, receipt));
        self.strand();
    }

    pub fn undone(&self, ticket: Ticket) -> Option<Receipt> {
        let found = self.undone.iter().find(|(own, _)| *own == ticket);
        found.map(|(_, receipt)| *receipt)
    }

    /// Returns the tickets that were undone.
    pub fn end_stranding(&mut self) -> impl Iterator<Item = Ticket> + use<> {
        self.is_stranded = false;
        let undone = std::mem::take(&mut self.undone);
        undone.into_iter().map(|(ticket, _)| ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receipt(source: u64) -> Option<Receipt> {
        Some(Receipt {
            batch: BatchNumber::MIN,
            source,
            process: 0,
            connection: None,
        })
    }

    fn ask(outcomes: &mut Outcomes) -> Option<(Ticket, usize)> {
        match outcomes.plan(true) {
            Plan::Ask(question, attempts) => Some((question, attempts.len())),
            Plan::Wait | Plan::GiveUp => None,
        }
    }

    #[test]
    fn a_verdict_covers_every_attempt_and_holds_only_for_the_node_that_gave_it() {
        let mut outcomes = Outcomes::default();
        outcomes.note_lost(receipt(1), false);
        let (first, _) = ask(&mut outcomes).unwrap();
        assert!(outcomes.note_verdict(first, true) && outcomes.may_resend());

        outcomes.note_lost(receipt(2), true);
        let (second, attempts) = ask(&mut outcomes).unwrap();
        assert_eq!(attempts, 2);
        outcomes.forget_verdict();
        ask(&mut outcomes).unwrap();
        assert!(!outcomes.note_verdict(second, true) && !outcomes.may_resend());
    }

    #[test]
    fn one_attempt_without_a_receipt_leaves_the_request_in_doubt() {
        let mut outcomes = Outcomes::default();
        outcomes.note_lost(None, false);
        outcomes.note_lost(receipt(1), true);
        assert!(matches!(outcomes.plan(true), Plan::GiveUp));
    }
}
