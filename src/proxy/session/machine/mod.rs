//! The session's turn: asks the plan for a step, and has the parts carry it out.

mod events;

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::action::{Action, Lane};
use super::aftermath::note_answer;
use super::amendment::Amendment;
use super::answer::{IN_DOUBT, LocalAnswer, OK};
use super::binding::{Binding, Restoration};
use super::blocking::Blocking;
use super::client_state::{ClientState, Effect};
use super::context::{Context, Failure, LinkId, Time};
use super::cursors;
use super::departure::{ClientView, Departure, Move};
use super::handshake::{Conclusion, Handshake};
use super::hold::Hold;
use super::input::Input;
use super::listening::{Drain, Listening};
use super::lookup::Lookup;
use super::outcomes::{Outcomes, count_attempt};
use super::overview::Overview;
use super::pipeline::{Mode, Pipeline, Upload};
use super::plan::{self, Outgoing, Step};
use super::refusal::{Refusal, Remedy};
use super::request::{Form, Purpose, Request};
use super::timer::Timer;
use super::unit::Marking;
use crate::metrics::proxy::{Closure, Limit};
use crate::proxy::command::Kind;
use crate::proxy::identity::{Identity, Locality};
use crate::resp::{ProtocolError, codec, view};

/// An upgrade carries a session to the next process as a whole, so that no part can be forgotten.
/// A part that it leaves behind must be empty whenever `can_suspend` holds.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Session {
    state: ClientState,
    listening: Listening,
    input: Input,
    pipeline: Pipeline,
    binding: Binding,
    #[serde(skip)]
    outcomes: Outcomes,
    #[serde(skip)]
    refusal: Refusal,
    blocking: Blocking,
    #[serde(skip)]
    handshake: Handshake,
    #[serde(skip)]
    amendment: Amendment,
    #[serde(skip)]
    lookup: Lookup,
    hold: Hold,
    departure: Departure,
    #[serde(skip)]
    timer: Timer,
    /// What the driver must do before the next step is planned.
    #[serde(skip)]
    actions: VecDeque<Action>,
}

/// How a turn goes on after a step.
enum Then {
    Plan,
    Ask(Action),
    End,
}

impl Session {
    pub fn new(locality: Locality) -> Self {
        Self {
            state: ClientState::new(locality),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn overview(&self) -> Overview<'_> {
        Overview {
            state: &self.state,
            listening: &self.listening,
            input: &self.input,
            pipeline: &self.pipeline,
            binding: &self.binding,
            outcomes: &self.outcomes,
            refusal: &self.refusal,
            blocking: &self.blocking,
            handshake: &self.handshake,
            amendment: &self.amendment,
            lookup: &self.lookup,
            hold: &self.hold,
            departure: &self.departure,
            timer: &self.timer,
        }
    }

    #[inline]
    pub fn identity(&self) -> &Identity {
        self.state.identity()
    }

    #[inline]
    pub fn link(&self) -> Option<LinkId> {
        self.binding.link()
    }

    #[inline]
    pub fn is_closing(&self) -> bool {
        self.departure.is_closing()
    }

    /// Sends what can be sent to `cx.link`, answers what the proxy answers to `cx.output`, and
    /// returns the next thing that the driver must do. `None` ends the turn.
    #[inline(always)]
    pub fn poll_action(&mut self, cx: &mut Context) -> Option<Action> {
        loop {
            // First, because writes must be confirmed on the node that answered them.
            if let Some(action) =
                (self.outcomes.poll_confirm()).or_else(|| self.actions.pop_front())
            {
                return Some(action);
            }
            match self.step(cx) {
                Then::Ask(action) => return Some(action),
                Then::End if self.actions.is_empty() => break,
                Then::End | Then::Plan => {}
            }
        }
        self.binding.end_turn();
        self.timer.end_turn();
        None
    }

    /// Moves the withheld replies whose turn has come to the output.
    #[inline]
    pub fn poll_withheld(&mut self, cx: &mut Context) {
        if !self.outcomes.release(cx) {
            self.departure.close(Closure::InDoubt, cx.metrics);
        }
    }

    /// When the next turn is due, if nothing happens before.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Time> {
        self.timer.timeout()
    }

    /// Whether the session could go on in another process, with its own link and its feed. A handshake
    /// is asked again there.
    pub fn can_suspend(&self) -> bool {
        let mut requests = self.pipeline.sent().chain(self.pipeline.unsent());
        (self.binding.is_own() || self.pipeline.in_flight() == 0)
            && self.outcomes.is_settled()
            && !requests.any(|request| request.is_doubted)
            && !self.refusal.is_collecting()
            && !self.amendment.is_pending()
            && self.listening.drain() == Drain::Due
            && self.actions.is_empty()
    }

    /// Frees what a burst has left allocated.
    pub fn trim(&mut self) {
        self.pipeline.trim();
        self.outcomes.trim();
        self.actions.shrink_to_fit();
    }
}

/// Steps.
impl Session {
    #[inline]
    fn step(&mut self, cx: &mut Context) -> Then {
        let has_deadline = self.hold.is_pausing() || self.blocking.has_begun();
        if (self.departure.has_begun() || has_deadline && !self.is_closing())
            && let Some(then) = self.keep_time(cx)
        {
            return then;
        }
        if self.pipeline.in_flight() == 0 {
            self.pipeline.catch_up(self.state.transaction().is_open());
            self.binding.leave_shared();
        }
        if let Some(lane) = plan::chosen_lane(&self.overview(), cx) {
            return self.share(lane, cx);
        }
        (self.pipeline).reclassify_next(|request| cx.commands.load().classify(request));
        // An ordinary request takes no other steps than the first two.
        match plan::next(&self.overview(), cx) {
            Step::Rest => self.rest(),
            Step::Ask(action) => Then::Ask(action),
            step if step.needs_time() && !self.timer.is_set() => Then::Ask(Action::TellTime),
            step => self.carry_out(step, cx),
        }
    }

    /// Ends the pauses that are over, and takes a departure further. `None` if the turn goes on.
    #[cold]
    fn keep_time(&mut self, cx: &Context) -> Option<Then> {
        if !self.timer.is_set() {
            return Some(Then::Ask(Action::TellTime));
        }
        self.hold.advance(&mut self.timer);
        if self.departure.advance(&mut self.timer) {
            self.outcomes.release_items();
        }
        let client = ClientView {
            is_block_ending: self.input.has_client_left() || !self.overview().is_between_answers(),
            pipeline: &self.pipeline,
            state: &self.state,
            link: cx.link.as_ref(),
        };
        match (self.departure).plan(&client, &mut self.handshake, &mut self.timer)? {
            Move::Close => self.departure.close_quietly(),
            Move::HangUp => self.input.end(),
            Move::Unblock(action) => {
                // Were the link to return to the pool, the UNBLOCK could hit another client's pop.
                self.binding.pin();
                return Some(Then::Ask(action));
            }
        }
        Some(Then::Plan)
    }

    #[inline(never)]
    fn carry_out(&mut self, step: Step, cx: &mut Context) -> Then {
        let next = self.pipeline.next_unsent();
        let next = || next.expect("the step is about the next request");
        match step {
            Step::Rest => return self.rest(),
            Step::RestUntil(deadline) => {
                self.timer.wake_at(deadline);
                return Then::End;
            }
            Step::Wait => return self.wait(cx),
            Step::Ask(action) => return Then::Ask(action),
            Step::Answer(answer) => self.answer_locally(answer, cx),
            Step::AskHandshake => return Then::Ask(self.handshake.ask(next(), &self.state)),
            Step::ConcludeHandshake => {
                let conclusion = self.handshake.conclude(next());
                self.hold.end(&mut self.pipeline);
                match conclusion {
                    Conclusion::Nothing => {}
                    Conclusion::Admitted => self.admit(),
                    Conclusion::Answer(answer) => self.answer_locally(answer, cx),
                    Conclusion::Failed(failure) => self.fail(&failure, cx),
                }
            }
            Step::AskFeed => match self.listening.ask_feed(next()) {
                Ok(action) => return Then::Ask(action),
                Err(error) => self.answer_locally(LocalAnswer::Error(error), cx),
            },
            Step::Acquire(request) => {
                if cx.settings.dedicated {
                    self.binding.pin();
                }
                return Then::Ask(Action::Acquire(request));
            }
            Step::Share(lane) => return self.share(lane, cx),
            Step::Send(outgoing) => self.send(outgoing, cx),
            Step::SetBatch(batch) => *cx.connected_link().batch = batch,
            Step::ForgetSent => self.pipeline.forget_sent(),
            Step::FollowCursor(tag) => {
                self.pipeline.note_cursor_sought();
                return Then::Ask(Action::FollowCursor(tag));
            }
            Step::RestoreFeed => return Then::Ask(self.listening.restore_feed()),
            Step::DrainFeed => match self.listening.begin_drain() {
                Some(question) => return Then::Ask(question),
                None => (self.pipeline).send_hidden([Request::ping()], cx.connected_link()),
            },
            Step::LeaveFeed => self.actions.extend(self.listening.leave_feed()),
            Step::LeaveLink => self.leave_link(),
            Step::DropLink => self.drop_link(cx),
            Step::PostponeRestoration => {
                self.drop_link(cx);
                self.hold.pause_restoration();
            }
            Step::SettleRefusal => self.settle_refusal(cx),
            Step::SettleStranded => {
                let may_rewind = self.overview().may_rewind();
                if let Some(requests) =
                    (self.outcomes).settle_stranded(may_rewind, &self.pipeline, cx)
                {
                    self.cancel_question();
                    self.requeue(requests, cx);
                }
            }
            Step::AskForVerdict => return Then::Ask(self.outcomes.ask_for_verdict()),
            Step::GiveUpDoubt => _ = self.give_up_doubt(cx),
            Step::Close(reason) => self.departure.close(reason, cx.metrics),
            Step::Overflow => self.overflow(cx),
            Step::Finish => {
                self.outcomes.end_stranding();
                self.cancel_question();
                self.leave_link();
                self.actions.extend(self.listening.leave_feed());
                return Then::End;
            }
        }
        Then::Plan
    }

    #[inline]
    fn rest(&mut self) -> Then {
        if self.pipeline.is_empty() {
            self.hold.end(&mut self.pipeline);
        }
        Then::End
    }

    #[inline(always)]
    fn share(&mut self, lane: Lane, cx: &mut Context) -> Then {
        let (marking, process) = (Marking::of(cx), cx.node.process);
        while let Some(unit) = plan::next_on_shared(&self.overview(), lane, cx) {
            let link = cx.connected_link();
            if marking.covers(unit) && !link.batch.is_open() {
                return Then::Ask(Action::OpenBatch { can_open: true });
            }
            self.hold.end(&mut self.pipeline);
            let batch = self.outcomes.note_sent(link.batch);
            unit.send(&mut self.pipeline, batch, process, link);
        }
        Then::End
    }

    fn send(&mut self, outgoing: Outgoing, cx: &mut Context) {
        let process = cx.node.process;
        let link = cx.connected_link();
        let (hidden, rewritten) = match (outgoing, self.pipeline.next_unsent()) {
            (Outgoing::Restoration, _) => {
                let commands = plan::restoration(&self.overview(), link.labels, process);
                self.binding.set_restoration(Restoration::Sent);
                return self.pipeline.send_hidden(commands, link);
            }
            (Outgoing::Noop(noop), _) => {
                let request = Request::hidden(noop.command(), Kind::Read, Purpose::Noop(noop));
                return self.pipeline.send_hidden([request], link);
            }
            (Outgoing::Unpaired, _) | (_, None) => {
                if self.pipeline.send_unpaired(link) {
                    self.actions.extend(self.link().map(Action::StopFraming));
                }
                return self.hold.end(&mut self.pipeline);
            }
            (Outgoing::BlockingRequest, Some(next)) => {
                self.blocking.prepare(next, self.timer.now())
            }
            (Outgoing::Request, Some(next)) => {
                (Vec::new(), cursors::untag(next.kind, &next.bytes, process))
            }
        };
        self.pipeline.send_hidden(hidden, link);
        let (batch, may_multi) = (
            self.outcomes.note_sent(link.batch),
            self.binding.is_multi_allowed(),
        );
        self.pipeline.send_paired(rewritten, batch, may_multi, link);
        self.hold.end(&mut self.pipeline);
    }

    /// Holds the next request, and gives it up once its time is over.
    fn wait(&mut self, cx: &mut Context) -> Then {
        let (it, now) = (self.overview(), self.timer.now());
        let Some(next) = self.pipeline.next_unsent().filter(|_| it.is_idle()) else {
            return Then::End;
        };
        let lacks_replicas = cx.node.is_serving() && it.awaits_replicas(cx);
        let is_outage = !cx.node.is_serving() || cx.node.is_failing || lacks_replicas;
        // A blocking command waits until its own deadline, which may be never.
        let blocks = next.kind == Kind::Blocking && !self.state.transaction().is_open();
        let own_deadline = blocks.then(|| {
            self.blocking.begin(now);
            self.blocking.deadline(next)
        });
        let (pipeline, timer) = (&mut self.pipeline, &mut self.timer);
        let Some(expiry) = (self.hold).wait(is_outage, cx.settings.hold_timeout, pipeline, timer)
        else {
            return Then::End;
        };
        let deadline = own_deadline.unwrap_or(Some(expiry));
        if !self.overview().has_given_up() && deadline.is_none_or(|it| !self.timer.has_passed(it)) {
            return Then::End;
        } else if self.give_up_doubt(cx) {
            return Then::Plan;
        }
        self.cancel_question();
        if blocks {
            self.answer_next(&self.identity().protocol.null(), cx);
            // What was pipelined behind it only begins to wait now. If the client has left, that
            // is held from the start, so that it never runs.
            self.hold.end(&mut self.pipeline);
            if self.input.has_client_left() {
                self.hold.begin(now);
            }
        } else {
            cx.metrics.expired.inc();
            self.fail(&plan::expiry(lacks_replicas, cx), cx);
        }
        Then::Plan
    }

    /// Every request in flight has its reply. Sends a refused pipeline again, or delivers them.
    #[cold]
    fn settle_refusal(&mut self, cx: &mut Context) {
        // With this client's replies all in, a shared link may have become another client's own.
        let is_own = self.binding.is_own();
        let has_link =
            (cx.link.as_ref()).is_some_and(|it| it.is_connected() && (it.is_shared || is_own));
        match self.refusal.remedy(&self.pipeline, &cx.node, has_link) {
            Remedy::AskRole => {
                (self.pipeline).send_hidden([self.refusal.ask_role()], cx.connected_link())
            }
            Remedy::BackOff => {
                // These attempts are not counted, since they end when the master is no longer new.
                let requests = self.recall();
                self.pipeline.requeue(requests);
                self.pipeline.unmark_held();
                self.drop_link(cx);
                self.hold.back_off();
            }
            // A subscriber keeps its link, on which a master that steps down still sends messages.
            Remedy::Resend if has_link && self.overview().may_retry_in_place() => {
                self.actions.push_back(Action::DistrustNode);
                let mut requests = self.recall();
                count_attempt(&mut requests, cx.metrics);
                self.pipeline.requeue(requests);
                self.hold.back_off();
            }
            Remedy::Resend => {
                self.actions.push_back(Action::DistrustNode);
                let requests = self.recall();
                self.requeue(requests, cx);
            }
            Remedy::Deliver => {
                self.actions.push_back(Action::ProbeMaster);
                self.deliver_refusal(cx);
            }
        }
    }
}

/// Answers.
impl Session {
    /// Takes Redis's reply to the oldest request in flight.
    #[inline]
    fn answer_oldest(&mut self, reply: &Bytes, cx: &mut Context) {
        if let Some(oldest) = self.pipeline.oldest_sent()
            && oldest.kind.is_subscription()
            && !oldest.is_hidden()
            && !self.listening.confirm(oldest, reply)
        {
            return self.outcomes.deliver(reply, cx.output);
        }
        let Some(request) = self.pipeline.take_oldest_sent() else {
            return;
        };
        let (kind, open) = (request.kind, self.state.transaction());
        if let Form::Hidden(purpose) = request.form {
            return self.conclude_hidden(purpose, kind, reply, cx);
        } else if kind == Kind::Clients
            && cx.settings.lists_apps
            && self.pipeline.in_flight() == 0
            && !open.is_open()
            && let Some(search) = self.amendment.begin(&request, reply)
        {
            self.pipeline.push_next(request);
            return self.actions.push_back(search);
        }
        let tagged = cursors::tag(kind, reply, open, cx.node.process);
        let reply = tagged.as_ref().unwrap_or(reply);
        let delivery = self.outcomes.delivery(&request, reply, open, cx);
        self.binding.observe_reply(kind, reply, open.is_write(kind));
        if view::is_error(reply) {
            (self.actions).extend(self.state.failed_script(&request, reply).map(Action::Tell));
            if reply.starts_with(b"-ERR Protocol error:") && !kind.is_script() {
                self.departure.close(Closure::Protocol, cx.metrics);
            }
        } else if !self.state.is_admitted() && !kind.is_handshake() {
            self.admit();
        }
        let is_heard = self.state.filter_reply(kind, reply);
        self.conclude(&request, reply, cx);
        match is_heard {
            true => self.outcomes.answer(request, reply, delivery, cx.output),
            false => self.outcomes.skip_reply(),
        }
    }

    /// Delivers the replies that were collected, as if the first were any other error.
    fn deliver_refusal(&mut self, cx: &mut Context) {
        for reply in self.refusal.take_replies() {
            self.answer_oldest(&reply, cx);
        }
    }

    fn answer_locally(&mut self, answer: LocalAnswer, cx: &mut Context) {
        match answer {
            LocalAnswer::Reply(reply) => self.answer_next(&reply, cx),
            LocalAnswer::Error(error) => {
                (self.pipeline.next_unsent()).inspect(|next| self.state.note_unsent(next.kind));
                self.answer_next(&error, cx);
            }
            LocalAnswer::FatalError(error) => {
                self.answer_locally(LocalAnswer::Error(error), cx);
                self.departure.close_quietly();
            }
            LocalAnswer::UploadError(error) => {
                // Redis would take whatever comes next on this link for the rest of the request.
                self.drop_link(cx);
                self.pipeline.set_upload(Upload::Failed(Some(error)));
            }
            LocalAnswer::InDoubt => {
                cx.metrics.in_doubt.inc();
                match cx.settings.closes_in_doubt {
                    true => self.departure.close(Closure::InDoubt, cx.metrics),
                    false => self.answer_locally(LocalAnswer::Error(IN_DOUBT), cx),
                }
            }
            LocalAnswer::Silence => drop(self.pipeline.take_next_unsent()),
            LocalAnswer::SetReplyMode(mode) => {
                // The new mode decides whether this OK is heard, but a SKIP is not used up by it.
                self.state.set_reply_mode(mode);
                self.answer_next(&OK, cx);
                self.state.set_reply_mode(mode);
            }
            LocalAnswer::Farewell(words) => {
                self.outcomes.deliver(&words, cx.output);
                self.departure.close_quietly();
            }
            LocalAnswer::HangUp => self.departure.close(Closure::Protocol, cx.metrics),
            LocalAnswer::Malformed(error) => {
                use ProtocolError::{ArgumentLength, InlineLength, UnauthenticatedLength};
                if matches!(error, ArgumentLength | InlineLength | UnauthenticatedLength) {
                    cx.metrics.reached(Limit::RequestSize);
                }
                (self.outcomes).deliver(&codec::error(&format!("ERR {error}")), cx.output);
                self.departure.close(Closure::Protocol, cx.metrics);
            }
        }
    }

    /// Answers the next request with a reply that has not come from the client's link.
    fn answer_next(&mut self, reply: &Bytes, cx: &mut Context) {
        debug_assert_eq!(
            self.pipeline.in_flight(),
            0,
            "it would overtake their replies"
        );
        let Some(request) = self.pipeline.take_next_unsent() else {
            return;
        };
        // The link has not seen this command, so its transaction or watch would differ from what
        // the client now believes.
        if matches!(
            request.kind,
            Kind::Multi | Kind::Exec | Kind::Discard | Kind::Unwatch
        ) {
            self.drop_link(cx);
        }
        match self.state.filter_reply(request.kind, reply) {
            true => self.outcomes.deliver(reply, cx.output),
            false => self.outcomes.skip_reply(),
        }
        self.conclude(&request, reply, cx);
    }

    /// Lets each part learn from the answer to one of the client's requests, whoever gave it.
    #[inline]
    fn conclude(&mut self, request: &Request, reply: &[u8], cx: &mut Context) {
        debug_assert!(
            !self.handshake.concerns_next_request(),
            "its handshake's answer would go to a later request"
        );
        let kind = request.kind;
        note_answer(request, reply.len(), self.state.transaction(), cx);
        let bytes = (request.form != Form::LastPiece).then_some(&request.bytes);
        (self.state).observe(kind, bytes, reply, &mut |effect| match effect {
            Effect::Pin => self.binding.pin(),
            Effect::Login => self.binding.note_login(),
            Effect::Shared(effect) => self.actions.push_back(Action::Tell(effect)),
            Effect::TransactionTooLarge => cx.metrics.reached(Limit::Transaction),
        });
        (self.actions).extend(self.listening.observe(kind, reply, self.state.identity()));
        self.actions
            .extend(self.binding.observe_answer(kind, reply));
        if view::is_error(reply) {
            cx.metrics.note_error(kind.class(), reply);
            cx.metrics.commands.of(request.command).errors.inc();
        }
        if kind == Kind::Blocking {
            self.blocking.end();
        } else if kind == Kind::Watch {
            self.actions.push_back(Action::NoteWatcher);
        } else if kind.changes_identity() || kind == Kind::Exec {
            self.actions.push_back(Action::CheckIdentity);
            if self.state.is_admitted() {
                self.admit();
            }
        }
    }

    fn conclude_hidden(&mut self, purpose: Purpose, kind: Kind, reply: &[u8], cx: &Context) {
        let is_error = view::is_error(reply);
        match purpose {
            Purpose::Restore if view::is_temporary_error(reply) => {
                self.binding.set_restoration(Restoration::Refused);
            }
            Purpose::Restore if is_error => self.departure.close(Closure::StateLost, cx.metrics),
            Purpose::Restore if kind == Kind::Multi => {
                self.binding.set_restoration(Restoration::TransactionDue);
            }
            Purpose::Mark => self.actions.extend(self.outcomes.handle_mark_reply(reply)),
            Purpose::Noop(noop) => self.binding.note_noop(noop, !is_error),
            Purpose::NewestId(at) if !is_error => self.blocking.note_newest_id(at, reply),
            _ => {}
        }
    }

    /// Redis has let the client in. A request that was too large before that is framed again.
    fn admit(&mut self) {
        self.state.admit();
        if (self.pipeline).drop_newest_if(Request::is_too_large_before_login) {
            self.input.resume();
        }
    }
}

/// Giving up a request, a link or the client.
impl Session {
    /// The next request cannot be sent, and trying again would not help.
    fn fail(&mut self, failure: &Failure, cx: &mut Context) {
        match failure {
            Failure::Lost => {}
            Failure::Credentials => self.departure.close(Closure::Credentials, cx.metrics),
            // A write that may have run must not be answered as if it had been refused.
            _ if self.give_up_doubt(cx) => {}
            Failure::Denied(error) => self.answer_locally(LocalAnswer::Farewell(error.clone()), cx),
            Failure::Rejected(error) => {
                self.cancel_question();
                if let Some(answer) = plan::answer_unsendable(error, &self.overview()) {
                    self.answer_locally(answer, cx);
                }
            }
        }
    }

    /// If the next request may have run, settles it as in doubt. Returns whether it was such a one.
    fn give_up_doubt(&mut self, cx: &Context) -> bool {
        let was_doubted = (self.outcomes).give_up(&mut self.pipeline, self.state.transaction(), cx);
        if was_doubted {
            self.cancel_question();
            self.binding.note_doubts(self.pipeline.unsent());
        }
        was_doubted
    }

    /// Gives up what was asked of a handshake connection, a feed or the cache for the next request.
    fn cancel_question(&mut self) {
        self.lookup.cancel(&mut self.pipeline);
        self.listening.cancel_request();
        self.actions.extend(self.handshake.cancel());
    }

    /// Takes back the requests in flight, rewritten to continue where they stopped.
    fn recall(&mut self) -> Vec<Request> {
        let mut requests = self.pipeline.recall();
        self.refusal = Refusal::default();
        self.listening.resume(&mut requests);
        self.blocking.resume(&mut requests);
        requests
    }

    /// Puts recalled requests first in line for another attempt, on another link.
    fn requeue(&mut self, mut requests: Vec<Request>, cx: &mut Context) {
        if !count_attempt(&mut requests, cx.metrics) {
            self.departure.close(Closure::InDoubt, cx.metrics);
        }
        self.binding.note_doubts(requests.iter());
        self.pipeline.requeue(requests);
        self.drop_link(cx);
        if let Some(since) = cx.node.held_since().filter(|_| !self.pipeline.is_empty()) {
            self.hold.backdate(since);
        }
    }

    /// Lets go of a link that is no longer needed. One that has state on it, or replies to come,
    /// is closed, because the next client would inherit them.
    fn leave_link(&mut self) {
        let it = self.overview();
        let is_clean = it.is_idle() && !it.keeps_link() && self.state.is_admitted();
        (self.actions).extend(
            self.binding
                .unbind()
                .map(|(link, has_labels)| match is_clean {
                    true => Action::Release { link, has_labels },
                    false => Action::Close(link),
                }),
        );
    }

    /// Closes the link, and gives up whatever only that connection knew.
    fn drop_link(&mut self, cx: &mut Context) {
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
        self.pipeline.break_upload();
        if self.listening.is_private() {
            self.listening.note_feed_ended(cx.metrics);
        }
        if self.pipeline.mode() == Mode::Relayed {
            self.departure.close_quietly();
        } else if !self.overview().survives_link() {
            self.departure.close(Closure::StateLost, cx.metrics);
        } else if let Some(invalidation) = self.state.invalidation_of_all() {
            self.outcomes.deliver(&invalidation, cx.output);
        }
    }

    fn overflow(&mut self, cx: &mut Context) {
        cx.metrics.reached(Limit::Output);
        self.departure.close(Closure::OutputLimit, cx.metrics);
        self.outcomes.discard(cx.output);
    }
}
