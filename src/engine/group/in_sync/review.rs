//! Decides who joins the set and who leaves it.

use std::time::Duration;

use super::fitness;
use crate::engine::context::Context;
use crate::engine::group::authority;
use crate::engine::group::detector::Detector;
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
    detector: &Detector,
    is_on_its_own: bool,
) {
    view.in_sync.follow_nodes(context.now, &view.nodes);
    if !view.config.is_settled() {
        return;
    }
    view.in_sync.add(view.nodes.master());
    let is_recorded = view.voters.all_record_in_sync();
    // The other proxies count whom they like.
    for node in (view.nodes.iter()).filter(|node| !is_recorded && node.is_enrolled()) {
        view.in_sync.add(node);
    }
    // A replica that seems to fail while the master is out of sight may be about to replace it.
    if detector.is_sdown() || view.master_confirmed_at().is_none() {
        return;
    }
    uncount_unfit(context, view);
    if view.settings().min_acks > 0 {
        view.in_sync.end_alone(context.now);
    }
    // A vote is a promise to a leader that may have read this record, and looks nowhere else.
    if view.ballot.vote().epoch <= view.config.epoch() || is_on_its_own {
        grant(context, view, detector, is_on_its_own);
    }
    // A crash would bring back a grant whose end is not on disk, so nothing is forgotten before.
    if view.is_in_sync_saved(context) {
        forget_what_is_covered(context, view, is_recorded);
    }
}

fn uncount_unfit(context: &mut Context, view: &mut View) {
    let is_in_reach = |node: &&Node| !fitness::is_out_of_reach(context.now, node);
    let has_enough = counted(view).filter(is_in_reach).count() >= view.settings().acks();
    for id in view.nodes.replica_ids() {
        let node = &view.nodes[id];
        if !view.in_sync.counts(node) {
            continue;
        }
        if fitness::has_dropped_out(view, node)
            || has_enough && fitness::is_out_of_reach(context.now, node)
        {
            view.in_sync.uncount(context.now, &view.nodes[id]);
        } else if let Some(at) = fitness::overdue_at(view, node).filter(|at| context.reached(*at)) {
            view.nodes.master_mut().connection.ask_since(at);
        }
    }
}

fn grant(context: &mut Context, view: &mut View, detector: &Detector, is_on_its_own: bool) {
    for id in view.nodes.replica_ids() {
        let node = &view.nodes[id];
        // A deposed master would vouch for a node that lacks its successor's writes.
        let is_whole = node.is_intact() || is_on_its_own;
        if !view.in_sync.counts(node) && is_whole && fitness::may_join(context, view, node) {
            view.in_sync.count(context.now, &view.nodes[id]);
        }
    }
    let may_be_alone = view.settings().min_acks == 0;
    if may_be_alone && seek_leave_to_go_alone(context, view, detector, is_on_its_own) {
        view.in_sync.grant_alone();
    }
}

/// From then on this voter can help to replace the master only with the master's own data. So it
/// first makes sure that the master answers, and that enough voters are there to grant the same.
fn seek_leave_to_go_alone(
    context: &mut Context,
    view: &mut View,
    detector: &Detector,
    is_on_its_own: bool,
) -> bool {
    if view.in_sync.alone() == Alone::Granted || counted(view).next().is_some() {
        return false;
    }
    let emptied_at = view.in_sync.note_empty(context.now);
    let since = emptied_at.max(context.ago(LEASE));
    let is_verified = detector.verify_master(view, since)
        & (is_on_its_own || authority::seek_confirmation(context, view, since));
    let mut is_awaiting = false;
    for id in view.nodes.replica_ids() {
        if fitness::is_about_to_join(context, view, &view.nodes[id])
            && !context.reached(emptied_at + JOIN_PATIENCE)
        {
            view.nodes[id].connection.retry_soon();
            is_awaiting = true;
        }
    }
    is_verified && !is_awaiting
}

fn forget_what_is_covered(context: &mut Context, view: &mut View, is_recorded: bool) {
    if (view.in_sync.alone_until()).is_some_and(|until| verify_copies(context, view, until)) {
        view.in_sync.forget_alone();
    }
    for id in view.nodes.replica_ids().into_iter().filter(|_| is_recorded) {
        let counted_until = view.in_sync.counted_until(&view.nodes[id]);
        // While the master is alone, its last replica has the only other copy of earlier writes.
        // That is worth waiting for after a second failure, but not for ever.
        let is_long_gone = view.in_sync.alone() == Alone::Granted
            && context.lasted(counted_until, view.settings().failover_timeout);
        if is_long_gone || counted_until.is_some_and(|until| verify_copies(context, view, until)) {
            view.in_sync.remove(&view.nodes[id]);
        } else if fitness::is_broken(view, &view.nodes[id])
            && let Some(broke_at) = view.in_sync.note_broken(context.now, &view.nodes[id])
            && verify_copies(context, view, broke_at)
        {
            view.in_sync.relieve(&view.nodes[id]);
        }
    }
}

/// Asks the nodes once `moment` has come. Returns whether enough counted members have all that the
/// master had by then.
fn verify_copies(context: &mut Context, view: &mut View, moment: Time) -> bool {
    let (moment, needed) = (moment.max(view.config.changed_at()), view.settings().acks());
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
    view.nodes.master_mut().connection.ask_since(moment);
    for id in counted(view).map(Node::id).collect::<Vec<_>>() {
        view.nodes[id].connection.ask_since(just_after);
    }
    false
}

fn counted(view: &View) -> impl Iterator<Item = &Node> {
    (view.nodes.replicas()).filter(|node| view.in_sync.counts(node))
}
