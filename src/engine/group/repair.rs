//! Points stray nodes at the master: after our own failover, or whenever one turns up.

use std::collections::BTreeMap;
use std::time::Duration;

use super::authority::{self, Authority};
use super::view::View;
use crate::engine::command::Order;
use crate::engine::context::Context;
use crate::engine::event::{Event, Instance};
use crate::engine::info::Info;
use crate::engine::limits::{HELLO_PERIOD, LEASE, PATIENCE};
use crate::engine::node::{Node, NodeId};
use crate::engine::peer::Peer;
use crate::engine::time::Time;

/// How long proxies get to leave a master that has handed over, before its clients are closed.
const EVICTION_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Repair {
    /// A node needs repair, and the voters' reports do not allow it.
    blocked: bool,
    /// Until when the clients of each recent master are spared.
    spared_until: BTreeMap<NodeId, Time>,
    /// Nodes that have been repointed, and whose clients are yet to be closed.
    evict_at: BTreeMap<NodeId, Time>,
}

impl Repair {
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    pub fn handle_deposed(&mut self, now: Time, master: NodeId) {
        self.spared_until.retain(|_, until| now < *until);
        self.spared_until.insert(master, now + EVICTION_DELAY);
    }

    pub fn handle_new_master(&mut self) {
        self.evict_at.clear();
    }

    /// Returns the nodes that it has repointed.
    pub fn advance(
        &mut self,
        context: &mut Context,
        view: &mut View,
        authority: Option<Authority>,
    ) -> Vec<NodeId> {
        self.blocked = false;
        let mut repointed = Vec::new();
        let has_master = view.config().settled && !view.is_sdown();
        let Some(authority) = authority.filter(|_| has_master && view.is_voting()) else {
            return repointed;
        };
        self.restore_writability(context, view, authority);
        for id in view.nodes().replica_ids() {
            let node = &view[id];
            let evict_at = self.evict_at.get(&id).copied();
            if let Some(due_at) = evict_at.filter(|&at| context.reached(at)) {
                self.evict(context, view, authority, id, due_at);
            } else if let Some(since) = node.following.stray_since()
                && !authority.leaves_alone(view, node)
                && is_due(context, view, node, since)
            {
                // Following a master that has just restarted would wipe the node.
                let lately = since.max(context.ago(PATIENCE));
                if view.verify_master(lately)
                    && authority.seek(context, view, id, since)
                    && authority::seek_leave_to_overwrite(view, id, since)
                {
                    self.repoint(context, view, authority, id, Event::ReconfigurationSent);
                    repointed.push(id);
                } else {
                    self.blocked = true;
                }
            }
        }
        repointed
    }

    /// A leader that has run out of time no longer minds `parallel_syncs`.
    pub fn repoint_all(&mut self, context: &mut Context, view: &mut View, authority: Authority) {
        for id in view.nodes().replica_ids() {
            if let Some(since) = view[id].following.stray_since()
                && !view.is_sdown()
                && !authority.leaves_alone(view, &view[id])
                && authority.seek(context, view, id, since)
                && authority::seek_leave_to_overwrite(view, id, since)
            {
                self.repoint(context, view, authority, id, Event::ReconfigurationSentLate);
            }
        }
    }

    /// Undoes a switchover's `replica-read-only yes`, once no proxy takes the node for the master.
    fn restore_writability(&self, context: &mut Context, view: &mut View, authority: Authority) {
        for id in view.nodes().ids() {
            let node = &view[id];
            if let Some(at) = node.orders.made_read_only_at()
                && !self.evict_at.contains_key(&id)
                && node.following.stray_since().is_none()
                && context.reached(at + EVICTION_DELAY)
                && authority.seek(context, view, id, at + EVICTION_DELAY)
            {
                view[id].set_read_only(context, false);
            }
        }
    }

    /// `leaders_event` is announced if this is part of our own failover.
    fn repoint(
        &mut self,
        context: &mut Context,
        view: &mut View,
        authority: Authority,
        id: NodeId,
        leaders_event: fn(Instance) -> Event,
    ) {
        debug_assert!(!view.nodes().is_master(id), "the master follows nobody");
        let master = view.master().address().clone();
        let node = &mut view[id];
        let is_master = node.info().is_some_and(Info::is_master);
        let takes_writes = is_master || node.info().is_some_and(Info::is_writable_replica);
        // A former master keeps its clients for a moment. They would otherwise not learn that their
        // last writes were refused.
        let spared_until = self.spared_until.get(&id).copied();
        match spared_until.filter(|&until| !takes_writes && context.now < until) {
            Some(until) => self.evict_at.insert(id, until),
            None => self.evict_at.remove(&id),
        };
        let evict = !self.evict_at.contains_key(&id);
        node.give(context, Order::Follow { master, evict });
        node.following.set_stray(context.now, false);
        let event = if authority != Authority::Repair {
            leaders_event
        } else if is_master {
            Event::ConvertedToReplica
        } else {
            Event::ReplicaRepointed
        };
        view.emit_for(context, id, event);
    }

    fn evict(
        &mut self,
        context: &mut Context,
        view: &mut View,
        authority: Authority,
        id: NodeId,
        due_at: Time,
    ) {
        if context.now > due_at + EVICTION_DELAY {
            self.evict_at.remove(&id);
        } else if authority.seek(context, view, id, due_at) {
            self.evict_at.remove(&id);
            view[id].give(context, Order::Evict);
        }
    }
}

fn is_due(context: &mut Context, view: &View, node: &Node, stray_since: Time) -> bool {
    let fresh = view.current_since(context.now);
    let is_able = !node.observed.is_loading() && node.orders.obstacle(context.now).is_none();
    let Some(info) = node.info_since(fresh).filter(|_| is_able) else {
        return false;
    };
    // A node that has left this master may be part of a change that someone else is making.
    let grace = match node.following.followed_at() {
        Some(_) if view.voters().iter().any(Peer::is_stock) => 2 * HELLO_PERIOD,
        Some(_) => LEASE,
        None => Duration::ZERO,
    };
    // A second master is a danger, and a node that can resume will soon be unable to. Neither waits
    // for another node's full copy.
    let is_urgent = info.is_master() || view.can_resume(node);
    context.reached(stray_since + grace)
        && (is_urgent || count_syncs(context, view) < view.settings().parallel_syncs)
}

fn count_syncs(context: &mut Context, view: &View) -> usize {
    let is_syncing = |node: &&Node| {
        // The master may still list an earlier connection of the same node as online.
        let mut listed = view.master().info().into_iter().flat_map(|it| &it.replicas);
        let is_copying = listed.any(|replica| !replica.online && node.is_at(&replica.address));
        let ordered_at = node.orders.last().map(|order| order.at);
        let ordered_at = ordered_at.filter(|&at| at >= view.changed_at());
        let is_starting = ordered_at.is_some() && !context.lasted(ordered_at, LEASE);
        let is_loading = node.observed.is_loading() && node.following.stray_since().is_none();
        let is_linked = node.info_since(Time::ZERO).is_some_and(Info::link_up);
        // One that fails again and again would keep all the others waiting for ever.
        let is_failing = node.is_down() || node.following.sync.fault().is_some();
        !is_linked && !is_failing && (is_copying || is_starting || is_loading)
    };
    view.replicas().filter(is_syncing).count()
}
