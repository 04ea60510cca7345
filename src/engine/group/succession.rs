//! Who the master is, short of an election. The highest config epoch names it. A node's own claim
//! counts only on a first start, while no epoch does, and after a restart that has lost nothing.

use super::choice::Survey;
use super::view::View;
use super::{authority, discovery};
use crate::config::Durability;
use crate::engine::context::Context;
use crate::engine::history::History;
use crate::engine::info::Info;
use crate::engine::lag::Goal;
use crate::engine::node::{Node, NodeId};
use crate::engine::peer::Peer;
use crate::engine::report::Report;
use crate::engine::time::Time;

/// Whether another voter's account of who the master is replaces ours.
pub(super) fn is_superseded_by(context: &Context, view: &View, report: &Report) -> bool {
    // An epoch that is not committed can still be lost, and an observer could not pass it on.
    let may_adopt = !context.membership.observer || report.is_committed();
    may_adopt && report.config_epoch > view.epoch() || defers_to(view, report)
}

/// A process that started without state may have taken a usurper for the master. Until a voter
/// agrees with it, any voter's word outranks its own.
fn defers_to(view: &View, report: &Report) -> bool {
    let is_certain = (report.voter_state.as_ref())
        .is_none_or(|state| state.committed && state.history.restarts >= view.history().restarts);
    let mut peers = view.voters().iter();
    let is_vouched_for = view.is_voting()
        || peers.any(|peer| peer.confirmed_at().is_some())
        || view.is_confirmed_by(report);
    let is_unsure = !view.config().settled || !is_vouched_for;
    is_unsure && is_certain && report.is_voting() && report.config_epoch == view.epoch()
}

/// The history that goes with a report which names `master`. A stock Sentinel tells none.
pub(super) fn history_from(view: &View, report: &Report, master: NodeId) -> History {
    match &report.voter_state {
        Some(state) if !state.history.is_unknown() => view.history().continued_by(&state.history),
        _ if view.config().settled || view.nodes().is_master(master) => view.history().unpinned(),
        _ => History::default(),
    }
}

/// On a first start, the master is the node that most replicas point at. Returns that node, if it
/// is another than the present guess.
pub(super) fn better_guess(view: &View) -> Option<NodeId> {
    if view.config().settled {
        return None;
    }
    let merit = |node: &&Node| {
        let upstreams = view.nodes().iter().filter_map(|it| it.info()?.points_at());
        let followers = upstreams.filter(|&upstream| node.is_at(upstream)).count();
        let listed = node.info().map_or(0, |info| info.replicas.len());
        let may_be_master = node.info().is_none_or(Info::is_master);
        (
            may_be_master,
            followers.max(listed),
            node.observed.keys() > 0,
        )
    };
    let best = view.replicas().max_by_key(merit)?;
    (merit(&best) > merit(&view.master())).then(|| best.id())
}

/// Returns whether a master that has restarted goes on as the master, since that loses nothing.
pub(super) fn review_restart(context: &mut Context, view: &mut View) -> bool {
    if view.is_learner(context) || view.is_restarted() {
        // A master that is down or empty lists no replicas, and the others may know some.
        discovery::add_nodes_known_to_voters(context, view, Time::ZERO);
    }
    if !view.is_restarted() {
        return false;
    }
    view.ask_nodes_since(view.master().observed.met_at());
    let is_accepted = may_accept_restart(context, view);
    if is_accepted {
        view.accept_restart();
    }
    is_accepted
}

/// Whether a restarted master may go on without an election. Where voters promise to keep every
/// write it needs one, so that every later leader knows which history counts.
fn may_accept_restart(context: &Context, view: &View) -> bool {
    let has_no_leader = context.membership.observer && view.voters().iter().all(Peer::is_stock);
    // The other voters may know replicas that a learner does not, and would take its word later.
    // They may also know that a replica which looks foreign is ours.
    let has_no_replica = !view.replicas().any(Node::is_enrolled) && !view.is_learner(context);
    // An observer waits for a later epoch to be committed, and knows from it that this one is over.
    let is_replaced = (view.voters().reports()).any(|it| it.config_epoch > view.epoch());
    let needs_election = match view.settings().durability {
        Durability::Async => false,
        Durability::InSync => view.voters().all_record_in_sync() && view.voters().iter().len() > 0,
        Durability::Replicated => true,
    };
    (!needs_election || has_no_leader || has_no_replica)
        && !is_replaced
        && Survey::since_restart(context, view).restart_lost_nothing(has_no_leader)
}

/// Marks replicas that have caught up since they started. See `SavedNode::intact`.
pub(super) fn review_intact(context: &Context, view: &mut View) {
    for id in view.nodes().replica_ids() {
        let node = &view[id];
        let info = node.info().filter(|_| !node.is_intact());
        let Some(info) = info.filter(|info| view.follows_master(info)) else {
            continue;
        };
        let (at, reach) = (node.observed.met_at(), view.history().reach(&info.current));
        // A deposed master would vouch for a node that lacks its successor's writes.
        let is_vouched_for =
            authority::seek_confirmation(context, view, at) && view.verify_master(at);
        let (offset, node) = (view.history().offset(), &mut view[id]);
        if is_vouched_for && (node.following.initial_lag).observe(Goal::new(offset, at), reach) {
            node.mark_intact();
        }
    }
}
