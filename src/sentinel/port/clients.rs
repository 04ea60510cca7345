//! Who is connected to the Sentinel port, and who gets a seat when it is full.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use prometheus::IntGauge;
use tokio::sync::Notify;

use super::reply::Protocol;
use crate::config::{DEFAULT_USER, User, Users};
use crate::threads::lock;

/// What `CLIENT LIST` shows of one client.
#[derive(Clone, Debug)]
pub(super) struct Profile {
    pub id: u64,
    pub address: Option<SocketAddr>,
    pub local_address: Option<SocketAddr>,
    /// `None` until the client has logged in.
    pub user: Option<Arc<User>>,
    pub protocol: Protocol,
    pub name: String,
    pub library: String,
    pub library_version: String,
    pub channels: usize,
    pub patterns: usize,
    pub last_command: &'static str,
    pub connected: Instant,
    pub last_active: Instant,
    dismissal: Arc<Notify>,
}

impl Profile {
    fn new(id: u64, user: Option<Arc<User>>) -> Self {
        Self {
            id,
            address: None,
            local_address: None,
            user,
            protocol: Protocol::default(),
            name: String::new(),
            library: String::new(),
            library_version: String::new(),
            channels: 0,
            patterns: 0,
            last_command: "NULL",
            connected: Instant::now(),
            last_active: Instant::now(),
            dismissal: Arc::default(),
        }
    }

    pub fn user_name(&self) -> &str {
        self.user.as_deref().map_or(DEFAULT_USER, User::name)
    }

    pub fn is_subscriber(&self) -> bool {
        self.channels + self.patterns > 0
    }

    /// Fires when the client is killed, or loses its seat.
    pub fn dismissal(&self) -> Arc<Notify> {
        Arc::clone(&self.dismissal)
    }
}

#[derive(Default)]
struct Seats {
    /// Ids only grow, so the oldest client comes first.
    taken: BTreeMap<u64, Profile>,
    last_id: u64,
}

pub(super) struct Clients {
    seats: Mutex<Seats>,
    clients_max: usize,
    connected: IntGauge,
}

impl Clients {
    pub fn new(clients_max: usize, connected: IntGauge) -> Self {
        Self {
            seats: Mutex::default(),
            clients_max,
            connected,
        }
    }

    /// When all seats are taken, the oldest client that has not authenticated loses its own, so
    /// that strangers cannot lock the other voters out.
    pub fn admit(self: &Arc<Self>, user: Option<Arc<User>>) -> Option<Seat> {
        let mut seats = lock(&self.seats);
        if seats.taken.len() >= self.clients_max {
            let stranger = seats.taken.values().find(|other| other.user.is_none())?.id;
            seats.taken.remove(&stranger)?.dismissal.notify_one();
        }
        seats.last_id += 1;
        let profile = Profile::new(seats.last_id, user);
        seats.taken.insert(profile.id, profile.clone());
        self.connected.inc();
        let clients = Arc::clone(self);
        Some(Seat { clients, profile })
    }

    /// Closes the clients of each user that is not among `users`, as Redis does.
    pub fn dismiss_removed(&self, users: &Users) {
        let is_removed = |user: &Arc<User>| users.names().all(|name| name != user.name());
        for client in self.list(|client| client.user.as_ref().is_some_and(is_removed)) {
            client.dismissal.notify_one();
        }
    }

    pub fn list(&self, wanted: impl Fn(&Profile) -> bool) -> Vec<Profile> {
        let seats = lock(&self.seats);
        let found = seats.taken.values().filter(|profile| wanted(profile));
        found.cloned().collect()
    }

    pub fn admitted(&self) -> u64 {
        lock(&self.seats).last_id
    }
}

/// One client's place, given up on drop.
pub(super) struct Seat {
    clients: Arc<Clients>,
    /// Others see a change only after [`Seat::share`].
    pub profile: Profile,
}

impl Seat {
    pub fn share(&self) {
        if let Some(listed) = lock(&self.clients.seats).taken.get_mut(&self.profile.id) {
            listed.clone_from(&self.profile);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.clients.seats).taken.remove(&self.profile.id);
        self.clients.connected.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_port_unseats_strangers_and_nobody_else() {
        let clients = Arc::new(Clients::new(
            2,
            IntGauge::new("clients", "Clients.").unwrap(),
        ));
        let user = Users::only(None).anonymous().cloned();
        let peer = clients.admit(user.clone()).unwrap();
        let stranger = clients.admit(None).unwrap();

        let mut newcomer = clients.admit(None).unwrap();
        stranger.profile.dismissal().notified().await;
        newcomer.profile.user = user;
        newcomer.share();
        assert!(clients.admit(None).is_none());

        drop(peer);
        assert!(clients.admit(None).is_some());
    }
}
