//! This voter's part in elections: voting, becoming a candidate, and leading what it has won.

use super::authority::Authority;
use super::discovery;
use super::election::{self, Election};
use super::failover::{self, Failover, FailoverRequest, RequestState, StepEnd, Trigger};
use super::quorum::Quorum;
use super::view::View;
use crate::engine::context::Context;
use crate::engine::event::{Abort, Event};
use crate::engine::history::History;
use crate::engine::id::Id;
use crate::engine::limits::{LEASE, PATIENCE};
use crate::engine::node::NodeId;
use crate::engine::peer::Peer;
use crate::engine::report::{Activity, Report};
use crate::engine::request::Refusal;
use crate::engine::time::Time;

#[derive(Default)]
pub(super) struct Leadership {
    election: Election,
    /// An operator's request, until its election begins.
    request: Option<FailoverRequest>,
    failover: Option<Failover>,
    /// The request behind `failover`, if an operator made it.
    origin: Option<FailoverRequest>,
}

/// What a leader needs from the rest of the group before it can go on.
pub(super) enum Decision {
    /// `alone` is true if no majority stands behind it.
    Master {
        node: NodeId,
        epoch: u64,
        history: History,
        alone: bool,
    },
    /// The time for repointing the nodes has run out. The failover has to be ended.
    RepointAll(Authority),
}

impl Leadership {
    pub fn failover(&self) -> Option<&Failover> {
        self.failover.as_ref()
    }

    pub fn has_request(&self) -> bool {
        self.request.is_some()
    }

    /// The epoch in which we are a candidate or a leader, and have yet to name a master.
    pub fn open_epoch(&self) -> Option<u64> {
        let failover = self.failover().filter(|own| !own.has_named_master());
        failover.map(Failover::epoch)
    }

    /// The authority for repointing stray nodes. There is none while we are choosing a master.
    pub fn repair_authority(&self) -> Option<Authority> {
        match self.failover() {
            Some(own) => own.has_named_master().then(|| own.authority()),
            None => Some(Authority::Repair),
        }
    }

    pub fn handle_new_config(&mut self) {
        self.election = Election::default();
    }

    pub fn handle_node_start(&mut self) {
        self.election.handle_node_start();
    }

    pub fn handle_repointed(&mut self, node: NodeId) {
        if let Some(failover) = &mut self.failover {
            failover.handle_repointed(node);
        }
    }

    /// The first candidate of an epoch gets our vote, unless that epoch has been decided.
    pub fn handle_candidate(
        &mut self,
        context: &mut Context,
        view: &mut View,
        id: &Id,
        epoch: u64,
    ) {
        context.adopt_epoch(epoch);
        if epoch <= view.vote().epoch.max(view.epoch()) {
            return;
        }
        self.abort(context, view, Abort::OtherLaterElection);
        view.cast_vote(context, id.clone(), epoch);
        match view.each_peer_mut().find(|peer| peer.id() == Some(id)) {
            Some(candidate) => candidate.note_busy(context.now),
            None => self.election.wait_until(context.now + LEASE),
        }
    }

    pub fn handle_request(
        &mut self,
        context: &mut Context,
        view: &View,
        request: FailoverRequest,
    ) -> Result<(), Refusal> {
        if self.has_request() {
            return Err(Refusal::InProgress);
        }
        request.check(context, view, self.failover())?;
        self.request = Some(request);
        context.news = true;
        Ok(())
    }

    pub fn reset(&mut self, context: &mut Context, view: &mut View) {
        self.abort(context, view, Abort::Reset);
        *self = Self::default();
    }

    /// Ends our failover, if there is one. One that has named a master simply ends.
    pub fn abort(&mut self, context: &mut Context, view: &mut View, reason: Abort) {
        if self.failover().is_some_and(Failover::has_named_master) {
            return self.end(context, view);
        }
        let Some(failover) = self.failover.take() else {
            return;
        };
        context.news = true;
        // In any later step the master may have stepped down, and might run the held writes as a
        // replica.
        if failover.is_pausing() {
            view.master_mut().connection.unpause(context);
        }
        self.election.handle_abort(context.now, &reason);
        // During an outage the voters hold elections of their own. A forced failover that loses to
        // one of those is tried again.
        let is_outvoted = matches!(
            reason,
            Abort::TooFewVotes { .. } | Abort::OtherLaterElection
        );
        let origin = self.origin.take();
        if let Some(request) = origin.filter(|it| is_outvoted && it.may_retry(context.now)) {
            self.request.get_or_insert(request);
        } else if failover.is_announced() {
            view.emit(context, Event::Aborted(reason));
        }
        if failover.activity() != Activity::Candidate {
            // Let another voter try first: it may see more than we do.
            self.election.wait_until(context.now + PATIENCE);
        }
    }

    /// Becomes a candidate if an election is needed, and it is our turn.
    pub fn consider_campaign(
        &mut self,
        context: &mut Context,
        view: &mut View,
        is_repair_blocked: bool,
    ) {
        (view.each_peer_mut()).for_each(|peer| peer.expire_busy(context));
        self.consider_request(context, view);
        let trigger = (self.election).review_trigger(context, view, is_repair_blocked);
        match trigger.filter(|_| self.is_free(context, view) && Quorum::of(view).could_win(context))
        {
            Some(trigger) if self.election.await_turn(context, view) => {
                self.campaign(context, view, trigger, false);
            }
            Some(_) => {}
            None => self.election.leave_queue(),
        }
    }

    /// Takes every step that can be taken now. The caller carries out a decision, and calls again.
    pub fn lead(&mut self, context: &mut Context, view: &mut View) -> Option<Decision> {
        loop {
            let failover = self.failover.as_mut()?;
            let outcome = match failover.has_timed_out(context, view.settings().failover_timeout) {
                true if failover.has_named_master() => {
                    view.emit(context, Event::FailoverTimedOut);
                    return Some(Decision::RepointAll(failover.authority()));
                }
                true => StepEnd::Abort(Abort::TimedOut),
                false => failover::work(failover, context, view)?,
            };
            match outcome {
                StepEnd::Enter(step) => failover.enter(context, step),
                StepEnd::Name(node) => return self.name_master(context, view, node),
                StepEnd::Abort(reason) => self.abort(context, view, reason),
                StepEnd::End => self.end(context, view),
            }
        }
    }

    /// Ends a failover that has named its master.
    pub fn end(&mut self, context: &mut Context, view: &View) {
        (self.failover, self.origin) = (None, None);
        view.emit(context, Event::FailoverEnded);
    }

    fn is_free(&self, context: &mut Context, view: &View) -> bool {
        election::is_free_to_campaign(context, view) && self.open_epoch().is_none()
    }

    fn consider_request(&mut self, context: &mut Context, view: &mut View) {
        let Some(mut request) = self.request.take().filter(|it| !it.is_overtaken(view)) else {
            return;
        };
        let is_free = self.is_free(context, view);
        match request.seek_turn(context, view, is_free) {
            RequestState::NotYet => self.request = Some(request),
            RequestState::Now { alone } => {
                self.campaign(context, view, request.trigger(), alone);
                self.origin = Some(request);
            }
            RequestState::Expired(reason) => view.emit(context, Event::Aborted(reason)),
        }
    }

    fn campaign(&mut self, context: &mut Context, view: &mut View, trigger: Trigger, alone: bool) {
        self.abort(context, view, Abort::OwnLaterElection);
        let epochs = view.voters().reports().map(Report::vote_epoch);
        let epoch = epochs
            .fold(context.current_epoch, u64::max)
            .saturating_add(1);
        context.adopt_epoch(epoch);
        let failover = Failover::new(context.now, epoch, trigger, alone);
        if failover.is_announced() {
            view.emit(context, Event::TryFailover);
        }
        view.cast_vote(context, context.id.clone(), epoch);
        self.failover = Some(failover);
        self.election.leave_queue();
        view.ask_everyone_since(context.now);
    }

    /// Makes our epoch's one decision.
    fn name_master(
        &mut self,
        context: &mut Context,
        view: &mut View,
        node: NodeId,
    ) -> Option<Decision> {
        let own = self.failover.as_mut()?;
        let epoch = own.epoch();
        debug_assert!(epoch > view.epoch(), "a later master would have ended it");
        debug_assert_eq!(epoch, view.vote().epoch, "so would a later vote");
        let decision = Decision::Master {
            node,
            epoch,
            history: failover::history_of_named(view, own, node),
            alone: own.is_alone(),
        };
        view[node].observed.forget_failed_copy();
        // Without a majority nobody else would repoint the nodes that it has detached.
        if !view.nodes().is_master(node) || own.is_alone() {
            view.emit_for(context, node, Event::Promoted);
            view.emit(context, Event::Reconfiguring);
            own.reconfigure(context, view, node);
        } else if own.is_switchover() {
            self.abort(context, view, Abort::RolledBack);
        } else {
            self.abort(context, view, Abort::MasterIsBack);
        }
        Some(decision)
    }
}

/// Ends a learner's wait, after the last election that any voter has told of.
pub(super) fn start_voting(context: &mut Context, view: &mut View) {
    let epochs = view.voters().reports().map(Report::vote_epoch);
    let epoch = epochs.max().unwrap_or(0);
    // A stock Sentinel reports no vote. Only its hello shows which epochs have been used.
    let stock = view.voters().iter().filter(|peer| peer.is_stock());
    let announced = stock.map(Peer::announced_epoch);
    let used = announced.filter(|&it| context.is_plausible(it)).max();
    context.adopt_epoch(epoch.max(used.unwrap_or(0)));
    discovery::add_nodes_known_to_voters(context, view, Time::ZERO);
    view.start_voting_after(context.now, epoch);
}
