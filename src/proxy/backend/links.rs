//! The table of links. It records each change that a link's socket or its clients must learn of.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use slotmap::SlotMap;

use super::ids::{BackendId, ClientId, PoolId};
use super::link::{Link, Sharing, SuspendedLink, Usage};
use crate::proxy::command::Noop;
use crate::proxy::identity::Identity;
use crate::proxy::session::{Failure, LinkId, LinkLoss, LinkPhase};
use crate::proxy::shared::SharedState;

/// A connection for the driver to open. It keeps trying until that succeeds, the node refuses, or
/// the link is closed.
pub(crate) struct Connect {
    pub link: LinkId,
    pub backend: BackendId,
    pub identity: Identity,
    pub noop: Option<Noop>,
}

/// Who may be bound to a link.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LinkUsers {
    None,
    Owner(ClientId),
    Pool(PoolId),
    Feed,
    Tracker,
}

pub(crate) enum LinkEvent {
    /// Its socket has something to do.
    Due(LinkId),
    Connected(LinkId, LinkUsers),
    Lost(Box<LinkLoss>, LinkUsers),
}

pub(crate) struct Links {
    table: SlotMap<LinkId, Link>,
    events: VecDeque<LinkEvent>,
    connects: VecDeque<Connect>,
    shared: Arc<SharedState>,
}

impl Links {
    pub fn new(shared: Arc<SharedState>) -> Self {
        Self {
            table: SlotMap::with_key(),
            events: VecDeque::new(),
            connects: VecDeque::new(),
            shared,
        }
    }

    /// `None` once it is closed.
    #[inline]
    pub fn get(&self, id: LinkId) -> Option<&Link> {
        self.table.get(id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.table.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.table.values()
    }

    pub fn is_connected(&self, id: LinkId) -> bool {
        self.get(id).is_some_and(Link::is_connected)
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<LinkEvent> {
        self.events.pop_front()
    }

    #[inline]
    pub fn poll_connect(&mut self) -> Option<Connect> {
        self.connects.pop_front()
    }

    #[inline]
    pub fn wake(&mut self, id: LinkId) {
        self.events.push_back(LinkEvent::Due(id));
    }

    pub fn open(&mut self, backend: BackendId, identity: Identity, noop: Option<Noop>) -> LinkId {
        let link = self.table.insert(Link::new(backend));
        self.connects.push_back(Connect {
            link,
            backend,
            identity,
            noop,
        });
        link
    }

    /// Takes in a link from another process. Without an `owner` it is a feed.
    pub fn resume(
        &mut self,
        link: SuspendedLink,
        backend: BackendId,
        owner: Option<ClientId>,
    ) -> LinkId {
        let link = Link::resume(link, backend, owner);
        (link.counted_as()).inspect(|usage| self.shared.metrics.connections(*usage).inc());
        self.table.insert(link)
    }

    /// Wakes the clients that wait to send on it.
    pub fn note_connected(&mut self, id: LinkId, connection_id: Option<u64>) {
        self.change(id, |link| link.set_connected(connection_id));
        let event = self
            .get(id)
            .map(|link| LinkEvent::Connected(id, users(link)));
        self.events.extend(event);
    }

    /// Any batches on the link must be this client's.
    pub fn assign(&mut self, id: LinkId, owner: ClientId) {
        self.put_to(id, Usage::Exclusive(owner));
    }

    pub fn stop_framing(&mut self, id: LinkId, owner: ClientId) {
        self.put_to(id, Usage::Relayed(owner));
    }

    pub fn half_close(&mut self, id: LinkId) {
        self.change(id, |link| link.set_phase(LinkPhase::HalfClosed));
        self.wake(id);
    }

    /// Nothing is written or delivered after this. Returns `None` if it was closed already.
    pub fn close(&mut self, id: LinkId, failure: Failure) -> Option<LinkLoss> {
        let mut link = self.table.remove(id)?;
        if let Some(usage) = link.counted_as() {
            self.shared.metrics.connections(usage).dec();
        }
        let loss = LinkLoss {
            link: id,
            failure,
            written: link.outbox().written(),
            was_stuck: link.is_stuck(),
            phase: link.phase(),
        };
        self.events
            .push_back(LinkEvent::Lost(Box::new(loss.clone()), users(&link)));
        self.wake(id);
        Some(loss)
    }

    /// Frees what a burst has left allocated.
    pub fn trim(&mut self) {
        for (id, link) in &mut self.table {
            link.trim();
            // Its inbox is with its socket, which trims that when it finds nothing to do.
            if link.is_idle() {
                self.events.push_back(LinkEvent::Due(id));
            }
        }
    }

    pub fn open_tracker(&mut self, backend: BackendId, identity: Identity) -> LinkId {
        let id = self.open(backend, identity, None);
        self.put_to(id, Usage::Tracker);
        id
    }

    /// For a link whose replies no client claims. Does nothing if it is closed.
    pub fn send(&mut self, id: LinkId, commands: &[Bytes]) {
        if let Some(outbox) = self.get_mut(id).map(Link::outbox) {
            let was_empty = outbox.len() == 0;
            commands.iter().for_each(|command| outbox.push(command));
            if was_empty {
                self.wake(id);
            }
        }
    }

    pub(super) fn open_feed(&mut self, backend: BackendId, identity: Identity) -> LinkId {
        let id = self.open(backend, identity, None);
        self.put_to(id, Usage::Feed);
        id
    }

    pub(super) fn share(&mut self, id: LinkId, pool: PoolId) {
        self.put_to(id, Usage::Shared(pool, Sharing::Open));
    }

    pub(super) fn retire(&mut self, id: LinkId, pool: PoolId) {
        self.put_to(id, Usage::Shared(pool, Sharing::Retired));
        if self.get(id).is_some_and(Link::is_spent) {
            self.close(id, Failure::Lost);
        }
    }

    pub(super) fn set_idle(&mut self, id: LinkId) {
        self.put_to(id, Usage::Idle);
    }

    pub(super) fn wake_all(&mut self, backend: BackendId) {
        for id in self.to(backend) {
            self.wake(id);
        }
    }

    pub fn close_all(&mut self, backend: BackendId) {
        for id in self.to(backend) {
            self.close(id, Failure::Lost);
        }
    }

    fn to(&self, backend: BackendId) -> Vec<LinkId> {
        let links = self
            .table
            .iter()
            .filter(|(_, link)| link.backend() == backend);
        links.map(|(id, _)| id).collect()
    }

    fn put_to(&mut self, id: LinkId, usage: Usage) {
        self.change(id, |link| link.set_usage(usage));
        // It may have stopped reading for the sake of its previous user.
        self.wake(id);
    }

    /// Keeps the gauges of connections in step.
    fn change(&mut self, id: LinkId, change: impl FnOnce(&mut Link)) {
        let Some(link) = self.table.get_mut(id) else {
            return;
        };
        let before = link.counted_as();
        change(link);
        let gauge = |usage| self.shared.metrics.connections(usage);
        before.inspect(|usage| gauge(*usage).dec());
        link.counted_as().inspect(|usage| gauge(*usage).inc());
    }
}

fn users(link: &Link) -> LinkUsers {
    match link.usage() {
        Usage::Idle => LinkUsers::None,
        Usage::Feed => LinkUsers::Feed,
        Usage::Tracker => LinkUsers::Tracker,
        Usage::Shared(pool, _) => LinkUsers::Pool(pool),
        Usage::Exclusive(owner) | Usage::Relayed(owner) => LinkUsers::Owner(owner),
    }
}
