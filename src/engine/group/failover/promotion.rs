//! Makes the chosen node a master, with all the data that it was chosen for.

use super::leader::Leader;
use super::state::{Failover, Held, Step, StepEnd};
use crate::engine::command::Order;
use crate::engine::event::Event;
use crate::engine::group::authority;
use crate::engine::group::view::View;
use crate::engine::history::History;
use crate::engine::id::Id;
use crate::engine::info::Info;
use crate::engine::node::NodeId;

const CHOOSE_AGAIN: Option<StepEnd> = Some(StepEnd::Enter(Step::Select));

/// Has the target copy the donor. A replica feeds no other while its own link is down, so the donor
/// is promoted for this, though never named as the master.
pub(super) fn catch_up(leader: &mut Leader, target: &Id, donor: &Id) -> Option<StepEnd> {
    // Loading the donor's data may keep the target from answering for a while.
    let copier = leader.view.nodes().running(target);
    let copier = copier.filter(|node| !node.is_down());
    let copier = copier.filter(|node| node.orders.obstacle(leader.context.now).is_none());
    let (Some(copier), Some(source)) = (copier.map(|node| node.id()), leader.find_fit(donor))
    else {
        return CHOOSE_AGAIN;
    };
    if !authority::seek_leave_to_overwrite(leader.view, copier, leader.failover.started_at)
        || !leader.enforce(source, Order::Promote, Info::is_master)
    {
        return None;
    }
    let source = &leader.view[source];
    let (goal, address) = (source.info()?, source.address().clone());
    let stream = goal.current.id.clone();
    let offset = goal.previous.as_ref().map_or(0, |branch| branch.end);
    let follow = Order::Follow {
        master: address.clone(),
        evict: true,
    };
    let follows = leader.enforce(copier, follow, |info| info.points_at() == Some(&address));
    let info = leader.view[copier].info()?;
    let has_copied = info.link_up() && info.current.id == stream && info.offset() >= offset;
    (follows && has_copied).then(|| begin(leader, copier, target.clone()))
}

pub(super) fn begin(leader: &mut Leader, id: NodeId, target: Id) -> StepEnd {
    for event in [Event::SendingPromotion, Event::AwaitingPromotion] {
        leader.view.emit_for(leader.context, id, event);
    }
    let held = held_by(leader.view, id);
    StepEnd::Enter(Step::Promote { target, held })
}

pub(super) fn promote(leader: &mut Leader, target: &Id, chosen_with: Held) -> Option<StepEnd> {
    let Some(id) = leader.find_fit(target) else {
        return CHOOSE_AGAIN;
    };
    if !leader.enforce(id, Order::Promote, Info::is_master) {
        return leader.step_down_if_deserted();
    }
    // The master may have come back with less, and been copied, before our order arrived.
    let held = held_by(leader.view, id);
    let is_emptied = chosen_with.has_keys && !held.has_keys && held.position.is_none();
    if held.position < chosen_with.position || is_emptied {
        return CHOOSE_AGAIN;
    }
    Some(StepEnd::Name(id))
}

/// The history as it goes on with the node that `failover` names.
pub(in crate::engine::group) fn history_of_named(
    view: &View,
    failover: &Failover,
    id: NodeId,
) -> History {
    let (node, mut history) = (&view[id], view.history().unpinned());
    let info = node
        .info()
        .expect("a node is named only after it has answered");
    debug_assert!(info.is_master(), "only a master is named");
    let is_empty = node.observed.keys() == 0 && history.position(info).is_none();
    history.announce(info);
    history.run_id = node.run_id().cloned();
    let is_from_other_side = view.is_rival(node)
        || !view.nodes().is_master(id) && view.history().predates_fork(node.streams());
    if failover.alone || is_from_other_side && !failover.is_forced() {
        history.mark_fork(failover.epoch);
    }
    if failover.is_forced() || view.holds_only_copy(node) {
        history.forget_empty_start();
    } else if is_empty {
        history.mark_empty_start();
    }
    history
}

fn held_by(view: &View, id: NodeId) -> Held {
    let node = &view[id];
    let info = node.info().filter(|_| !node.observed.has_failed_copy());
    Held {
        position: info.and_then(|info| view.history().position(info)),
        has_keys: node.observed.keys() > 0,
    }
}
