//! Which replicas may serve reads, and which follow the master.

use std::time::Duration;

use crate::config::{Address, ReplicaChoice};
use crate::engine::group::view::View;
use crate::engine::node::Node;
use crate::engine::time::Time;
use crate::route::{self, Route};

/// Zones of one region differ by more than twice this, and hosts of one zone by less.
const MARGIN_MIN: Duration = Duration::from_micros(150);

pub(super) fn readers(now: Time, view: &View) -> Vec<route::Node> {
    let reader = |node: &Node| {
        let upstream = node.info()?.upstream.as_ref()?;
        let is_fresh = node.observed.asked_at() >= view.fresh_since(now);
        let follows = is_fresh && upstream.link_up && node.is_following();
        let listing = view.nodes().listing(node);
        let lags = listing.is_some_and(|listed| listed.is_silent());
        let is_healthy = !node.is_down() && !node.observed.is_loading();
        let run_id = node.run_id()?;
        (follows && is_healthy && upstream.announced && !lags).then(|| route::Node {
            address: node.address().clone(),
            run_id: run_id.to_string(),
        })
    };
    view.replicas().filter_map(reader).collect()
}

/// The readers that are clearly further away than the nearest. One that is near stays so up to
/// twice the margin, so that noise does not move clients back and forth.
pub(super) fn distant(view: &View, readers: &[route::Node], published: &Route) -> Vec<Address> {
    let round_trip =
        |reader: &route::Node| view.nodes().at(&reader.address)?.connection.round_trip();
    let is_wanted = view.settings().replica_choice == ReplicaChoice::Nearest;
    let round_trips = readers.iter().filter_map(round_trip);
    let Some(shortest) = round_trips.min().filter(|_| is_wanted) else {
        return Vec::new();
    };
    let margin = (shortest / 4).max(MARGIN_MIN);
    let is_distant = |reader: &&route::Node| {
        let was_near = published.readers.contains(reader)
            && !published.distant_readers.contains(&reader.address);
        let longest = shortest + margin * if was_near { 2 } else { 1 };
        round_trip(reader).is_none_or(|round_trip| round_trip > longest)
    };
    let distant = readers.iter().filter(is_distant);
    distant.map(|reader| reader.address.clone()).collect()
}

/// The replicas that answer. One whose link has broken is included, since that is how every replica
/// of a dead master looks.
pub(super) fn following(view: &View) -> Vec<Address> {
    let replicas = view.replicas();
    let following = replicas.filter(|node| node.is_counted() && !node.is_down());
    let mut addresses: Vec<_> = following.map(|node| node.address().clone()).collect();
    addresses.sort_unstable();
    addresses
}

/// Goes by the master's list, since a replica that this proxy cannot reach still acknowledges.
pub(super) fn are_too_few(view: &View, acknowledgers: &[Vec<Address>], needed: usize) -> bool {
    let listed = view.master().info().map_or(&[][..], |info| &info.replicas);
    let follows = |addresses: &&Vec<Address>| {
        let mut own = listed.iter().filter(|it| addresses.contains(&it.address));
        own.any(|it| it.online && !it.is_silent())
    };
    view.settings().min_acks > 0 && acknowledgers.iter().filter(follows).count() < needed
}
