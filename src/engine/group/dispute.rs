//! Keeps the writes of both sides when a failover was forced without a majority.
//!
//! Epochs order only the decisions of majorities. After such a fork each side may have a master that
//! takes writes, and the higher epoch says nothing about which. It still wins at first, so that the
//! voters agree. But each voter that gives up a master for it names that one a rival. A rival is
//! never overwritten unless it has taken no write, and one more election decides which is served.

use super::nodes::Nodes;
use super::view::View;
use crate::engine::info::Info;
use crate::engine::node::{Node, NodeId};
use crate::engine::rival::{Rival, UnheardWrites};
use crate::engine::time::Time;

/// Whether a rival answers that no election has taken into account.
pub(super) fn is_open(view: &View) -> bool {
    contenders(view).next().is_some()
}

/// The rival that should be served instead of the master, by answers asked for since `since`. That
/// is one with writes, unless the master has some too. Then the operator's choice stands.
pub(super) fn winner(view: &View, since: Time) -> Option<NodeId> {
    let has_writes = |writes, node| brought_up_to_date(writes, node) == UnheardWrites::Some;
    let reports = view.voters().reports().filter(|it| view.is_named_by(it));
    let reported = reports.filter_map(|it| Some(&it.voter_state.as_ref()?.unheard_writes));
    let master_has_writes =
        (reported.chain([view.unheard_writes()])).any(|writes| has_writes(writes, view.master()));
    let wins = |(node, rival): &(&Node, &Rival)| {
        node.info_since(since).is_some()
            && brought_up_to_date(&rival.writes, node) == UnheardWrites::Some
            && (rival.prevails || !master_has_writes)
    };
    let winners = contenders(view).filter(wins);
    let (node, _) = winners.max_by_key(|(_, rival)| rival.prevails)?;
    Some(node.id())
}

fn contenders(view: &View) -> impl Iterator<Item = (&Node, &Rival)> {
    view.known_rivals().filter(|(node, rival)| {
        rival.displaced_in >= view.epoch()
            && node.info().is_some_and(Info::is_master)
            && !node.is_down()
            && !node.is_foreign()
    })
}

/// Updates a rival by its node's answers since `changed_at`. Returns whether it is still one.
pub(super) fn review(rival: &mut Rival, nodes: &Nodes, changed_at: Time) -> bool {
    let node = nodes.at(&rival.address);
    let Some(node) = node.filter(|node| !nodes.is_master(node.id())) else {
        return false;
    };
    // Apps will have gone on with the other master by the time that it is back.
    rival.prevails &= !node.is_down();
    let info = node.info_since(changed_at);
    let Some(info) = info.filter(|_| !node.observed.is_loading()) else {
        return true;
    };
    rival.writes = brought_up_to_date(&rival.writes, node);
    rival.writes == UnheardWrites::Some && info.points_at().is_none()
}

/// What `writes` comes to, once the node's latest count of writes is compared with it.
pub(super) fn brought_up_to_date(writes: &UnheardWrites, node: &Node) -> UnheardWrites {
    let (Some(run_id), count) = (node.run_id(), node.observed.writes()) else {
        return writes.clone();
    };
    match writes {
        UnheardWrites::Some => UnheardWrites::Some,
        UnheardWrites::NoneAt(seen, at) if seen == run_id && *at != count => UnheardWrites::Some,
        _ => UnheardWrites::NoneAt(run_id.clone(), count),
    }
}
