//! A failover's last step: watching the other nodes turn to the new master. `Repair` gives the
//! orders, as it does outside a failover.
//!
//! A busy master overwrites its backlog within milliseconds, and a replica that comes later needs a
//! full copy. So the new master's writes are paused until those that can resume have done so.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::context::Context;
use crate::engine::event::Event;
use crate::engine::group::authority::Authority;
use crate::engine::group::view::View;
use crate::engine::info::Info;
use crate::engine::node::{Node, NodeId};

/// The pause ends by itself after this, also if the leader dies.
const PAUSE_MAX: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Reconfiguration {
    stages: BTreeMap<NodeId, Repointing>,
    is_pausing: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Repointing {
    Sent,
    InProgress,
    Done,
}

impl Reconfiguration {
    /// Sentinel's flag for how far this node has got.
    pub fn flag_of(&self, node: NodeId) -> Option<&'static str> {
        Some(match self.stages.get(&node)? {
            Repointing::Sent => "reconf_sent",
            Repointing::InProgress => "reconf_inprog",
            Repointing::Done => "reconf_done",
        })
    }

    /// Call it before `master` is named, so that no proxy's write gets there first.
    pub fn begin(&mut self, context: &mut Context, view: &mut View, master: NodeId) {
        let promoted = &view[master];
        let branch = promoted.info().and_then(|info| info.previous.as_ref());
        let mut others = view.nodes().iter().filter(|node| node.id() != master);
        self.is_pausing = !promoted.orders.denied().contains(&"client|pause")
            && others.any(|node| {
                let stream = node.info().map(|info| &info.current.id);
                stream == branch.map(|it| &it.id) && is_expected(context, view, node)
            });
        if self.is_pausing {
            view[master].connection.pause(context, PAUSE_MAX);
        }
    }

    pub fn note_sent(&mut self, node: NodeId) {
        self.stages.insert(node, Repointing::Sent);
    }

    /// Announces each node's progress. Returns whether nothing is left to wait for.
    pub fn review(&mut self, context: &mut Context, view: &mut View) -> bool {
        if self.is_pausing && !is_anyone_resuming(context, view) {
            self.is_pausing = false;
            view.master_mut().connection.unpause(context);
        }
        let mut is_over = true;
        for node in view.replicas() {
            let info = node.info_since(view.changed_at());
            let info = info.filter(|info| view.aims_at_master(info));
            let follows = info.is_some_and(Info::link_up);
            is_over &= follows || !is_expected(context, view, node);
            let Some(stage) = self.stages.get_mut(&node.id()) else {
                continue;
            };
            if *stage == Repointing::Sent && info.is_some() {
                *stage = Repointing::InProgress;
                view.emit_for(context, node.id(), Event::ReconfigurationInProgress);
            }
            if *stage == Repointing::InProgress && follows {
                *stage = Repointing::Done;
                view.emit_for(context, node.id(), Event::ReconfigurationDone);
            }
        }
        is_over || view.master().is_down()
    }
}

/// Whether a node should turn to the new master, and can be told to.
fn is_expected(context: &mut Context, view: &View, node: &Node) -> bool {
    node.is_counted()
        && !Authority::Reconfiguration.leaves_alone(view, node)
        && !view.holds_only_copy(node)
        && node.orders.obstacle(context.now).is_none()
        && !node.is_down()
        && node.health().is_responsive(context)
}

/// Whether a node that needs no full copy has yet to follow the master.
fn is_anyone_resuming(context: &mut Context, view: &View) -> bool {
    view.replicas().any(|node| {
        let info = node.info_since(view.changed_at());
        is_expected(context, view, node)
            && info.is_none_or(|info| !view.follows_master(info) && view.can_resume(node))
    })
}
