//! Sends writes again that the master is proven to lack, and gives up the others.

use super::action::{Action, Confirmation, Step, Ticket};
use super::client_state::ReplyMode;
use super::context::{Context, Role};
use super::machine::Session;
use super::outcomes::Plan;
use super::pipeline::Upload;
use super::request::{Form, Settlement};
use super::resend::settle;
use crate::metrics::proxy::Resolution;
use crate::proxy::receipts::Receipt;

impl Session {
    /// Says what has become of the writes whose replies await `ticket`.
    #[inline]
    pub fn handle_confirmation(&mut self, ticket: Ticket, confirmation: Confirmation) {
        match confirmation {
            Confirmation::Confirmed => self.output.decide(ticket, true),
            Confirmation::Unconfirmed => self.output.decide(ticket, false),
            Confirmation::Undone(receipt) => self.outcomes.note_undone(ticket, receipt),
        }
    }

    /// Answers `Action::Judge`.
    pub fn handle_verdict(&mut self, question: Ticket, is_absent: bool, cx: &Context) {
        if self.outcomes.note_verdict(question, is_absent) && is_absent {
            cx.metrics.resolved(Resolution::Resent).inc();
        }
    }

    /// A node may have lost writes that it answered, and gained some that it lacked.
    pub fn handle_history_lost(&mut self) {
        self.output.doubt_all();
        self.outcomes.forget_verdict();
    }

    /// Whether the next request may have run, and nothing allows it to run again so far.
    #[inline]
    pub(super) fn needs_verdict(&self, resends_in_doubt: bool) -> bool {
        let is_doubted = self.pipeline.next_unsent().is_some_and(|it| it.is_doubted);
        is_doubted && !resends_in_doubt && !self.outcomes.may_resend()
    }

    /// Nothing is in flight. A reload may have turned receipts off meanwhile.
    #[cold]
    pub(super) fn seek_verdict(&mut self, cx: &Context) -> Step {
        let plan = match cx.settings.gives_receipts && cx.node.role == Role::Master {
            true => self.outcomes.plan(cx.node.is_serving()),
            false => Plan::GiveUp,
        };
        match plan {
            Plan::Ask(question, attempts) => Step::Ask(Action::Judge(question, attempts)),
            Plan::Wait => Step::Wait,
            Plan::GiveUp => {
                self.give_up_doubt(cx);
                Step::Continue
            }
        }
    }

    /// If the next request may have run already, answers it and those like it as in doubt. Returns
    /// whether it was such a request.
    pub(super) fn give_up_doubt(&mut self, cx: &Context) -> bool {
        let mut doubted = self.pipeline.take_doubted();
        if doubted.is_empty() {
            return false;
        }
        self.cancel_question();
        settle(&mut doubted, self.state.transaction().has_effect());
        for request in &mut doubted {
            request.is_doubted = false;
            if request.form == Form::Settled(Settlement::InDoubt) {
                self.binding.note_write();
            }
        }
        self.pipeline.requeue(doubted);
        if cx.settings.gives_receipts {
            cx.metrics.resolved(Resolution::InDoubt).inc();
        }
        true
    }

    /// Whether some request that was sent again may still need the receipts of its attempts.
    pub(super) fn has_doubted(&self) -> bool {
        let mut requests = self.pipeline.unsent().chain(self.output.requests());
        requests.any(|request| request.is_doubted)
    }

    /// Settles the replies that an earlier master has left withheld, oldest first.
    #[cold]
    pub(super) fn settle_stranded(&mut self, cx: &mut Context) -> Step {
        let Some(ticket) = self.output.oldest_awaited() else {
            self.end_stranding();
            return Step::Continue;
        };
        let undone = self.outcomes.undone(ticket);
        let Some(receipt) = undone.filter(|_| self.pipeline.in_flight() == 0) else {
            return Step::Rest;
        };
        if !self.rewind(ticket, receipt, cx) {
            cx.metrics.resolved(Resolution::InDoubt).inc();
            self.output.decide(ticket, false);
        }
        Step::Continue
    }

    pub(super) fn end_stranding(&mut self) {
        for ticket in self.outcomes.end_stranding() {
            self.output.decide(ticket, false);
        }
    }

    /// Takes back the replies from the ticket's on, and puts their requests first in line. The new
    /// master lacks the oldest of them, and so all that ran after it. Returns false if one of them
    /// has changed the client's state, which cannot be taken back.
    fn rewind(&mut self, ticket: Ticket, receipt: Receipt, cx: &mut Context) -> bool {
        let is_plain = !self.state.transaction().is_under_way()
            && self.state.reply_mode() == ReplyMode::On
            && !self.pipeline.needs_own_connection()
            && *self.pipeline.upload() == Upload::None;
        let has_earlier = self.has_doubted();
        let Some(mut requests) = is_plain.then(|| self.output.take_back(ticket)).flatten() else {
            return false;
        };
        for request in &mut requests {
            (request.is_doubted, request.broken) = (true, None);
        }
        self.cancel_question();
        self.outcomes.note_lost(Some(receipt), has_earlier);
        self.requeue(requests, cx);
        true
    }
}
