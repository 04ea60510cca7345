//! Takes reads past whatever holds up their shared link.
//!
//! During `CLIENT PAUSE WRITE`, Redis stops reading a connection at its first write. So once a link
//! is stuck at a write, new reads take a link of their own. Those that are already behind the write
//! follow only when the node has answered there. If it is stalled instead, one of them may be the
//! cause, and must not run twice.

use std::collections::VecDeque;

use super::client::Clients;
use super::resources::Resources;
use crate::proxy::backend::{ClientId, Link, PoolId, Recipient};
use crate::proxy::session::LinkId;

pub(super) struct Bypass<'a> {
    pub clients: &'a mut Clients,
    pub resources: &'a mut Resources,
    pub woken: &'a mut VecDeque<ClientId>,
}

impl Bypass<'_> {
    /// One of the pool's links has become stuck, or may still be.
    pub fn handle_stuck(&mut self, pool: PoolId) {
        for link in self.stuck_at_write(pool) {
            self.resources.pools.set_reads_apart(pool);
            let mut clients = self.clients_on(link).into_iter();
            if let Some(reader) = clients.find(|client| self.is_reading(*client, link)) {
                self.resources.pools.probe(pool, &mut self.resources.links);
                // The probe's link may have to be opened, and tasks are started in a client's turn.
                self.woken.push_back(reader);
            }
        }
    }

    /// The node has answered the pool's probe.
    pub fn handle_running(&mut self, pool: PoolId) {
        for link in self.stuck_at_write(pool) {
            self.resources.pools.set_reads_apart(pool);
            self.move_readers(link, self.clients_on(link));
        }
    }

    /// Takes other clients off a shared link on which `slow` is next in line, so that it can be
    /// paused. Those with a write in flight have to stay. Returns whether it has done anything.
    pub fn make_way(&mut self, link: LinkId, slow: ClientId) -> bool {
        let mut others = self.clients_on(link);
        others.retain(|other| *other != slow);
        let Resources { pools, links, .. } = &mut self.resources;
        // A client that is alone takes the link as its own, unless a mark is due on it.
        if others.is_empty() && !links.get(link).is_some_and(Link::awaits_mark) {
            return false;
        }
        pools.retire_link(link, links);
        self.clients[slow].session().handle_slow_reading();
        self.move_readers(link, others);
        true
    }

    fn move_readers(&mut self, id: LinkId, clients: Vec<ClientId>) {
        for reader in clients {
            let client = self.clients.get_mut(reader);
            let client = client.filter(|client| client.link() == Some(id));
            if client.is_none_or(|client| client.session().handle_link_held_up())
                && let Some(link) = self.resources.links.get_mut(id)
            {
                link.drop_replies_to(reader);
                self.woken.push_back(reader);
            }
        }
    }

    fn stuck_at_write(&mut self, pool: PoolId) -> Vec<LinkId> {
        let Resources { pools, links, .. } = &self.resources;
        let mut stuck = pools.stuck_links(pool, links);
        stuck.retain(|id| match links.get(*id).and_then(Link::recipient) {
            Some(Recipient::Replies { client, .. }) => {
                // A writer that has given up leaves its write on the link.
                let client = self.clients.get_mut(client);
                client.is_none_or(|client| client.session().overview().awaits_write())
            }
            Some(Recipient::Bytes(_)) | None => false,
        });
        stuck
    }

    fn clients_on(&self, link: LinkId) -> Vec<ClientId> {
        let link = self.resources.links.get(link);
        link.map(Link::clients).unwrap_or_default()
    }

    fn is_reading(&mut self, client: ClientId, link: LinkId) -> bool {
        self.clients.get_mut(client).is_some_and(|client| {
            client.link() == Some(link) && client.session().overview().has_only_reads_in_flight()
        })
    }
}
