//! A failover that an operator asks for. A master that answers hands over without loss: it
//! pauses its writes, the target catches up, and it steps down before the target steps up.

use std::time::Duration;

use super::failover::{Cause, Failover, Step};
use super::{Group, MASTER};
use crate::config::Address;
use crate::engine::command::Order;
use crate::engine::context::{Context, Id, Time};
use crate::engine::info::Info;
use crate::engine::limits::{ELECTION_TIMEOUT, LEASE, PATIENCE};
use crate::engine::report::Activity;
use crate::engine::request::Refusal;

/// How long writes may be paused while the target catches up.
const CATCH_UP_MAX: Duration = Duration::from_secs(2);

/// How long a silent master is waited for. A fork or a slow command is no reason to lose writes.
const STALL_MAX: Duration = Duration::from_secs(2);

/// A request that waits for an earlier failover to be tidied up.
pub(super) struct Wish {
    pub to: Option<Address>,
    pub coordinated: bool,
    pub at: Time,
}

impl Group {
    pub fn request_failover(
        &mut self,
        context: &mut Context,
        to: Option<Address>,
        coordinated: bool,
    ) -> Result<(), Refusal> {
        if context.membership.observer {
            return Err(Refusal::Observer);
        }
        let fresh = context.ago(LEASE);
        let reports = self
            .peers
            .iter()
            .filter_map(|peer| peer.report_since(fresh));
        let led_elsewhere = reports.into_iter().any(|report| {
            report.activity == Activity::Leading
                && report.config_epoch == self.standing.config_epoch
        });
        let leading = self
            .failover
            .as_ref()
            .is_some_and(|own| own.step != Step::Reconfigure && own.cause != Cause::Unresolved);
        if self.wish.is_some() || leading || led_elsewhere {
            return Err(Refusal::InProgress);
        }
        if context.disk_error.is_some() {
            return Err(Refusal::NotSaved);
        }
        self.check_target(context, to.as_ref())?;
        if !self.could_win(context) && (coordinated || !self.may_force_alone(context)) {
            return Err(Refusal::NoQuorum);
        }
        self.wish = Some(Wish {
            to,
            coordinated,
            at: context.now,
        });
        context.news = true;
        Ok(())
    }

    fn check_target(&self, context: &Context, to: Option<&Address>) -> Result<(), Refusal> {
        // A replica that is being repointed has not failed to answer.
        let flaw = |index: usize| {
            let node = &self.nodes[index];
            let in_transit = !node.is_down()
                && node.saved.priority > 0
                && context.now < self.configured_at + PATIENCE
                && self.standing.config_epoch > 0;
            self.ineligibility(context.now, index)
                .filter(|_| !in_transit)
        };
        let Some(address) = to else {
            let any = self.replica_indices().any(|index| flaw(index).is_none());
            return any.then_some(()).ok_or(Refusal::NoGoodReplica);
        };
        let reason = match self.find_node(address, None) {
            None => Some("it is not a known replica".to_owned()),
            Some(MASTER) => Some("it is the master already".to_owned()),
            Some(index) => flaw(index),
        };
        reason.map_or(Ok(()), |reason| {
            Err(Refusal::BadTarget(format!(
                "{address} cannot take over: {reason}"
            )))
        })
    }

    /// Like Sentinel's, a forced failover needs no majority. With replicated durability it does,
    /// or the other side could go on acknowledging writes.
    fn may_force_alone(&self, context: &mut Context) -> bool {
        self.is_unreachable(context) && self.standing.voting && self.min_acks().is_none()
    }

    fn is_unreachable(&self, context: &mut Context) -> bool {
        self.sdown_since.is_some() || !self.master().health.is_responsive(context)
    }

    /// Whether to go on without a master that cannot hand over. Aborts once that is ruled out.
    pub(super) fn may_force(
        &mut self,
        context: &mut Context,
        failover: &Failover,
        coordinated: bool,
    ) -> bool {
        let is_down = self.sdown_since.is_some();
        let waited = context.reached(failover.started_at + STALL_MAX);
        // They may be about to miss it too.
        let answers_others = self.others_reach_master(context, failover.started_at);
        if coordinated && (waited || is_down) {
            self.abort(
                context,
                "-failover-abort-master-timeout",
                "the master does not answer",
            );
        } else if answers_others && waited {
            let reason = "the master does not answer this voter, but answers others";
            self.abort(context, "-failover-abort-master-timeout", reason);
        }
        let is_gone = waited || is_down || self.master().health.is_refusing();
        is_gone && !coordinated && !answers_others
    }

    fn others_reach_master(&self, context: &Context, since: Time) -> bool {
        let since = since.max(context.ago(PATIENCE));
        let mut reports = self
            .peers
            .iter()
            .filter_map(|peer| peer.report_since(since));
        self.sdown_since.is_none() && reports.any(|report| report.reaches_master)
    }

    pub(super) fn consider_wish(&mut self, context: &mut Context) {
        let Some(wish) = &self.wish else { return };
        let cause = Cause::Operator {
            to: wish.to.clone(),
            coordinated: wish.coordinated,
        };
        // Our own vote would block the repairs that bring the target up to date.
        let is_tidy =
            context.reached(wish.at + LEASE) || self.is_unreachable(context) || self.is_tidy();
        let expired = context.reached(wish.at + LEASE + ELECTION_TIMEOUT);
        let could_win = self.could_win(context);
        let may_force = !wish.coordinated && self.may_force_alone(context);
        if is_tidy && self.may_stand(context) && (could_win || may_force) {
            self.wish = None;
            self.stand(context, cause, !could_win);
        } else if expired {
            self.wish = None;
            let reason = "no election could be held".to_owned();
            self.emit(
                context,
                "-failover-abort-not-elected",
                self.describe(MASTER),
                Some(reason),
            );
        }
    }

    fn is_tidy(&self) -> bool {
        let mut living = self
            .replicas()
            .iter()
            .filter(|node| node.is_counted() && !node.is_down());
        living.all(|node| {
            node.info_since(self.configured_at)
                .is_some_and(|info| self.follows_master(info))
                || !node.link.is_open() && node.followed_at.is_some()
        })
    }

    pub(super) fn begin_switchover(
        &mut self,
        context: &mut Context,
        since: Time,
        to: Option<&Address>,
    ) -> Option<Step> {
        let followers = self.replica_indices().filter_map(|index| {
            let info = self.nodes[index]
                .info_since(since)
                .filter(|info| self.follows_master(info))?;
            let is_wanted = to.is_none_or(|address| self.nodes[index].is_at(address));
            (is_wanted && self.ineligibility(context.now, index).is_none()).then_some((index, info))
        });
        let Some((index, _)) = followers.max_by_key(|&(index, info)| self.rank(index, info)) else {
            let reason = "no suitable replica answers and follows the master";
            self.abort(context, "-failover-abort-no-good-slave", reason);
            return None;
        };
        self.emit_node(context, "+selected-slave", index);
        Some(Step::Pause {
            target: self.nodes[index].run_id.clone()?,
        })
    }

    pub(super) fn pause(
        &mut self,
        context: &mut Context,
        failover: &Failover,
        target: &Id,
    ) -> Option<Step> {
        let limit = CATCH_UP_MAX.min(self.settings.failover_timeout);
        let master = self.master();
        if let Some(reason) = master.would_refuse(context.now) {
            let reason = format!("the master cannot be paused: {reason}");
            self.abort(context, "-failover-abort-master-timeout", &reason);
        } else if self.sdown_since.is_some() {
            self.abort(
                context,
                "-failover-abort-master-timeout",
                "the master went down",
            );
        } else if context.reached(failover.step_at + limit) {
            self.abort(
                context,
                "-failover-abort-slave-timeout",
                "the replica did not catch up in time",
            );
        } else if self.enforce(
            context,
            failover,
            MASTER,
            Order::Pause(limit + LEASE),
            Info::is_master,
        ) && self.has_caught_up(context, target)
        {
            return Some(Step::HandOver {
                target: target.clone(),
            });
        }
        None
    }

    /// The offsets are compared again once the master is parked: a pause can end early or run out,
    /// and only a parked master's offset is final.
    pub(super) fn hand_over(
        &mut self,
        context: &mut Context,
        failover: &Failover,
        target: &Id,
    ) -> Option<Step> {
        if self.is_restarted() || self.master().would_refuse(context.now).is_some() {
            self.abort(
                context,
                "-failover-abort-master-timeout",
                "the master did not step down",
            );
            return None;
        }
        let parked = self.enforce(context, failover, MASTER, Order::HandOver, Info::is_parked);
        if parked && self.has_caught_up(context, target) {
            let index = self.find_fit(context, target)?;
            return Some(self.begin_promotion(context, index, target.clone()));
        }
        let gives_up = if parked {
            context.reached(failover.step_at + PATIENCE)
        } else {
            self.master().is_down()
        };
        gives_up.then_some(Step::Select)
    }

    /// Whether the target has all that the master had when it last answered.
    fn has_caught_up(&mut self, context: &mut Context, target: &Id) -> bool {
        let Some(index) = self.find_fit(context, target) else {
            return false;
        };
        let ordered_at = self.master().order.map_or(context.now, |order| order.at);
        self.nodes[index].poll.ask_since(ordered_at);
        let infos = self
            .master()
            .info
            .as_ref()
            .zip(self.nodes[index].info_since(ordered_at));
        infos.is_some_and(|(master, replica)| {
            replica.current.id == master.current.id && replica.offset() >= master.offset()
        })
    }
}
