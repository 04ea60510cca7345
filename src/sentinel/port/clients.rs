//! Who is connected to the Sentinel port, and who is evicted when it is full.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use prometheus::IntGauge;
use tokio::sync::Notify;

use super::reply::Protocol;
use crate::config::{DEFAULT_USER, User, Users};
use crate::status::Presence;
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
    /// What the client has said of itself, if it is a proxy, and for which master.
    pub presence: Option<Arc<(String, Presence)>>,
    /// Fires when the client is killed or evicted.
    pub dismissal: Arc<Notify>,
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
            presence: None,
            dismissal: Arc::default(),
        }
    }

    pub fn user_name(&self) -> &str {
        self.user.as_deref().map_or(DEFAULT_USER, User::name)
    }

    pub fn is_subscriber(&self) -> bool {
        self.channels + self.patterns > 0
    }
}

#[derive(Default)]
struct Slots {
    /// Ids only grow, so the oldest client comes first.
    taken: BTreeMap<u64, Profile>,
    last_id: u64,
}

pub(super) struct PortClients {
    slots: Mutex<Slots>,
    clients_max: usize,
    connected: IntGauge,
}

impl PortClients {
    pub fn new(clients_max: usize, connected: IntGauge) -> Self {
        Self {
            slots: Mutex::default(),
            clients_max,
            connected,
        }
    }

    /// When the port is full, the oldest client that has not authenticated is evicted, so
    /// that strangers cannot lock the other voters out.
    pub fn admit(self: &Arc<Self>, user: Option<Arc<User>>) -> Option<Slot> {
        let mut slots = lock(&self.slots);
        if slots.taken.len() >= self.clients_max {
            let stranger = slots.taken.values().find(|other| other.user.is_none())?.id;
            slots.taken.remove(&stranger)?.dismissal.notify_one();
        }
        slots.last_id += 1;
        let profile = Profile::new(slots.last_id, user);
        slots.taken.insert(profile.id, profile.clone());
        self.connected.inc();
        let clients = Arc::clone(self);
        Some(Slot { clients, profile })
    }

    /// Closes the clients of each user that is not among `users`, as Redis does.
    pub fn dismiss_removed(&self, users: &Users) {
        let is_removed = |user: &Arc<User>| users.names().all(|name| name != user.name());
        for client in self.list(|client| client.user.as_ref().is_some_and(is_removed)) {
            client.dismissal.notify_one();
        }
    }

    pub fn list(&self, wanted: impl Fn(&Profile) -> bool) -> Vec<Profile> {
        let slots = lock(&self.slots);
        let found = slots.taken.values().filter(|profile| wanted(profile));
        found.cloned().collect()
    }

    pub fn admitted(&self) -> u64 {
        lock(&self.slots).last_id
    }
}

/// One client's place, given up on drop.
pub(super) struct Slot {
    clients: Arc<PortClients>,
    /// Others see a change only after [`Slot::share`].
    pub profile: Profile,
}

impl Slot {
    pub fn share(&self) {
        if let Some(listed) = lock(&self.clients.slots).taken.get_mut(&self.profile.id) {
            listed.clone_from(&self.profile);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.clients.slots).taken.remove(&self.profile.id);
        self.clients.connected.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_port_evicts_strangers_and_nobody_else() {
        let clients = Arc::new(PortClients::new(
            2,
            IntGauge::new("clients", "Clients.").unwrap(),
        ));
        let user = Users::only(None).anonymous().cloned();
        let peer = clients.admit(user.clone()).unwrap();
        let stranger = clients.admit(None).unwrap();

        let mut newcomer = clients.admit(None).unwrap();
        stranger.profile.dismissal.notified().await;
        newcomer.profile.user = user;
        newcomer.share();
        assert!(clients.admit(None).is_none());

        drop(peer);
        assert!(clients.admit(None).is_some());
    }
}
