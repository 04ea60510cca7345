//! Divides the data plane's descriptors between apps and backend connections, over all workers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::metrics::proxy::Limit;
use crate::net::{Descriptor, Descriptors};

/// With this many descriptors free, a client is admitted although not every client could have a
/// link of its own. Most never need one, and a large crowd must not be refused for their sake.
const AMPLE: usize = 4096;
/// How many clients at a time are told that there is no room.
const REFUSALS_MAX: usize = 8;
/// How often a link that waits for a descriptor looks again.
pub(super) const SHORTAGE_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Capacity {
    seats: Arc<Semaphore>,
    clients_max: usize,
    refusals: Arc<Semaphore>,
    connections: Descriptors,
    /// For clients and backend connections together.
    descriptors: usize,
    /// Of those, what is kept for the connections that serve many clients.
    reserve: usize,
}

impl Capacity {
    pub fn new(clients_max: usize, descriptors: usize) -> Self {
        let refusals = (descriptors / 16).clamp(1, REFUSALS_MAX);
        let descriptors = descriptors.saturating_sub(refusals);
        Self {
            seats: Arc::new(Semaphore::new(clients_max)),
            clients_max,
            refusals: Arc::new(Semaphore::new(refusals)),
            connections: Descriptors::default(),
            descriptors,
            reserve: (descriptors / 8).max(8),
        }
    }

    /// How many clients there is room for, even if each has a link of its own.
    pub fn clients_assured(&self) -> usize {
        (self.descriptors.saturating_sub(self.reserve) / 2).min(self.clients_max)
    }

    /// A seat for a new client, or the limit that it is past.
    pub(super) fn admit(&self) -> Result<OwnedSemaphorePermit, Limit> {
        let seat = Arc::clone(&self.seats).try_acquire_owned();
        let seat = seat.map_err(|_| Limit::Clients)?;
        let (is_assured, free) = (self.clients() <= self.clients_assured(), self.free());
        match is_assured && free > 0 || free >= AMPLE {
            true => Ok(seat),
            false => Err(Limit::Descriptors),
        }
    }

    /// A seat for a client that an upgrade has brought, which is served even without one.
    pub(super) fn resumed_seat(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.seats).try_acquire_owned().ok()
    }

    /// A permit to keep a refused client's socket open until it has been told. A TLS client can
    /// stall its handshake, so when none is left such a client is closed in silence, as by Redis.
    pub(super) async fn refusal(&self, has_tls: bool) -> Option<OwnedSemaphorePermit> {
        let refusals = Arc::clone(&self.refusals);
        match has_tls {
            true => refusals.try_acquire_owned().ok(),
            false => refusals.acquire_owned().await.ok(),
        }
    }

    pub(super) fn has_room_for_own_link(&self) -> bool {
        self.free() > self.reserve / 2
    }

    /// A descriptor for one backend connection, if any is left.
    pub(super) fn descriptor(&self) -> Option<Descriptor> {
        let descriptor = self.connections.take();
        (self.used() <= self.descriptors).then_some(descriptor)
    }

    fn clients(&self) -> usize {
        self.clients_max - self.seats.available_permits()
    }

    pub fn used(&self) -> usize {
        self.clients() + self.connections.taken()
    }

    fn free(&self) -> usize {
        self.descriptors.saturating_sub(self.used())
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;

    fn fill(capacity: &Capacity) -> (Vec<OwnedSemaphorePermit>, Vec<Descriptor>) {
        let clients = from_fn(|| capacity.admit().ok()).collect();
        let own_link = || {
            capacity
                .descriptor()
                .filter(|_| capacity.has_room_for_own_link())
        };
        (clients, from_fn(own_link).collect())
    }

    #[test]
    fn under_a_low_limit_every_client_can_have_a_link_of_its_own() {
        let capacity = Capacity::new(50_000, 800);
        let (clients, links) = fill(&capacity);
        assert_eq!(clients.len(), capacity.clients_assured());
        assert!(links.len() >= clients.len());
        assert_eq!(capacity.admit().err(), Some(Limit::Descriptors));
    }

    #[test]
    fn a_larger_crowd_leaves_room_for_links_and_those_for_shared_ones() {
        let capacity = Capacity::new(50_000, 16_000);
        let (clients, links) = fill(&capacity);
        assert!(clients.len() > 10_000 && links.len() > 3000);
        let shared: Vec<_> = from_fn(|| capacity.descriptor()).collect();
        assert!(shared.len() > 900);
        assert!(clients.len() + links.len() + shared.len() + REFUSALS_MAX <= 16_000);
    }
}
