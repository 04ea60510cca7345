//! Asks the master whether it has writes whose fate is in doubt, and acts on its answer.
//!
//! The question goes over a link of the client's own and as the client's user, ahead of anything
//! else. Requests that prove absent are then sent again on that same link.

use super::action::{Action, Step};
use super::binding::Restoration;
use super::context::{Context, Role};
use super::handshake::{Handshake, Question};
use super::machine::Session;
use super::request::{Form, Purpose, Request, Settlement};
use super::resend::settle;
use crate::metrics::proxy::Resolution;
use crate::proxy::command::Kind;
use crate::proxy::receipts::{MARK_COMMANDS, Receipt, Terms, Verdict};
use crate::resp::{codec, view};

impl Session {
    /// Whether nothing may be sent or answered until the master has been asked.
    #[inline]
    pub(super) fn needs_verdict(&self, cx: &Context) -> bool {
        cx.settings.receipts.is_some()
            && self.pipeline.next_unsent().is_some_and(|request| {
                request.form == Form::Inquiry
                    || request.is_doubted && !self.doubts.is_cleared_on(self.binding.link())
            })
    }

    /// The barrier could not confirm a withheld reply. Puts the question at the front of the
    /// pipeline, where it waits for a master as a request does.
    #[cold]
    pub(super) fn plan_inquiry(&mut self, cx: &Context) -> Option<Step> {
        let next = self.pipeline.next_unsent();
        if self.is_closing()
            || self.pipeline.is_blocked()
            || self.pipeline.needs_own_connection()
            || cx.settings.receipts.is_none()
        {
            self.pipeline.drop_inquiry();
            while let Some(ticket) = self.doubts.take_unconfirmed() {
                cx.metrics.resolved(Resolution::InDoubt).inc();
                self.output.decide(ticket, false);
            }
        } else if next.is_none_or(|request| request.form != Form::Inquiry) {
            if self.pipeline.in_flight() > 0 {
                return Some(Step::Rest);
            }
            self.cancel_question();
            self.pipeline.push_next(Request::inquiry());
        }
        None
    }

    /// The client's own link is connected.
    pub(super) fn inquire(&mut self, terms: &Terms, cx: &mut Context) -> Step {
        if self.pipeline.in_flight() > 0 {
            return Step::Rest;
        }
        let is_link_plain = self.binding.restoration() == Some(Restoration::Due)
            || self.state.is_plain() && !self.state.transaction().is_under_way();
        let receipts = self.receipts_in_question();
        if cx.node.role != Role::Master || !is_link_plain || receipts.is_empty() {
            self.give_up_doubt(cx);
            return Step::Continue;
        }
        if !self.is_about_withheld()
            && let Some(receipt) = self.doubts.still_under_way(cx.node.process)
        {
            return self.close_connection_of(receipt, cx);
        }
        let Some(link) = cx.link.as_mut() else {
            return Step::Wait;
        };
        let reading = terms.reading(&receipts, self.state.identity().database);
        for command in [codec::command(&["MULTI"])].into_iter().chain(reading) {
            let request = Request::hidden(command, Kind::Read, Purpose::BestEffort);
            self.send_hidden(request, link);
        }
        let exec = codec::command(&["EXEC"]);
        self.send_hidden(Request::hidden(exec, Kind::Exec, Purpose::Verdict), link);
        self.pipeline.pause();
        Step::Continue
    }

    /// Takes the reply to the EXEC that `inquire` sent.
    pub(super) fn conclude_inquiry(&mut self, reply: &[u8], cx: &Context) {
        let values = view::elements(reply).filter(|result| result[0] != b'>');
        let mut values = values.skip(MARK_COMMANDS - 1).flat_map(view::elements);
        let receipts = self.receipts_in_question();
        let mut are_all = |verdict| {
            let mut judge = |receipt: &Receipt| values.next().map(|value| receipt.judge(value));
            receipts.iter().all(|it| judge(it) == Some(verdict))
        };
        if !self.is_about_withheld() && are_all(Verdict::Absent) {
            cx.metrics.resolved(Resolution::Resent).inc();
            return self.doubts.clear_on(self.binding.link());
        }
        // The barrier has had its time on the process that answered the write.
        let has_moved = receipts.iter().all(|it| it.process() != cx.node.process);
        if self.is_about_withheld() && has_moved && are_all(Verdict::Present) {
            self.pipeline.drop_inquiry();
            let ticket = self.doubts.take_unconfirmed();
            self.actions.extend(ticket.map(Action::Confirm));
            cx.metrics.resolved(Resolution::Delivered).inc();
        } else {
            self.give_up_doubt(cx);
        }
    }

    /// If the next request may have run already, answers it and those like it as in doubt. Returns
    /// whether it was such a request.
    pub(super) fn give_up_doubt(&mut self, cx: &Context) -> bool {
        if self.is_about_withheld() {
            self.pipeline.drop_inquiry();
            if let Some(ticket) = self.doubts.take_unconfirmed() {
                self.output.decide(ticket, false);
                cx.metrics.resolved(Resolution::InDoubt).inc();
            }
            return true;
        }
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
        if cx.settings.receipts.is_some() {
            cx.metrics.resolved(Resolution::InDoubt).inc();
        }
        true
    }

    fn is_about_withheld(&self) -> bool {
        let next = self.pipeline.next_unsent();
        next.is_some_and(|request| request.form == Form::Inquiry)
    }

    fn receipts_in_question(&self) -> Vec<Receipt> {
        match self.is_about_withheld() {
            true => self.doubts.oldest_unconfirmed().into_iter().collect(),
            false => self.doubts.lost().into(),
        }
    }

    /// The master is the process whose connection broke. Until it has closed its end, it could run
    /// the attempt after having said that it has not.
    fn close_connection_of(&mut self, receipt: Receipt, cx: &Context) -> Step {
        match (std::mem::take(&mut self.handshake), receipt.connection()) {
            (Handshake::None, Some(id)) => {
                let request = self.handshake.ask_to_kill(id);
                return Step::Ask(Action::Handshake(Box::new(request)));
            }
            (asked @ Handshake::Asked(_), _) => {
                self.handshake = asked;
                return Step::Wait;
            }
            (Handshake::Answered(Question::Intervention, Ok(reply)), _)
                if reply.starts_with(b":") =>
            {
                self.doubts.note_closed(receipt);
            }
            _ => _ = self.give_up_doubt(cx),
        }
        Step::Continue
    }
}
