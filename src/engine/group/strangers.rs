//! Addresses get reused: tells another deployment's node from one of ours that has lost its data.

use std::time::Duration;

use super::view::View;
use crate::engine::info::Info;
use crate::engine::node::Node;

/// How long a master may keep a new replica waiting for its first copy. Redis takes 5 s by default,
/// and longer while it is saving.
const FIRST_COPY_WAIT: Duration = Duration::from_secs(60);

/// A new process with none of our history is a stranger if it has company that we do not know,
/// or data that no master of ours left there.
pub(super) fn looks_foreign(view: &View, node: &Node, info: &Info) -> bool {
    if view.history().position(info).is_some() {
        return false;
    }
    // A node that loads its own snapshot shows its history only afterwards.
    if node.observed.is_loading() && !info.has_been_fed() {
        return node.is_foreign();
    }
    let has_led = node.saved().was_master || view.nodes().is_master(node.id());
    let has_own_data = node.observed.keys() > 0 && !has_led;
    match info.points_at() {
        Some(upstream) => {
            view.nodes().at(upstream).is_none_or(Node::is_foreign)
                && node.saved().followed.as_ref() != Some(upstream)
                && (has_own_data || info.link_up() || awaits_foreign_master(view, node, info))
        }
        None => {
            let was_detached_or_promoted = info.has_been_fed() || info.previous.is_some();
            let mut replicas = info.replicas.iter();
            node.is_foreign() && was_detached_or_promoted
                || info.is_master() && (has_own_data || node.observed.has_moved_in())
                || replicas.any(|replica| view.nodes().at(&replica.address).is_none())
        }
    }
}

/// Whether a new process at the master's address is a stranger. It may well have keys of ours.
pub(super) fn has_stranger_for_master(view: &View) -> bool {
    let master = view.master();
    let Some(info) = master.info().filter(|_| !master.is_member()) else {
        return false;
    };
    // Where no replica of ours answers, its unknown replicas may be ours at new addresses.
    let mut replicas = view.replicas();
    let has_heir = replicas.any(|node| node.is_counted() && node.connection.is_identified());
    let only_replicas_tell = info.is_master() && !master.observed.has_moved_in();
    looks_foreign(view, master, info) && (has_heir || master.is_foreign() || !only_replicas_tell)
}

/// Whether a replica waits for its first copy from an unknown master. If none comes, that address
/// is taken for a stale line in its config. If our master sends one, it has another name there.
fn awaits_foreign_master(view: &View, node: &Node, info: &Info) -> bool {
    let observed = &node.observed;
    let gives_up_at = observed.met_at().max(observed.role_since()) + FIRST_COPY_WAIT;
    (info.has_been_fed() || observed.asked_at() < gives_up_at)
        && !view.nodes().is_copying_master(node)
}
