//! Pairs what arrives from Redis with the request that it answers.

use bytes::Bytes;

use super::action::Action;
use super::client_state::ReplyMode;
use super::context::Context;
use super::machine::Session;
use super::output::Wait;
use super::refusal::{Duty, is_refusal};
use super::request::{Form, Request};
use crate::metrics::proxy::Closure;
use crate::proxy::command::{Kind, heading, is_caught_marker};
use crate::proxy::identity::Protocol;
use crate::proxy::limits::{ATTEMPTS_MAX, OUTPUT_BYTES_MAX};
use crate::proxy::scripts::{Origin, failed_script};
use crate::resp::view;

const UNCONFIRMED: Bytes = Bytes::from_static(
    b"-INDOUBT too few replicas confirmed this write; a failover may undo it\r\n",
);

impl Session {
    /// Takes a whole frame, or the end of one that streamed.
    #[inline]
    pub fn handle_reply(&mut self, frame: Bytes, cx: &mut Context) {
        if self.is_closing() {
            return;
        }
        if self.unread(cx) > OUTPUT_BYTES_MAX && self.state.is_listening() {
            self.handle_overflow(cx);
        } else if self.progress.is_streaming() {
            self.end_streamed_reply(&frame, cx);
        } else if self.is_unsolicited(&frame) {
            if !is_caught_marker(&frame) {
                self.output.push(&frame, cx.output);
            }
            if view::is_error(&frame) {
                // Redis could not read a request that was still streaming, and hangs up next.
                self.close(Closure::Protocol, cx);
            }
        } else if (self.departure.as_ref()).is_some_and(|it| it.is_cancellation(&frame)) {
            self.close_quietly();
        } else if self.progress.refusal().is_some()
            || frame[0] == b'-' && self.begins_refusal(&frame, cx)
        {
            self.collect_refusal(frame, cx);
        } else {
            self.answer_oldest(&frame, cx);
        }
    }

    /// A large reply begins with `start`. Returns whether it may be passed on before it is whole,
    /// through `handle_reply_bytes`. It may not if the session has to read, withhold or drop it.
    pub fn handle_large_reply(&mut self, start: &[u8], cx: &mut Context) -> bool {
        if self.progress.is_streaming() || self.is_closing() {
            return true;
        }
        self.deliver_refusal(cx);
        let (transaction, writes_wait) = (self.state.transaction(), cx.writes_wait());
        let is_plain = match self.pipeline.oldest_sent() {
            None => self.pipeline.has_forgotten() && !writes_wait,
            Some(request) if request.is_hidden() || request.kind.is_subscription() => false,
            Some(request) if matches!(request.kind, Kind::Scan | Kind::Clients) => false,
            Some(request)
                if writes_wait
                    && transaction.is_write(request.kind)
                    && !request.is_stream_read() =>
            {
                false
            }
            Some(request) => request.kind != Kind::Exec || !transaction.changes_state(),
        };
        let streams = is_plain
            && !matches!(start[0], b'>' | b'-')
            && !self.state.is_listening()
            && !self.output.is_withholding()
            && self.state.reply_mode() == ReplyMode::On;
        if streams {
            self.progress.start_streaming();
        }
        streams
    }

    /// Takes bytes that the session has no need to understand.
    pub fn handle_reply_bytes(&mut self, bytes: &Bytes, cx: &mut Context) {
        if !self.is_closing() {
            self.output.push(bytes, cx.output);
        }
    }

    /// Moves the withheld replies whose turn has come to the output.
    #[inline]
    pub fn poll_withheld(&mut self, cx: &mut Context) {
        while let Some(decided) = self.output.pop_decided() {
            if decided.is_err() {
                cx.metrics.in_doubt.inc();
                if cx.settings.closes_in_doubt {
                    self.output.drop_withheld();
                    return self.close(Closure::InDoubt, cx);
                }
            }
            cx.output.push(&decided.unwrap_or(UNCONFIRMED));
        }
    }

    fn end_streamed_reply(&mut self, rest: &Bytes, cx: &mut Context) {
        self.progress.end_answer();
        self.output.push(rest, cx.output);
        if let Some(request) = self.pipeline.take_oldest_sent() {
            if self.state.transaction().is_write(request.kind) {
                self.binding.note_write();
            }
            self.conclude(&request, b"*", cx);
        }
    }

    /// Whether the frame is a message, an invalidation or a line of MONITOR.
    #[inline]
    fn is_unsolicited(&self, frame: &[u8]) -> bool {
        let confirms = || {
            let oldest = self.pipeline.oldest_sent();
            oldest.is_some_and(|request| request.kind.is_subscription())
                && heading(frame).ends_with(b"subscribe")
        };
        let gets_messages_as_arrays = || {
            !self.state.subscriptions().is_empty()
                && self.state.identity().protocol == Protocol::Resp2
        };
        match frame {
            _ if self.pipeline.in_flight() == 0 => true,
            [b'>', ..] => !confirms(),
            [b'*', ..] if gets_messages_as_arrays() => heading(frame).ends_with(b"message"),
            [b'+', b'0'..=b'9', ..] => self.state.is_monitoring(),
            _ => false,
        }
    }

    /// Whether the error says that the node is unfit, and the pipeline could be sent elsewhere.
    fn begins_refusal(&self, error: &[u8], cx: &Context) -> bool {
        let Some(request) = self.pipeline.oldest_sent() else {
            return false;
        };
        // How many replies a subscription command gets is known only by applying them.
        let has_one_reply =
            |request: &Request| request.is_hidden() || !request.kind.is_subscription();
        is_refusal(request.kind, error, Duty::of(&cx.node))
            && request.attempts < ATTEMPTS_MAX
            && self.state.transaction().is_movable()
            && self.pipeline.sent().all(has_one_reply)
    }

    fn collect_refusal(&mut self, reply: Bytes, cx: &mut Context) {
        let mut refusal = self.progress.take_refusal().unwrap_or_default();
        refusal.push(reply);
        let is_too_large = refusal.is_too_large();
        self.progress.keep_refusal(refusal);
        if is_too_large {
            self.deliver_refusal(cx);
        }
    }

    /// Delivers the replies that were collected, as if the first were any other error.
    pub(super) fn deliver_refusal(&mut self, cx: &mut Context) {
        if let Some(refusal) = self.progress.take_refusal() {
            for reply in refusal.into_replies() {
                self.answer_oldest(&reply, cx);
            }
        }
    }

    #[inline]
    fn answer_oldest(&mut self, reply: &Bytes, cx: &mut Context) {
        if let Some(oldest) = self.pipeline.oldest_sent()
            && oldest.kind.is_subscription()
            && !oldest.is_hidden()
            && !self.confirm_subscription(oldest.kind, reply)
        {
            return self.output.push(reply, cx.output);
        }
        let Some(request) = self.pipeline.take_oldest_sent() else {
            return;
        };
        let kind = request.kind;
        if let Form::Hidden(purpose) = request.form {
            return self.conclude_hidden(purpose, kind, reply, cx);
        }
        let request = match kind {
            Kind::Clients => self.begin_amendment(request, reply, cx),
            _ => Some(request),
        };
        let Some(request) = request else { return };
        let tagged = self.tag_cursors(kind, reply, cx);
        let reply = tagged.as_ref().unwrap_or(reply);
        let is_write = self.state.transaction().is_write(kind);
        if is_write {
            self.binding.note_write();
        }
        let is_heard = self.state.filter_reply(kind, reply);
        let may_redo = cx.settings.gives_receipts && self.may_redo(&request, reply);
        if view::is_error(reply) {
            self.note_error(&request, reply, cx);
        } else {
            self.note_success(kind);
        }
        self.conclude(&request, reply, cx);
        let wait = match kind {
            _ if !is_heard => return self.output.forget_requests(),
            _ if !cx.writes_wait() => Wait::Turn,
            _ if is_write && request.is_acknowledged_by(reply) => Wait::Replicas {
                receipt: self.outcomes.receipt_of(&request),
                is_item: request.brings_item(),
            },
            Kind::Multi if may_redo && request.batch.is_some() => Wait::Exec,
            _ => Wait::Turn,
        };
        let request = may_redo.then_some(request);
        self.output.answer(reply, wait, request, cx.output);
    }

    /// Whether the request leaves nothing behind but its reply and what Redis replicates.
    #[inline]
    fn may_redo(&self, request: &Request, reply: &[u8]) -> bool {
        match request.kind {
            _ if request.form != Form::Whole => false,
            Kind::Multi => !view::is_error(reply),
            Kind::Exec => !self.state.transaction().is_watching(),
            kind => kind.is_provable(),
        }
    }

    fn note_error(&mut self, request: &Request, error: &[u8], cx: &Context) {
        let kind = request.kind;
        if request.form == Form::Whole && !self.state.transaction().is_open() {
            let body = failed_script(kind, &request.bytes, error);
            self.actions
                .extend(body.map(|body| Action::RememberScript(body, Origin::Evaluated)));
        }
        // A failed HELLO may have changed the connection's user all the same, so the connection
        // must not return to the pool. Nor must one whose server has renamed EXEC, since it is
        // still inside the transaction.
        if kind == Kind::Hello || kind == Kind::Exec && error.starts_with(b"-ERR unknown command") {
            self.binding.pin();
        }
        if error.starts_with(b"-ERR Protocol error:") && !kind.is_script() {
            self.close(Closure::Protocol, cx);
        }
    }

    #[inline]
    fn note_success(&mut self, kind: Kind) {
        if kind == Kind::Multi {
            self.binding.note_multi_allowed();
        }
        if !self.state.is_admitted() && !kind.is_handshake() {
            self.admit();
        }
    }

    /// Takes in one reply to a subscription command, and returns whether it is the last.
    fn confirm_subscription(&mut self, kind: Kind, reply: &Bytes) -> bool {
        if matches!(reply[0], b'*' | b'>') {
            let (confirmed, names) = self
                .progress
                .count_confirmation(self.pipeline.oldest_sent());
            self.state.confirm_subscription(kind, reply);
            let more = match kind {
                Kind::Unsubscribe(all) if names == 0 => {
                    !self.state.subscriptions().names(all).is_empty()
                }
                _ => confirmed < names,
            };
            if more {
                return false;
            }
        } else if !view::is_error(reply) {
            // It was queued, in a transaction that a refused DISCARD left open.
            self.binding.pin();
        }
        self.progress.end_answer();
        true
    }
}
