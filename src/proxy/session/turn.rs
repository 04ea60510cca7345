//! The order of one turn, and the deadlines of requests that wait.

use std::fmt::Display;

use super::action::{Action, Step};
use super::context::{Alternative, Context, LinkPhase, LinkView, Time};
use super::departure::{Move, Standing};
use super::machine::Session;
use super::pipeline::Mode;
use crate::metrics::proxy::Closure;
use crate::proxy::command::{BlockingCall, Kind};
use crate::resp::codec;

impl Session {
    /// Sends what can be sent to `cx.link`, answers what the proxy answers to `cx.output`, and
    /// returns the next thing that the driver must do. `None` ends the turn.
    #[inline]
    pub fn poll_action(&mut self, cx: &mut Context) -> Option<Action> {
        loop {
            // First, because the writes must be confirmed on the node that answered them.
            if let Some((ticket, receipt)) = self.output.poll_ticket() {
                return Some(Action::Confirm(ticket, receipt));
            }
            if let Some(action) = self.actions.pop_front() {
                return Some(action);
            }
            let step = match self.step(cx) {
                Step::Rest | Step::Wait if let Some(action) = self.end_own_batch(cx) => {
                    Step::Ask(action)
                }
                Step::Wait => self.expire_next(cx),
                Step::Rest => self.rest(cx),
                other => other,
            };
            match step {
                Step::Continue => {}
                Step::Ask(action) => return Some(action),
                Step::Rest | Step::Wait if self.actions.is_empty() => break,
                Step::Rest | Step::Wait => {}
            }
        }
        self.binding.end_turn();
        self.hold.end_turn();
        None
    }

    #[inline]
    fn step(&mut self, cx: &mut Context) -> Step {
        if self.departure.is_some()
            && let Some(step) = self.depart(cx)
        {
            return step;
        }
        if self.unamended.is_some() && !self.is_closing() {
            return Step::Rest;
        }
        if self.is_closing() {
            self.end_stranding();
            self.cancel_question();
            self.leave_link();
            self.leave_feed();
            return Step::Rest;
        }
        if self.progress.refusal().is_some() && self.settle_refusal(cx) {
            return Step::Continue;
        }
        if self.wants_other_node(cx) && self.pipeline.in_flight() == 0 {
            return Step::Ask(Action::ChooseNode);
        }
        if self.outcomes.is_stranded() {
            return self.settle_stranded(cx);
        }
        if cx.pool.is_some_and(|pool| pool.is_refused) && !self.binding.is_own() {
            self.close(Closure::Credentials, cx);
            return Step::Continue;
        }
        self.follow_feed(cx).unwrap_or_else(|| self.send_next(cx))
    }

    #[cold]
    fn depart(&mut self, cx: &Context) -> Option<Step> {
        if self.hold.now().is_none() {
            return Some(Step::Ask(Action::TellTime));
        }
        let is_closing = self.is_closing();
        let departure = self.departure.as_mut()?;
        departure.note_time(&mut self.hold);
        if departure.is_overdue() {
            self.output.release_items();
        }
        if is_closing {
            return None;
        }
        let standing = Standing {
            pipeline: &self.pipeline,
            state: &self.state,
            link: cx.link.as_ref(),
            is_block_ending: self.input.has_client_left() || !self.progress.is_between_answers(),
        };
        match departure.plan(&standing, &mut self.handshake, &mut self.hold)? {
            Move::Close => self.close_quietly(),
            Move::HangUp => self.input.end(),
            Move::Unblock(request) => {
                // Were the link to return to the pool, the UNBLOCK could hit another client's pop.
                self.binding.pin();
                return Some(Step::Ask(Action::Handshake(request)));
            }
        }
        Some(Step::Continue)
    }

    #[inline]
    fn wants_other_node(&self, cx: &Context) -> bool {
        match cx.node.alternative {
            Alternative::None => false,
            Alternative::Better => {
                let has_own_link =
                    self.binding.is_own() && cx.link.as_ref().is_some_and(LinkView::is_connected);
                let is_fed = self.state.subscriptions().are_shared() && !self.awaits_feed();
                !has_own_link && !is_fed
            }
            Alternative::Required => true,
        }
    }

    #[inline]
    fn rest(&mut self, cx: &Context) -> Step {
        if self.is_closing() {
            return Step::Rest;
        }
        if let Some(action) = self.recall_overdue_block(cx) {
            return Step::Ask(action);
        }
        if self.pipeline.is_empty() {
            self.end_wait();
        }
        // Only Redis knows whether the command is really blocked, and it drops a client that is.
        let is_all_relayed = || self.pipeline.mode() == Mode::Relayed && self.pipeline.is_empty();
        if self.input.has_ended()
            && (self.input.has_client_left() && self.pipeline.is_blocked() || is_all_relayed())
            && cx
                .link
                .as_ref()
                .is_some_and(|link| link.phase == LinkPhase::Ready)
            && let Some(link) = self.binding.link()
        {
            return Step::Ask(Action::HalfClose(link));
        }
        Step::Rest
    }

    /// A held node's replies are not read, so a blocked command would outlast its timeout there.
    /// Closing its link brings it back, to be answered null.
    #[inline]
    fn recall_overdue_block(&mut self, cx: &Context) -> Option<Action> {
        let since = self
            .hold
            .blocked_since()
            .filter(|_| cx.node.held_since().is_some() && self.departure.is_none())?;
        let newest = self.pipeline.sent().next_back();
        let blocked = newest.filter(|request| request.kind == Kind::Blocking)?;
        let deadline = deadline_of(&blocked.bytes, since)?;
        if self.hold.now().is_none() {
            return Some(Action::TellTime);
        }
        self.binding
            .link()
            .filter(|_| self.hold.has_passed(deadline))
            .map(Action::Close)
    }

    /// The next request cannot be sent. Gives it up if its time is over.
    fn expire_next(&mut self, cx: &mut Context) -> Step {
        let Some(request) = self
            .pipeline
            .next_unsent()
            .filter(|_| self.pipeline.in_flight() == 0)
        else {
            return Step::Wait;
        };
        let Some(now) = self.hold.now() else {
            return Step::Ask(Action::TellTime);
        };
        // A blocking command waits until its own deadline, which may be never.
        let blocks = request.kind == Kind::Blocking && !self.state.transaction().is_open();
        let own_deadline = blocks.then(|| deadline_of(&request.bytes, self.hold.begin_block(now)));
        let awaits_replicas = cx.node.is_serving() && self.awaits_replicas(cx);
        let is_outage = !cx.node.is_serving()
            || cx.node.is_failing
            || self.hold.is_backing_off()
            || awaits_replicas;
        let Some(since) = self.hold.wait(now, is_outage, cx.settings.hold_timeout) else {
            return Step::Wait;
        };
        let held_since = self.pipeline.mark_held(since, now);
        let deadline = own_deadline.unwrap_or(Some(held_since + cx.settings.hold_timeout));
        if !self.has_left_while_held()
            && deadline.is_none_or(|deadline| !self.hold.has_passed(deadline))
        {
            return Step::Wait;
        }
        if self.give_up_doubt(cx) {
            return Step::Continue;
        }
        if blocks {
            self.cancel_question();
            self.answer_next(&self.state.identity().protocol.null(), cx);
            // What was pipelined behind it only begins to wait now. If the client has left, that
            // is held from the start, so that it never runs.
            self.end_wait();
            if self.input.has_client_left() {
                self.hold.wait(now, true, cx.settings.hold_timeout);
            }
        } else {
            cx.metrics.expired.inc();
            let reason: &dyn Display = match awaits_replicas {
                true => &"too few replicas follow the master to confirm a write",
                false => &cx.node.hold_reason,
            };
            let error = format!("MASTERDOWN {reason}; the command was not run");
            self.give_up_next(&codec::error(&error), cx);
        }
        Step::Continue
    }
}

fn deadline_of(request: &[u8], since: Time) -> Option<Time> {
    since.checked_add(BlockingCall::parse(request)?.timeout()?)
}
