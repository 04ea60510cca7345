//! An operator's request for a failover: whether it is accepted, and when its election begins.

use super::state::{Failover, Trigger};
use crate::config::{Address, Durability};
use crate::engine::context::Context;
use crate::engine::event::Abort;
use crate::engine::group::choice::{flaw_of, too_new};
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::limits::{ELECTION_TIMEOUT, LEASE, PATIENCE};
use crate::engine::node::Node;
use crate::engine::peer::Peer;
use crate::engine::report::Activity;
use crate::engine::request::{FailoverMode, Refusal};
use crate::engine::time::Time;

/// A request waits for a moment if the nodes are still being repointed after an earlier failover.
pub(in crate::engine::group) struct FailoverRequest {
    from: Option<Address>,
    to: Option<Address>,
    mode: FailoverMode,
    made_at: Time,
    /// The voter that was asked to lead it, because this one has lost sight of the master.
    delegate: Option<Address>,
}

pub(in crate::engine::group) enum RequestState {
    NotYet,
    /// `alone` is true if no majority can be reached.
    Now {
        alone: bool,
    },
    Expired(Abort),
}

impl FailoverRequest {
    /// Force counts only where a switchover without loss is out of the question.
    pub fn new(
        now: Time,
        view: &View,
        has_master: bool,
        from: Option<Address>,
        to: Option<Address>,
        mode: FailoverMode,
    ) -> Self {
        let target = to.as_ref().and_then(|address| view.nodes().at(address));
        let needs_force = target.is_some_and(|node| !has_master || view.holds_only_copy(node));
        let mode = match mode {
            FailoverMode::Forced if !needs_force => FailoverMode::Plain,
            mode => mode,
        };
        Self {
            from,
            to,
            mode,
            made_at: now,
            delegate: None,
        }
    }

    pub fn is_forced(&self) -> bool {
        self.mode == FailoverMode::Forced
    }

    /// Whether another failover has moved the master off the node that this one was to vacate.
    pub fn is_overtaken(&self, view: &View) -> bool {
        (self.from.as_ref()).is_some_and(|from| !view.master().is_at(from))
    }

    pub fn may_retry(&self, now: Time) -> bool {
        self.is_forced() && now < self.made_at + LEASE + ELECTION_TIMEOUT
    }

    pub fn trigger(&self) -> Trigger {
        let (to, mode) = (self.to.clone(), self.mode);
        Trigger::Operator { to, mode }
    }

    pub fn check(
        &self,
        context: &mut Context,
        view: &View,
        own: Option<&Failover>,
    ) -> Result<(), Refusal> {
        let is_leading = own.is_some_and(|own| own.is_announced() && !own.has_named_master());
        let mut reports = view.voters().reports_since(context.ago(LEASE));
        let is_led_elsewhere =
            reports.any(|it| it.activity == Activity::Leading && it.config_epoch == view.epoch());
        // A forced request is accepted during another failover, since that one may never succeed.
        if self.is_overtaken(view) || !self.is_forced() && (is_leading || is_led_elsewhere) {
            return Err(Refusal::InProgress);
        }
        if context.disk_error.is_some() {
            return Err(Refusal::NotSaved);
        }
        self.check_target(context.now, view)?;
        let may_begin = Quorum::of(view).could_win(context) || self.may_act_alone(context, view);
        may_begin.then_some(()).ok_or(Refusal::NoQuorum)
    }

    /// `is_free` tells whether this voter could be a candidate now.
    pub fn seek_turn(
        &mut self,
        context: &mut Context,
        view: &mut View,
        is_free: bool,
    ) -> RequestState {
        let is_unreachable = view.is_master_unreachable(context);
        let is_left_to_others = is_unreachable && self.seek_delegate(context, view);
        // Stray replicas get a moment to be repointed first, since an election suspends repairs.
        let is_tidy =
            context.reached(self.made_at + LEASE) || is_unreachable || are_replicas_in_place(view);
        let has_expired = context.reached(self.made_at + LEASE + ELECTION_TIMEOUT);
        let could_win = Quorum::of(view).could_win(context);
        let is_turn = !is_left_to_others && (self.is_forced() || is_tidy && is_free);
        let is_under_way = self.delegate.is_some() && view.voters().is_anyone_busy();
        if is_turn && (could_win || self.may_act_alone(context, view)) {
            RequestState::Now { alone: !could_win }
        } else if has_expired && !is_under_way {
            let delegate = self.delegate.take();
            RequestState::Expired(delegate.map_or(Abort::NoElection, Abort::DelegateFailed))
        } else {
            RequestState::NotYet
        }
    }

    /// A master that only this voter has lost sight of can still hand over without loss, so a voter
    /// that sees it is asked to lead. Returns whether one has been, or may yet be.
    fn seek_delegate(&mut self, context: &mut Context, view: &mut View) -> bool {
        let target = self.to.as_ref().and_then(|to| view.nodes().at(to));
        let is_no_follower =
            |node: &Node| view.holds_only_copy(node) || view.nodes().is_master(node.id());
        if target.is_some_and(is_no_follower) || !Quorum::of(view).could_win(context) {
            return false;
        }
        view.ask_voters_since(self.made_at);
        let usable: Vec<_> = (view.voters().iter())
            .filter(|peer| peer.is_usable(context) && !peer.is_stock())
            .collect();
        let sees_master = |peer: &&&Peer| {
            let report = peer.report_since(self.made_at);
            report.is_some_and(|report| view.is_master_reached_by(report))
        };
        let Some(peer) = usable.iter().find(sees_master) else {
            return (usable.iter()).any(|peer| peer.report_since(self.made_at).is_none());
        };
        let address = peer.address().clone();
        if self.delegate.is_none() {
            // The request is over once the master has moved.
            self.from = Some(view.master().address().clone());
            let name = view.nodes().name().clone();
            if let Some(peer) = view.each_peer_mut().find(|it| *it.address() == address) {
                peer.delegate(context, &name, self.to.clone());
            }
            self.delegate = Some(address);
        }
        true
    }

    fn check_target(&self, now: Time, view: &View) -> Result<(), Refusal> {
        // A replica that is being repointed has not failed to answer.
        let is_reconfiguring = view.epoch() > 0 && now < view.changed_at() + PATIENCE;
        let flaw = |node: &Node| {
            let is_in_transit = is_reconfiguring && !node.is_down() && node.saved().priority > 0;
            flaw_of(now, view, node).filter(|_| !is_in_transit)
        };
        let is_too_new = |node: &Node| {
            let is_careful = self.mode == FailoverMode::Coordinated;
            let reason = too_new(view, node, self.from.is_some()).filter(|_| is_careful)?;
            Some(format!(
                "{reason}. Upgrade the replicas first, and name the master in --from. Or add --force"
            ))
        };
        let unfit =
            |address, reason| Refusal::BadTarget(format!("{address} cannot take over: {reason}"));
        let Some(address) = &self.to else {
            let mut refusal = Refusal::NoGoodReplica;
            for node in view.replicas().filter(|node| flaw(node).is_none()) {
                match is_too_new(node) {
                    Some(reason) => refusal = unfit(node.address(), reason),
                    None => return Ok(()),
                }
            }
            return Err(refusal);
        };
        let reason = match view.nodes().at(address) {
            None => Some("it is not a known replica".to_owned()),
            Some(node) if self.is_forced() => flaw_despite_force(now, node).map(str::to_owned),
            Some(node) if view.nodes().is_master(node.id()) => {
                Some("it is the master already".to_owned())
            }
            Some(node) => flaw(node).or_else(|| is_too_new(node)),
        };
        reason.map_or(Ok(()), |reason| Err(unfit(address, reason)))
    }

    /// Like Sentinel's, a plain failover needs no majority. It does where the voters promise to keep
    /// every write, since the other side could go on acknowledging them.
    fn may_act_alone(&self, context: &mut Context, view: &View) -> bool {
        match self.mode {
            FailoverMode::Coordinated => false,
            FailoverMode::Plain => {
                view.is_master_unreachable(context)
                    && view.is_voting()
                    && match view.durability() {
                        Durability::Async => true,
                        Durability::InSync => !view.voters().all_record_in_sync(),
                        Durability::Replicated => false,
                    }
            }
            FailoverMode::Forced => true,
        }
    }
}

fn flaw_despite_force(now: Time, node: &Node) -> Option<&str> {
    // Another leader's order may just have closed our link, which is no sign of trouble.
    let is_gone = node.is_down() || node.health().is_refusing() || node.info().is_none();
    if is_gone && !node.connection.is_identified() {
        Some("it does not answer")
    } else if node.observed.is_loading() {
        Some("it is loading its data")
    } else {
        node.orders.obstacle(now)
    }
}

fn are_replicas_in_place(view: &View) -> bool {
    let replicas = view.replicas();
    let mut living = replicas.filter(|node| node.is_counted() && !node.is_down());
    living.all(|node| {
        // The order that repointed it may have closed our link.
        let is_reconnecting = !node.connection.link().is_open();
        view.is_followed_by(node, view.changed_at())
            || is_reconnecting && node.following.followed_at().is_some()
    })
}
