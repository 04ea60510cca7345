//! The session's parts, what it can be asked, and the steps that all its paths share.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::action::{Action, LinkRequest};
use super::attachment::Attachment;
use super::binding::Binding;
use super::client_state::ClientState;
use super::context::{Context, Failure, LinkId, LinkView, Pressure, Status, Time};
use super::departure::{Cause, Departure, Intake};
use super::handshake::Handshake;
use super::hold::Hold;
use super::input::Input;
use super::outcomes::Outcomes;
use super::output::Output;
use super::pipeline::{Mode, Pipeline, Upload};
use super::placement::keeps_link;
use super::progress::Progress;
use super::request::{Form, Request, Settlement};
use super::resend::note_death;
use crate::metrics::proxy::{Closure, Limit};
use crate::proxy::command::Kind;
use crate::proxy::identity::{Identity, Labels, Locality, Protocol};
use crate::proxy::limits::{
    ATTEMPTS_MAX, BLOCKED_BYTES_MAX, HELD_BYTES_MAX, OUTPUT_BYTES_MAX, OUTPUT_BYTES_PAUSE,
    QUEUED_BYTES_MAX, UNAUTHENTICATED_BYTES_MAX, UNREAD_BYTES_MAX,
};
use crate::resp::RequestLimits;

const FLUSH_CACHE: Bytes = Bytes::from_static(b">2\r\n$10\r\ninvalidate\r\n_\r\n");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Open,
    /// Nothing more is read or sent. The socket closes once the output is written.
    Closing,
}

#[derive(Default)]
pub(crate) struct Session {
    pub(super) state: ClientState,
    pub(super) pipeline: Pipeline,
    pub(super) progress: Progress,
    pub(super) binding: Binding,
    pub(super) attachment: Attachment,
    pub(super) hold: Hold,
    pub(super) handshake: Handshake,
    pub(super) input: Input,
    pub(super) output: Output,
    pub(super) outcomes: Outcomes,
    /// Set once the proxy has decided to close the client.
    pub(super) departure: Option<Box<Departure>>,
    /// Redis's reply to the next request, while the driver finds the apps to add to it.
    pub(super) unamended: Option<Bytes>,
    pub(super) actions: VecDeque<Action>,
    phase: Phase,
}

impl Session {
    pub fn new(locality: Locality) -> Self {
        Self {
            state: ClientState::new(locality),
            ..Self::default()
        }
    }
}

/// Questions.
impl Session {
    pub fn awaits_prompt_answer(&self) -> bool {
        let next = self.pipeline.next_unsent();
        next.is_some_and(|request| !request.kind.blocks())
    }

    #[inline]
    pub fn identity(&self) -> &Identity {
        self.state.identity()
    }

    pub fn labels(&self) -> &Labels {
        self.state.labels()
    }

    #[inline]
    pub fn link(&self) -> Option<LinkId> {
        self.binding.link()
    }

    pub fn is_pinned(&self) -> bool {
        self.binding.is_pinned()
    }

    /// Whether Redis has let the client in, and no connection is its own. Redis would not close
    /// such a client if its user were deleted, so the driver has to watch its identity for it.
    pub fn relies_on_pool(&self) -> bool {
        self.state.is_admitted() && !self.binding.is_own()
    }

    #[inline]
    pub fn is_closing(&self) -> bool {
        self.phase == Phase::Closing
    }

    #[inline]
    pub fn has_input_ended(&self) -> bool {
        self.input.has_ended()
    }

    /// Whether the socket is to be closed once the output that the driver has is written.
    #[inline]
    pub fn is_finished(&self) -> bool {
        // A shutdown does not wait for what the proxy does on behalf of requests that will not come.
        let is_answered = || {
            self.pipeline.is_empty()
                || self.departure.is_some() && self.pipeline.has_none_from_client()
        };
        let is_served =
            self.input.has_ended() && is_answered() && self.pipeline.mode() != Mode::Relayed;
        (self.is_closing() || is_served) && !self.output.is_withholding()
    }

    /// Whether a finished client is closed even with output that it has not read.
    pub fn abandons_output(&self) -> bool {
        (self.departure.as_ref()).is_some_and(|it| it.abandons_output(&self.state))
    }

    /// Whether the client is being closed, and only the outcome of its pop is still to come.
    pub fn awaits_last_pop(&self) -> bool {
        self.departure.is_some() && self.pipeline.sole_block().is_some_and(Request::takes_item)
    }

    #[inline]
    pub fn has_requests(&self) -> bool {
        !self.pipeline.is_empty()
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.pipeline.unsent_weight()
    }

    /// How many requests wait for a master.
    #[inline]
    pub fn held_requests(&self) -> usize {
        if self.hold.is_held() {
            self.pipeline.unsent().len()
        } else {
            0
        }
    }

    /// How many more bytes the unfinished request has announced.
    #[inline]
    pub fn awaited_bytes(&self) -> usize {
        self.input.awaited()
    }

    /// Whether the client may be read.
    #[inline]
    pub fn has_room(&self, cx: &Context) -> bool {
        let waiting = self.pipeline.unsent_weight();
        let is_within_bounds = if self.state.is_admitted() {
            // Only by reading on can the proxy see that a blocked client has left.
            let has_own_room = || {
                waiting < QUEUED_BYTES_MAX
                    || waiting < BLOCKED_BYTES_MAX && self.pipeline.waits_behind_block()
            };
            waiting == 0 || has_own_room() && cx.waiting_bytes < HELD_BYTES_MAX
        } else {
            waiting + self.pipeline.sent_weight() + self.unread(cx) < UNAUTHENTICATED_BYTES_MAX
        };
        is_within_bounds && !self.input.is_halted()
    }

    /// Bytes of replies that the client has not taken.
    #[inline]
    pub fn unread(&self, cx: &Context) -> usize {
        cx.output.len() + self.output.withheld_weight()
    }

    #[inline]
    pub fn is_congested(&self, cx: &Context) -> bool {
        self.unread(cx) >= OUTPUT_BYTES_PAUSE
    }

    /// `is_link_backed_up` says that the link has many requests that Redis has not yet read,
    /// and `is_alone` that no other client needs a reply from it.
    #[inline]
    pub fn pressure(&self, is_link_backed_up: bool, is_alone: bool, cx: &Context) -> Pressure {
        // A subscriber is closed at its limit instead. If its backlog were left with Redis, Redis
        // would close the backend connection, and the client would miss messages without knowing.
        if !self.is_congested(cx) || self.state.is_listening() {
            return Pressure::None;
        }
        // A client that writes a whole pipeline before it reads must be able to finish writing.
        // It can if there is room, or if room will come because Redis is still reading.
        let is_own = self.binding.is_own();
        if is_alone && (self.has_room(cx) || is_own && is_link_backed_up) {
            Pressure::Pause
        } else if self.unread(cx) < OUTPUT_BYTES_MAX
            || !is_alone && cx.unread_bytes < UNREAD_BYTES_MAX
        {
            Pressure::Tolerated
        } else {
            Pressure::Overflow
        }
    }

    /// Whether the client reads so slowly that its shared link should become its own, which can
    /// be paused. If the link carries no other client's requests, call `handle_link_adopted`.
    #[inline]
    pub fn wants_to_adopt_link(&self, cx: &Context) -> bool {
        self.is_congested(cx)
            && self.binding.shared_traffic().is_some()
            && self.pipeline.in_flight() > 0
    }

    /// Whether all that is in flight on its shared link could be taken back and run elsewhere.
    pub fn has_only_reads_in_flight(&self) -> bool {
        let is_read = |it: &Request| it.passes_pause() && !it.kind.has_effect() && !it.is_hidden();
        self.progress.is_between_answers()
            && !self.state.transaction().is_open()
            && self.pipeline.sent().all(is_read)
    }

    /// Whether a pause of writes would hold up the request whose reply is next.
    pub fn awaits_write(&self) -> bool {
        let mut due = self.pipeline.sent().skip_while(|it| it.kind == Kind::Multi);
        match self.state.transaction().has_effect() {
            // Redis may hold a transaction's write when it is queued, or only at EXEC.
            Some(true) => true,
            _ => due.next().is_some_and(|it| !it.passes_pause()),
        }
    }

    /// When the next turn is due, if nothing happens before.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Time> {
        self.hold.timeout()
    }
}

/// Events that need only be recorded.
impl Session {
    /// Takes requests from the front of `input`, for as long as there is room.
    #[inline]
    pub fn handle_requests(&mut self, input: &mut BytesMut, cx: &Context) {
        if input.is_empty() {
            return;
        }
        let commands = cx.commands.load();
        let limits = match self.state.is_admitted() {
            true => RequestLimits::Authenticated,
            false => RequestLimits::Unauthenticated,
        };
        while self.has_room(cx) {
            let Some(request) = self.input.next(input, &commands, limits) else {
                return;
            };
            self.input.note(&request);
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

    /// The proxy is shutting down. From now on, follow each read with `handle_intake`.
    pub fn handle_shutdown(&mut self) {
        self.departure
            .get_or_insert_with(|| Box::new(Departure::new(Cause::Shutdown)));
    }

    pub fn handle_intake(&mut self, mut intake: Intake, now: Time) {
        self.hold.set_now(now);
        intake.is_amid_request |= self.input.is_streaming();
        let is_in_transaction =
            self.state.transaction().is_under_way() || self.pipeline.mode() == Mode::Transaction;
        if let Some(departure) = &mut self.departure
            && departure.ends_input(intake, is_in_transaction, &mut self.hold)
        {
            self.input.stop();
        }
    }

    /// The client cannot be written to.
    pub fn handle_write_error(&mut self, cx: &mut Context) {
        self.output.discard(cx.output);
    }

    /// The client has not read for too long. Its output is freed at once.
    pub fn handle_overflow(&mut self, cx: &mut Context) {
        cx.metrics.reached(Limit::Output);
        self.close(Closure::OutputLimit, cx);
        self.output.discard(cx.output);
    }

    /// An operator has asked for it. Replies that it has not read must not keep it open.
    pub fn handle_kill(&mut self, cx: &mut Context) {
        let is_blocked =
            self.pipeline.is_blocked() && self.pipeline.sent().any(Request::takes_item);
        let is_popping = (is_blocked || self.output.withholds_item()) && !self.is_closing();
        if self.departure.as_ref().map(|it| it.cause()) == Some(Cause::Kill) {
            // It has been counted, and has only the rest of its grace.
        } else if is_popping {
            cx.metrics.closed(Closure::Killed).inc();
            self.departure = Some(Box::new(Departure::new(Cause::Kill)));
        } else {
            self.close(Closure::Killed, cx);
            self.output.discard(cx.output);
        }
    }

    /// The socket is being closed. One more turn gives up the link.
    pub fn handle_close(&mut self) {
        self.departure = None;
        self.close_quietly();
    }

    #[inline]
    pub fn handle_link(&mut self, request: LinkRequest, link: LinkId) {
        debug_assert_eq!(
            self.pipeline.in_flight(),
            0,
            "requests on two links could change order"
        );
        self.binding.bind(request, link);
    }

    /// The client's unread replies have stood in the way of another's.
    pub fn handle_slow_reading(&mut self) {
        self.binding.note_slow_reader();
    }

    /// The shared link is held up by another client. If only reads are in flight, takes them back
    /// for another link and returns true. Their replies must then be dropped.
    pub fn handle_link_held_up(&mut self) -> bool {
        let may_leave = self.has_only_reads_in_flight();
        if may_leave {
            let requests = self.recall();
            self.pipeline.requeue(requests);
            self.binding.unbind();
        }
        may_leave
    }

    pub fn handle_link_adopted(&mut self) {
        self.binding.adopt();
    }

    /// The client is about to be given another node. `cx` still shows the previous one.
    pub fn handle_route(&mut self, cx: &mut Context) {
        self.lose_link(cx);
        self.leave_feed();
        self.cancel_question();
        let broken_off = self.pipeline.broken_off();
        if cx.node.status == Some(Status::Gone)
            && note_death(broken_off, self.state.transaction(), &cx.commands.load())
        {
            self.binding.note_write();
        }
        broken_off.iter_mut().for_each(|it| it.broken = None);
        self.outcomes.forget_verdict();
        if cx.settings.gives_receipts && self.output.is_withholding() {
            self.outcomes.strand();
        }
        if cx.node.status.is_some() {
            self.binding.leave_node();
            self.hold.note_new_node();
        }
    }

    pub fn handle_handshake(&mut self, answer: Result<Bytes, Failure>) {
        self.handshake.note_answer(answer);
    }

    /// Tells the time, which holds until the end of the turn.
    pub fn handle_timeout(&mut self, now: Time) {
        self.hold.set_now(now);
    }

    /// Frees what a burst has left allocated.
    pub fn trim(&mut self) {
        self.pipeline.trim();
        self.output.trim();
        self.actions.shrink_to_fit();
    }
}

/// Steps that sending, receiving and recovery share.
impl Session {
    pub(super) fn close(&mut self, reason: Closure, cx: &Context) {
        if !self.is_closing() {
            cx.metrics.closed(reason).inc();
        }
        self.close_quietly();
    }

    /// For an end that the client asked for or would also meet on Redis, which no metric counts.
    pub(super) fn close_quietly(&mut self) {
        self.phase = Phase::Closing;
    }

    pub(super) fn leave_feed(&mut self) {
        self.actions
            .extend(self.attachment.detach().map(Action::LeaveFeed));
    }

    /// Gives up what was asked of a handshake connection or a feed for the next request.
    pub(super) fn cancel_question(&mut self) {
        self.attachment.cancel_request();
        if let Handshake::Asked(_) = std::mem::take(&mut self.handshake) {
            self.actions.push_back(Action::CancelHandshake);
        }
    }

    /// Sends a request of the proxy's own, ahead of the client's that wait.
    pub(super) fn send_hidden(&mut self, request: Request, link: &mut LinkView) {
        debug_assert!(request.is_hidden());
        let end = link.send(&request.bytes);
        self.pipeline.push_next(request);
        self.pipeline.mark_sent(end, None);
    }

    #[inline]
    pub(super) fn keeps_link(&self) -> bool {
        keeps_link(&self.state, &self.pipeline, &self.binding)
    }

    /// Takes back the requests in flight, rewritten to continue where they stopped.
    pub(super) fn recall(&mut self) -> Vec<Request> {
        let mut requests = self.pipeline.recall();
        self.progress.rewrite(&mut requests);
        requests
    }

    /// Puts recalled requests back at the front of the pipeline, and lets go of their link.
    pub(super) fn requeue(&mut self, mut requests: Vec<Request>, cx: &mut Context) {
        requests.retain(|request| !request.is_hidden());
        for request in &mut requests {
            request.held_since = None;
            // A pop may wait through any number of failovers.
            request.attempts += u8::from(!request.kind.blocks());
            match request.form {
                Form::Whole if request.attempts <= ATTEMPTS_MAX => cx.metrics.resent.inc(),
                Form::Whole if !request.kind.is_shareable() => self.close(Closure::InDoubt, cx),
                Form::Whole | Form::LastPiece => request.form = Form::Settled(Settlement::InDoubt),
                _ => {}
            }
            request.is_doubted &= request.form == Form::Whole;
            if request.form == Form::Settled(Settlement::InDoubt) {
                self.binding.note_write();
            }
        }
        self.pipeline.requeue(requests);
        self.lose_link(cx);
        if let Some(since) = cx.node.held_since().filter(|_| !self.pipeline.is_empty()) {
            self.hold.backdate(since);
        }
    }

    /// Lets go of a link that is no longer needed. One that has state on it, or replies to come,
    /// is closed, because the next client would inherit them.
    #[inline]
    pub(super) fn leave_link(&mut self) {
        let Some((link, has_labels)) = self.binding.unbind() else {
            return;
        };
        let is_clean =
            self.pipeline.in_flight() == 0 && !self.keeps_link() && self.state.is_admitted();
        self.actions.push_back(match is_clean {
            true => Action::Release { link, has_labels },
            false => Action::Close(link),
        });
    }

    /// Gives up the link, and with it whatever only that connection knew.
    pub(super) fn lose_link(&mut self, cx: &mut Context) {
        debug_assert_eq!(
            self.pipeline.in_flight(),
            0,
            "their replies would never come"
        );
        // A shared link, too, may have been in the middle of the client's transaction.
        self.state.lose_connection();
        let Some((link, had_state)) = self.binding.unbind() else {
            return;
        };
        self.actions.push_back(Action::Close(link));
        if !had_state {
            return;
        }
        if *self.pipeline.upload() == Upload::Sending {
            self.pipeline.set_upload(Upload::Failed(None));
        }
        if self.pipeline.mode() == Mode::Relayed {
            self.close_quietly();
        } else if !self.state.survives_connection() {
            self.close(Closure::StateLost, cx);
        } else if self.state.is_tracking() && self.state.identity().protocol == Protocol::Resp3 {
            // The next connection will not report changes to the keys that this one tracked.
            self.output.push(&FLUSH_CACHE, cx.output);
        }
    }
}
