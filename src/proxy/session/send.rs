//! Sends each request on the kind of link that it needs, in the order that they came.

use std::time::Duration;

use bytes::Bytes;

use super::action::{Action, LinkRequest, Step};
use super::binding::Restoration;
use super::context::{Context, LinkPhase, LinkView, Time};
use super::cursors::untag;
use super::handshake::{Handshake, Question};
use super::local::LocalAnswer;
use super::machine::Session;
use super::pipeline::{Mode, Upload};
use super::placement::{Placement, place};
use super::request::{Form, Purpose, Request};
use super::unit::{Marking, Unit};
use crate::metrics::proxy::Closure;
use crate::proxy::command::{BlockingCall, Kind, Marker};
use crate::proxy::limits::QUEUED_BYTES_MAX;
use crate::resp::codec;

/// A blocking command that is sent this promptly goes out with its timeout unchanged.
const PROMPT: Duration = Duration::from_millis(10);

impl Session {
    #[inline]
    pub(super) fn send_next(&mut self, cx: &mut Context) -> Step {
        let is_idle = self.pipeline.in_flight() == 0;
        if is_idle {
            if self.binding.restoration() == Some(Restoration::Refused) {
                return self.postpone_restoration(cx);
            }
            self.pipeline.catch_up(self.state.transaction().is_open());
        } else if self.progress.refusal().is_some()
            || self.is_paused()
            || self.is_amid_shared_transaction()
        {
            return Step::Rest;
        }
        if self.needs_verdict(cx.settings.resends_in_doubt) {
            return if is_idle {
                self.seek_verdict(cx)
            } else {
                Step::Rest
            };
        }
        let is_congested = self.is_congested(cx);
        let placement = self.place_next(is_congested, cx);
        let has_use_for_link = match placement {
            Some(Placement::Own) => self.binding.is_own(),
            Some(Placement::Shared) => self.binding.is_newly_chosen(),
            _ => self.binding.is_own() && self.keeps_link(),
        };
        if is_idle && !has_use_for_link {
            self.leave_link();
            if !self.actions.is_empty() {
                return Step::Continue;
            }
        }
        let Some(placement) =
            placement.or_else(|| self.awaits_restoration().then_some(Placement::Own))
        else {
            return Step::Rest;
        };
        // Requests stay in order because a client changes link only with none in flight.
        let may_go = match placement {
            Placement::Shared => true,
            Placement::Own => is_idle || self.binding.is_own(),
            Placement::Handshake | Placement::Local(_) => is_idle && !is_congested,
            Placement::Feed => is_idle,
        };
        let is_ready = cx.node.is_serving() && !self.awaits_feed() && !self.awaits_replicas(cx);
        match placement {
            _ if !may_go => Step::Rest,
            Placement::Local(answer) => {
                self.answer_locally(answer, cx);
                Step::Continue
            }
            _ if !is_ready && !is_idle => Step::Rest,
            _ if !is_ready || is_idle && self.has_left_while_held() => Step::Wait,
            _ if self.hold.is_backing_off() => match self.hold.may_retry() {
                None => Step::Ask(Action::TellTime),
                Some(false) => Step::Wait,
                Some(true) => Step::Continue,
            },
            _ if let Some(step) = self.follow_cursor(cx) => step,
            Placement::Shared => self.send_shared(cx),
            Placement::Own => self.send_own(cx),
            Placement::Handshake => self.send_handshake(cx),
            Placement::Feed => self.send_to_feed(cx),
        }
    }

    /// Whether the next request is a write that could not be confirmed, and so must not run yet.
    #[inline]
    pub(super) fn awaits_replicas(&self, cx: &Context) -> bool {
        let writes = |request: &Request| match request.kind {
            Kind::Multi => Unit::next_shareable(&self.pipeline).is_some_and(|unit| unit.writes),
            Kind::Exec => self.state.transaction().is_write(Kind::Exec),
            // Most likely it is mistyped, which Redis should say.
            Kind::Unknown => false,
            kind => kind.writes() && !request.is_stream_read(),
        };
        cx.holds_writes() && self.pipeline.next_unsent().is_some_and(writes)
    }

    /// A blocked client that has closed its side sends on, as it would have to Redis, which then
    /// decides how much of it runs.
    #[inline]
    fn is_paused(&self) -> bool {
        self.pipeline.is_paused() && !(self.input.has_client_left() && self.pipeline.is_blocked())
    }

    #[inline]
    fn place_next(&mut self, is_congested: bool, cx: &Context) -> Option<Placement> {
        self.pipeline
            .reclassify_next(|request| cx.commands.load().classify(request));
        let request = self.pipeline.next_unsent()?;
        // The command table or the settings may have changed since it asked. If it took a link now,
        // the answer would go to a later request.
        if self.handshake.concerns_next_request() {
            return Some(Placement::Handshake);
        } else if self.attachment.concerns_next_request() {
            return Some(Placement::Feed);
        }
        Some(place(
            request,
            &self.state,
            &self.pipeline,
            &self.binding,
            cx,
            is_congested,
        ))
    }

    /// A subscriber may never send another request, so its state is restored without one.
    #[inline]
    fn awaits_restoration(&self) -> bool {
        matches!(self.binding.restoration(), None | Some(Restoration::Due))
            && (self.binding.is_pinned() || self.state.needs_own_connection())
            && !self.input.has_ended()
    }

    /// A client that gave up waiting may have sent the same write again on another connection, so
    /// its held requests must not run.
    #[inline]
    pub(super) fn has_left_while_held(&self) -> bool {
        self.hold.is_held() && (self.input.has_client_left() || self.output.is_discarding())
    }

    #[inline]
    pub(super) fn end_wait(&mut self) {
        if self.hold.end() {
            self.pipeline.unmark_held();
        }
    }

    fn send_handshake(&mut self, cx: &mut Context) -> Step {
        let Some(request) = self.pipeline.next_unsent() else {
            return Step::Rest;
        };
        let (question, answer) = match std::mem::take(&mut self.handshake) {
            Handshake::None => {
                let asked = self.handshake.ask(request, &self.state);
                return Step::Ask(Action::Handshake(Box::new(asked)));
            }
            asked @ Handshake::Asked(_) => {
                self.handshake = asked;
                return Step::Wait;
            }
            Handshake::Answered(question, answer) => (question, answer),
        };
        let form = request.form;
        self.end_wait();
        match (question, answer, form) {
            (Question::Intervention, ..) => {}
            (_, Err(failure), _) => self.accept_failure(&failure, cx),
            (Question::Admission, Ok(reply), _) if !reply.starts_with(b"-NOAUTH") => self.admit(),
            (_, Ok(_), Form::Malformed(error)) => {
                self.answer_locally(LocalAnswer::Malformed(error), cx)
            }
            (Question::Admission, Ok(refusal), _) => self.fail_next(&refusal, cx),
            (Question::Request, Ok(reply), _) => self.answer_next(&reply, cx),
        }
        Step::Continue
    }

    fn send_own(&mut self, cx: &mut Context) -> Step {
        match self.hold.may_restore() {
            None => return Step::Ask(Action::TellTime),
            Some(false) => return Step::Wait,
            Some(true) => {}
        }
        let marker = match self.pipeline.next_unsent().map(|request| request.kind) {
            _ if self.pipeline.mode() == Mode::Relayed => None,
            Some(Kind::Wait) => Some(Marker::Replicas),
            Some(Kind::WaitAof) => Some(Marker::ReplicasAndDisk),
            _ => None,
        };
        if !self.binding.is_own() {
            return Step::Ask(Action::Acquire(self.request_own_link(marker, cx)));
        }
        let (is_congested, replicated) = (self.is_congested(cx), cx.settings.replicated);
        let marking = Marking::of(cx);
        let Some(link) = cx.link.as_mut().filter(|link| link.is_connected()) else {
            return Step::Wait;
        };
        self.restore(cx.node.process, link);
        if let Some(marker) = marker.filter(|marker| !self.binding.covers(*marker)) {
            return self.send_marker(marker, cx);
        }
        let Some(request) = self.pipeline.next_unsent().filter(|_| !self.is_paused()) else {
            return Step::Rest;
        };
        let kind = request.kind;
        let is_relayed = self.pipeline.mode() == Mode::Relayed;
        let is_unpaired =
            request.form == Form::Piece || is_relayed || self.pipeline.starts_relay(kind);
        // Since Redis 7.2 a failed AUTH gets no reply while another is unread.
        let goes_alone = is_unpaired || matches!(kind, Kind::Auth | Kind::Hello);
        if link.phase == LinkPhase::HalfClosed
            || link.is_backed_up()
            || goes_alone && self.pipeline.in_flight() > 0
            || !is_unpaired && !self.make_window(is_congested)
        {
            return Step::Rest;
        }
        debug_assert_eq!(self.binding.restoration(), Some(Restoration::Sent));
        if let Some(action) = self.plan_marks(marking, link) {
            return Step::Ask(action);
        } else if is_relayed && kind != Kind::Raw && replicated {
            // The reply to a relayed write could not be withheld for the replicas.
            self.close(Closure::StateLost, cx);
        } else if is_unpaired {
            self.send_unpaired(link);
        } else if kind == Kind::Blocking && self.pipeline.mode() == Mode::Plain {
            let Some(now) = self.hold.now() else {
                return Step::Ask(Action::TellTime);
            };
            self.send_blocking(now, link);
        } else {
            let next = self.pipeline.next_unsent();
            let untagged = next.and_then(|next| untag(kind, &next.bytes, cx.node.process));
            self.send_paired(untagged, link);
        }
        self.end_wait();
        Step::Continue
    }

    fn request_own_link(&mut self, marker: Option<Marker>, cx: &Context) -> LinkRequest {
        if cx.settings.dedicated {
            self.binding.pin();
        }
        let marker = marker.filter(|_| !self.may_send_marker());
        // A pooled link may have been let in before a password was set, so a newcomer gets none.
        if marker.is_some() || cx.settings.dedicated || !self.state.is_admitted() {
            LinkRequest::New(marker)
        } else {
            LinkRequest::Pooled
        }
    }

    /// Sends what the link lacks of the client's state. The client's requests wait for the replies:
    /// were MULTI refused, what follows it would run at once.
    fn restore(&mut self, process: u64, link: &mut LinkView) {
        let hidden = |purpose| move |(kind, bytes)| Request::hidden(bytes, kind, purpose);
        let commands: Vec<_> = match self.binding.restoration() {
            Some(Restoration::Due) => {
                let labels: Vec<_> = self.state.labels().commands_from(link.labels).collect();
                for command in labels {
                    self.send_hidden(
                        Request::hidden(command, Kind::SetName, Purpose::BestEffort),
                        link,
                    );
                }
                self.state
                    .restoration()
                    .map(hidden(Purpose::Restore))
                    .collect()
            }
            // If one of these is refused, Redis itself aborts the transaction.
            Some(Restoration::TransactionDue) => {
                let log = self.state.transaction().log().iter();
                let log = log.map(|(kind, bytes)| {
                    (
                        *kind,
                        untag(*kind, bytes, process).unwrap_or_else(|| bytes.clone()),
                    )
                });
                log.map(hidden(Purpose::BestEffort)).collect()
            }
            _ => return,
        };
        self.binding.set_restoration(Restoration::Sent);
        for command in commands {
            self.send_hidden(command, link);
            self.pipeline.pause();
        }
    }

    /// The link has only part of the client's state, so the next attempt starts on a new one.
    fn postpone_restoration(&mut self, cx: &mut Context) -> Step {
        let Some(now) = self.hold.now() else {
            return Step::Ask(Action::TellTime);
        };
        self.lose_link(cx);
        self.hold.pause_restoration(now);
        Step::Continue
    }

    fn may_send_marker(&self) -> bool {
        !self.binding.is_marker_refused() && !self.state.transaction().is_open()
    }

    /// Makes the WAIT that comes next speak for writes that went over other links.
    fn send_marker(&mut self, marker: Marker, cx: &mut Context) -> Step {
        if self.pipeline.in_flight() > 0 {
            return Step::Rest;
        }
        match cx.link.as_mut().filter(|_| self.may_send_marker()) {
            Some(link) => {
                self.send_hidden(
                    Request::hidden(marker.command(), Kind::Read, Purpose::Marker(marker)),
                    link,
                );
                self.pipeline.pause();
            }
            // The next link begins with the marker, under the proxy's own login.
            None => self.lose_link(cx),
        }
        Step::Continue
    }

    /// Returns whether more may be in flight. A client that writes a whole pipeline before it
    /// reads would deadlock at that limit, so its requests are then counted instead of kept.
    fn make_window(&mut self, is_congested: bool) -> bool {
        if self.pipeline.sent_weight() >= QUEUED_BYTES_MAX
            && is_congested
            && !self.state.is_listening()
        {
            self.pipeline.forget_sent();
        }
        self.pipeline.sent_weight() < QUEUED_BYTES_MAX
    }

    fn send_unpaired(&mut self, link: &mut LinkView) {
        let Some(request) = self.pipeline.take_next_unsent() else {
            return;
        };
        link.send(&request.bytes);
        match self.pipeline.mode() {
            Mode::Relayed => {}
            _ if request.form == Form::Piece => self.pipeline.set_upload(Upload::Sending),
            _ => {
                self.pipeline.start_relay();
                self.actions
                    .extend(self.binding.link().map(Action::StopFraming));
            }
        }
    }

    /// Sends the next request, or `rewritten` in its place.
    fn send_paired(&mut self, rewritten: Option<Bytes>, link: &mut LinkView) {
        let Some(request) = self.pipeline.next_unsent() else {
            return;
        };
        let (kind, end) = (
            request.kind,
            link.send(rewritten.as_ref().unwrap_or(&request.bytes)),
        );
        let batch = self.outcomes.note_sent(link.batch);
        self.pipeline.mark_sent(end, batch);
        self.pipeline
            .advance_mode(kind, self.binding.is_multi_allowed());
    }

    /// Sends a blocking command with what is left of its timeout. Ahead of an XREAD goes a look-up
    /// of what each `$` stands for, so that the read can continue from there on another link.
    fn send_blocking(&mut self, now: Time, link: &mut LinkView) {
        let Some(request) = self
            .pipeline
            .next_unsent()
            .map(|request| request.bytes.clone())
        else {
            return;
        };
        let call = BlockingCall::parse(&request);
        for (position, key) in call.iter().flat_map(BlockingCall::open_ended_streams) {
            let newest = codec::command(&[&b"XREVRANGE"[..], key, b"+", b"-", b"COUNT", b"1"]);
            self.send_hidden(
                Request::hidden(newest, Kind::Read, Purpose::NewestId(position as u32)),
                link,
            );
        }
        let elapsed = now - self.hold.begin_block(now);
        let late = call.filter(|_| elapsed > PROMPT);
        self.send_paired(late.and_then(|call| call.shortened_by(elapsed)), link);
    }
}
