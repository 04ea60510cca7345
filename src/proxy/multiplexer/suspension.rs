//! Packs a worker's clients for another process, and unpacks them there.
//!
//! A client's own link and its feed travel with it, so Redis keeps its watched keys, its tracking, its
//! subscriptions and its place among the blocked. Shared and idle links are opened anew.

use std::collections::BTreeMap;

use super::client::{Client, Clients};
use super::parcel::{Parcel, SocketOf, UnreadReplies};
use super::resources::Resources;
use crate::proxy::backend::{BackendId, ClientId, Link, SuspendedLink};
use crate::proxy::session::{LinkId, NodeStatus, Session};

/// Parcels are dealt out to the next process's workers, which may be more than there were.
const PARCEL_CLIENTS_MAX: usize = 32;

/// What is under way, and would stay behind.
pub(crate) enum Obstacle {
    NewMaster,
    /// With the id that `CLIENT LIST` shows.
    App(u64),
}

pub(super) fn find_obstacle(clients: &Clients, resources: &Resources) -> Option<Obstacle> {
    let is_quiet = |client: &Client| {
        let node = client
            .assignment()
            .backend()
            .and_then(|id| resources.nodes.get(id));
        let feed = client.shared_feed().and_then(|id| resources.feeds.get(id));
        client.can_suspend()
            && node.is_none_or(|node| !node.is_replaced())
            && feed.is_none_or(|feed| feed.is_answered())
    };
    if resources.roll_call.is_under_way() {
        return Some(Obstacle::NewMaster);
    }
    let busy = clients.values().find(|client| !is_quiet(client));
    busy.map(|client| Obstacle::App(client.app_id()))
}

/// It changes nothing, so the clients can go on here if the other process fails.
pub(super) fn suspend<'a>(
    clients: &'a Clients,
    resources: &Resources,
    unread: impl Fn(LinkId) -> UnreadReplies,
) -> Vec<(Parcel<&'a Session>, Vec<SocketOf>)> {
    let mut groups = BTreeMap::<_, Vec<ClientId>>::new();
    for (id, client) in clients {
        let place = (client.assignment().backend(), client.shared_feed());
        groups.entry(place).or_default().push(id);
    }
    let pack = |(node, feed): (Option<BackendId>, Option<LinkId>), members: &[ClientId]| {
        let mut sockets = Vec::new();
        let pack_link = |id: Option<LinkId>, sockets: &mut Vec<SocketOf>| {
            let travels = |it: &&Link| it.is_connected() && (it.is_feed() || it.owner().is_some());
            let link = resources.links.get(id?).filter(travels)?;
            sockets.push(SocketOf::Link(id?, ()));
            Some((link.suspend(), unread(id?)))
        };
        let feed = pack_link(feed, &mut sockets);
        let pack_client = |&id: &ClientId| {
            sockets.push(SocketOf::Client(id));
            (
                clients[id].suspend(),
                pack_link(clients[id].own_link(), &mut sockets),
            )
        };
        let parcel = Parcel {
            node: node
                .and_then(|id| resources.nodes.get(id))
                .map(|it| it.suspend()),
            feed,
            clients: members.iter().map(pack_client).collect(),
        };
        (parcel, sockets)
    };
    let parcels = groups.iter().flat_map(|(place, members)| {
        let size = place.1.map_or(PARCEL_CLIENTS_MAX, |_| members.len());
        members.chunks(size).map(|members| pack(*place, members))
    });
    parcels.collect()
}

pub(super) fn resume(
    parcel: Parcel,
    clients: &mut Clients,
    resources: &mut Resources,
) -> Vec<SocketOf<UnreadReplies>> {
    let Resources {
        environment,
        nodes,
        links,
        feeds,
        ..
    } = resources;
    let (node, mut sockets) = (parcel.node.map(|it| nodes.resume(it)), Vec::new());
    let mut unpack_link = |link: Option<(SuspendedLink, _)>, owner, sockets: &mut Vec<_>| {
        let (link, unread) = link?;
        let id = links.resume(link, node?, owner);
        sockets.push(SocketOf::Link(id, unread));
        Some(id)
    };
    let feed = unpack_link(parcel.feed, None, &mut sockets);
    for (suspended, link) in parcel.clients {
        let id = clients.insert_with_key(|id| Box::new(Client::resume(id, node, suspended)));
        sockets.push(SocketOf::Client(id));
        environment.shared.metrics.clients.inc();
        let client = &mut clients[id];
        client.resume_link(unpack_link(link, Some(id), &mut sockets));
        if let (Some(feed), Some(node)) = (feed, node) {
            let session = client.session();
            session.handle_feed(feed);
            feeds.resume(
                feed,
                (node, session.identity()),
                id,
                session.overview().topics(),
            );
        }
    }
    let is_gone = |id: &BackendId| {
        nodes
            .get(*id)
            .is_some_and(|it| it.status() == NodeStatus::Gone)
    };
    if let Some(gone) = node.filter(is_gone) {
        links.close_all(gone);
    }
    sockets
}
