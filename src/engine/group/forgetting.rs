//! `SENTINEL RESET` and `standfast forget`: dropping nodes and voters that are gone for good.

use super::quorum::Quorum;
use super::view::View;
use crate::config::Address;
use crate::engine::context::Context;
use crate::engine::event::Event;
use crate::engine::health::Liveness;
use crate::engine::link::Link;
use crate::engine::node::Node;
use crate::engine::peer::Peer;
use crate::engine::request::Refusal;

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

/// Whether the voter is known here. It is an error to forget one that would come straight back.
pub(super) fn may_forget(context: &mut Context, view: &View, voter: &str) -> Result<bool, Refusal> {
    let objection = match view.voters().iter().find(|peer| is_named(peer, voter)) {
        None => return Ok(false),
        Some(_) if !context.membership.peers.is_empty() => {
            "This voter is listed in peers: remove it there and reload"
        }
        Some(peer) if peer.link().is_open() && peer.is_usable(context) => {
            "This voter still answers: stop it first"
        }
        Some(_) => return Ok(true),
    };
    Err(Refusal::Invalid(objection.to_owned()))
}

pub(super) fn forget(context: &mut Context, view: &mut View, voter: &str) {
    if let Some(peer) = view.voters().iter().find(|peer| is_named(peer, voter)) {
        view.emit(context, Event::VoterForgotten(peer.instance()));
    }
    view.remove_voters(context, |peer| is_named(peer, voter));
}

fn answers(context: &mut Context, link: &Link, health: &Liveness) -> bool {
    link.is_open() && health.is_responsive(context)
}

/// `voter` is an id or an address.
fn is_named(peer: &Peer, voter: &str) -> bool {
    peer.id().is_some_and(|id| **id == *voter)
        || voter.parse::<Address>().as_ref() == Ok(peer.address())
}
