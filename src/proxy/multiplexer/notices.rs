//! Tells clients what has happened outside their own turns: a ruling, an answer from the cache, or a
//! link that has connected or was lost.

use std::collections::VecDeque;

use super::client::{Client, Clients};
use super::resources::Resources;
use crate::metrics::proxy::Resolution;
use crate::proxy::backend::{ClientId, LinkUsers};
use crate::proxy::cache::Reader;
use crate::proxy::durability::Ruling;
use crate::proxy::session::{Cached, Failure, LinkId, LinkLoss};

pub(super) struct Notices<'a> {
    pub clients: &'a mut Clients,
    pub resources: &'a mut Resources,
    pub woken: &'a mut VecDeque<ClientId>,
}

impl Notices<'_> {
    #[inline(never)]
    pub fn carry_out_rulings(&mut self) {
        while let Some(ruling) = self.resources.confirmer.poll_event() {
            self.carry_out(ruling);
        }
    }

    fn carry_out(&mut self, ruling: Ruling) {
        let Resources {
            environment, nodes, ..
        } = &*self.resources;
        match ruling {
            Ruling::Decided(waiter, confirmation) => {
                if let Some(client) = self.clients.get_mut(waiter.client) {
                    (client.session()).handle_confirmation(waiter.ticket, confirmation);
                    self.woken.push_back(waiter.client);
                }
            }
            Ruling::Judged(waiter, is_absent) => {
                if let Some(client) = self.clients.get_mut(waiter.client) {
                    let (session, cx) = client.enter(environment, nodes);
                    session.handle_verdict(waiter.ticket, is_absent, &cx);
                    self.woken.push_back(waiter.client);
                }
            }
            Ruling::Inherited => (environment.shared.metrics.resolved(Resolution::Delivered)).inc(),
            // A round could now confirm a write that is gone, so every reply that is withheld or
            // unread is in doubt.
            Ruling::HistoryLost(backend) => {
                self.resources.links.close_all(backend);
                for client in self.clients.values_mut() {
                    client.session().handle_history_lost();
                }
                self.woken.extend(self.clients.keys());
            }
        }
    }

    #[inline(never)]
    pub fn deliver_cached(&mut self) {
        while let Some((Reader { client: id, ticket }, reply)) = self.resources.cache.poll_answer()
        {
            if let Some(client) = self.clients.get_mut(id) {
                let (session, mut cx) =
                    client.enter(&self.resources.environment, &self.resources.nodes);
                session.handle_cached(
                    ticket,
                    reply.map_or(Cached::Declined, Cached::Reply),
                    &mut cx,
                );
                self.woken.push_back(id);
            }
        }
    }

    /// Wakes the clients that are bound to a link which has connected or was lost.
    #[cold]
    pub fn note_link(&mut self, link: LinkId, users: LinkUsers, loss: Option<&LinkLoss>) {
        let refused = match (users, loss) {
            (LinkUsers::Pool(pool), Some(loss)) if loss.failure == Failure::Credentials => {
                Some(pool)
            }
            _ => None,
        };
        if let Some(pool) = refused {
            self.resources.pools.refuse(pool);
        }
        let mut visit = |id, client: &mut Client| {
            let is_bound = client.link() == Some(link);
            if let Some(loss) = loss.filter(|_| is_bound) {
                client.note_loss(loss);
            }
            if is_bound || refused.is_some() && client.assignment().pool() == refused {
                self.woken.push_back(id);
            }
        };
        match users {
            LinkUsers::None | LinkUsers::Feed | LinkUsers::Tracker => {}
            LinkUsers::Owner(id) => self
                .clients
                .get_mut(id)
                .into_iter()
                .for_each(|client| visit(id, client)),
            LinkUsers::Pool(_) => self
                .clients
                .iter_mut()
                .for_each(|(id, client)| visit(id, client)),
        }
    }
}
