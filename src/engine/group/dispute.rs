//! Which of two masters is served after a fork, by what all the voters know of them.

use super::rivals::{self, brought_up_to_date};
use super::view::View;
use crate::engine::context::Context;
use crate::engine::history::History;
use crate::engine::info::Info;
use crate::engine::node::{Node, NodeId};
use crate::engine::rival::{Rival, UnheardWrites};
use crate::engine::time::Time;

/// Brings this voter's own knowledge up to date.
pub(super) fn review(context: &Context, view: &mut View) {
    if !view.ballot.is_voting() {
        return;
    }
    let (changed_at, master) = (view.config.changed_at(), view.nodes.master());
    let since = Some(changed_at.max(view.fresh_since(context.now)));
    let is_heard = rivals::met(&view.voters).all(|peer| peer.confirmed_at() >= since)
        && view.known_rivals().next().is_none()
        && !(view.nodes.replicas())
            .any(|node| node.is_counted() && view.history().predates_fork(node.streams()));
    let answers = master.run_id() == view.config.run_id()
        && master.info().is_some_and(Info::is_master)
        && !master.observed.is_loading();
    let master = answers.then_some(master);
    (view.rivals).advance(&view.nodes, master, changed_at, is_heard);
}

/// Remembers our master as a rival, if `node` is about to replace it from across a fork.
/// `writes` is what the voter that names `node` says of it.
pub(super) fn note_fork(
    view: &mut View,
    was_served: bool,
    node: NodeId,
    epoch: u64,
    history: &History,
    writes: Option<&UnheardWrites>,
) {
    if view.nodes.is_master(node) || !view.ballot.is_voting() {
        return;
    }
    let is_rival = view.is_rival(&view.nodes[node]);
    let histories = [view.config.history(), history];
    if histories[0].fork() != history.fork() {
        (view.rivals).handle_displaced(view.nodes.master(), histories, epoch, was_served);
        // A leader may hear of the node only through us.
        view.rivals.inherit(writes.cloned().unwrap_or_default());
    }
    if is_rival {
        view.rivals.inherit(UnheardWrites::Some);
    }
}

/// Whether a rival answers that no election has taken into account.
pub(super) fn is_open(view: &View) -> bool {
    contenders(view).next().is_some()
}

/// The rival that should be served instead of the master, by answers asked for since `since`. That
/// is one with writes, unless the master has some too. Then the operator's choice stands.
pub(super) fn winner(view: &View, since: Time) -> Option<NodeId> {
    let has_writes = |writes, node| brought_up_to_date(writes, node) == UnheardWrites::Some;
    let reports = view.voters.reports().filter(|it| view.is_named_by(it));
    let reported = reports.filter_map(|it| Some(&it.voter_state.as_ref()?.unheard_writes));
    let master_has_writes =
        (reported.chain([view.rivals.writes()])).any(|writes| has_writes(writes, view.master()));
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
        rival.displaced_in >= view.config.epoch()
            && node.info().is_some_and(Info::is_master)
            && !node.is_down()
            && !node.is_foreign()
    })
}
