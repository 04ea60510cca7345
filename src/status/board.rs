//! Where the control plane posts its status and its events, for any thread to read.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use tokio::sync::broadcast;

use super::event::Event;
use super::fleet::{Fleet, Presence, ProxyStatus};
use super::snapshot::{MasterStatus, Status};
use crate::findings::Finding;
use crate::threads::lock;

/// How many events are kept for newcomers, and how far a subscriber may lag.
const EVENTS_MAX: usize = 1024;
/// Past this many of one event, the next takes the place of a repeat.
const REPEATS_KEPT: usize = 3;

/// The proxies that have made themselves known for one master.
#[derive(Default)]
pub(crate) struct Roster {
    pub proxies: Vec<ProxyStatus>,
    pub summary: Fleet,
    pub findings: Vec<Finding>,
}

impl Roster {
    /// Adds the fleet to the status of the proxy that has this presence.
    pub fn complete(&self, master: &mut MasterStatus, presence: Presence) {
        master.fleet = self.summary.clone();
        (master.fleet.proxies).insert(0, ProxyStatus { ip: None, presence });
        for finding in &self.findings {
            if !master.findings.iter().any(|it| it.is_same_as(finding)) {
                master.findings.push(finding.clone());
            }
        }
    }
}

pub(crate) struct StatusBoard {
    status: ArcSwap<Status>,
    /// By master. Apart from the status, so that the engine's thread never handles a long list.
    rosters: ArcSwap<HashMap<String, Arc<Roster>>>,
    recent: Mutex<VecDeque<Arc<Event>>>,
    stream: broadcast::Sender<Arc<Event>>,
}

impl Default for StatusBoard {
    fn default() -> Self {
        Self {
            status: ArcSwap::default(),
            rosters: ArcSwap::default(),
            recent: Mutex::default(),
            stream: broadcast::Sender::new(EVENTS_MAX),
        }
    }
}

impl StatusBoard {
    pub fn status(&self) -> Arc<Status> {
        self.status.load_full()
    }

    pub fn roster(&self, master: &str) -> Arc<Roster> {
        self.rosters.load().get(master).cloned().unwrap_or_default()
    }

    /// Every proxy of a master, this one first. `None` if there is no such master.
    pub fn proxies(&self, master: &str) -> Option<Vec<ProxyStatus>> {
        let own = self.status().master(master)?.fleet.proxies.first().cloned();
        Some((own.into_iter().chain(self.roster(master).proxies.clone())).collect())
    }

    pub fn publish_rosters(&self, rosters: HashMap<String, Arc<Roster>>) {
        self.rosters.store(Arc::new(rosters));
    }

    /// The latest events, oldest first.
    pub fn recent_events(&self) -> Vec<Arc<Event>> {
        lock(&self.recent).iter().cloned().collect()
    }

    /// Events from now on. A subscriber that falls far behind is told how many it missed.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<Event>> {
        self.stream.subscribe()
    }

    pub fn publish(&self, status: Status) {
        self.status.store(Arc::new(status));
    }

    pub fn announce(&self, event: Event) {
        let event = Arc::new(event);
        let mut recent = lock(&self.recent);
        if recent.len() == EVENTS_MAX {
            // A node that flaps must not push out the failover before it.
            let repeats = recent
                .iter()
                .enumerate()
                .filter(|(_, it)| it.repeats(&event));
            let older = repeats.map(|(position, _)| position).nth(REPEATS_KEPT);
            recent.remove(older.unwrap_or(0));
        }
        recent.push_back(Arc::clone(&event));
        // Sending fails only when nobody is subscribed.
        self.stream.send(event).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_repeats_push_out_nothing_else() {
        let board = StatusBoard::default();
        let flaps = ["+sdown", "-sdown"].repeat(EVENTS_MAX);
        for (sequence, name) in (1..).zip(["+switch-master"].into_iter().chain(flaps)) {
            let name = name.to_owned();
            board.announce(Event {
                sequence,
                name,
                ..Event::default()
            });
        }
        let events = board.recent_events();
        assert_eq!(
            (events.len(), &*events[0].name),
            (EVENTS_MAX, "+switch-master")
        );
        assert_eq!(events[EVENTS_MAX - 1].sequence, 2 * EVENTS_MAX as u64 + 1);
    }
}
