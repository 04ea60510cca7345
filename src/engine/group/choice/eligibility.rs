//! Why a replica could not be promoted, by the last that we heard of it.

use crate::engine::group::view::View;
use crate::engine::info::Info;
use crate::engine::node::Node;
use crate::engine::time::Time;

pub(in crate::engine::group) fn flaw_of(now: Time, view: &View, node: &Node) -> Option<String> {
    flaw_apart_from_data(now, view, node).or_else(|| {
        let is_placed = view.history().position(node.info()?).is_some();
        let reason = match node.saved().sighting {
            _ if node.observed.has_failed_copy() => "its full copy has not finished",
            _ if is_placed => return None,
            Some(_) if node.observed.keys() > 0 => return None,
            _ => "it has never synced with this master",
        };
        Some(reason.to_owned())
    })
}

pub(super) fn flaw_apart_from_data(now: Time, view: &View, node: &Node) -> Option<String> {
    let info = node.last_info_since(view.fresh_since(now));
    let is_replica = !view.nodes().is_master(node.id());
    let reason = match info.filter(|_| !node.is_down()) {
        None if node.health().has_failing_disk() => "it cannot write to its disk",
        None => "it does not answer",
        Some(_) if node.is_foreign() => "it belongs to another deployment",
        Some(_) if view.is_rival(node) => "it was a second master, and lacks this one's writes",
        Some(_) if node.observed.is_loading() => "it is loading its data",
        Some(_) if is_replica && node.saved().priority == 0 => "its priority is 0",
        Some(info) if is_outdated(now, view, node, info) => {
            "its link to the master has been down for too long"
        }
        Some(_) => {
            let obstacle = node.orders.obstacle(now)?;
            return Some(format!("it refuses role changes: {obstacle}"));
        }
    };
    Some(reason.to_owned())
}

/// Sentinel passes over a replica whose link has been down for ten times `down_after` longer than
/// the master. So do we, unless it is known to have missed nothing.
fn is_outdated(now: Time, view: &View, node: &Node, info: &Info) -> bool {
    let (history, settings) = (view.history(), view.settings());
    let master_down_since = view.sdown_since().unwrap_or(now);
    let limit = settings.down_after * 10 + now.saturating_sub(master_down_since);
    let down_for = info.upstream.as_ref().and_then(|it| it.down_for);
    // The replica measures that on its wall clock, so what we have seen ourselves comes first.
    let is_long = match node.following.followed_at() {
        Some(at) => down_for.is_some() && now > at + limit,
        None => down_for > Some(limit),
    };
    settings.min_acks == 0 && is_long && history.position(info) < history.head_position()
}

/// Why other nodes might be unable to copy `node`, were it the master. The present master is left out
/// if it `is_leaving`, since it is then about to be upgraded or retired.
pub(in crate::engine::group) fn too_new(
    view: &View,
    node: &Node,
    is_leaving: bool,
) -> Option<String> {
    let release = |node: &Node| node.observed.process()?.release;
    let own = release(node)?;
    let others = view.nodes().iter().skip(is_leaving.into());
    let mut living = others.filter(|it| it.is_counted() && !it.is_down());
    living.find_map(|other| {
        let older = release(other).filter(|theirs| own.is_too_new_for(*theirs))?;
        Some(format!(
            "it runs {own}, so {} with {older} may be unable to take a full copy from it",
            other.address()
        ))
    })
}
