//! A master that answers hands over without loss: it pauses its writes, the target catches up, and
//! it steps down before the target steps up.

use std::time::Duration;

use super::leader::Leader;
use super::promotion;
use super::state::{Step, StepEnd};
use crate::config::Address;
use crate::engine::command::Order;
use crate::engine::event::Abort;
use crate::engine::id::Id;
use crate::engine::info::Info;
use crate::engine::limits::{LEASE, PATIENCE};

/// How long apps get to finish their transactions. One may have left a `WATCH` in force for good.
const NOTICE_MAX: Duration = Duration::from_millis(200);
/// How long writes may be paused while the target catches up.
const CATCH_UP_MAX: Duration = Duration::from_secs(2);

pub(super) fn begin(leader: &mut Leader, wanted: Option<&Address>) -> Option<StepEnd> {
    let Some(node) = leader.survey().choose_successor(wanted) else {
        return Some(StepEnd::Abort(Abort::NoFollower));
    };
    let target = leader.announce_choice(node.id(), None)?;
    Some(StepEnd::Enter(Step::Notify(target)))
}

pub(super) fn notify(leader: &mut Leader, target: &Id) -> Option<StepEnd> {
    let (context, since) = (&mut *leader.context, leader.failover.step_at);
    let is_over = context.reached(since + NOTICE_MAX)
        || leader.view.master_mut().hellos.give_notice(context, since);
    is_over.then(|| StepEnd::Enter(Step::Pause(target.clone())))
}

pub(super) fn pause(leader: &mut Leader, target: &Id) -> Option<StepEnd> {
    let limit = CATCH_UP_MAX.min(leader.view.settings().failover_timeout);
    let abort = if let Some(reason) = leader.view.master().orders.obstacle(leader.context.now) {
        Abort::MasterRefusesPause(reason.to_owned())
    } else if leader.view.is_sdown() {
        Abort::MasterWentDown
    } else if leader.context.reached(leader.failover.step_at + limit) {
        Abort::TargetLags
    } else {
        // The pause runs out by itself, in case this leader dies.
        let order = Order::Pause(limit + LEASE);
        let is_paused = leader.enforce(leader.master(), order, Info::is_master);
        let target = (is_paused && verify_offset(leader, target)).then(|| target.clone())?;
        return Some(StepEnd::Enter(Step::HandOver(target)));
    };
    Some(StepEnd::Abort(abort))
}

pub(super) fn hand_over(leader: &mut Leader, target: &Id) -> Option<StepEnd> {
    let master = leader.master();
    let obstacle = leader.view.master().orders.obstacle(leader.context.now);
    if leader.view.is_restarted() || obstacle.is_some() {
        leader.view[master].connection.unpause(leader.context);
        return Some(StepEnd::Abort(Abort::MasterRefusesHandOver));
    }
    let has_stepped_down = leader.enforce(master, Order::HandOver, Info::is_detached);
    let master = leader.view.master_mut();
    if !has_stepped_down {
        return master.is_down().then_some(StepEnd::Enter(Step::Select));
    }
    if master.info().is_some_and(Info::is_writable_replica) {
        master.set_read_only(leader.context, true);
    }
    Some(StepEnd::Enter(Step::Release(target.clone())))
}

/// Ends the pause, once the held writes are sure to be refused. A writable replica would run
/// them and answer with success. If it cannot be made read-only, their connections are closed.
pub(super) fn release(leader: &mut Leader, target: &Id) -> Option<StepEnd> {
    let master = leader.view.master();
    if master.is_down() || leader.view.is_restarted() {
        return Some(StepEnd::Enter(Step::Select));
    }
    let info = master.info_since(master.orders.made_read_only_at().unwrap_or_default())?;
    if info.is_writable_replica() {
        if !leader.enforce(leader.master(), Order::KillClients, |_| true) {
            return None;
        }
        leader.view.master_mut().orders.forget_read_only();
    }
    let master = leader.view.master_mut();
    master.connection.unpause(leader.context);
    Some(StepEnd::Enter(Step::Verify(target.clone())))
}

/// The offsets are compared again once the master has stepped down: a pause can end early or run
/// out, and only a detached master's offset is final.
pub(super) fn verify(leader: &mut Leader, target: &Id) -> Option<StepEnd> {
    let is_detached = leader.view.master().info().is_some_and(Info::is_detached);
    if is_detached && !leader.view.is_restarted() && verify_offset(leader, target) {
        let id = leader.find_fit(target)?;
        return Some(promotion::begin(leader, id, target.clone()));
    }
    let is_overdue = leader.context.reached(leader.failover.step_at + PATIENCE);
    is_overdue.then_some(StepEnd::Enter(Step::Select))
}

/// Asks the target. Returns whether it has all that the master had when that last answered.
fn verify_offset(leader: &mut Leader, target: &Id) -> bool {
    let Some(id) = leader.find_fit(target) else {
        return false;
    };
    let view = &mut *leader.view;
    let last_order = view.master().orders.last();
    let ordered_at = last_order.map_or(leader.context.now, |order| order.at);
    view[id].connection.ask_since(ordered_at);
    let infos = view.master().info().zip(view[id].info_since(ordered_at));
    // A full copy that fails leaves the offset as it was, and no keys.
    !view[id].observed.has_failed_copy()
        && infos.is_some_and(|(master, replica)| {
            replica.current.id == master.current.id && replica.offset() >= master.offset()
        })
}
