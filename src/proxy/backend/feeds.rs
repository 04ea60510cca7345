//! The table of feeds: one for each node, login and protocol that has subscribers.

use std::collections::{BTreeMap, HashMap};

use super::feed::Feed;
use super::ids::{BackendId, ClientId};
use super::link::Link;
use super::links::Links;
use crate::proxy::buffer::Outbox;
use crate::proxy::command::Topic;
use crate::proxy::identity::Identity;
use crate::proxy::session::{Failure, LinkId};

#[derive(Default)]
pub(crate) struct Feeds {
    /// A feed outlasts its link until its clients have been told.
    table: BTreeMap<LinkId, Feed>,
    listed: HashMap<(BackendId, Identity), LinkId>,
}

impl Feeds {
    /// The feed's link may still be connecting.
    pub fn find_or_open(
        &mut self,
        backend: BackendId,
        identity: &Identity,
        links: &mut Links,
    ) -> LinkId {
        let listed = self
            .listed
            .entry((backend, identity.as_subscriber()))
            .or_default();
        if links.get(*listed).is_none_or(Link::is_borrowed) || !self.table[listed].takes_newcomers()
        {
            *listed = links.open_feed(backend, identity.as_subscriber());
            self.table.insert(*listed, Feed::default());
        }
        *listed
    }

    /// Takes in a client of a feed that has come from another process.
    pub fn resume(
        &mut self,
        id: LinkId,
        place: (BackendId, &Identity),
        client: ClientId,
        topics: Vec<Topic>,
    ) {
        self.listed.insert((place.0, place.1.as_subscriber()), id);
        self.table.entry(id).or_default().resume(client, topics);
    }

    pub fn get(&self, id: LinkId) -> Option<&Feed> {
        self.table.get(&id)
    }

    /// Lets `change` add commands to the feed's link. Does nothing if that is closed.
    pub fn with<T>(
        &mut self,
        id: LinkId,
        links: &mut Links,
        change: impl FnOnce(&mut Feed, &mut Outbox) -> T,
    ) -> Option<T> {
        let outbox = links.get_mut(id)?.outbox();
        let was_empty = outbox.len() == 0;
        let outcome = change(self.table.get_mut(&id)?, outbox);
        if was_empty && outbox.len() > 0 {
            links.wake(id);
        }
        Some(outcome)
    }

    /// Forgets a feed whose link is closed.
    pub fn remove(&mut self, id: LinkId) -> Option<Feed> {
        self.table.remove(&id)
    }

    /// Closes the feeds that nobody uses.
    pub fn sweep(&mut self, links: &mut Links) {
        for id in Vec::from_iter(self.table.keys().copied()) {
            if self.table[&id].clients().next().is_none() {
                links.close(id, Failure::Lost);
            }
            self.with(id, links, Feed::sweep);
        }
        self.listed.retain(|_, id| links.get(*id).is_some());
    }
}
