//! Decides when a process is down in this voter's eyes (SDOWN), and when a quorum agrees that the
//! master is (ODOWN).

use super::clean_stop::CleanStop;
use super::quorum::Quorum;
use super::view::View;
use crate::engine::context::Context;
use crate::engine::event::{Event, Instance};
use crate::engine::limits::LEASE;
use crate::engine::node::{Node, NodeId};
use crate::engine::time::Time;

pub(super) fn review(context: &mut Context, view: &mut View) {
    if CleanStop::of_master(view).is_some_and(|stop| stop.is_covered(context, view)) {
        view.master_mut().connection.give_up();
    }
    for id in view.nodes().ids() {
        detect_node(context, view, id);
    }
    detect_voters(context, view);
    let fault = master_fault(context, view);
    if fault.is_some() != view.is_sdown() {
        view.set_sdown(context, fault);
    }
    detect_odown(context, view);
}

fn detect_voters(context: &mut Context, view: &mut View) {
    let down_after = view.settings().down_after;
    for turn in 0..view.voters().iter().len() {
        let peer = view.each_peer_mut().nth(turn).expect("none is dropped");
        let Some(is_down) = peer.detect(context, down_after) else {
            continue;
        };
        let event = down_event(peer.instance(), is_down);
        view.emit(context, event);
        let quorum = Quorum::of(view);
        if !is_down && quorum.usable() <= quorum.votes_needed(context) {
            view.note_rejoined(context);
        }
    }
}

fn detect_odown(context: &mut Context, view: &mut View) {
    let counts = |_: &Time| !context.membership.observer && view.holds_master_down(context);
    let agreeing = view.sdown_since().filter(counts).map_or(0, |since| {
        let since = since.max(view.fresh_since(context.now));
        let living = view.voters().living();
        1 + (living.filter(|it| it.holds_master_down_since(since))).count()
    });
    view.review_odown(context, agreeing);
}

fn detect_node(context: &mut Context, view: &mut View, id: NodeId) {
    let (down_after, crash_after) = (view.settings().down_after, view.settings().crash_after);
    if is_full(view, &view[id]) {
        let cause = "it closes new connections during the TLS handshake, as at maxclients";
        view[id].connection.explain_drops(context.now, cause);
    }
    let connection = &mut view[id].connection;
    // The master has more ways to be down, so its event goes by `master_fault`.
    if let Some(is_down) = connection.detect(context, down_after, crash_after)
        && !view.nodes().is_master(id)
    {
        view.emit(context, down_event(view.nodes().instance(id), is_down));
    }
}

/// A node that drops new connections is full, not dead, if its replication link is still up.
/// Where there is no such link to ask about, nothing is gained by calling it dead.
fn is_full(view: &View, node: &Node) -> bool {
    let Some(since) = node.health().dropped_at() else {
        return false;
    };
    if !view.nodes().is_master(node.id()) {
        return node.following.listed_at() >= Some(since);
    }
    let replicas = || view.replicas().filter(|node| node.is_counted());
    replicas().all(Node::is_down) || replicas().any(|node| view.is_followed_by(node, since))
}

/// Why the master counts as down, if it does.
fn master_fault(context: &mut Context, view: &View) -> Option<&'static str> {
    let (master, down_after) = (view.master(), view.settings().down_after);
    // A switchover demotes the master for a moment, and so may an operator's own `FAILOVER`.
    let demoted_at = master.observed.role_since().max(view.changed_at());
    Some(if master.health().is_given_up() {
        "it is stopping or has exited, and a replica has all that it was last seen with"
    } else if master.is_down() && master.health().has_failing_disk() {
        "it answers MISCONF, because it cannot write to its disk"
    } else if master.is_down() {
        "it gives no valid reply"
    } else if view.is_restarted() && master.is_foreign() {
        "another deployment's node has taken its address"
    } else if view.is_restarted() {
        "it has restarted, and a replica may have data that it lacks"
    } else if view.is_demoted() && context.reached(demoted_at + down_after.min(LEASE)) {
        "it has become a replica"
    } else if context.lasted(master.observed.loading_since(), down_after) {
        "it is still loading"
    } else {
        return None;
    })
}

fn down_event(instance: Instance, is_down: bool) -> Event {
    match is_down {
        true => Event::Sdown(instance, None),
        false => Event::SdownCleared(instance),
    }
}
