//! Every write between being sent and being settled. Its reply is delivered, or it is sent again,
//! or it is in doubt.
//!
//! A write that has its reply waits in the `Output` until replicas confirm it. One that has lost
//! its link is settled by `resend` at once, or is *doubted* until a master gives a verdict on its
//! receipts. A reply that still waits when its master is replaced is *stranded*: if the new master
//! lacks the write, the reply is taken back and the write is doubted too.

mod doubts;
mod output;
mod resend;

use bytes::{Bytes, BytesMut};

use self::doubts::Doubts;
pub(super) use self::doubts::Inquiry;
use self::output::{Gate, Output};
pub(super) use self::resend::count_attempt;
use self::resend::{
    are_provable, are_repeatable, may_have_effect, note_death, note_stall, settle, settle_all,
};
use super::action::{Action, Confirmation, Ticket};
use super::context::{Context, LinkLoss, NodeStatus, Tier};
use super::pipeline::Pipeline;
use super::request::{Break, Form, Request};
use super::transaction::Transaction;
use crate::metrics::proxy::Resolution;
use crate::proxy::buffer::Outbox;
use crate::proxy::command::Kind;
use crate::proxy::receipts::{Batch, BatchNumber, Receipt};
use crate::resp::view;

const UNCONFIRMED: Bytes = Bytes::from_static(
    b"-INDOUBT too few replicas confirmed this write; a failover may undo it\r\n",
);

/// How one of Redis's replies is to reach the client.
pub(super) struct ReplyPlan {
    gate: Gate,
    /// The request leaves nothing behind but its reply and what Redis replicates.
    may_redo: bool,
}

#[derive(Default)]
pub(super) struct Outcomes {
    output: Output,
    doubts: Doubts,
    /// The newest batch that a request has joined. Others in flight are on the same link.
    newest: Option<Receipt>,
    /// Stranded replies' requests may have to run again, so nothing may overtake them.
    is_stranded: bool,
    /// The stranded replies whose writes the new master lacks.
    undone: Vec<(Ticket, Receipt)>,
}

/// Replies on their way to the client.
impl Outcomes {
    #[inline]
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// Whether no reply waits here, and the client can still be written to.
    pub fn is_settled(&self) -> bool {
        !(self.output.is_withholding() || self.output.is_discarding() || self.is_stranded)
    }

    /// A request is sent as a part of `batch`. Returns what it keeps of that.
    #[inline]
    pub fn note_sent(&mut self, batch: &Batch) -> Option<BatchNumber> {
        let receipt = batch.receipt()?;
        self.newest = Some(receipt);
        Some(receipt.batch)
    }

    /// Takes Redis's reply to a mark on the client's own link.
    pub fn handle_mark_reply(&self, reply: &[u8]) -> Option<Action> {
        let refused = self.newest.filter(|_| reply[0] != b':')?;
        Some(Action::NoteMarkRefused(
            refused.source,
            Bytes::copy_from_slice(reply),
        ))
    }

    /// `open` is the client's transaction as it was before this reply.
    #[inline]
    pub fn delivery(
        &self,
        request: &Request,
        reply: &[u8],
        open: &Transaction,
        cx: &Context,
    ) -> ReplyPlan {
        let may_redo = match request.kind {
            _ if !cx.settings.gives_receipts || request.form != Form::Whole => false,
            Kind::Multi => !view::is_error(reply),
            Kind::Exec => !open.is_watching(),
            kind => kind.is_provable(),
        };
        let gate = match request.kind {
            _ if !cx.writes_wait() => Gate::Turn,
            kind if open.is_write(kind) && request.is_acknowledged_by(reply) => Gate::Replicas {
                receipt: self.receipt_of(request),
                is_item: request.brings_item(),
            },
            Kind::Multi if may_redo && request.batch.is_some() => Gate::Exec,
            _ => Gate::Turn,
        };
        ReplyPlan { gate, may_redo }
    }

    #[inline]
    pub fn answer(
        &mut self,
        request: Request,
        reply: &Bytes,
        delivery: ReplyPlan,
        outbox: &mut Outbox,
    ) {
        let request = delivery.may_redo.then_some(request);
        self.output.answer(reply, delivery.gate, request, outbox);
    }

    /// Passes on bytes that wait only for the replies before them, and cannot be taken back.
    #[inline]
    pub fn deliver(&mut self, bytes: &Bytes, outbox: &mut Outbox) {
        self.output.push(bytes, outbox);
    }

    /// The same for the front of `input`, while nothing is withheld.
    #[inline]
    pub fn deliver_from(&mut self, input: &mut BytesMut, length: usize, outbox: &mut Outbox) {
        self.output.take_from(input, length, outbox);
    }

    /// The client has asked not to get a reply. Nothing before that reply can be taken back.
    pub fn skip_reply(&mut self) {
        self.output.forget_requests();
    }

    /// Asks for the confirmation that the oldest new reply awaits.
    #[inline]
    pub fn poll_confirm(&mut self) -> Option<Action> {
        let (ticket, receipt) = self.output.poll_ticket()?;
        Some(Action::Confirm(ticket, receipt))
    }

    #[inline]
    pub fn handle_confirmation(&mut self, ticket: Ticket, confirmation: Confirmation) {
        match confirmation {
            Confirmation::Confirmed => self.output.decide(ticket, true),
            Confirmation::Unconfirmed => self.output.decide(ticket, false),
            Confirmation::Undone(receipt) => {
                self.undone.push((ticket, receipt));
                self.is_stranded = true;
            }
        }
    }

    /// Delivers the withheld replies whose turn has come. Returns false if one is in doubt and the
    /// settings want the client closed for that.
    #[inline]
    pub fn release(&mut self, cx: &mut Context) -> bool {
        while let Some(decided) = self.output.pop_decided() {
            if decided.is_err() {
                cx.metrics.in_doubt.inc();
                if cx.settings.closes_in_doubt {
                    self.output.drop_withheld();
                    return false;
                }
            }
            cx.output.push(&decided.unwrap_or(UNCONFIRMED));
        }
        true
    }

    /// The client is about to be closed. Stops waiting as far as its last item, which would be lost.
    pub fn release_items(&mut self) {
        self.output.release_items();
    }

    /// Drops this and all later output.
    pub fn discard(&mut self, outbox: &mut Outbox) {
        self.output.discard(outbox);
    }

    pub fn trim(&mut self) {
        self.output.trim();
    }

    #[inline]
    fn receipt_of(&self, request: &Request) -> Option<Receipt> {
        let batch = request.batch?;
        self.newest.map(|newest| Receipt { batch, ..newest })
    }
}

/// Requests whose link or master is lost.
impl Outcomes {
    /// Decides on the requests that got no reply. Each that has reached Redis is left to be sent
    /// again, doubted, or settled. `pipeline` has the client's other requests.
    pub fn handle_loss(
        &mut self,
        requests: &mut [Request],
        loss: &LinkLoss,
        pipeline: &Pipeline,
        open: &Transaction,
        cx: &Context,
    ) {
        // The requests behind the first effect have run after its opening mark too.
        let first_effect = requests
            .iter()
            .find(|it| !it.is_hidden() && it.may_commit());
        let receipt = first_effect.and_then(|request| self.receipt_of(request));
        let has_earlier = requests.iter().any(|it| it.is_doubted) || self.has_doubted(pipeline);
        let written = requests.partition_point(|request| request.end <= loss.written);
        let requests = &mut requests[..written];
        // A node that crashes closes its connections before the route gives it up.
        let has_stalled = matches!(
            cx.node.status,
            Some(NodeStatus::Gone | NodeStatus::Held { .. })
        );
        if has_stalled && note_stall(requests, open, |it| cx.commands.load().is_quick(it)) {
            return settle_all(requests, open.has_effect());
        }
        let how = match loss.was_stuck {
            true => Break::AfterSilence,
            false => Break::Abrupt,
        };
        for request in requests.iter_mut().filter(|_| !has_stalled) {
            request.broken = request.broken.max(Some(how));
        }
        let receipt =
            receipt.filter(|_| cx.settings.gives_receipts && are_provable(requests, open));
        let may_repeat =
            receipt.is_some() || cx.settings.resends_in_doubt && are_repeatable(requests, open);
        if !may_repeat {
            settle(requests, open.has_effect());
        } else if may_have_effect(requests, open.has_effect()) {
            self.doubts.note_lost(receipt, has_earlier);
            requests.iter_mut().for_each(|it| it.is_doubted = true);
        }
    }

    /// The client is leaving the node that `cx` shows.
    pub fn handle_route(&mut self, pipeline: &mut Pipeline, open: &Transaction, cx: &Context) {
        let broken_off = pipeline.broken_off();
        if cx.node.status == Some(NodeStatus::Gone) {
            note_death(broken_off, open, &cx.commands.load());
        }
        broken_off.iter_mut().for_each(|it| it.broken = None);
        self.doubts.forget_verdict();
        self.is_stranded |= cx.settings.gives_receipts && self.output.is_withholding();
    }

    /// A node may have lost writes that it answered, and gained some that it lacked.
    pub fn handle_history_lost(&mut self) {
        self.output.doubt_all();
        self.doubts.forget_verdict();
    }

    /// Whether the request may have run, and nothing allows it to run again so far.
    #[inline]
    pub fn needs_verdict(&self, request: &Request, cx: &Context) -> bool {
        request.is_doubted && !cx.settings.resends_in_doubt && !self.doubts.may_resend()
    }

    /// For a request that needs a verdict. A reload may have turned receipts off since it was sent.
    pub fn inquiry(&self, cx: &Context) -> Inquiry {
        match cx.settings.gives_receipts && cx.node.role == Tier::Master {
            true => self.doubts.inquiry(cx.node.is_serving()),
            false => Inquiry::GiveUp,
        }
    }

    pub fn ask_for_verdict(&mut self) -> Action {
        self.doubts.ask()
    }

    pub fn handle_verdict(&mut self, question: Ticket, is_absent: bool, cx: &Context) {
        if self.doubts.note_verdict(question, is_absent) && is_absent {
            cx.metrics.resolved(Resolution::Resent).inc();
        }
    }

    /// Settles the run of doubted requests that is next as in doubt. Returns whether there was one.
    pub fn give_up(&self, pipeline: &mut Pipeline, open: &Transaction, cx: &Context) -> bool {
        let doubted = pipeline.doubted();
        settle(doubted, open.has_effect());
        doubted.iter_mut().for_each(|it| it.is_doubted = false);
        if !doubted.is_empty() && cx.settings.gives_receipts {
            cx.metrics.resolved(Resolution::InDoubt).inc();
        }
        !doubted.is_empty()
    }

    #[inline]
    pub fn is_stranded(&self) -> bool {
        self.is_stranded
    }

    /// Whether `settle_stranded` has something to do. `is_idle` says that nothing is in flight.
    pub fn can_settle_stranded(&self, is_idle: bool) -> bool {
        self.output.oldest_awaited().is_none() || is_idle && self.oldest_undone().is_some()
    }

    /// The new master lacks the oldest stranded write, and so all that ran after it. Takes their
    /// replies back and returns their requests, doubted. Where one of them has changed the client's
    /// state, or `may_rewind` is false, that write is in doubt instead.
    pub fn settle_stranded(
        &mut self,
        may_rewind: bool,
        pipeline: &Pipeline,
        cx: &Context,
    ) -> Option<Vec<Request>> {
        let Some((ticket, receipt)) = self.oldest_undone() else {
            self.end_stranding();
            return None;
        };
        let has_earlier = self.has_doubted(pipeline);
        let Some(mut requests) = may_rewind.then(|| self.output.take_back(ticket)).flatten() else {
            cx.metrics.resolved(Resolution::InDoubt).inc();
            self.output.decide(ticket, false);
            return None;
        };
        for request in &mut requests {
            (request.is_doubted, request.broken) = (true, None);
        }
        self.doubts.note_lost(Some(receipt), has_earlier);
        Some(requests)
    }

    pub fn end_stranding(&mut self) {
        self.is_stranded = false;
        for (ticket, _) in std::mem::take(&mut self.undone) {
            self.output.decide(ticket, false);
        }
    }

    fn oldest_undone(&self) -> Option<(Ticket, Receipt)> {
        let oldest = self.output.oldest_awaited()?;
        self.undone.iter().copied().find(|(it, _)| *it == oldest)
    }

    /// Whether some request that was sent again may still need the receipts of its attempts.
    fn has_doubted(&self, pipeline: &Pipeline) -> bool {
        let mut requests = pipeline.unsent().chain(self.output.requests());
        requests.any(|request| request.is_doubted)
    }
}
