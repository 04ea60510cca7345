//! A failover's first steps: winning the election, and choosing a node.

use std::time::Duration;

use super::leader::Leader;
use super::state::{Step, StepEnd, Trigger};
use super::{promotion, switchover};
use crate::engine::command::Order;
use crate::engine::event::{Abort, Event};
use crate::engine::group::choice::Survey;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::{authority, discovery, dispute};
use crate::engine::info::Info;
use crate::engine::limits::{ELECTION_TIMEOUT, PATIENCE};
use crate::engine::node::NodeId;
use crate::engine::peer::Peer;
use crate::engine::report::Report;
use crate::engine::request::FailoverMode;
use crate::engine::selection::NoMaster;

/// How long an operator's failover waits for a silent master. A slow command, or the start of a
/// snapshot, is no reason to lose writes.
const STALL_MAX: Duration = Duration::from_secs(2);

/// Gives up as soon as the election cannot be won, so that the next can begin.
pub(super) fn count_votes(leader: &mut Leader) -> Option<StepEnd> {
    let (context, failover) = (&mut *leader.context, leader.failover);
    let quorum = Quorum::of(leader.view);
    let (won, outstanding) = quorum.votes(context, failover.epoch);
    let needed = match failover.alone {
        true => 1,
        false => quorum.votes_needed(context),
    };
    // Our own vote counts like any other: only once it is on disk.
    if won >= needed && quorum.is_bound_to(context, failover.epoch) {
        if failover.is_announced() {
            leader.view.emit(context, Event::Elected);
            leader.view.emit(context, Event::Selecting);
        }
        return Some(StepEnd::Enter(Step::Select));
    }
    let has_expired = context.reached(failover.started_at + ELECTION_TIMEOUT);
    let is_lost = won + outstanding < needed || has_expired || context.disk_error.is_some();
    is_lost.then_some(StepEnd::Abort(Abort::TooFewVotes { won, needed }))
}

pub(super) fn select(leader: &mut Leader) -> Option<StepEnd> {
    let failover = leader.failover;
    let (epoch, started_at) = (failover.epoch, failover.started_at);
    // The voters' reports tell of any master that an earlier leader has named.
    if !failover.alone && !authority::seek_backing(leader.context, leader.view, epoch, started_at) {
        return leader.step_down_if_deserted();
    }
    discovery::add_nodes_known_to_voters(leader.context, leader.view, started_at);
    if !ask_all_nodes(leader) {
        // Each moment spent waiting for a silent node is one in which another may be wiped.
        if leader.view.is_restarted() && leader.survey().has_replica_at_risk() {
            detach_all(leader);
        }
        return None;
    }
    let is_sound = leader.view.verify_master(failover.survey_at);
    let forced = forced_target(leader, is_sound);
    // A master that is forced without a majority is promoted anew. Its new stream then shows the
    // other voters that there was a fork.
    let is_renewed = failover.alone && forced == Some(leader.master());
    let keeps_master = Some(match failover.alone {
        true => StepEnd::Abort(Abort::MasterIsBack),
        false => StepEnd::Name(leader.master()),
    });
    let rival = dispute::winner(leader.view, failover.survey_at).filter(|_| !failover.alone);
    match &failover.trigger {
        _ if is_renewed || forced.is_some_and(|id| id != leader.master() || !is_sound) => {}
        _ if let Some(rival) = rival => return follow_rival(leader, rival),
        Trigger::Operator { to, .. } if is_sound && !failover.switchover && forced.is_none() => {
            return switchover::begin(leader, to.as_ref());
        }
        _ if is_sound || is_restarted_without_loss(leader) => return keeps_master,
        Trigger::Operator { mode, .. } if !failover.switchover => {
            if let Err(outcome) = give_up_on_master(leader, *mode) {
                return outcome;
            }
        }
        Trigger::Unresolved if !leader.view.is_restarted() => {
            return Some(StepEnd::Abort(Abort::MasterSilent));
        }
        _ => {}
    }
    // Unless durability is async, offsets must stand still to be compared. A replica that follows
    // a restarted master may copy it after it has been chosen, and a demoted master may begin a copy.
    let view = &*leader.view;
    let detaches = view.acks().is_some() || view.is_restarted() || view.is_demoted();
    if (detaches || is_renewed) && !detach_all(leader) {
        return None;
    }
    match forced {
        Some(target) => follow_operator(leader, target),
        None => follow_choice(leader),
    }
}

/// Returns whether every node that is worth waiting for has answered.
fn ask_all_nodes(leader: &mut Leader) -> bool {
    let since = leader.failover.survey_at;
    leader.view.ask_nodes_since(since);
    let awaited = leader.view.nodes().iter().filter(|node| {
        node.info_since(since).is_none()
            && !node.is_down()
            && node.health().is_responsive(leader.context)
    });
    awaited.count() == 0
}

fn is_restarted_without_loss(leader: &Leader) -> bool {
    let survey = || Survey::since_restart(leader.context, leader.view);
    leader.view.is_restarted() && survey().restart_lost_nothing(false)
}

/// The node that an operator insists on, unless the master can hand over to it after all.
fn forced_target(leader: &Leader, is_master_sound: bool) -> Option<NodeId> {
    let Trigger::Operator { to: Some(to), .. } = &leader.failover.trigger else {
        return None;
    };
    let node = leader.view.nodes().at(to)?;
    let can_hand_over =
        is_master_sound && node.id() != leader.master() && !leader.view.holds_only_copy(node);
    (leader.failover.is_forced() && !can_hand_over).then(|| node.id())
}

/// Decides whether an operator's failover goes on without a master that cannot hand over. The error
/// is what the step comes to if it does not.
fn give_up_on_master(leader: &mut Leader, mode: FailoverMode) -> Result<(), Option<StepEnd>> {
    let (view, started_at) = (&*leader.view, leader.failover.started_at);
    let is_down = leader.view.is_sdown();
    let has_waited = leader.context.reached(started_at + STALL_MAX);
    let since = started_at.max(leader.context.ago(PATIENCE));
    let mut reports = view.voters().reports_since(since);
    let abort_if = |is_over: bool, abort| Err(is_over.then_some(StepEnd::Abort(abort)));
    if mode == FailoverMode::Coordinated {
        abort_if(has_waited || is_down, Abort::MasterSilent)
    } else if reports.any(|it| view.is_master_reached_by(it)) && !view.is_demoted() {
        // The voters that still reach the master may be about to lose it too.
        abort_if(has_waited, Abort::MasterAnswersOthers)
    } else if has_waited || is_down || view.master().health().is_refusing() {
        Ok(())
    } else {
        Err(None)
    }
}

/// Stops every node that answers from acknowledging writes, which also fixes its offset. Returns
/// whether all have obeyed.
fn detach_all(leader: &mut Leader) -> bool {
    let mut is_done = true;
    for id in leader.view.nodes().ids() {
        let node = &leader.view[id];
        let info = node.info_since(leader.failover.survey_at);
        let Some(info) = info.filter(|_| node.takes_orders(leader.context.now)) else {
            continue;
        };
        // Redis keeps two replication ids. Detaching a stray master and promoting it again would
        // cost it the one that places its data.
        is_done &= if info.is_master() && id != leader.master() {
            leader.enforce(id, Order::KillClients, Info::is_master)
        } else {
            leader.enforce(id, Order::Detach, Info::is_detached)
        };
    }
    is_done
}

fn follow_choice(leader: &mut Leader) -> Option<StepEnd> {
    let (survey, failover) = (leader.survey(), leader.failover);
    let choice = match &failover.trigger {
        // A switchover that has come back here has lost its target.
        Trigger::Operator { to, .. } => {
            survey.choose_for_operator(to.as_ref().filter(|_| !failover.switchover))
        }
        _ => survey.choose(),
    };
    let plan = match choice {
        Ok(plan) => plan,
        Err(refusal) => {
            let abort = Abort::NoMaster(survey.explain(refusal));
            // Left alone, the replicas would copy whatever comes up at the master's address.
            let is_safe = refusal == NoMaster::NoCandidate || detach_all(leader);
            return (is_safe && !awaits_records(leader)).then_some(StepEnd::Abort(abort));
        }
    };
    let node = &leader.view[plan.target];
    let is_adopted = node.stranded_at().is_some() && node.info().is_some_and(Info::is_master);
    let loss = is_adopted.then(|| survey.explain_loss(plan.target));
    let detail = loss.map(|loss| format!("it was promoted by hand, which {loss}"));
    let target = leader.announce_choice(plan.target, detail)?;
    let Some(donor) = plan.donor else {
        return Some(promotion::begin(leader, plan.target, target));
    };
    let donor = leader.view[donor].run_id()?.clone();
    Some(StepEnd::Enter(Step::CatchUp { target, donor }))
}

/// Whether a refusal should wait for another voter's report. Its in-sync set may be newer than
/// those at hand, and allow a choice.
fn awaits_records(leader: &mut Leader) -> bool {
    let (context, epoch) = (&mut *leader.context, leader.failover.epoch);
    let is_late = |peer: &Peer| {
        let report = peer.report().filter(|it| it.in_sync().is_some());
        let has_reported = |it: &Report| it.vote_epoch() >= epoch && it.is_bound_to(u64::MAX);
        report.is_some_and(|it| !has_reported(it)) && peer.is_usable(context)
    };
    leader.view.acks().is_some()
        && leader.view.voters().iter().any(is_late)
        && !context.reached(leader.failover.started_at + PATIENCE)
}

fn follow_rival(leader: &mut Leader, id: NodeId) -> Option<StepEnd> {
    let detail = "it took writes while the voters were split".to_owned();
    let target = leader.announce_choice(id, Some(detail))?;
    Some(promotion::begin(leader, id, target))
}

/// Promotes the node that an operator insists on, whatever it lacks.
fn follow_operator(leader: &mut Leader, id: NodeId) -> Option<StepEnd> {
    let node = &mut leader.view[id];
    let answers =
        node.info_since(leader.failover.survey_at).is_some() && !node.observed.is_loading();
    let obstacle = node.orders.obstacle(leader.context.now);
    if let Some(reason) = obstacle.or((!answers).then_some("it does not answer")) {
        let abort = Abort::UnfitTarget(node.address().clone(), reason.to_owned());
        return Some(StepEnd::Abort(abort));
    }
    node.set_foreign(false);
    node.mark_member();
    let detail = format!("forced: {}", leader.survey().explain_loss(id));
    let target = leader.announce_choice(id, Some(detail))?;
    Some(promotion::begin(leader, id, target))
}
