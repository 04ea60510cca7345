//! Marks the replicas that no voter is about to promote. If one of them becomes a master, a person
//! must have done that, and the voters adopt it. No other module sets or clears the mark.

use super::election;
use super::quorum::Quorum;
use super::view::View;
use crate::engine::command::Order;
use crate::engine::context::Context;
use crate::engine::info::Info;
use crate::engine::node::Node;
use crate::engine::time::Time;

pub(super) fn review(context: &mut Context, view: &mut View, is_leading: bool) {
    let (changed_at, is_down) = (view.changed_at(), view.is_sdown());
    for node in view.each_node_mut() {
        let holds = |&at: &Time| is_down && changed_at < at && is_untouched(node, at);
        node.set_stranded_at(node.stranded_at().filter(holds));
    }
    // A leader's orders close our links, which would make any failover look stuck.
    let is_idle = !is_leading && !view.voters().is_anyone_busy();
    let Some(since) = view.sdown_since().filter(|_| is_idle) else {
        return;
    };
    let is_stuck =
        !election::could_name_master(context, view) || !Quorum::of(view).could_win(context);
    // Detaching voids any earlier leader's order that is still on its way, which could otherwise
    // pass for an operator's and cost acknowledged writes.
    let must_be_detached = view.acks().is_some();
    for node in view.each_node_mut() {
        if let Some(info) = node.info_since(since).filter(|info| !info.is_master()) {
            let is_stranded = is_stuck && (info.is_detached() || !must_be_detached);
            node.set_stranded_at(is_stranded.then_some(context.now));
        }
    }
}

/// Whether the same process has run since `moment`, and no voter can have promoted it. A leader's
/// promotion closes our link and a person's does not, so the link must last until we see a master.
fn is_untouched(node: &Node, moment: Time) -> bool {
    let has_kept_link = (node.connection.link().opened_at()).is_some_and(|at| at < moment);
    let last_order = node.orders.last().filter(|order| order.at >= moment);
    node.observed.met_at() < moment
        && (has_kept_link || node.info().is_some_and(Info::is_master))
        && !last_order.is_some_and(|order| order.is(&Order::Promote))
}
