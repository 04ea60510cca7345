//! `SENTINEL RESET` and `standfast forget`: dropping nodes and voters that are gone for good.

use super::quorum::Quorum;
use super::view::View;
use crate::config::Address;
use crate::engine::context::Context;
use crate::engine::event::Event;
use crate::engine::health::Liveness;
use crate::engine::info::ListedReplica;
use crate::engine::link::Link;
use crate::engine::node::Node;
use crate::engine::peer::Peer;
use crate::engine::request::Refusal;
use crate::engine::saved::RetiredNode;

/// Sentinel forgets everyone and finds the living again, and is its own majority in between.
/// Forgetting only those that would not be found again ends the same, without that danger.
pub(super) fn reset(context: &mut Context, view: &mut View) {
    let is_gone = |node: &&Node| {
        let info = node.info();
        let is_ours = info.is_some_and(|info| view.aims_at_master(info) || info.is_detached());
        !is_ours || !answers(context, node.connection.link(), node.health())
    };
    let replicas = view.replicas().rev();
    let gone: Vec<_> = replicas.filter(is_gone).map(Node::id).collect();
    view.dismiss_nodes(context, &gone);
    if context.membership.peers.is_empty() {
        let peers = view.voters().iter();
        let dead = peers.filter(|peer| !answers(context, peer.link(), peer.health()));
        let dead: Vec<_> = dead.map(|peer| peer.address().clone()).collect();
        // A voter that is merely cut off would otherwise become its own majority.
        if view.voters().count(context) - dead.len() >= Quorum::of(view).majority(context) {
            view.remove_voters(context, |peer| dead.contains(peer.address()));
        }
    }
    view.emit(context, Event::Reset);
}

/// Whether the voter or the node is known here. It is an error to forget one that would come straight back.
pub(super) fn may_forget(context: &mut Context, view: &View, name: &str) -> Result<bool, Refusal> {
    let voter = view.voters().iter().find(|peer| is_named(peer, name));
    let objection = match (voter, node_named(view, name)) {
        (None, None) => return Ok(false),
        (Some(_), _) if !context.membership.peers.is_empty() => {
            "This voter is listed in peers: remove it there and reload"
        }
        (Some(peer), _) if peer.link().is_open() && peer.is_usable(context) => {
            "This voter still answers: stop it first"
        }
        (_, Some(node)) if view.nodes().is_master(node.id()) => {
            "This node is the master: move that first"
        }
        (_, Some(node))
            if is_replicating(view, node)
                || answers(context, node.connection.link(), node.health()) =>
        {
            "This node still answers: stop it first"
        }
        _ => return Ok(true),
    };
    Err(Refusal::Invalid(objection.to_owned()))
}

pub(super) fn forget(context: &mut Context, view: &mut View, name: &str) {
    if let Some(peer) = view.voters().iter().find(|peer| is_named(peer, name)) {
        view.emit(context, Event::VoterForgotten(peer.instance()));
    }
    view.remove_voters(context, |peer| is_named(peer, name));
    if let Some(node) = node_named(view, name).map(Node::id) {
        view.retire_node(context, node);
    }
}

/// Drops the nodes that an operator has retired, here or on a voter, or has taken out of `--members`. That reaches the
/// observers, a voter that was away, and a node that `nodes` has brought back. While the master is down, a replica may hold the only
/// copy of a write, so only a command gives it up.
pub(super) fn review(context: &mut Context, view: &mut View) {
    for RetiredNode { address, .. } in view.nodes().retired().to_vec() {
        if (view.nodes().at(&address)).is_some_and(|node| !node.is_down() && node.info().is_some())
        {
            view.reinstate_node(&address);
        }
    }
    let reports = view.voters().reports_since(view.fresh_since(context.now));
    let reported = reports
        .flat_map(|it| &it.voter_state)
        .flat_map(|it| &it.retired);
    let retired = reported.chain(view.nodes().retired());
    let meant_by = |retired: &RetiredNode| {
        let node = view.nodes().at(&retired.address)?;
        let member = &node.saved().member;
        (member.is_none() || *member == retired.member).then(|| node.id())
    };
    let mut gone = Vec::from_iter(retired.filter_map(meant_by));
    if view.settings().lists_all_nodes && !context.membership.observer {
        let has_left =
            |node: &&Node| !view.is_configured(node) && view.in_sync().member(node).is_none();
        gone.extend(view.replicas().filter(has_left).map(Node::id));
    }
    gone.retain(|id| view[*id].is_down() && !is_replicating(view, &view[*id]));
    if let Some(node) = gone
        .first()
        .filter(|_| !view.is_sdown() && !view.master().is_down())
    {
        view.retire_node(context, *node);
    }
}

/// The master's word is of no use once it is down itself.
fn is_replicating(view: &View, node: &Node) -> bool {
    (view.nodes().listing(node)).is_some_and(ListedReplica::is_active) && !view.master().is_down()
}

fn node_named<'a>(view: &'a View, name: &str) -> Option<&'a Node> {
    view.nodes().at(&name.parse().ok()?)
}

fn answers(context: &mut Context, link: &Link, health: &Liveness) -> bool {
    link.is_open() && health.is_responsive(context)
}

/// `voter` is an id or an address.
fn is_named(peer: &Peer, voter: &str) -> bool {
    peer.id().is_some_and(|id| **id == *voter)
        || voter.parse::<Address>().as_ref() == Ok(peer.address())
}
