//! Whether a replica is worth waiting for, by the latest that the master has said of it.

use crate::engine::context::Context;
use crate::engine::group::view::View;
use crate::engine::node::Node;
use crate::engine::time::Time;

/// Whether it may have lost writes that it had when it became a member, or has stopped.
pub(super) fn is_broken(view: &View, node: &Node) -> bool {
    let member = view.in_sync().member(node);
    let joined_as = member.and_then(|it| it.run_id.as_ref());
    let has_restarted = node.run_id().is_some() && node.run_id() != joined_as;
    has_restarted
        || node.health().is_refusing()
        || node.observed.has_failed_copy()
        || view.nodes().is_copying_master(node)
}

/// Whether a member would keep writes waiting for longer than `down_after`.
pub(super) fn has_dropped_out(view: &View, node: &Node) -> bool {
    let (down_after, changed_at) = (view.settings().down_after, view.changed_at());
    let active_at = node.following.listed_at().max(Some(changed_at));
    let is_unlisted = active_at < view.master().observed.asked_at().checked_sub(down_after);
    let needs_copy = view.nodes().listing(node).is_none()
        && node.info_since(changed_at).is_some_and(|it| !it.link_up())
        && !view.can_resume(node);
    is_broken(view, node)
        || is_unlisted
        || needs_copy
        || node.is_down() && !view.nodes().is_streaming_to(node)
        || node.following.lag.length() >= Some(down_after)
        || !is_wanted(view, node)
}

/// When a member that stays behind will have done so for `down_after`.
pub(super) fn overdue_at(view: &View, node: &Node) -> Option<Time> {
    Some(node.following.lag.lacks_since()? + view.settings().down_after)
}

/// A leader cannot look for writes on a member that does not answer it, or does not obey.
pub(super) fn is_out_of_reach(now: Time, node: &Node) -> bool {
    node.is_down() || node.health().complaint().is_some() || node.orders.obstacle(now).is_some()
}

pub(super) fn may_join(context: &mut Context, view: &View, node: &Node) -> bool {
    let fresh = view.current_since(context.now);
    let caught_up_at = node.following.lag.caught_up_at();
    node.is_counted()
        && is_wanted(view, node)
        && keeps_up(view, node)
        && caught_up_at >= Some(fresh.max(node.observed.met_at()))
        && view.is_followed_by(node, fresh)
        && !node.observed.has_failed_copy()
        && !is_out_of_reach(context.now, node)
        && node.health().is_responsive(context)
}

/// Whether it is likely to join in a moment, so that the master need not go on alone.
pub(super) fn is_about_to_join(context: &mut Context, view: &View, node: &Node) -> bool {
    // One that has just come back is listed before this process has dialled it again.
    let is_back = node.is_enrolled() && !node.connection.link().is_open();
    let answers = node.health().is_responsive(context) && !node.is_down();
    let is_being_repointed = node.following.listed_at() < Some(view.changed_at())
        && node.is_counted()
        && view.can_resume(node);
    // After a diskless copy the stream begins only with the replica's next acknowledgement.
    let has_just_copied = (view.nodes().listing(node)).is_some_and(|listed| listed.offset == 0)
        && node.info().is_some_and(|it| view.follows_master(it));
    is_wanted(view, node)
        && (keeps_up(view, node) && (answers || is_back)
            || answers && (is_being_repointed || has_just_copied))
}

/// A replica with priority 0 is a member only where writes would be refused without it.
fn is_wanted(view: &View, node: &Node) -> bool {
    node.saved().priority > 0 || view.settings().min_acks > 0
}

/// The limit is half of that for leaving, so that a slow replica does not come and go.
fn keeps_up(view: &View, node: &Node) -> bool {
    let lag = node.following.lag.length();
    view.nodes().is_streaming_to(node)
        && lag.is_some_and(|lag| lag < view.settings().down_after / 2)
}
