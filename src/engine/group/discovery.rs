//! Learns from each `INFO` which nodes there are, and how each stands towards the master.

use super::strangers;
use super::view::View;
use crate::config::Address;
use crate::engine::context::Context;
use crate::engine::event::Event;
use crate::engine::info::{Info, ListedReplica};
use crate::engine::lag::{Goal, Lag};
use crate::engine::node::{Node, NodeId};
use crate::engine::sync_fault::{Attempt, Unlinked};
use crate::engine::time::Time;

/// Adds the replicas that other voters have listed in reports asked for since `since`.
pub(super) fn add_nodes_known_to_voters(context: &mut Context, view: &mut View, since: Time) {
    admit_strangers_known_to_voters(view, since);
    let replicas = view.voters().replicas_reported_since(since);
    let unenrolled = replicas.filter_map(|(address, run_id)| {
        let address = match view.nodes().meant_by(address, run_id.as_ref()) {
            Some(known) => (!known.is_enrolled()).then(|| known.address())?,
            None => address,
        };
        Some((address.clone(), run_id.clone()))
    });
    let wanted = unenrolled.filter(|(address, _)| !view.nodes().is_dismissed(context.now, address));
    for (address, run_id) in wanted.collect::<Vec<_>>() {
        let added = view.add_listed_node(context, &address);
        if let Some((id, run_id)) = added.zip(run_id) {
            view[id].vouch_for(run_id);
        }
    }
}

/// A replica that restarted out of our sight can look foreign, while another voter saw it join.
fn admit_strangers_known_to_voters(view: &mut View, since: Time) {
    let replicas = view.voters().replicas_reported_since(since);
    let members = replicas.filter_map(|(_, run_id)| view.nodes().running(run_id.as_ref()?));
    let misjudged = members.filter(|node| node.is_foreign() && !view.nodes().is_master(node.id()));
    for id in misjudged.map(Node::id).collect::<Vec<_>>() {
        view[id].mark_member();
        view[id].set_foreign(false);
    }
}

/// Returns whether another process answers there than before.
pub(super) fn handle_info(
    context: &mut Context,
    view: &mut View,
    id: NodeId,
    info: Info,
    asked_at: Time,
) -> bool {
    let is_flushed = view[id].is_flushed_in(&info, view.history());
    let node = &mut view[id];
    let (is_master, has_run_id) = (info.is_master(), info.process.is_some());
    let has_changed_role = node.info().map(Info::is_master) == Some(!is_master);
    context.news |= node.info().map(Info::link_up) != Some(info.link_up());
    let has_restarted = node.handle_info(context.now, asked_at, info);
    if has_restarted {
        view.emit_for(context, id, Event::Reboot);
        view.add_configured_nodes(context);
    }
    // Making room for the configured nodes can drop this one, if it still counts as down.
    if !view.nodes().iter().any(|node| node.id() == id) {
        return has_restarted;
    }
    if has_changed_role {
        let node = view.nodes().instance(id);
        view.emit(context, Event::RoleChange { node, is_master });
    }
    if has_run_id && view.merge_twins(context, id) {
        return has_restarted;
    }
    if is_master && view[id].is_member() {
        view[id].mark_was_master();
    }
    view.place_node(id, is_flushed && !has_restarted);
    if view.nodes().is_master(id) {
        review_master(context, view);
    } else {
        let upstream = review_replica(context, view, id);
        review_sync(context, view, id);
        note_lag(view, id);
        // On a first start, the configured node may be a replica that leads to the master.
        if let Some(address) = upstream.filter(|_| !view.config().settled) {
            view.add_node(context, &address);
        }
    }
    has_restarted
}

fn review_master(context: &mut Context, view: &mut View) {
    // A process without state has only guessed the master, and must go on listening there for
    // hellos.
    let is_foreign =
        !view.is_newcomer() && view.is_restarted() && strangers::has_stranger_for_master(view);
    context.news |= view.master().is_foreign() != is_foreign;
    view.master_mut().set_foreign(is_foreign);
    let Some(info) = view.master().info().filter(|_| !is_foreign) else {
        return;
    };
    let is_listed = |address: &Address| {
        let mut listed = view.nodes().iter().filter(|node| node.saved().listed);
        listed.any(|node| node.is_at(address))
    };
    // Whatever has taken the master's address must not bring its own replicas along.
    let replicas = info.replicas.iter().filter(|_| !view.is_restarted());
    // The master goes on listing a replica whose host is gone, until `repl-timeout`.
    let is_retired = |it: &ListedReplica| !it.is_active() && view.nodes().is_retired(&it.address);
    let unlisted = replicas.filter(|replica| !is_listed(&replica.address) && !is_retired(replica));
    let unlisted: Vec<_> = unlisted.map(|replica| replica.address.clone()).collect();
    let upstream = info.points_at().cloned();

    for address in unlisted {
        view.add_listed_node(context, &address);
    }
    if let Some(address) = upstream {
        view.add_node(context, &address);
    }
    let asked_at = view.master().observed.asked_at();
    for id in view.nodes().replica_ids() {
        if (view.nodes().listing(&view[id])).is_some_and(ListedReplica::is_active) {
            view[id].following.note_listed(asked_at);
        }
        note_lag(view, id);
    }
}

/// A replica tells its master how far it is only once a second, so its own word counts too.
fn note_lag(view: &mut View, id: NodeId) {
    let (node, master) = (&view[id], view.master());
    let Some(written) = master.info().map(|info| &info.current) else {
        return;
    };
    let is_on_stream = |info: &&Info| info.link_up() && info.current.id == written.id;
    let own = node.info().filter(is_on_stream).map_or(0, Info::offset);
    let goal = Goal {
        offset: written.end,
        at: master.observed.asked_at(),
        answered_at: master.observed.answered_at(),
    };
    let listing = (view.nodes().listing(node)).map(|it| (it.online, it.offset.max(own)));
    let lag = &mut view[id].following.lag;
    match listing {
        Some((true, reached)) => drop(lag.observe(goal, Some(reached))),
        Some((false, _)) => *lag = Lag::default(),
        None => lag.suspend(),
    }
}

/// Returns the master that it has been told to follow.
fn review_replica(context: &mut Context, view: &mut View, id: NodeId) -> Option<Address> {
    let node = &view[id];
    let info = node.info()?;
    let is_foreign =
        !node.is_member() && view.config().settled && strangers::looks_foreign(view, node, info);
    let aims_at_master = view.aims_at_master(info);
    let follows = aims_at_master && info.link_up();
    let copies = aims_at_master && view.nodes().is_copying_master(node);
    // One that has lost its replication id in a restart is known by the master that it asks for,
    // or by the state in which a leader has left it.
    let is_left_detached = info.is_detached() && !is_foreign;
    let belongs = aims_at_master || is_left_detached || view.history().position(info).is_some();
    let is_stray = !aims_at_master && !is_foreign && !view.holds_only_copy(node);
    let upstream = info.points_at().cloned();

    let node = &mut view[id];
    context.news |= node.is_foreign() != is_foreign;
    node.set_foreign(is_foreign);
    node.following.set_stray(context.now, is_stray);
    if follows || copies {
        node.following
            .note_followed(context.now, node.observed.asked_at());
    }
    if let Some(address) = upstream.clone().filter(|_| follows) {
        node.mark_followed(address);
    }
    if belongs {
        node.mark_member();
    }
    upstream
}

/// Watches a replica that has been told to follow a working master, and has no link to it.
fn review_sync(context: &Context, view: &mut View, id: NodeId) {
    let (node, master) = (&view[id], view.master());
    let (Some(info), Some(statistics)) = (node.info(), master.observed.process()) else {
        return;
    };
    let master_serves = !view.is_sdown() && master.connection.is_identified();
    let loads_own_disk = node.observed.is_loading() && !info.is_copying();
    if info.link_up() || !view.aims_at_master(info) || !master_serves || loads_own_disk {
        return view[id].following.sync.restart();
    }
    // The master's count of full copies must be fresh, or earlier ones would be blamed on this
    // node.
    let fresh = view.fresh_since(context.now);
    if master.connection.is_identified_since(fresh) || context.membership.observer {
        let probe = Unlinked {
            asked_at: node.observed.asked_at(),
            attempt: attempt_of(view, node, info),
            rewound: node.observed.has_failed_copy(),
            full_copies: statistics.full_copies,
            others_unlinked: view.count_unlinked().saturating_sub(1),
        };
        view[id].following.sync.observe(probe);
    }
}

fn attempt_of(view: &View, node: &Node, info: &Info) -> Attempt {
    // Behind address translation, the master may list it under an address that we do not know.
    let may_be_it = |listed: &ListedReplica| {
        let known = view.nodes().at(&listed.address);
        known.is_none_or(|known| known.id() == node.id())
    };
    let mut listed = view.master().info().into_iter().flat_map(|it| &it.replicas);
    let is_queued = listed.any(|listed| !listed.online && may_be_it(listed));
    match info.upstream.as_ref().and_then(|it| it.copied_bytes) {
        Some(_) if node.observed.is_loading() => Attempt::Loading,
        // Valkey 9 shows a copy in progress even while the master turns it away.
        Some(bytes) if bytes > 0 || is_queued => Attempt::Copying(bytes),
        None if is_queued => Attempt::Queued,
        _ => Attempt::Unheard,
    }
}
