//! The receipts of requests that may have run, and the master's verdict on them.

use crate::proxy::receipts::Receipt;
use crate::proxy::session::action::{Action, Ticket};

/// What the client's present node has said of the doubted requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Resendable {
    #[default]
    Unasked,
    Asked,
    Absent,
    Unknown,
}

/// What to do about a doubted request that may not be sent again so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::proxy::session) enum Inquiry {
    Ask,
    Wait,
    GiveUp,
}

#[derive(Default)]
pub(super) struct Doubts {
    /// One for each attempt of the doubted requests. All count until those are answered, because
    /// the node that took an earlier attempt may become the master again.
    attempts: Vec<Receipt>,
    verdict: Resendable,
    question: Ticket,
}

impl Doubts {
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

    /// A verdict holds only for the node that gave it, with the history that it had then.
    pub fn forget_verdict(&mut self) {
        self.verdict = Resendable::Unasked;
    }

    #[inline]
    pub fn may_resend(&self) -> bool {
        self.verdict == Resendable::Absent
    }

    pub fn inquiry(&self, can_ask: bool) -> Inquiry {
        match self.verdict {
            _ if self.attempts.is_empty() => Inquiry::GiveUp,
            Resendable::Unasked if can_ask => Inquiry::Ask,
            Resendable::Unasked | Resendable::Asked => Inquiry::Wait,
            Resendable::Absent | Resendable::Unknown => Inquiry::GiveUp,
        }
    }

    pub fn ask(&mut self) -> Action {
        (self.verdict, self.question) = (Resendable::Asked, Ticket(self.question.0 + 1));
        Action::Judge(self.question, self.attempts.clone())
    }

    /// Returns whether that question still stood.
    pub fn note_verdict(&mut self, question: Ticket, is_absent: bool) -> bool {
        let stands = self.verdict == Resendable::Asked && self.question == question;
        if stands {
            self.verdict = match is_absent {
                true => Resendable::Absent,
                false => Resendable::Unknown,
            };
        }
        stands
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::receipts::BatchNumber;

    fn receipt(source: u64) -> Option<Receipt> {
        Some(Receipt {
            batch: BatchNumber::MIN,
            source,
            process: 0,
            connection: None,
        })
    }

    fn ask(doubts: &mut Doubts) -> (Ticket, usize) {
        assert_eq!(doubts.inquiry(true), Inquiry::Ask);
        let Action::Judge(question, attempts) = doubts.ask() else {
            unreachable!()
        };
        (question, attempts.len())
    }

    #[test]
    fn a_verdict_covers_every_attempt_and_holds_only_for_the_node_that_gave_it() {
        let mut doubts = Doubts::default();
        doubts.note_lost(receipt(1), false);
        let (first, _) = ask(&mut doubts);
        assert!(doubts.note_verdict(first, true) && doubts.may_resend());

        doubts.note_lost(receipt(2), true);
        let (second, attempts) = ask(&mut doubts);
        assert_eq!(attempts, 2);
        doubts.forget_verdict();
        ask(&mut doubts);
        assert!(!doubts.note_verdict(second, true) && !doubts.may_resend());
    }

    #[test]
    fn one_attempt_without_a_receipt_leaves_the_request_in_doubt() {
        let mut doubts = Doubts::default();
        doubts.note_lost(None, false);
        doubts.note_lost(receipt(1), true);
        assert_eq!(doubts.inquiry(true), Inquiry::GiveUp);
    }
}
