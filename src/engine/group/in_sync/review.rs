//! Decides who joins the set and who leaves it.

use std::time::Duration;

use super::fitness;
use crate::engine::context::Context;
use crate::engine::group::authority;
use crate::engine::group::view::View;
use crate::engine::in_sync::Alone;
use crate::engine::limits::LEASE;
use crate::engine::node::Node;
use crate::engine::time::Time;

/// How long writes wait for a replica that is about to join. It acknowledges once a second.
const JOIN_PATIENCE: Duration = Duration::from_millis(1500);

/// `is_on_its_own` is true if this process goes by its own record alone.
pub(in crate::engine::group) fn review(
    context: &mut Context,
    view: &mut View,
    is_on_its_own: bool,
) {
    view.change_in_sync(|set, nodes| set.follow_nodes(context.now, nodes));
    if !view.config().settled {
        return;
    }
    let is_recorded = view.voters().all_record_in_sync();
    view.change_in_sync(|set, nodes| {
        set.add(nodes.master());
        // Beside a voter that keeps no set, any replica may have acknowledged a write.
        let enrolled = nodes.iter().filter(|it| !is_recorded && it.is_enrolled());
        enrolled.for_each(|node| set.add(node));
    });
    // A replica that seems to fail while the master is out of sight may be about to replace it.
    if view.is_sdown() || view.master_confirmed_at().is_none() {
        return;
    }
    uncount_unfit(context, view);
    if view.settings().min_acks > 0 {
        view.change_in_sync(|set, _| set.end_alone(context.now));
    }
    // Nothing is granted while our vote is open. Its leader may have read this record already, and
    // would not look for writes on a later member.
    if view.vote().epoch <= view.epoch() || is_on_its_own {
        grant(context, view, is_on_its_own);
    }
    // A crash would bring back a grant whose end is not on disk, so nothing is forgotten before.
    if view.is_in_sync_saved(context) {
        forget_what_is_covered(context, view, is_recorded);
    }
}

fn uncount_unfit(context: &mut Context, view: &mut View) {
    let is_in_reach = |node: &&Node| !fitness::is_out_of_reach(context.now, node);
    let has_enough = counted(view).filter(is_in_reach).count() >= view.settings().acks();
    for id in view.nodes().replica_ids() {
        let node = &view[id];
        if !view.in_sync().counts(node) {
            continue;
        }
        if fitness::has_dropped_out(view, node)
            || has_enough && fitness::is_out_of_reach(context.now, node)
        {
            view.change_in_sync(|set, nodes| set.uncount(context.now, &nodes[id]));
        } else if let Some(at) = fitness::overdue_at(view, node).filter(|at| context.reached(*at)) {
            view.master_mut().connection.ask_since(at);
        }
    }
}

fn grant(context: &mut Context, view: &mut View, is_on_its_own: bool) {
    for id in view.nodes().replica_ids() {
        let node = &view[id];
        // A deposed master would vouch for a node that lacks its successor's writes.
        let is_whole = node.is_intact() || is_on_its_own;
        if !view.in_sync().counts(node) && is_whole && fitness::may_join(context, view, node) {
            view.change_in_sync(|set, nodes| set.count(context.now, &nodes[id]));
        }
    }
    let may_be_alone = view.settings().min_acks == 0;
    if may_be_alone && seek_leave_to_go_alone(context, view, is_on_its_own) {
        view.change_in_sync(|set, _| set.grant_alone());
    }
}

/// Once the master is alone, no replica can replace it without loss. So this voter first makes sure
/// that the master answers, and that enough voters are there to grant the same.
fn seek_leave_to_go_alone(context: &mut Context, view: &mut View, is_on_its_own: bool) -> bool {
    if view.in_sync().alone() == Alone::Granted || counted(view).next().is_some() {
        return false;
    }
    let emptied_at = view.change_in_sync(|set, _| set.note_empty(context.now));
    let since = emptied_at.max(context.ago(LEASE));
    let is_verified = view.verify_master(since)
        & (is_on_its_own || authority::seek_confirmation(context, view, since));
    let mut is_awaiting = false;
    for id in view.nodes().replica_ids() {
        if fitness::is_about_to_join(context, view, &view[id])
            && !context.reached(emptied_at + JOIN_PATIENCE)
        {
            view[id].connection.retry_soon();
            is_awaiting = true;
        }
    }
    is_verified && !is_awaiting
}

fn forget_what_is_covered(context: &mut Context, view: &mut View, is_recorded: bool) {
    if (view.in_sync().alone_until()).is_some_and(|until| verify_copies(context, view, until)) {
        view.change_in_sync(|set, _| set.forget_alone());
    }
    let replicas = view.nodes().replica_ids();
    for id in replicas.into_iter().filter(|_| is_recorded) {
        let counted_until = view.in_sync().counted_until(&view[id]);
        // While the master is alone, its last replica has the only other copy of earlier writes.
        // That is worth waiting for after a second failure, but not for ever.
        let is_long_gone = view.in_sync().alone() == Alone::Granted
            && context.lasted(counted_until, view.settings().failover_timeout);
        if is_long_gone || counted_until.is_some_and(|until| verify_copies(context, view, until)) {
            view.change_in_sync(|set, nodes| set.remove(&nodes[id]));
        } else if fitness::is_broken(view, &view[id])
            && let Some(broke_at) =
                view.change_in_sync(|set, nodes| set.note_broken(context.now, &nodes[id]))
            && verify_copies(context, view, broke_at)
        {
            view.change_in_sync(|set, nodes| set.relieve(&nodes[id]));
        }
    }
}

/// Asks the nodes once `moment` has come. Returns whether enough counted members have all that the
/// master had by then.
fn verify_copies(context: &mut Context, view: &mut View, moment: Time) -> bool {
    let (moment, needed) = (moment.max(view.changed_at()), view.settings().acks());
    if counted(view).count() < needed || !context.reached(moment) {
        return false;
    }
    let has_all = |node: &&Node| node.following.lag.caught_up_at() >= Some(moment);
    if counted(view).filter(has_all).count() >= needed {
        return true;
    }
    // A replica that is asked together with the master may not have its last write yet.
    let answered_at = view.master().observed.asked_at();
    let just_after = answered_at + Time::from_nanos(1);
    view.master_mut().connection.ask_since(moment);
    for id in counted(view).map(Node::id).collect::<Vec<_>>() {
        view[id].connection.ask_since(just_after);
    }
    false
}

fn counted(view: &View) -> impl Iterator<Item = &Node> {
    (view.replicas()).filter(|node| view.in_sync().counts(node))
}
