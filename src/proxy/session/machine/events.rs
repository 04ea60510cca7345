//! What the driver tells a session. Each event goes to the parts that it concerns.

use bytes::{Bytes, BytesMut};

use super::Session;
use crate::apps::Found;
use crate::metrics::proxy::{Closure, Limit};
use crate::proxy::command::{Kind, is_caught_mark};
use crate::proxy::session::action::{Confirmation, LinkRequest, Ticket};
use crate::proxy::session::aftermath::{note_answer, note_relayed, note_streamed};
use crate::proxy::session::context::{Context, Failure, LinkId, LinkLoss, LinkPhase, Time};
use crate::proxy::session::departure::Intake;
use crate::proxy::session::listening::FeedOutcome;
use crate::proxy::session::lookup::Cached;
use crate::proxy::session::pipeline::Mode;
use crate::proxy::session::replies::{self, Frame};
use crate::proxy::session::request::Form;
use crate::resp::{MalformedReply, ReplyScanner, RequestLimits, view};

/// From the client.
impl Session {
    /// Takes requests from the front of `input`, for as long as there is room.
    #[inline]
    pub fn handle_requests(&mut self, input: &mut BytesMut, cx: &mut Context) {
        if input.is_empty() {
            return;
        }
        let commands = cx.commands.load();
        let limits = match self.state.is_admitted() {
            true => RequestLimits::Authenticated,
            false => RequestLimits::Unauthenticated,
        };
        while self.overview().has_room(cx) {
            let was_streaming = self.input.is_streaming();
            let Some(mut request) = self.input.next(input, &commands, limits) else {
                return;
            };
            self.input.note(&request);
            if let Some(trace) = &mut cx.counters.trace {
                request.read_at = Some(trace.now());
                if request.form == Form::Piece {
                    trace.note_piece(&request.bytes, !was_streaming);
                }
            }
            self.pipeline.push(request);
        }
        if self.pipeline.in_flight() == 0 && self.hold.is_held() && !self.input.is_halted() {
            cx.metrics.reached(Limit::HeldBytes);
        }
    }

    /// Has the newest request's latency reported to the counters.
    pub fn time_newest_request(&mut self) {
        self.pipeline.time_newest();
    }

    /// The client has closed its side.
    pub fn handle_end_of_input(&mut self) {
        self.input.end();
    }

    /// The client cannot be written to.
    pub fn handle_write_error(&mut self, cx: &mut Context) {
        self.outcomes.discard(cx.output);
    }

    /// The client's unread replies have stood in the way of another's.
    pub fn handle_slow_reading(&mut self) {
        self.binding.note_slow_reader();
    }

    /// The client has not read for too long. Its output is freed at once.
    pub fn handle_overflow(&mut self, cx: &mut Context) {
        self.overflow(cx);
    }
}

/// From its link.
impl Session {
    #[inline]
    pub fn handle_link(&mut self, request: LinkRequest, link: LinkId) {
        debug_assert_eq!(
            self.pipeline.in_flight(),
            0,
            "requests on two links could change order"
        );
        self.binding.bind(request, link);
    }

    /// The session has come from another process, and its own link with it.
    pub fn handle_link_resumed(&mut self, link: LinkId) {
        self.binding.rename(link);
    }

    pub fn handle_link_adopted(&mut self) {
        self.binding.adopt();
    }

    /// The driver has added a mark to the client's own link, in whose stream it ends at `end`.
    pub fn handle_mark_sent(&mut self, end: u64) {
        self.pipeline.note_mark_sent(end);
    }

    /// The fast path. Passes on, in one piece, the replies at the front of `input` from which there
    /// is nothing to learn. Returns how many there were, which is at most `wanted`.
    #[inline]
    pub fn handle_plain_replies(
        &mut self,
        input: &mut BytesMut,
        scanner: &mut ReplyScanner,
        wanted: usize,
        cx: &mut Context,
    ) -> Result<usize, MalformedReply> {
        if !replies::may_pass_plainly(&self.overview()) {
            return Ok(0);
        }
        let (mut count, mut end, writes_wait) = (0, 0, cx.writes_wait());
        while count < wanted
            && let Some((replies, length)) =
                replies::measure_plain(&input[end..], scanner, &self.overview(), writes_wait)?
        {
            // An earlier call may have left the scanner inside the reply to MULTI.
            *scanner = ReplyScanner::default();
            for request in (0..replies).map_while(|_| self.pipeline.take_oldest_sent()) {
                if request.kind == Kind::Write {
                    self.binding.note_write();
                }
                // A transaction's replies all count as its EXEC's.
                let is_last = replies == 1 || request.kind == Kind::Exec;
                note_answer(
                    &request,
                    if is_last { length } else { 0 },
                    self.state.transaction(),
                    cx,
                );
            }
            (count, end) = (count + replies, end + length);
        }
        self.outcomes.deliver_from(input, end, cx.output);
        Ok(count)
    }

    /// Takes a whole frame, or the end of one that streamed.
    #[inline]
    pub fn handle_reply(&mut self, frame: Bytes, cx: &mut Context) {
        let it = self.overview();
        if self.is_closing() {
            return;
        } else if it.overflows(cx) && it.is_listening() {
            return self.overflow(cx);
        }
        match replies::classify(&frame, &it, cx) {
            Frame::Reply => self.answer_oldest(&frame, cx),
            Frame::Remainder => {
                self.handle_reply_bytes(&frame, cx);
                if let Some(request) = self.pipeline.end_streaming() {
                    let is_write = self.state.transaction().is_write(request.kind);
                    self.binding.observe_reply(request.kind, b"*", is_write);
                    self.conclude(&request, b"*", cx);
                }
            }
            Frame::Refusal => {
                if !self.refusal.collect(frame) {
                    self.deliver_refusal(cx);
                }
            }
            Frame::Cancellation => self.departure.close_quietly(),
            Frame::Unsolicited if is_caught_mark(&frame) => {}
            Frame::Unsolicited => {
                self.outcomes.deliver(&frame, cx.output);
                if view::is_error(&frame) {
                    // Redis could not read a request that was still streaming, and hangs up next.
                    self.departure.close(Closure::Protocol, cx.metrics);
                }
            }
        }
    }

    /// A large reply begins with `start`. Returns whether it may be passed on before it is whole,
    /// through `handle_reply_bytes`.
    pub fn handle_large_reply(&mut self, start: &[u8], cx: &mut Context) -> bool {
        if self.pipeline.is_streaming() || self.is_closing() {
            return true;
        }
        self.deliver_refusal(cx);
        if replies::may_stream(start, &self.overview(), cx) {
            self.pipeline.start_streaming();
        }
        self.pipeline.is_streaming()
    }

    /// Takes bytes that the session has no need to understand.
    pub fn handle_reply_bytes(&mut self, bytes: &Bytes, cx: &mut Context) {
        match self.pipeline.mode() {
            Mode::Relayed => note_relayed(cx),
            Mode::Plain | Mode::Transaction => note_streamed(bytes.len(), cx),
        }
        if !self.is_closing() {
            self.outcomes.deliver(bytes, cx.output);
        }
    }

    /// The shared link is held up by another client. If only reads are in flight, takes them back
    /// for another link and returns true. Their replies must then be dropped.
    pub fn handle_link_held_up(&mut self) -> bool {
        let may_leave = self.overview().has_only_reads_in_flight();
        if may_leave {
            let requests = self.recall();
            self.pipeline.requeue(requests);
            self.binding.unbind();
        }
        may_leave
    }

    /// The link is closed, and nothing more will come from it.
    #[cold]
    pub fn handle_link_lost(&mut self, loss: &LinkLoss, cx: &mut Context) {
        // The replies that came before the loss may already decide everything.
        if !self.is_closing() && self.refusal.is_complete(&self.pipeline) {
            self.settle_refusal(cx);
        }
        if self.is_closing() || self.link() != Some(loss.link) {
            return;
        } else if loss.failure != Failure::Lost {
            self.binding.unbind();
            return self.fail(&loss.failure, cx);
        } else if loss.phase == LinkPhase::HalfClosed && self.pipeline.in_flight() > 0 {
            // Redis drops a blocked client that has closed its side, and so does the proxy.
            return self.departure.close_quietly();
        } else if self.pipeline.is_streaming() || self.pipeline.has_forgotten() {
            // No error can follow half a reply, nor answer requests whose kind is forgotten.
            return self.departure.close(Closure::InDoubt, cx.metrics);
        }
        let may_have_run = !(self.refusal).is_harmless(&self.pipeline, loss.written, &cx.node);
        if may_have_run {
            self.deliver_refusal(cx);
        }
        let mut requests = self.recall();
        if may_have_run {
            let open = self.state.transaction();
            (self.outcomes).handle_loss(&mut requests, loss, &self.pipeline, open, cx);
        }
        self.requeue(requests, cx);
    }
}

/// From its shared feed.
impl Session {
    pub fn handle_feed(&mut self, feed: LinkId) {
        self.listening.attach(feed, self.state.identity());
    }

    /// Takes one or more messages. A client that falls too far behind is closed, as Redis would
    /// close it, so the feed never waits for anyone.
    #[inline]
    pub fn handle_messages(&mut self, feed: LinkId, messages: &Bytes, cx: &mut Context) {
        if self.listening.shared_feed() == Some(feed) && !self.is_closing() {
            match self.overview().overflows(cx) {
                true => self.overflow(cx),
                false => self.outcomes.deliver(messages, cx.output),
            }
        }
    }

    /// Returns whether the client has been told that its change is made.
    pub fn handle_feed_answer(
        &mut self,
        question: (LinkId, u32),
        answer: &Bytes,
        cx: &mut Context,
    ) -> bool {
        if self.is_closing() {
            return false;
        }
        let (next, protocol) = (self.pipeline.next_unsent(), self.identity().protocol);
        match self
            .listening
            .handle_answer(question, answer, next, protocol)
        {
            None => return false,
            Some(FeedOutcome::Reply(reply)) => {
                self.hold.end(&mut self.pipeline);
                self.answer_next(&reply, cx);
            }
            Some(FeedOutcome::Settled) => {}
            Some(FeedOutcome::Postponed) => {
                self.actions.extend(self.listening.leave_feed());
                self.hold.pause_restoration();
            }
            Some(FeedOutcome::Refused) => self.departure.close(Closure::StateLost, cx.metrics),
        }
        !view::is_error(answer)
    }

    /// A request that was put to the feed is still next, and is put to another.
    pub fn handle_feed_lost(&mut self, feed: LinkId, failure: &Failure, cx: &mut Context) {
        if self.listening.shared_feed() == Some(feed) && !self.is_closing() {
            let was_asked = self.listening.concerns_next_request();
            self.listening.lose_feed(cx.metrics);
            match failure {
                Failure::Rejected(_) if !was_asked => self.hold.pause_restoration(),
                _ => self.fail(failure, cx),
            }
        }
    }
}

/// The answers to its other actions.
impl Session {
    /// Tells the time, which holds until the end of the turn.
    pub fn handle_timeout(&mut self, now: Time) {
        self.timer.set(now);
    }

    /// The client is about to be given another node. `cx` still shows the previous one.
    pub fn handle_route(&mut self, cx: &mut Context) {
        self.drop_link(cx);
        self.actions.extend(self.listening.lose_feed(cx.metrics));
        self.cancel_question();
        (self.outcomes).handle_route(&mut self.pipeline, self.state.transaction(), cx);
        self.binding.note_doubts(self.pipeline.unsent());
        if cx.node.status.is_some() {
            self.binding.leave_node();
            self.hold.note_new_node();
        }
    }

    pub fn handle_handshake(&mut self, answer: Result<Bytes, Failure>) {
        self.handshake.note_answer(answer);
    }

    pub fn handle_cached(&mut self, ticket: Ticket, cached: Cached, cx: &mut Context) {
        if let Some(reply) = self.lookup.note(ticket, cached, &mut self.pipeline)
            && !self.is_closing()
        {
            self.hold.end(&mut self.pipeline);
            self.answer_next(&reply, cx);
        }
    }

    /// Says what has become of the writes whose replies await `ticket`.
    #[inline]
    pub fn handle_confirmation(&mut self, ticket: Ticket, confirmation: Confirmation) {
        self.outcomes.handle_confirmation(ticket, confirmation);
    }

    pub fn handle_verdict(&mut self, question: Ticket, is_absent: bool, cx: &Context) {
        self.outcomes.handle_verdict(question, is_absent, cx);
    }

    /// A node may have lost writes that it answered, and gained some that it lacked.
    pub fn handle_history_lost(&mut self) {
        self.outcomes.handle_history_lost();
    }

    /// `is_killed` says that the client has named itself in a `CLIENT KILL`.
    pub fn handle_apps(&mut self, found: &Found, is_killed: bool, cx: &mut Context) {
        if let Some(reply) = self.amendment.finish(found).filter(|_| !self.is_closing()) {
            self.answer_next(&reply, cx);
        }
        if is_killed {
            self.departure.close(Closure::Killed, cx.metrics);
        }
    }
}

/// From the proxy, which wants the client closed.
impl Session {
    /// The proxy is shutting down. From now on, follow each read with `handle_intake`.
    pub fn handle_shutdown(&mut self) {
        self.departure.begin_shutdown();
    }

    pub fn handle_intake(&mut self, mut intake: Intake, now: Time) {
        self.timer.set(now);
        intake.is_amid_request |= self.input.is_streaming();
        let is_in_transaction =
            self.state.transaction().is_under_way() || self.pipeline.mode() == Mode::Transaction;
        if (self.departure).ends_input(intake, is_in_transaction, &mut self.timer) {
            self.input.stop();
        }
    }

    /// An operator has asked for it. Replies that it has not read must not keep it open.
    pub fn handle_kill(&mut self, cx: &mut Context) {
        if self
            .departure
            .kill(self.overview().is_popping(), cx.metrics)
        {
            self.outcomes.discard(cx.output);
        }
    }

    /// The socket is being closed. One more turn gives up the link.
    pub fn handle_close(&mut self) {
        self.departure.end();
    }
}
