//! Finds the apps that `CLIENT LIST`, `CLIENT KILL` or `standfast clients` mean.

use std::collections::{HashSet, VecDeque};

use super::client::Clients;
use super::resources::Resources;
use super::visit::Listing;
use crate::apps::{Found, Query};
use crate::proxy::backend::{ClientId, Link};

/// The oldest of the apps that `query` means. It closes them if it says so.
pub(super) fn find_apps(
    query: &Query,
    listing: &Listing,
    clients: &mut Clients,
    resources: &Resources,
    woken: &mut VecDeque<ClientId>,
) -> Found {
    let on_port = clients
        .iter()
        .filter(|(_, client)| client.is_reader() || !query.only_readers);
    let by_age = on_port.map(|(id, client)| (client.app_id(), id));
    let mut candidates = Vec::from_iter(by_age.filter(|(app, _)| query.may_mean(*app)));
    candidates.sort_unstable();
    let mut apps = Vec::new();
    for (_, id) in candidates {
        let app = clients[id].describe(resources, listing);
        if query.limit == Some(apps.len()) {
            break;
        } else if !query.means(&app) {
            continue;
        } else if query.closes && query.asker != Some(app.id) {
            let (session, mut cx) = clients[id].enter(&resources.environment, &resources.nodes);
            session.handle_kill(&mut cx);
            woken.push_back(id);
        }
        apps.push(app);
    }
    let pooled = pooled_connections(query, clients, resources);
    Found { apps, pooled }
}

fn pooled_connections(query: &Query, clients: &Clients, resources: &Resources) -> HashSet<u64> {
    let is_pooled = |link: &&Link| {
        let owner = link.owner().and_then(|owner| clients.get(owner));
        let node = resources.nodes.get(link.backend());
        node.is_some_and(|it| query.node == Some(it.process()))
            && !owner.is_some_and(|it| it.is_known_to_redis())
    };
    resources
        .links
        .iter()
        .filter(is_pooled)
        .filter_map(Link::connection_id)
        .collect()
}
