//! Tells a proxy that has lost the others from a deployment that has failed.

use crate::engine::context::Context;
use crate::engine::group::view::View;
use crate::engine::health::Liveness;
use crate::engine::node::Node;
use crate::engine::peer::Peer;
use crate::findings::{Finding, Kind};

/// `None` while any voter answers. A voter that still hears from a node is on the network, so it takes the
/// other voters' silence for their own.
pub(super) fn finding(context: &Context, view: &View) -> Option<Finding> {
    let voters = || view.voters().iter().map(Peer::health);
    let is_lost = |it: &Liveness| it.is_down() || it.complaint().is_some();
    if voters().len() == 0 || !voters().all(is_lost) {
        return None;
    }
    let nodes = view.nodes().iter().map(Node::health);
    let is_all_silent = (voters().chain(nodes)).all(|it| it.is_down() && !it.is_refusing());
    if !context.membership.observer && !is_all_silent {
        return None;
    }
    let mut peers = view.voters().iter();
    let refusal = peers.find_map(|it| Some(it.health().complaint()?.about_voter(it.address())));
    if let Some(Finding {
        message, remedy, ..
    }) = refusal
    {
        return Some(Finding::new(
            Kind::CutOff,
            format!("this proxy can use no voter: {message}"),
            remedy,
        ));
    }
    let message = match reaches_no_node(view) {
        true => "this proxy reaches no voter and no node, so it is probably cut off itself",
        false => "this proxy reaches none of the voters",
    };
    let remedy = "Run `standfast status` on a voter. If all is well there, repair this host's network. \
                  If not, start the voters.";
    Some(Finding::new(Kind::CutOff, message, remedy))
}

pub(super) fn reaches_no_node(view: &View) -> bool {
    view.nodes().iter().all(Node::is_down)
}
