//! What becomes of requests whose link is lost, whose node refuses them, or that cannot be sent.

use bytes::Bytes;

use super::action::Action;
use super::context::{Context, Failure, LinkLoss, LinkPhase, Status};
use super::local::OK;
use super::machine::Session;
use super::pipeline::{Mode, Upload};
use super::refusal::{Duty, Evidence, Refusal};
use super::request::{Break, Form, Purpose, Request};
use super::resend::{
    are_provable, are_repeatable, may_have_effect, note_stall, settle, settle_all,
};
use crate::metrics::proxy::Closure;
use crate::proxy::command::Kind;
use crate::proxy::receipts::Receipt;
use crate::resp::codec;

impl Session {
    /// The link is closed, and nothing more will come from it.
    #[cold]
    pub fn handle_link_lost(&mut self, loss: &LinkLoss, cx: &mut Context) {
        if !self.is_closing() {
            // The replies that came before the loss may already decide everything.
            self.settle_refusal(cx);
        }
        if self.is_closing() || self.binding.link() != Some(loss.link) {
            return;
        }
        if loss.failure != Failure::Lost {
            self.binding.unbind();
            return self.accept_failure(&loss.failure, cx);
        }
        // Redis drops a blocked client that has closed its side, and so does the proxy.
        if loss.phase == LinkPhase::HalfClosed && self.pipeline.in_flight() > 0 {
            return self.close_quietly();
        }
        // No error can follow half a reply, nor answer requests whose kind is forgotten.
        if self.progress.is_streaming() || self.pipeline.has_forgotten() {
            return self.close(Closure::InDoubt, cx);
        }
        let was_written = |request: &Request| request.end <= loss.written;
        let nothing_ran = self.is_refusal_harmless(was_written, cx);
        if !nothing_ran {
            self.deliver_refusal(cx);
        }
        // What follows it on the link has run after the opening mark of its batch too.
        let first_effect = (self.pipeline.sent())
            .find(|it| !it.is_hidden() && (it.kind.has_effect() || it.kind == Kind::Exec));
        let receipt = first_effect.and_then(|request| self.outcomes.receipt_of(request));
        let mut requests = self.recall();
        if !nothing_ran {
            let written = requests.partition_point(was_written);
            self.doubt(&mut requests, written, receipt, loss.was_stuck, cx);
        }
        self.requeue(requests, cx);
    }

    /// Whether the node was refusing the pipeline, and neither the requests that it answered nor
    /// those behind them can have had an effect.
    fn is_refusal_harmless(&self, was_written: impl Fn(&Request) -> bool, cx: &Context) -> bool {
        let may_have_run = |request: &Request| {
            was_written(request) && (request.kind.has_effect() || request.kind == Kind::Exec)
        };
        self.progress.refusal().is_some_and(|refusal| {
            self.evidence(refusal, cx) == Evidence::NoEffect
                && !self.pipeline.sent().skip(refusal.len()).any(may_have_run)
        })
    }

    fn evidence(&self, refusal: &Refusal, cx: &Context) -> Evidence {
        match refusal.evidence(self.pipeline.sent(), Duty::of(&cx.node)) {
            Evidence::NoEffectOnReplica if cx.node.is_demoted => Evidence::NoEffect,
            evidence => evidence,
        }
    }

    /// Once every request in flight has its reply, sends a refused pipeline again or delivers the
    /// replies. Returns whether there was one to decide on.
    #[cold]
    pub(super) fn settle_refusal(&mut self, cx: &mut Context) -> bool {
        let is_complete = |refusal: &&Refusal| refusal.len() == self.pipeline.in_flight();
        let Some(refusal) = self.progress.refusal().filter(is_complete) else {
            return false;
        };
        let nothing_ran = match (self.evidence(refusal, cx), refusal.is_from_replica()) {
            (Evidence::NoEffect, _) => true,
            (Evidence::NoEffectOnReplica, Some(is_replica)) => is_replica,
            (Evidence::NoEffectOnReplica, None) if self.ask_role(cx) => return true,
            _ => false,
        };
        if nothing_ran
            && self
                .progress
                .refusal()
                .is_some_and(Refusal::is_for_lack_of_replicas)
        {
            // These attempts are not counted, since they end when the master is no longer new.
            let mut requests = self.recall();
            requests.retain(|request| !request.is_hidden());
            self.pipeline.requeue(requests);
            self.pipeline.unmark_held();
            self.lose_link(cx);
            self.hold.back_off();
        } else if nothing_ran {
            self.actions.push_back(Action::DistrustNode);
            let requests = self.recall();
            self.requeue(requests, cx);
        } else {
            self.actions.push_back(Action::ProbeMaster);
            self.deliver_refusal(cx);
        }
        true
    }

    /// Asks the node that refused whether it is a replica. Returns false if it cannot be asked.
    fn ask_role(&mut self, cx: &mut Context) -> bool {
        // Redis would queue the question, and the client's EXEC would get one reply too many.
        if self.pipeline.mode() == Mode::Transaction {
            return false;
        }
        // With this client's replies all in, a shared link may have become another client's own.
        let is_own = self.binding.is_own();
        if let Some(link) = cx
            .link
            .as_mut()
            .filter(|link| link.is_connected() && (link.is_shared || is_own))
            && let Some(mut refusal) = self.progress.take_refusal()
        {
            refusal.note_role_asked();
            self.progress.keep_refusal(refusal);
            // HELLO needs no permission, and is answered while the node loads.
            let hello = codec::command(&["HELLO"]);
            self.send_hidden(
                Request::hidden(hello, Kind::Read, Purpose::BestEffort),
                link,
            );
            return true;
        }
        false
    }

    /// Decides on the requests that got no reply, of which the first `written` reached Redis.
    fn doubt(
        &mut self,
        requests: &mut [Request],
        written: usize,
        receipt: Option<Receipt>,
        was_stuck: bool,
        cx: &Context,
    ) {
        let has_earlier = requests.iter().any(|it| it.is_doubted) || self.has_doubted();
        let requests = &mut requests[..written];
        let transaction = self.state.transaction();
        // A node that crashes closes its connections before the route gives it up.
        let has_stalled = matches!(cx.node.status, Some(Status::Gone | Status::Held { .. }));
        if has_stalled && note_stall(requests, transaction, |it| cx.commands.load().is_quick(it)) {
            return settle_all(requests, transaction.has_effect());
        }
        let how = match was_stuck {
            true => Break::AfterSilence,
            false => Break::Abrupt,
        };
        for request in requests.iter_mut().filter(|_| !has_stalled) {
            request.broken = request.broken.max(Some(how));
        }
        let is_provable = cx.settings.gives_receipts && are_provable(requests, transaction);
        let receipt = receipt.filter(|_| is_provable);
        let may_repeat = receipt.is_some()
            || cx.settings.resends_in_doubt && are_repeatable(requests, transaction);
        if !may_repeat {
            return settle(requests, transaction.has_effect());
        }
        if !may_have_effect(requests, transaction.has_effect()) {
            return;
        }
        self.outcomes.note_lost(receipt, has_earlier);
        for request in requests {
            request.is_doubted = true;
        }
    }

    /// A connection could not be opened, and trying again would not help.
    pub(super) fn accept_failure(&mut self, failure: &Failure, cx: &mut Context) {
        match failure {
            Failure::Credentials => self.close(Closure::Credentials, cx),
            Failure::Rejected(error) => self.give_up_next(error, cx),
            // A write that may have run must not be answered as if it had been refused.
            Failure::Denied(_) if self.give_up_doubt(cx) => {}
            Failure::Denied(error) => {
                self.output.push(error, cx.output);
                self.close_quietly();
            }
            Failure::Lost => {}
        }
    }

    /// Fails the next request, such that nothing pipelined behind it runs in the wrong state.
    pub(super) fn give_up_next(&mut self, error: &Bytes, cx: &mut Context) {
        self.cancel_question();
        if self.give_up_doubt(cx) {
            return;
        }
        let Some(request) = self.pipeline.next_unsent() else {
            return;
        };
        let is_open = self.state.transaction().is_open();
        match (request.form, request.kind) {
            (Form::Piece | Form::LastPiece, _) => {
                // Redis would take whatever comes next on this link for the rest of the request.
                self.lose_link(cx);
                self.pipeline
                    .set_upload(Upload::Failed(Some(error.clone())));
            }
            (Form::Malformed(_), _) => {
                self.output.push(error, cx.output);
                self.close_quietly();
            }
            // The proxy can keep these promises itself. Were MULTI to fail, the commands behind
            // it could run one by one.
            (_, Kind::Multi | Kind::Unwatch) if !is_open => self.answer_next(&OK, cx),
            (_, Kind::Discard) if is_open => self.answer_next(&OK, cx),
            (_, kind) => {
                self.fail_next(error, cx);
                // What follows would run as the wrong user, or in the wrong database.
                let changes_identity =
                    matches!(kind, Kind::Auth | Kind::Hello | Kind::Select | Kind::Reset);
                if changes_identity && !self.pipeline.is_empty() {
                    self.close_quietly();
                }
            }
        }
    }
}
