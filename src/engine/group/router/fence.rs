//! Stops a proxy on the small side of a partition from writing to a master that may have been
//! replaced, since those writes would be lost when the partition heals.

use crate::engine::context::Context;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::peer::Peer;

/// Whether a failover could have happened unseen. That takes enough voters to elect a leader, none
/// of which has confirmed the master for `down_after`. It also takes a replica to promote: one that
/// followed the master when they last did, and is not seen to follow it now.
pub(super) fn is_closed(context: &mut Context, view: &View) -> bool {
    let Some(spare) = count_spare_voters(context, view) else {
        return false;
    };
    let down_after = view.settings().down_after;
    let confirmations = || view.voters().iter().filter_map(Peer::confirmed_at);
    let recent = confirmations().filter(|&at| !context.reached(at + down_after));
    if recent.count() > spare {
        return false;
    }
    let mut confirmed: Vec<_> = confirmations().collect();
    confirmed.sort_unstable();
    let last_safe_at = confirmed.into_iter().rev().nth(spare).unwrap_or_default();
    let mut replicas = view.replicas().filter(|node| node.is_enrolled());
    replicas.any(|node| {
        let followed_at = node.following.followed_at();
        let follows = followed_at
            .is_some_and(|at| at >= node.observed.asked_at() && !context.reached(at + down_after));
        // The master's word will do for the past, since we may never have reached the replica.
        let last_followed_at = followed_at.max(node.following.listed_at());
        !follows && last_followed_at.is_some_and(|at| at + down_after >= last_safe_at)
    })
}

/// How many of the other voters a failover could do without. `None` if it needs us too.
fn count_spare_voters(context: &Context, view: &View) -> Option<usize> {
    let quorum = Quorum::of(view);
    let least_quorum = view
        .voters()
        .reports()
        .map(|report| report.tuning.quorum)
        .min();
    // A leader that already has its votes needs only half of the voters to serve its choice.
    let needed = match quorum.is_unresolved(context) {
        true => quorum.blocking_minority(context),
        false => (least_quorum.unwrap_or(view.settings().quorum)).max(quorum.majority(context)),
    };
    let others = view.voters().count(context) - usize::from(!context.membership.observer);
    others.checked_sub(needed)
}
